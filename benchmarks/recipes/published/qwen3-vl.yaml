commit: 04521f473b68
raw: The embedding cache needs a flag.
program: dynamo.vllm
router: RoundRobin
pools:
  decode:
    gpus: 1
    args: >-
      --model MODEL --enable-multimodal --tensor-parallel-size 1 --gpu-memory-utilization 0.85 --max-model-len 16384
      --no-enable-log-requests --enable-prefix-caching --multimodal-embedding-cache-capacity-gb 10
    env: DYN_REQUEST_PLANE=tcp DYN_VLLM_EMBEDDING_TRANSFER_MODE=nixl-write DYN_MM_ALLOW_INTERNAL=1
explanations:
  - why: Left out on purpose. It loosens the check on image URLs for the recipe's benchmark.
    lines:
      - 'env.DYN_MM_ALLOW_INTERNAL: 1 -> null'
