commit: 078dd497b12f
assumed: The GPU.
program: dynamo.vllm
router: RoundRobin
pools:
  decode:
    gpus: 1
    args: --model MODEL --enable-lora --max-lora-rank 64 --enforce-eager
    env: DYN_LORA_ENABLED=true DYN_LORA_PATH=/tmp/dynamo_loras_minio
explanations:
  - why: Tandem's launcher loads the adapters, in place of Dynamo's loader.
    lines:
      - 'env.DYN_LORA_*: * -> null'
