commit: 8959cf64189c
assumed: The command is put together from the strategy multi_node_tp_pp on Blackwell.
program: vllm serve
args: >-
  --model MODEL --trust-remote-code --enable-auto-tool-choice --tool-call-parser kimi_k3 --reasoning-parser kimi_k3
  --load-format fastsafetensors --no-enable-flashinfer-autotune --max-model-len 1048576 --kv-cache-dtype fp8
  --attention-config '{"use_prefill_query_quantization":true,"mla_prefill_backend":"flashinfer"}'
  --enable-prefix-caching --gpu-memory-utilization 0.90 --max-num-batched-tokens 8192
env: >-
  VLLM_ALLREDUCE_USE_FLASHINFER=1 VLLM_ENGINE_READY_TIMEOUT_S=3600 VLLM_USE_V2_MODEL_RUNNER=1 VLLM_USE_RUST_FRONTEND=1
  NCCL_CUMEM_ENABLE=1 VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS=1800 GLOO_SOCKET_IFNAME=eth0 NCCL_SOCKET_IFNAME=eth0
pools:
  decode:
    gpus: 16
    args: --tensor-parallel-size 8 --pipeline-parallel-size 2 --nnodes 2 --node-rank 0 --master-addr 127.0.0.1
explanations:
  - why: Tandem does not pass --reasoning-parser, so vLLM refuses a request that sets a budget for thinking.
    lines:
      - 'reasoning_config: {*} -> null'
