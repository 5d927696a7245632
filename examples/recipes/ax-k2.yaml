# After https://github.com/ai-dynamo/dynamo/blob/main/recipes/ax-k2/vllm/disagg-h200/deploy-generic.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: ax-k2
spec:
  model:
    name: skt/A.X-K2
    servedName: A.X-K2
    source:
      persistentVolumeClaim:
        claimName: models
        subPath: hub/models--skt--A.X-K2/snapshots/2287ca456927eed33b899c404c0b2ffaf17aa09f
    trustRemoteCode: true
    maxContextLength: 262144
    toolCallParser: hermes
    reasoningParser: deepseek_v3
    speculative:
      method: eagle3
      draftModel:
        name: skt/A.X-K2-EAGLE3
        source:
          persistentVolumeClaim:
            claimName: models
            subPath: hub/models--skt--A.X-K2-EAGLE3/snapshots/24958e91737d760908f73a8af4b6e06080fc5c1d
  engine:
    image: registry.example.com/vllm-runtime:ax-k2 # The recipe's own build, as stock vLLM lacks the model.
    extraArgs: [--attention-backend=FLASH_ATTN_MLA_SPARSE, --moe-backend=flashinfer_cutlass, --max-num-seqs=64,
      --gpu-memory-utilization=0.90, --no-enable-flashinfer-autotune, --speculative-config.kv_cache_dtype=auto]
  gpu: {type: h200, perNode: 8}
  kvCache: {dtype: bf16}
  kvTransfer: {transport: RDMA, resources: {rdma/ib: 1}}
  prefill:
    replicas: 2
    parallelism: {tensor: 8, data: 1, expert: 8}
    maxBatchTokens: 8192
  decode:
    replicas: 2
    parallelism: {tensor: 8, data: 1, expert: 8}
    maxBatchTokens: 8192
