# A pool that scales, so its replicas should start soon. One ReadWriteMany claim holds the weights and the compiled kernels.
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: qwen3-32b-fast-start
spec:
  model:
    name: Qwen/Qwen3-32B
    cache:
      claimName: models
  engine:
    compileCache:
      claimName: models
  gpu:
    type: h200
  prefill:
    autoscaling: {minReplicas: 1, maxReplicas: 4}
  decode:
    autoscaling: {minReplicas: 1, maxReplicas: 8}
