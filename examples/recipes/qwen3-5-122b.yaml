# After https://github.com/ai-dynamo/dynamo/blob/main/recipes/qwen3.5-122b/fp8/vllm/disagg-h200-agentic/deploy.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: qwen3-5-122b
spec:
  model:
    name: Qwen/Qwen3.5-122B-A10B-FP8
    servedName: Qwen/Qwen3.5-122B-A10B
    cache: {claimName: models}
    trustRemoteCode: true
    toolCallParser: qwen3_coder
    reasoningParser: qwen3
  engine:
    extraArgs: [--moe-backend=triton, --mamba-ssm-cache-dtype=float16,
      --gpu-memory-utilization=0.95, --kv-transfer-config.kv_connector_extra_config.num_threads=8]
  gpu: {type: h200, perNode: 8}
  kvCache: {blockSize: 64, dtype: fp8}
  kvTransfer: {transport: RDMA, resources: {rdma/ib: 1}}
  prefill:
    parallelism: {tensor: 1, data: 1, expert: 1}
    maxBatchTokens: 32768
    extraArgs: [--max-num-seqs=32]
  decode:
    replicas: 2
    parallelism: {tensor: 1, data: 1, expert: 1}
    maxBatchTokens: 16384
    extraArgs: [--max-num-seqs=128, --no-async-scheduling]
