# After https://github.com/ai-dynamo/dynamo/blob/main/recipes/deepseek-r1/trtllm/disagg/wide_ep/gb200/deploy.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: deepseek-r1-trtllm
spec:
  model:
    name: nvidia/DeepSeek-R1-FP4
    servedName: deepseek-ai/DeepSeek-R1
    cache: {claimName: models}
    maxContextLength: 2251
  engine:
    name: trtllm
    extraArgs: [--trtllm.kv_cache_config.enable_block_reuse=false,
      --trtllm.cache_transceiver_config.max_tokens_in_buffer=4608]
  gpu: {type: gb200, perNode: 4}
  kvCache: {dtype: fp8}
  kvTransfer: {transport: NVLink, resources: {}}
  scheduling: {gang: Volcano}
  router: {mode: RoundRobin}
  prefill:
    parallelism: {tensor: 1, data: 4, expert: 4}
    maxBatchTokens: 4608
    extraArgs: [--max-batch-size=4, --free-gpu-memory-fraction=0.85,
      --override-engine-args, '{"cuda_graph_config": null}']
  decode:
    parallelism: {tensor: 1, data: 32, expert: 32, allToAll: NVLink}
    extraArgs: [--max-batch-size=32, --max-num-tokens=32, --free-gpu-memory-fraction=0.7,
      --trtllm.moe_config.backend=CUTEDSL, --trtllm.stream_interval=20,
      --override-engine-args, '{"cuda_graph_config": {"enable_padding": true, "batch_sizes": [1, 2, 4, 8, 16, 32]}}']
