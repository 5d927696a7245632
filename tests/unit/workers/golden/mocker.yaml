apiVersion: apps/v1
kind: Deployment
metadata:
  name: qwen-decode-15bee25c
  namespace: llm
  labels: {app.kubernetes.io/name: inference-deployment, app.kubernetes.io/instance: qwen, app.kubernetes.io/component: decode,
    app.kubernetes.io/managed-by: tandem, serving.tandem.dev/deployment: qwen, serving.tandem.dev/role: decode, serving.tandem.dev/revision: 15bee25c}
spec:
  replicas: 2
  selector:
    matchLabels: {serving.tandem.dev/deployment: qwen, serving.tandem.dev/role: decode, serving.tandem.dev/revision: 15bee25c}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  revisionHistoryLimit: 1
  progressDeadlineSeconds: 2147483647
  template:
    metadata:
      labels: {app.kubernetes.io/name: inference-deployment, app.kubernetes.io/instance: qwen, app.kubernetes.io/component: decode,
        app.kubernetes.io/managed-by: tandem, serving.tandem.dev/deployment: qwen, serving.tandem.dev/role: decode, serving.tandem.dev/revision: 15bee25c,
        nvidia.com/dynamo-discovery-enabled: 'true'}
    spec:
      serviceAccountName: qwen-dynamo
      automountServiceAccountToken: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 945
      containers:
      - name: main
        image: nvcr.io/nvidia/ai-dynamo/dynamo-frontend:1.6.1
        command: [python3, -m, dynamo.mocker]
        args: [--model-path, Qwen/Qwen3-32B, --model-name, Qwen/Qwen3-32B, --disaggregation-mode, decode]
        env:
        - {name: DYN_DISCOVERY_BACKEND, value: kubernetes}
        - {name: DYN_REQUEST_PLANE, value: tcp}
        - {name: DYN_EVENT_PLANE, value: zmq}
        - name: POD_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef: {fieldPath: metadata.namespace}
        - name: POD_UID
          valueFrom:
            fieldRef: {fieldPath: metadata.uid}
        - name: DYN_SYSTEM_HOST
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        - name: DYN_TCP_RPC_HOST
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        - name: DYN_TCP_RESPONSE_STREAM_HOST
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        - name: DYN_EVENT_PLANE_HOST
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        - {name: DYN_KUBE_DISCOVERY_MODE, value: container}
        - {name: CONTAINER_NAME, value: main}
        - {name: DYN_NAMESPACE, value: qwen-tandem}
        - {name: DYN_NAMESPACE_WORKER_SUFFIX, value: 15bee25c}
        - {name: DYN_SYSTEM_PORT, value: '9090'}
        - {name: DYN_LOG, value: 'info,tower_http=off'}
        - {name: DYN_SDK_DISABLE_ANSI_LOGGING, value: '1'}
        - {name: DYN_HEALTH_CHECK_ENABLED, value: 'false'}
        - {name: DYN_GRACEFUL_SHUTDOWN_GRACE_PERIOD_SECS, value: '5'}
        - {name: UCX_TLS, value: 'tcp,cuda_copy,cuda_ipc,sm,self'}
        - {name: UCX_TCP_TX_SEG_SIZE, value: 1M}
        - {name: UCX_TCP_RX_SEG_SIZE, value: 1M}
        - {name: DYN_SYSTEM_USE_ENDPOINT_HEALTH_STATUS, value: '["generate"]'}
        ports:
        - {name: system, containerPort: 9090}
        resources:
          requests: {cpu: 50m, memory: 128Mi}
        startupProbe:
          httpGet: {path: /live, port: system}
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 7200
        readinessProbe:
          httpGet: {path: /health, port: system}
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 5
        livenessProbe:
          httpGet: {path: /live, port: system}
          periodSeconds: 5
          timeoutSeconds: 5
          failureThreshold: 8
          terminationGracePeriodSeconds: 5
        lifecycle:
          preStop:
            exec:
              command: [python3, -c, <drain.py>, '9090', '3', '900.0']
        volumeMounts:
        - {name: tandem-shm, mountPath: /dev/shm}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop: [ALL]
          seccompProfile: {type: RuntimeDefault}
        terminationMessagePolicy: FallbackToLogsOnError
      volumes:
      - name: tandem-shm
        emptyDir: {medium: Memory, sizeLimit: 128Mi}
      tolerations:
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
      - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 40}
