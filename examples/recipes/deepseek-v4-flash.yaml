# After https://github.com/vllm-project/recipes/blob/main/models/deepseek-ai/DeepSeek-V4-Flash.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: deepseek-v4-flash
spec:
  model:
    name: deepseek-ai/DeepSeek-V4-Flash
    cache: {claimName: models}
    trustRemoteCode: true
    toolCallParser: deepseek_v4
    reasoningParser: deepseek_v4
    speculative: {method: mtp, tokens: 1}
  gpu: {type: h200, perNode: 8}
  kvCache: {blockSize: 256, dtype: fp8}
  decode:
    parallelism: {tensor: 1, data: 4, expert: 4}
    extraArgs: [--compilation-config, '{"cudagraph_mode": "FULL_AND_PIECEWISE", "custom_ops": ["all"]}']
