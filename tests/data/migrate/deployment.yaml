apiVersion: v1
kind: Secret
metadata: {name: hub}
stringData: {read: not-a-real-value}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: chat, namespace: models, labels: {app: chat}}
spec:
  replicas: 2
  selector: {matchLabels: {app: chat}}
  template:
    metadata:
      labels: {app: chat, team: search}
      annotations: {prometheus.io/port: "8000"}
    spec:
      nodeSelector: {cloud.google.com/gke-accelerator: nvidia-h100-80gb}
      priorityClassName: serving
      containers:
        - name: server
          image: vllm/vllm-openai:v0.11.0
          args: [--model, $(MODEL), --tensor_parallel_size=2, --max-model-len, 32K, --gpu-memory-utilization, "0.92",
                 --enable-auto-tool-choice, --tool-call-parser, hermes, --chat-template, /templates/chat.jinja,
                 --port, "8000", --disable-log-requests]
          env:
            - {name: MODEL, value: Qwen/Qwen3-32B}
            - {name: VLLM_LOGGING_LEVEL, value: DEBUG}
            - {name: HUGGING_FACE_HUB_TOKEN, valueFrom: {secretKeyRef: {name: hub, key: read}}}
          ports: [{containerPort: 8000}]
          readinessProbe: {httpGet: {path: /health, port: 8000}}
          resources: {limits: {nvidia.com/gpu: 2, memory: 96Gi}}
          volumeMounts:
            - {name: cache, mountPath: /root/.cache/huggingface}
            - {name: shm, mountPath: /dev/shm}
            - {name: templates, mountPath: /templates}
      volumes:
        - {name: cache, persistentVolumeClaim: {claimName: hub-cache}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
        - {name: templates, configMap: {name: templates}}
---
apiVersion: v1
kind: Service
metadata: {name: chat}
spec: {selector: {app: chat}, ports: [{port: 80, targetPort: 8000}]}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: chat}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: chat}
  minReplicas: 2
  maxReplicas: 5
