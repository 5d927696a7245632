commit: 078dd497b12f
assumed: The GPU.
raw: LoRA needs flags and variables, and no field names an adapter.
program: dynamo.vllm
router: RoundRobin
pools:
  decode:
    gpus: 1
    args: --model MODEL --enable-lora --max-lora-rank 64 --enforce-eager
    env: DYN_LORA_ENABLED=true DYN_LORA_PATH=/tmp/dynamo_loras_minio
explanations:
  - why: Another folder for the adapters.
    lines:
      - 'env.DYN_LORA_PATH: /tmp/* -> /tmp/adapters'
