# A vision model whose images are encoded on GPUs of their own. Without `encode`, the prefill pool encodes them.
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: qwen-vision
spec:
  model:
    name: Qwen/Qwen3.5-27B
    maxContextLength: 32768
  gpu:
    type: h200
    budget: 12
  encode:
    gpu: {type: l40s}
    autoscaling: {minReplicas: 2, maxReplicas: 4}
  prefill:
    autoscaling: {maxReplicas: 4}
  decode:
    autoscaling: {maxReplicas: 4}
