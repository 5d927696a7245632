commit: 04521f473b68
assumed: The GPU.
program: dynamo.trtllm
router: RoundRobin
args: >-
  --model-path MODEL --served-model-name nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-FP8
  --dyn-tool-call-parser nemotron_nano --dyn-reasoning-parser nemotron_nano
options: >-
  backend=pytorch tensor_parallel_size=2 moe_expert_parallel_size=1 enable_attention_dp=false
  enable_chunked_prefill=true max_batch_size=16 max_num_tokens=8192 trust_remote_code=true
  kv_cache_config.free_gpu_memory_fraction=0.85 kv_cache_config.enable_block_reuse=false moe_config.backend=TRTLLM
  cache_transceiver_config.backend=UCX cuda_graph_config.enable_padding=true cuda_graph_config.max_batch_size=16
pools:
  prefill: {gpus: 2, args: --disaggregation-mode prefill, options: disable_overlap_scheduler=true}
  decode: {gpus: 2, args: --disaggregation-mode decode, options: disable_overlap_scheduler=false}
explanations:
  - why: A decode worker behind a prefill pool reads no prompts.
    lines:
      - 'decode enable_chunked_prefill: true -> null'
