commit: 17b77edad23b
assumed: The GPU.
program: sglang.launch_server
router: PowerOfTwo
args: >-
  --host 0.0.0.0 --port 8080 --enable-metrics --model-path MODEL --disaggregation-ib-device mlx5_0 --tp-size 8
  --context-length 430000 --chat-template llama-4 --attention-backend fa3 --log-requests
  --served-model-name meta-llama/Llama-4-Maverick-17B-128E-Instruct-FP8
pools:
  prefill: {gpus: 8, args: --disaggregation-mode prefill}
  decode: {gpus: 8, args: --disaggregation-mode decode}
explanations:
  - why: Both refuse images. SGLang does so by itself for this model, and Tandem says it for every model.
    lines:
      - 'limit_mm_data_per_request: null -> *'
  - why: Dynamo's router applies the checkpoint's own chat template.
    lines:
      - 'chat_template: llama-4 -> null'
  - why: The same NIC, named to UCX in place of Mooncake.
    lines:
      - 'env.UCX_NET_DEVICES: null -> mlx5_0:1'
  - why: router.mode has no choice between two random workers. This is the nearest.
    lines:
      - 'pool.router: PowerOfTwo -> LeastLoaded'
