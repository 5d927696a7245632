commit: 8959cf64189c
program: vllm serve
pools:
  decode:
    gpus: 4
    args: >-
      --model MODEL --tokenizer-mode auto --gpu-memory-utilization 0.8 --tensor-parallel-size 4
      --speculative-config '{"method":"qwen3_next_mtp","num_speculative_tokens":2}' --no-enable-chunked-prefill
translations:
  - was: --no-enable-chunked-prefill
    why: vLLM stops on it, as the prefix cache of a model with recurrent layers needs chunks.
