commit: 01c94133618e
assumed: The flags for the first of two nodes, which Dynamo's operator adds.
program: dynamo.vllm
router: RoundRobin
args: >-
  --model MODEL --served-model-name deepseek-ai/DeepSeek-V4-Pro --trust-remote-code --kv-cache-dtype fp8
  --block-size 256 --tensor-parallel-size 1 --pipeline-parallel-size 1 --data-parallel-size 8
  --data-parallel-rpc-port 29500 --enable-expert-parallel --max-model-len 9280 --no-enable-prefix-caching
  --no-enable-flashinfer-autotune --no-disable-hybrid-kv-cache-manager --enable-sleep-mode --tokenizer-mode deepseek_v4
  --dyn-reasoning-parser deepseek_v4 --dyn-tool-call-parser deepseek_v4
  --kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_both"}'
  --data-parallel-hybrid-lb --data-parallel-size-local 4 --data-parallel-start-rank 0 --data-parallel-address 127.0.0.1
env: >-
  VLLM_ENGINE_READY_TIMEOUT_S=5400 TILELANG_CLEANUP_TEMP_FILES=1 VLLM_SERVER_DEV_MODE=1 VLLM_USE_NCCL_SYMM_MEM=1
  NCCL_CUMEM_ENABLE=1 NCCL_MNNVL_ENABLE=1 NCCL_NVLS_ENABLE=1 NCCL_P2P_LEVEL=NVL NCCL_STORE_TIMEOUT=7200
  NCCL_SOCKET_IFNAME=eth0 NVIDIA_GDRCOPY=1 GLOO_SOCKET_IFNAME=eth0 UCX_MEMTYPE_CACHE=n UCX_TLS=cuda_copy,cuda_ipc,tcp
  UCX_CUDA_IPC_ENABLE_MNNVL=y
pools:
  prefill:
    gpus: 8
    args: >-
      --disaggregation-mode prefill --enforce-eager --max-num-seqs 16 --max-num-batched-tokens 32768
      --no-async-scheduling --gpu-memory-utilization 0.8 --numa-bind --offload-group-size 3 --offload-num-in-group 1
      --offload-prefetch-step 2
    env: VLLM_SPARSE_INDEXER_MAX_LOGITS_MB=1024 VLLM_MAX_TOKENS_PER_EXPERT_FP4_MOE=2048
  decode:
    gpus: 8
    args: >-
      --disaggregation-mode decode --max-num-seqs 128 --max-cudagraph-capture-size 128 --max-num-batched-tokens 128
      --gpu-memory-utilization 0.9 --compilation-config '{"cudagraph_mode":"FULL_DECODE_ONLY","mode":0}'
      --stream-interval 50
explanations:
  - why: Both get the allocator whose memory another node can map. The recipe gets it by way of sleep mode.
    lines:
      - 'model_config.enable_sleep_mode: true -> false'
  - why: Tuning by variable is left out, so some scratch buffers keep their default sizes.
    lines:
      - 'env.TILELANG_CLEANUP_TEMP_FILES: 1 -> null'
      - 'env.VLLM_MAX_TOKENS_PER_EXPERT_FP4_MOE: 2048 -> null'
      - 'env.VLLM_SPARSE_INDEXER_MAX_LOGITS_MB: 1024 -> null'
      - 'env.VLLM_USE_NCCL_SYMM_MEM: 1 -> null'
