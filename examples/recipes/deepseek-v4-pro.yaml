# After https://github.com/ai-dynamo/dynamo/blob/main/recipes/deepseek-v4/deepseek-v4-pro/vllm/disagg/gb200/deploy.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: deepseek-v4-pro
spec:
  model:
    name: deepseek-ai/DeepSeek-V4-Pro
    cache: {claimName: models}
    trustRemoteCode: true
    maxContextLength: 9280
    toolCallParser: deepseek_v4
    reasoningParser: deepseek_v4
  engine:
    extraArgs: [--no-enable-prefix-caching, --no-enable-flashinfer-autotune]
  gpu: {type: gb200, perNode: 4}
  kvCache: {blockSize: 256, dtype: fp8}
  kvTransfer: {transport: NVLink, resources: {}}
  scheduling: {gang: Volcano}
  router: {mode: RoundRobin}
  prefill:
    parallelism: {tensor: 1, data: 8, expert: 8}
    maxBatchTokens: 32768
    extraArgs: [--enforce-eager, --max-num-seqs=16, --no-async-scheduling, --gpu-memory-utilization=0.8, --numa-bind,
      --offload-group-size=3, --offload-num-in-group=1, --offload-prefetch-step=2]
  decode:
    parallelism: {tensor: 1, data: 8, expert: 8}
    extraArgs: [--max-num-seqs=128, --max-num-batched-tokens=128, --max-cudagraph-capture-size=128,
      --gpu-memory-utilization=0.9, --stream-interval=50,
      --compilation-config, '{"cudagraph_mode": "FULL_DECODE_ONLY", "mode": 0}']
