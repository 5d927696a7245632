apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: qwen-decode-c478c313-0
  namespace: llm
  labels: {app.kubernetes.io/name: inference-deployment, app.kubernetes.io/instance: qwen, app.kubernetes.io/component: decode,
    app.kubernetes.io/managed-by: tandem, serving.tandem.dev/deployment: qwen, serving.tandem.dev/role: decode, serving.tandem.dev/revision: c478c313,
    serving.tandem.dev/replica: qwen-decode-c478c313-0}
spec:
  replicas: 2
  serviceName: qwen-members
  podManagementPolicy: Parallel
  updateStrategy: {type: OnDelete}
  revisionHistoryLimit: 1
  selector:
    matchLabels: {serving.tandem.dev/deployment: qwen, serving.tandem.dev/role: decode, serving.tandem.dev/revision: c478c313,
      serving.tandem.dev/replica: qwen-decode-c478c313-0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: inference-deployment, app.kubernetes.io/instance: qwen, app.kubernetes.io/component: decode,
        app.kubernetes.io/managed-by: tandem, serving.tandem.dev/deployment: qwen, serving.tandem.dev/role: decode, serving.tandem.dev/revision: c478c313,
        nvidia.com/dynamo-discovery-enabled: 'true', serving.tandem.dev/replica: qwen-decode-c478c313-0}
      annotations: {scheduling.volcano.sh/queue-name: llm, scheduling.k8s.io/group-name: qwen-decode-c478c313-0}
    spec:
      serviceAccountName: qwen-dynamo
      automountServiceAccountToken: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 945
      containers:
      - name: main
        image: nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.6.1
        command: [python3, -c, <launch.py>, '9090', '[["--nnodes","2","--dist-init-addr","{leader}:29500","--node-rank","0"],["--nnodes","2","--dist-init-addr","{leader}:29500","--node-rank","1"]]',
          python3, -c, <supervise.py>, /dev/termination-log, python3, -m, dynamo.sglang]
        args: [--model-path, /models/hub/Qwen--Qwen3-32B/c0ffee0000000000000000000000000000000000, --served-model-name, Qwen/Qwen3-32B,
          --tp-size, '2', --page-size, '64', --kv-events-config, '{"publisher":"zmq","topic":"kv-events","endpoint":"tcp://*:20080"}',
          --enable-metrics]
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
        - {name: DYN_NAMESPACE_WORKER_SUFFIX, value: c478c313}
        - {name: DYN_SYSTEM_PORT, value: '9090'}
        - {name: DYN_LOG, value: 'info,tower_http=off'}
        - {name: DYN_SDK_DISABLE_ANSI_LOGGING, value: '1'}
        - {name: DYN_HEALTH_CHECK_ENABLED, value: 'false'}
        - {name: DYN_GRACEFUL_SHUTDOWN_GRACE_PERIOD_SECS, value: '5'}
        - name: SGLANG_HOST_IP
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        - {name: UCX_TLS, value: 'tcp,cuda_copy,cuda_ipc,sm,self'}
        - {name: UCX_TCP_TX_SEG_SIZE, value: 1M}
        - {name: UCX_TCP_RX_SEG_SIZE, value: 1M}
        - name: TANDEM_RANK
          valueFrom:
            fieldRef: {fieldPath: 'metadata.labels[''apps.kubernetes.io/pod-index'']'}
        - name: TANDEM_REPLICA
          valueFrom:
            fieldRef: {fieldPath: 'metadata.labels[''serving.tandem.dev/replica'']'}
        - {name: TANDEM_MEMBER, value: '$(TANDEM_REPLICA)-{}.qwen-members.$(POD_NAMESPACE).svc'}
        - {name: TANDEM_SERVING, value: '1'}
        - {name: NCCL_MNNVL_ENABLE, value: '0'}
        ports:
        - {name: system, containerPort: 9090}
        resources:
          requests: {cpu: '2', memory: 8Gi, nvidia.com/gpu: '1'}
          limits: {nvidia.com/gpu: '1'}
        startupProbe:
          exec:
            command: [python3, -c, <probe.py>, '9090', /live, leader]
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 3600
        readinessProbe:
          exec:
            command: [python3, -c, <probe.py>, '9090', /health]
          periodSeconds: 5
          timeoutSeconds: 5
          failureThreshold: 5
        livenessProbe:
          exec:
            command: [python3, -c, <probe.py>, '9090', /live]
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
          seccompProfile: {type: RuntimeDefault}
        terminationMessagePolicy: FallbackToLogsOnError
      volumes:
      - name: tandem-shm
        emptyDir: {medium: Memory, sizeLimit: 8Gi}
      - name: tandem-weights
        persistentVolumeClaim: {claimName: models}
      tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
      - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 40}
      affinity: {nodeAffinity: '...'}
      schedulerName: volcano
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: qwen-decode-c478c313-0
  namespace: llm
  labels: {app.kubernetes.io/name: inference-deployment, app.kubernetes.io/instance: qwen, app.kubernetes.io/component: decode,
    app.kubernetes.io/managed-by: tandem, serving.tandem.dev/deployment: qwen, serving.tandem.dev/role: decode, serving.tandem.dev/revision: c478c313,
    serving.tandem.dev/replica: qwen-decode-c478c313-0}
spec: {minMember: 2, queue: llm}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: qwen-download-c478c313
  namespace: llm
  labels: {app.kubernetes.io/name: inference-deployment, app.kubernetes.io/instance: qwen, app.kubernetes.io/component: download,
    app.kubernetes.io/managed-by: tandem, serving.tandem.dev/deployment: qwen, serving.tandem.dev/role: download, serving.tandem.dev/revision: c478c313}
spec:
  backoffLimit: 4
  podFailurePolicy:
    rules:
    - action: Ignore
      onPodConditions:
      - {type: DisruptionTarget, status: 'True'}
    - action: FailJob
      onExitCodes:
        containerName: main
        operator: In
        values: [2]
  template:
    metadata:
      labels: {app.kubernetes.io/name: inference-deployment, app.kubernetes.io/instance: qwen, app.kubernetes.io/component: download,
        app.kubernetes.io/managed-by: tandem, serving.tandem.dev/deployment: qwen, serving.tandem.dev/role: download, serving.tandem.dev/revision: c478c313}
    spec:
      serviceAccountName: qwen-dynamo
      securityContext: {fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
      - name: main
        image: nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.6.1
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
      volumes:
      - name: tandem-weights
        persistentVolumeClaim: {claimName: models}
