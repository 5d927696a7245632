apiVersion: apps/v1
kind: Deployment
metadata:
  name: qwen-decode-3c8ed9db
  namespace: llm
  labels: {app.kubernetes.io/name: inference-deployment, app.kubernetes.io/instance: qwen, app.kubernetes.io/component: decode,
    app.kubernetes.io/managed-by: tandem, serving.tandem.dev/deployment: qwen, serving.tandem.dev/role: decode, serving.tandem.dev/revision: 3c8ed9db}
spec:
  replicas: 2
  selector:
    matchLabels: {serving.tandem.dev/deployment: qwen, serving.tandem.dev/role: decode, serving.tandem.dev/revision: 3c8ed9db}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  revisionHistoryLimit: 1
  progressDeadlineSeconds: 2147483647
  template:
    metadata:
      labels: {app.kubernetes.io/name: inference-deployment, app.kubernetes.io/instance: qwen, app.kubernetes.io/component: decode,
        app.kubernetes.io/managed-by: tandem, serving.tandem.dev/deployment: qwen, serving.tandem.dev/role: decode, serving.tandem.dev/revision: 3c8ed9db,
        nvidia.com/dynamo-discovery-enabled: 'true'}
    spec:
      serviceAccountName: qwen-dynamo
      automountServiceAccountToken: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 945
      containers:
      - name: main
        image: nvcr.io/nvidia/ai-dynamo/tensorrtllm-runtime:1.6.1-efa
        command: [python3, -c, <supervise.py>, /dev/termination-log, python3, -m, dynamo.trtllm]
        args: [--model, /models/hub/Qwen--Qwen3-32B/c0ffee0000000000000000000000000000000000, --served-model-name, Qwen/Qwen3-32B,
          --disaggregation-mode, decode, --tensor-parallel-size, '2', --kv-block-size, '32', --publish-kv-events, --publish-metrics,
          --override-engine-args, '{"kv_cache_config":{"tokens_per_block":32},"cache_transceiver_config":{"backend":"NIXL"}}']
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
        - {name: DYN_NAMESPACE_WORKER_SUFFIX, value: 3c8ed9db}
        - {name: DYN_SYSTEM_PORT, value: '9090'}
        - {name: DYN_LOG, value: 'info,tower_http=off'}
        - {name: DYN_SDK_DISABLE_ANSI_LOGGING, value: '1'}
        - {name: DYN_HEALTH_CHECK_ENABLED, value: 'false'}
        - {name: DYN_GRACEFUL_SHUTDOWN_GRACE_PERIOD_SECS, value: '5'}
        - {name: TRTLLM_NIXL_KVCACHE_BACKEND, value: LIBFABRIC}
        - {name: FI_PROVIDER, value: efa}
        - {name: FI_EFA_USE_DEVICE_RDMA, value: '1'}
        - {name: FI_EFA_ENABLE_SHM_TRANSFER, value: '0'}
        ports:
        - {name: system, containerPort: 9090}
        resources:
          requests: {cpu: '6', memory: 16Gi, nvidia.com/gpu: '2', vpc.amazonaws.com/efa: '1', ephemeral-storage: 63Gi}
          limits: {nvidia.com/gpu: '2', vpc.amazonaws.com/efa: '1'}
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
        image: nvcr.io/nvidia/ai-dynamo/tensorrtllm-runtime:1.6.1-efa
        command: [python3, -c, <download.py>]
        args: [/dev/termination-log, all, Qwen/Qwen3-32B, c0ffee0000000000000000000000000000000000, /models/hub/Qwen--Qwen3-32B/c0ffee0000000000000000000000000000000000]
        env:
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
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {serving.tandem.dev/deployment: qwen, serving.tandem.dev/revision: 3c8ed9db}
                matchExpressions:
                - key: serving.tandem.dev/role
                  operator: In
                  values: [prefill]
