commit: 160975eb1360
assumed: The GPU.
program: vllm serve
args: >-
  --model MODEL --disable-access-log-for-endpoints=/health,/metrics,/v1/models --block-size=128
  --kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_both"}' --no-disable-hybrid-kv-cache-manager
env: VLLM_NIXL_SIDE_CHANNEL_HOST=127.0.0.1
pools:
  prefill:
    replicas: 8
    gpus: 1
    args: --tensor-parallel-size=1
    env: VLLM_HTTP_TIMEOUT_KEEP_ALIVE=120
  decode:
    replicas: 2
    gpus: 4
    args: --tensor-parallel-size=4 --port=8200
explanations:
  - why: vLLM's own server parses this model's replies unasked. Dynamo must be told.
    lines:
      - 'worker.dyn_reasoning_parser: null -> gpt_oss'
      - 'worker.dyn_tool_call_parser: null -> harmony'
