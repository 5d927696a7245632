commit: 1e4f6939975d
program: dynamo.trtllm
router: KV
args: >-
  --model-path MODEL --served-model-name nvidia/Kimi-K2.5-NVFP4 --publish-events-and-metrics --request-plane nats
  --kv-block-size 32 --dyn-tool-call-parser kimi_k2 --dyn-reasoning-parser kimi_k25
env: >-
  NCCL_MNNVL_ENABLE=1 NCCL_CUMEM_ENABLE=1 TLLM_LOG_LEVEL=info TRTLLM_ENABLE_PDL=1 NCCL_GRAPH_MIXING_SUPPORT=0
  TRTLLM_TRY_ZCOPY_FOR_KVCACHE_TRANSFER=1 TRTLLM_KVCACHE_TRANSFER_BUFFER_SIZE=0B
options: >-
  cache_transceiver_config.backend=UCX cache_transceiver_config.max_tokens_in_buffer=0
  cache_transceiver_config.kv_transfer_sender_future_timeout_ms=30000 allreduce_strategy=MNNVL tensor_parallel_size=4
  moe_expert_parallel_size=4 print_iter_log=true trust_remote_code=true kv_cache_config.dtype=fp8
  kv_cache_config.tokens_per_block=32 speculative_config.decoding_type=Eagle speculative_config.max_draft_len=3
  speculative_config.allow_advanced_sampling=true speculative_config.speculative_model_dir=DRAFT
pools:
  prefill:
    replicas: 3
    gpus: 4
    args: --disaggregation-mode prefill
    options: >-
      max_batch_size=4 max_num_tokens=8192 enable_chunked_prefill=true max_seq_len=200000 enable_attention_dp=true
      pipeline_parallel_size=1 num_postprocess_workers=4 stream_interval=100 cuda_graph_config=null
      disable_overlap_scheduler=true moe_config.backend=TRTLLM kv_cache_config.enable_block_reuse=true
      kv_cache_config.free_gpu_memory_fraction=0.6 kv_cache_config.host_cache_size=107374182400
      kv_cache_config.secondary_offload_min_priority=35
  decode:
    replicas: 3
    gpus: 4
    args: --disaggregation-mode decode
    env: >-
      NCCL_SOCKET_IFNAME=eth0 GLOO_SOCKET_IFNAME=eth0 ENABLE_CONFIGURABLE_MOE=1
      TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS=2 NCCL_NVLS_ENABLE=1 NVIDIA_GDRCOPY=1
    options: >-
      max_num_tokens=640 cuda_graph_config.batch_sizes=[1,2,4,8,16,32,64,128] cuda_graph_config.enable_padding=true
      enable_attention_dp=false kv_cache_config.enable_block_reuse=false kv_cache_config.free_gpu_memory_fraction=0.85
      max_batch_size=128 moe_config.backend=CUTLASS moe_config.use_low_precision_moe_combine=true
      nvfp4_gemm_config.allowed_backends=[cutlass,cublaslt,cuda_core] num_postprocess_workers=8 stream_interval=10
explanations:
  - why: maxContextLength is one value for both pools.
    lines:
      - 'decode max_seq_len: null -> 200000'
  - why: Tandem uses the newer names for the same method and draft.
    lines:
      - 'speculative_config.decoding_type: Eagle -> Eagle3'
      - 'speculative_config.speculative_model: null -> nvidia/Kimi-K2.5-Thinking-Eagle3'
      - 'speculative_config.speculative_model_dir: nvidia/Kimi-K2.5-Thinking-Eagle3 -> null'
  - why: These turn off the staging buffer of the UCX transceiver, which Tandem does not use.
    lines:
      - 'cache_transceiver_config.max_tokens_in_buffer: 0 -> null'
      - 'env.TRTLLM_KVCACHE_TRANSFER_BUFFER_SIZE: 0B -> null'
      - 'env.TRTLLM_TRY_ZCOPY_FOR_KVCACHE_TRANSFER: 1 -> null'
  - why: >-
      Left out on purpose. It forces drafted tokens to be accepted, which suits a speed test and spoils the replies.
    lines:
      - 'env.TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS: 2 -> null'
  - why: Choices of kernel are left out. With them the manifest would pass 40 lines.
    lines:
      - 'decode nvfp4_gemm_config: * -> null'
      - 'env.ENABLE_CONFIGURABLE_MOE: 1 -> null'
