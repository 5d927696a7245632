# After https://github.com/vllm-project/recipes/blob/main/models/Qwen/Qwen3-Next-80B-A3B-Instruct.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: qwen3-next-mtp
spec:
  model:
    name: Qwen/Qwen3-Next-80B-A3B-Instruct
    cache: {claimName: models}
    speculative: {method: mtp, tokens: 2}
  gpu: {type: h200, perNode: 8}
  decode:
    parallelism: {tensor: 4, data: 1, expert: 1}
    extraArgs: [--gpu-memory-utilization=0.8]
