commit: 33e8fabe9603
program: dynamo.vllm
router: KV
args: >-
  --model MODEL --served-model-name A.X-K2 --trust-remote-code --tensor-parallel-size 8 --enable-expert-parallel
  --speculative-config '{"method":"eagle3","model":"DRAFT","num_speculative_tokens":3,"kv_cache_dtype":"auto"}'
  --kv-cache-dtype bfloat16 --attention-backend FLASH_ATTN_MLA_SPARSE --gpu-memory-utilization 0.90 --max-num-seqs 64
  --enable-prefix-caching --moe-backend flashinfer_cutlass --dyn-reasoning-parser deepseek_v3
  --dyn-tool-call-parser hermes --kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_both"}'
  --kernel-config '{"enable_flashinfer_autotune":false}' --max-model-len 262144 --max-num-batched-tokens 8192
  --enable-chunked-prefill
env: >-
  PYTHONHASHSEED=0 VLLM_SKIP_P2P_CHECK=1 NCCL_CUMEM_ENABLE=1 NCCL_IB_DISABLE=0 NCCL_IGNORE_CPU_AFFINITY=1
  NCCL_IB_PCI_RELAXED_ORDERING=1 UCX_TLS=rc_x,rc,cuda_copy,cuda_ipc UCX_RNDV_SCHEME=get_zcopy UCX_RNDV_THRESH=0
  UCX_MAX_RNDV_LANES=4 UCX_RCACHE_MAX_UNRELEASED=1024
pools:
  prefill:
    replicas: 2
    gpus: 8
    args: >-
      --disaggregation-mode prefill --data-parallel-size 1 --kv-events-config
      '{"publisher":"zmq","topic":"kv-events","endpoint":"tcp://*:20080","enable_kv_cache_events":true}'
  decode: {replicas: 2, gpus: 8, args: --disaggregation-mode decode}
