commit: 8959cf64189c
assumed: The guide's three sections for B300, on EAGLE-3, offload and context parallelism, are joined in one command.
program: vllm serve
pools:
  decode:
    gpus: 4
    args: >-
      --model MODEL --tensor-parallel-size 4 --trust-remote-code --kv-cache-dtype fp8 --block-size 64
      --gpu-memory-utilization 0.90 --attention-backend TOKENSPEED_MLA
      --attention-config '{"use_prefill_query_quantization":true}'
      --compilation-config '{"cudagraph_mode":"FULL_AND_PIECEWISE","custom_ops":["all"]}'
      --max-cudagraph-capture-size 2048 --decode-context-parallel-size 4 --disable-hybrid-kv-cache-manager
      --speculative-config '{"method":"eagle3","model":"DRAFT","num_speculative_tokens":4}'
      --kv-transfer-config '{"kv_connector":"SimpleCPUOffloadConnector","kv_role":"kv_both",
      "kv_connector_extra_config":{"cpu_bytes_to_use_per_rank":321854111744,"lazy_offload":false}}'
    env: VLLM_FLASHINFER_ALLREDUCE_BACKEND=trtllm
explanations:
  - why: kvCache.offload takes vLLM's other offloading connector, with the same 1,199 GiB for the four ranks.
    lines:
      - 'kv_transfer_config.kv_connector: SimpleCPUOffloadConnector -> OffloadingConnector'
      - 'kv_transfer_config.kv_connector_extra_config.cpu_bytes_to_use: null -> 1287416446976'
      - 'kv_transfer_config.kv_connector_extra_config.cpu_bytes_to_use_per_rank: 321854111744 -> null'
      - 'kv_transfer_config.kv_connector_extra_config.lazy_offload: false -> null'
      - 'scheduler_config.disable_hybrid_kv_cache_manager: true -> false'
  - why: Tuning by variable is left out, so vLLM picks the all-reduce kernel.
    lines:
      - 'env.VLLM_FLASHINFER_ALLREDUCE_BACKEND: trtllm -> null'
