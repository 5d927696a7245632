commit: 04521f473b68
program: dynamo.trtllm
router: RoundRobin
args: --model-path MODEL --served-model-name openai/gpt-oss-120b
env: >-
  TRTLLM_ENABLE_PDL=1 TRT_LLM_DISABLE_LOAD_WEIGHTS_IN_PARALLEL=True OVERRIDE_QUANT_ALGO=W4A8_MXFP4_MXFP8
  NCCL_GRAPH_REGISTER=0 OMPI_MCA_coll_ucc_enable=0
options: >-
  cache_transceiver_config.backend=UCX cache_transceiver_config.max_tokens_in_buffer=9216
  cuda_graph_config.enable_padding=true enable_attention_dp=false kv_cache_config.dtype=fp8
  kv_cache_config.enable_block_reuse=false max_num_tokens=20000 moe_config.backend=TRTLLM moe_expert_parallel_size=1
  num_postprocess_workers=4 pipeline_parallel_size=1 print_iter_log=true stream_interval=20 trust_remote_code=true
pools:
  prefill:
    gpus: 1
    args: --disaggregation-mode prefill
    options: >-
      cuda_graph_config.max_batch_size=30 disable_overlap_scheduler=true kv_cache_config.free_gpu_memory_fraction=0.8
      max_batch_size=64 max_seq_len=9000 tensor_parallel_size=1
  decode:
    gpus: 4
    args: --disaggregation-mode decode
    options: >-
      allreduce_strategy=AUTO attention_dp_config.enable_balance=true cuda_graph_config.max_batch_size=1280
      disable_overlap_scheduler=false kv_cache_config.free_gpu_memory_fraction=0.85 max_batch_size=1280
      max_seq_len=11000 tensor_parallel_size=4
explanations:
  - why: maxContextLength is one value for both pools.
    lines:
      - 'prefill max_seq_len: 9000 -> 11000'
  - why: It has no effect with one data rank.
    lines:
      - 'decode attention_dp_config: {"enable_balance": true} -> null'
  - why: TensorRT-LLM picks this format by itself on Blackwell.
    lines:
      - 'env.OVERRIDE_QUANT_ALGO: W4A8_MXFP4_MXFP8 -> null'
  - why: Tuning by variable is left out, so the weights load in parallel.
    lines:
      - 'env.TRT_LLM_DISABLE_LOAD_WEIGHTS_IN_PARALLEL: True -> null'
