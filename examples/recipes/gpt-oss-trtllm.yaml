# After https://github.com/ai-dynamo/dynamo/blob/main/recipes/gpt-oss-120b/trtllm/disagg/deploy.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: gpt-oss-trtllm
spec:
  model:
    name: openai/gpt-oss-120b
    cache: {claimName: models}
    trustRemoteCode: true
    maxContextLength: 11000
  engine:
    name: trtllm
    extraArgs:
      - --override-engine-args
      - >-
        {"moe_config": {"backend": "TRTLLM"}, "stream_interval": 20, "cuda_graph_config": {"enable_padding": true},
        "kv_cache_config": {"enable_block_reuse": false}, "cache_transceiver_config": {"max_tokens_in_buffer": 9216}}
  gpu: {type: gb200, perNode: 4}
  kvCache: {dtype: fp8}
  kvTransfer: {transport: RDMA, resources: {rdma/ib: 1}}
  router: {mode: RoundRobin}
  prefill:
    parallelism: {tensor: 1, data: 1, expert: 1}
    maxBatchTokens: 20000
    extraArgs: [--max-batch-size=64, --trtllm.cuda_graph_config.max_batch_size=30, --free-gpu-memory-fraction=0.8]
  decode:
    parallelism: {tensor: 4, data: 1, expert: 1}
    maxBatchTokens: 20000
    extraArgs: [--max-batch-size=1280, --trtllm.cuda_graph_config.max_batch_size=1280, --free-gpu-memory-fraction=0.85]
