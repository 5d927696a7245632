# After https://github.com/vllm-project/recipes/blob/main/models/Google/gemma-4-31B-it.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: gemma-4-mtp
spec:
  model:
    name: google/gemma-4-31B-it
    cache: {claimName: models}
    maxContextLength: 32768
    speculative: {method: mtp, tokens: 4, draftModel: {name: google/gemma-4-31B-it-assistant}}
  gpu: {type: h100, perNode: 8}
  decode:
    parallelism: {tensor: 2, data: 1}
    extraArgs: [--gpu-memory-utilization=0.90]
