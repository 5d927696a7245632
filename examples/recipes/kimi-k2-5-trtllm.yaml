# After https://github.com/ai-dynamo/dynamo/blob/main/recipes/kimi-k2.5/trtllm/disagg-eagle-kv-router/deploy.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: kimi-k2-5-trtllm
spec:
  model:
    name: nvidia/Kimi-K2.5-NVFP4
    cache: {claimName: models}
    trustRemoteCode: true
    multimodal: false
    maxContextLength: 200000
    toolCallParser: kimi_k2
    reasoningParser: kimi_k25
    speculative: {method: eagle3, tokens: 3, draftModel: {name: nvidia/Kimi-K2.5-Thinking-Eagle3}}
  engine:
    name: trtllm
    extraArgs: [--trtllm.allreduce_strategy=MNNVL, --trtllm.speculative_config.allow_advanced_sampling=true,
      --trtllm.cache_transceiver_config.kv_transfer_sender_future_timeout_ms=30000]
  gpu: {type: gb200, perNode: 4}
  kvCache: {dtype: fp8, offload: {cpuMemory: 400Gi, pool: prefill}}
  kvTransfer: {transport: NVLink, resources: {}}
  prefill:
    replicas: 3
    parallelism: {tensor: 1, data: 4, expert: 4}
    maxBatchTokens: 8192
    extraArgs: [--max-batch-size=4, --free-gpu-memory-fraction=0.6, --trtllm.moe_config.backend=TRTLLM,
      --trtllm.kv_cache_config.secondary_offload_min_priority=35, --trtllm.stream_interval=100,
      --override-engine-args, '{"cuda_graph_config": null}']
  decode:
    replicas: 3
    parallelism: {tensor: 4, data: 1, expert: 4}
    extraArgs:
      - --override-engine-args
      - >-
        {"max_batch_size": 128, "max_num_tokens": 640, "stream_interval": 10,
        "kv_cache_config": {"enable_block_reuse": false, "free_gpu_memory_fraction": 0.85},
        "cuda_graph_config": {"enable_padding": true, "batch_sizes": [1, 2, 4, 8, 16, 32, 64, 128]},
        "moe_config": {"backend": "CUTLASS", "use_low_precision_moe_combine": true}}
