commit: 8959cf64189c
assumed: The commands are put together from the strategy pd_cluster on GB300 with speculation, and 16 GPUs for decode.
program: vllm serve
router: RoundRobin
args: >-
  --model MODEL --trust-remote-code --enable-auto-tool-choice --tool-call-parser kimi_k3 --reasoning-parser kimi_k3
  --load-format fastsafetensors --no-enable-flashinfer-autotune --max-model-len 1048576 --kv-cache-dtype fp8
  --attention-config '{"use_prefill_query_quantization":true,"mla_prefill_backend":"flashinfer"}'
  --gpu-memory-utilization 0.95 --no-disable-hybrid-kv-cache-manager --enable-expert-parallel
  --speculative-config '{"model":"DRAFT","num_speculative_tokens":8,"method":"dspark",
  "draft_sample_method":"probabilistic","rejection_sample_method":"block"}'
env: >-
  VLLM_ALLREDUCE_USE_FLASHINFER=1 VLLM_ENGINE_READY_TIMEOUT_S=3600 VLLM_USE_V2_MODEL_RUNNER=1 VLLM_USE_RUST_FRONTEND=1
  VLLM_SSM_CONV_STATE_LAYOUT=DS UCX_TLS=rc,cuda_copy VLLM_NIXL_SIDE_CHANNEL_HOST=127.0.0.1
pools:
  prefill:
    gpus: 8
    args: >-
      --port 8001 --tensor-parallel-size 8 --nnodes 2 --node-rank 0 --master-addr 127.0.0.1 --enable-prefix-caching
      --kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_producer","kv_load_failure_policy":"fail"}'
      --max-num-batched-tokens 16384
    env: >-
      NCCL_CUMEM_ENABLE=1 NCCL_MNNVL_ENABLE=1 NCCL_NVLS_ENABLE=1 UCX_NET_DEVICES=all VLLM_NIXL_SIDE_CHANNEL_PORT=5557
      VLLM_KIMI_K3_SHARD_SP_SHARED_EXPERT=1
  decode:
    gpus: 16
    args: >-
      --port 8002 --data-parallel-size 16 --data-parallel-size-local 4 --data-parallel-start-rank 0
      --data-parallel-address 127.0.0.1 --data-parallel-hybrid-lb --moe-backend deep_gemm_mega_moe
      --kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_consumer","kv_load_failure_policy":"fail"}'
      --compilation-config '{"cudagraph_mode":"FULL_DECODE_ONLY"}' --no-enable-prefix-caching --max-num-seqs 8
      --max-num-batched-tokens 32
    env: VLLM_NIXL_SIDE_CHANNEL_PORT=5558
explanations:
  - why: Tandem does not pass --reasoning-parser, so vLLM refuses a request that sets a budget for thinking.
    lines:
      - 'reasoning_config: {*} -> null'
  - why: In a rack Tandem moves KV over NVLink, which needs this allocator. The recipe moves it over NICs.
    lines:
      - 'model_config.enable_cumem_allocator: false -> true'
  - why: Tuning by variable is left out, so the shared expert is not sharded in prefill.
    lines:
      - 'env.VLLM_KIMI_K3_SHARD_SP_SHARED_EXPERT: 1 -> null'
