commit: 8959cf64189c
assumed: The GPU. The command is the guide's for two GPUs, with its speculation added.
program: vllm serve
pools:
  decode:
    gpus: 2
    args: >-
      --model MODEL --tensor-parallel-size 2 --max-model-len 32768 --gpu-memory-utilization 0.90
      --speculative-config '{"model":"DRAFT","num_speculative_tokens":4}'
