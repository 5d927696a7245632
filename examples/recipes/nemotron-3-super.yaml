# After https://github.com/ai-dynamo/dynamo/blob/main/recipes/nemotron-3-super-fp8/trtllm/disagg/deploy.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: nemotron-3-super
spec:
  model:
    name: nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-FP8
    cache: {claimName: models}
    trustRemoteCode: true
    toolCallParser: nemotron_nano
    reasoningParser: nemotron_nano
  engine:
    name: trtllm
    extraArgs:
      - --override-engine-args
      - >-
        {"max_batch_size": 16, "cuda_graph_config": {"enable_padding": true, "max_batch_size": 16},
        "kv_cache_config": {"enable_block_reuse": false, "free_gpu_memory_fraction": 0.85},
        "moe_config": {"backend": "TRTLLM"}}
  gpu: {type: b200, perNode: 8}
  kvTransfer: {transport: RDMA, resources: {rdma/ib: 1}}
  router: {mode: RoundRobin}
  prefill:
    parallelism: {tensor: 2, data: 1, expert: 1}
    maxBatchTokens: 8192
  decode:
    parallelism: {tensor: 2, data: 1, expert: 1}
    maxBatchTokens: 8192
