commit: 09783f64b3d0
program: dynamo.trtllm
router: RoundRobin
args: --model-path MODEL --served-model-name deepseek-ai/DeepSeek-R1
env: >-
  NCCL_MNNVL_ENABLE=1 NCCL_CUMEM_ENABLE=1 TLLM_LOG_LEVEL=info TRTLLM_MOE_ENABLE_ALLTOALL_WITHOUT_ALLGATHER=1
  TRTLLM_ENABLE_PDL=1
options: >-
  enable_attention_dp=true pipeline_parallel_size=1 print_iter_log=true kv_cache_config.enable_block_reuse=false
  kv_cache_config.dtype=fp8 cache_transceiver_config.max_tokens_in_buffer=4608 cache_transceiver_config.backend=DEFAULT
pools:
  prefill:
    gpus: 4
    args: --disaggregation-mode prefill
    options: >-
      max_batch_size=4 max_num_tokens=4608 max_seq_len=1227 tensor_parallel_size=4 moe_expert_parallel_size=4
      cuda_graph_config=null disable_overlap_scheduler=true kv_cache_config.free_gpu_memory_fraction=0.85
  decode:
    gpus: 32
    args: --disaggregation-mode decode
    options: >-
      tensor_parallel_size=32 moe_expert_parallel_size=32 max_batch_size=32 max_num_tokens=32 max_seq_len=2251
      cuda_graph_config.enable_padding=true cuda_graph_config.batch_sizes=[1,2,4,8,16,32,64,128,256,384,512,768,1024,2048]
      kv_cache_config.free_gpu_memory_fraction=0.7 moe_config.backend=WIDEEP stream_interval=20
translations:
  - was: moe_config.backend=WIDEEP
    now: moe_config.backend=CUTEDSL
    why: TensorRT-LLM removed that backend during 1.3, and names this one for wide NVFP4.
explanations:
  - why: maxContextLength is one value for both pools.
    lines:
      - 'prefill max_seq_len: 1227 -> 2251'
  - why: Graphs above the batch size of 32 would never run.
    lines:
      - 'decode cuda_graph_config.batch_sizes: * -> [1, 2, 4, 8, 16, 32]'
  - why: allToAll names the method, in place of a variable for the backend that was removed.
    lines:
      - 'env.TRTLLM_MOE_ENABLE_ALLTOALL_WITHOUT_ALLGATHER: 1 -> null'
      - 'decode env.TRTLLM_FORCE_COMM_METHOD: null -> NVLINK_ONE_SIDED'
