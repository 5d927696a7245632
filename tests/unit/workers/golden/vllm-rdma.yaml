apiVersion: apps/v1
kind: Deployment
metadata:
  name: qwen-decode-d9938718
  namespace: llm
  labels: {app.kubernetes.io/name: inference-deployment, app.kubernetes.io/instance: qwen, app.kubernetes.io/component: decode,
    app.kubernetes.io/managed-by: tandem, serving.tandem.dev/deployment: qwen, serving.tandem.dev/role: decode, serving.tandem.dev/revision: d9938718}
spec:
  replicas: 2
  selector:
    matchLabels: {serving.tandem.dev/deployment: qwen, serving.tandem.dev/role: decode, serving.tandem.dev/revision: d9938718}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  revisionHistoryLimit: 1
  progressDeadlineSeconds: 2147483647
  template:
    metadata:
      labels: {app.kubernetes.io/name: inference-deployment, app.kubernetes.io/instance: qwen, app.kubernetes.io/component: decode,
        app.kubernetes.io/managed-by: tandem, serving.tandem.dev/deployment: qwen, serving.tandem.dev/role: decode, serving.tandem.dev/revision: d9938718,
        nvidia.com/dynamo-discovery-enabled: 'true'}
    spec:
      serviceAccountName: qwen-dynamo
      automountServiceAccountToken: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 945
      containers:
      - name: main
        image: nvcr.io/nvidia/ai-dynamo/vllm-runtime:1.6.1
        command: [python3, -c, <supervise.py>, /dev/termination-log, python3, -m, dynamo.vllm]
        args: [--model, /models/hub/Qwen--Qwen3-32B/c0ffee0000000000000000000000000000000000, --served-model-name, Qwen/Qwen3-32B,
          --disaggregation-mode, decode, --tensor-parallel-size, '2', --kv-events-config, '{"publisher":"zmq","topic":"kv-events","endpoint":"tcp://*:20080","enable_kv_cache_events":true}',
          --kv-transfer-config, '{"kv_connector":"NixlConnector","kv_role":"kv_consumer","kv_connector_extra_config":{"backends":["UCX"]}}']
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
        - {name: DYN_NAMESPACE_WORKER_SUFFIX, value: d9938718}
        - {name: DYN_SYSTEM_PORT, value: '9090'}
        - {name: DYN_LOG, value: 'info,tower_http=off'}
        - {name: DYN_SDK_DISABLE_ANSI_LOGGING, value: '1'}
        - {name: DYN_HEALTH_CHECK_ENABLED, value: 'false'}
        - {name: DYN_GRACEFUL_SHUTDOWN_GRACE_PERIOD_SECS, value: '5'}
        - name: VLLM_HOST_IP
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        - name: VLLM_NIXL_SIDE_CHANNEL_HOST
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        - {name: VLLM_SSM_CONV_STATE_LAYOUT, value: DS}
        - {name: UCX_TLS, value: 'rc,cuda_copy,cuda_ipc,sm,self'}
        - name: HF_TOKEN
          valueFrom:
            secretKeyRef: {name: hf, key: token}
        ports:
        - {name: system, containerPort: 9090}
        resources:
          requests: {cpu: '6', memory: 16Gi, nvidia.com/gpu: '2', rdma/ib: '1', ephemeral-storage: 63Gi}
          limits: {nvidia.com/gpu: '2', rdma/ib: '1'}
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
        - {name: tandem-weights, mountPath: /models/hub, readOnly: true}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop: [ALL]
            add: [IPC_LOCK, DAC_OVERRIDE]
          seccompProfile: {type: RuntimeDefault}
          runAsUser: 0
        terminationMessagePolicy: FallbackToLogsOnError
      volumes:
      - name: tandem-shm
        emptyDir: {medium: Memory, sizeLimit: 16Gi}
      - name: tandem-weights
        emptyDir: {}
      initContainers:
      - name: download
        image: nvcr.io/nvidia/ai-dynamo/vllm-runtime:1.6.1
        command: [python3, -c, <download.py>]
        args: [/dev/termination-log, all, Qwen/Qwen3-32B, c0ffee0000000000000000000000000000000000, /models/hub/Qwen--Qwen3-32B/c0ffee0000000000000000000000000000000000]
        env:
        - name: HF_TOKEN
          valueFrom:
            secretKeyRef: {name: hf, key: token}
        - {name: HF_HUB_DISABLE_PROGRESS_BARS, value: '1'}
        - {name: HF_XET_CACHE, value: /models/hub/.xet}
        resources:
          requests: {cpu: '1', memory: 2Gi}
        volumeMounts:
        - {name: tandem-weights, mountPath: /models/hub}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop: [ALL]
          seccompProfile: {type: RuntimeDefault}
        terminationMessagePolicy: FallbackToLogsOnError
      tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
      - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 40}
      affinity:
        nodeAffinity: '...'
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: fabric
            labelSelector:
              matchLabels: {serving.tandem.dev/deployment: qwen, serving.tandem.dev/revision: d9938718}
              matchExpressions:
              - key: serving.tandem.dev/role
                operator: In
                values: [prefill, decode]
