commit: 18397ec70143
assumed: The GPU.
program: dynamo.vllm
router: KV
args: >-
  --model MODEL --kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_both"}' --tensor-parallel-size 2
  --no-enable-log-requests --gpu-memory-utilization 0.90 --async-scheduling --block-size 64 --max-model-len 131072
  --hf-overrides '{"rope_scaling":{"rope_type":"yarn","factor":4.0,"original_max_position_embeddings":32768},
  "max_position_embeddings":131072}'
env: DYN_HEALTH_CHECK_ENABLED=false
pools:
  prefill:
    replicas: 6
    gpus: 2
    args: >-
      --disaggregation-mode prefill --kv-events-config
      '{"publisher":"zmq","topic":"kv-events","endpoint":"tcp://*:20080","enable_kv_cache_events":true}'
  decode:
    replicas: 2
    gpus: 2
    args: --disaggregation-mode decode --no-enable-prefix-caching
