commit: 5521cbaddd11
program: dynamo.vllm
router: KV
args: >-
  --model MODEL --served-model-name=Qwen/Qwen3.5-122B-A10B --trust-remote-code --enable-multimodal --enable-mm-embeds
  --dyn-tool-call-parser qwen3_coder --dyn-reasoning-parser qwen3 --tensor-parallel-size=1 --kv-cache-dtype=fp8
  --moe-backend=triton --mamba-ssm-cache-dtype=float16 --no-disable-hybrid-kv-cache-manager --enable-prefix-caching
  --block-size=64 --gpu-memory-utilization=0.95 --kv-transfer-config
  '{"kv_connector":"NixlConnector","kv_role":"kv_both","kv_connector_extra_config":{"num_threads":8}}'
env: >-
  VLLM_WORKER_MULTIPROC_METHOD=spawn VLLM_ALLREDUCE_USE_SYMM_MEM=0 VLLM_SSM_CONV_STATE_LAYOUT=DS
  VLLM_ALLOW_CHUNKED_LOCAL_ATTN_WITH_HYBRID_KV_CACHE=1 DYN_VLLM_APPEND_PREFILL_OUTPUT_TOKENS=0 UCX_TLS=^cuda_ipc
  UCX_RNDV_SCHEME=get_zcopy UCX_MAX_RNDV_RAILS=4 NCCL_IB_DISABLE=0
pools:
  prefill:
    gpus: 1
    args: >-
      --max-num-seqs=32 --max-num-batched-tokens=32768 --disaggregation-mode=prefill --kv-events-config
      '{"publisher":"zmq","topic":"kv-events","endpoint":"tcp://*:5571","enable_kv_cache_events":true}'
  decode:
    replicas: 2
    gpus: 1
    args: --max-num-seqs=128 --max-num-batched-tokens=16384 --disaggregation-mode=decode --no-async-scheduling
explanations:
  - why: Only decode is given embeddings, as there is no encode pool.
    lines:
      - 'prefill model_config.multimodal_config.enable_mm_embeds: true -> false'
  - why: vLLM allows this to a worker that receives KV, and Tandem's prefill only sends.
    lines:
      - 'prefill model_config.multimodal_config.allow_missing_mm_embeddings: true -> false'
  - why: With one GPU a worker, there is no all-reduce and no other rank to start.
    lines:
      - 'env.VLLM_ALLREDUCE_USE_SYMM_MEM: 0 -> null'
      - 'env.VLLM_WORKER_MULTIPROC_METHOD: spawn -> null'
