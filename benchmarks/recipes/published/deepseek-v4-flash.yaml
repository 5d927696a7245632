commit: 8959cf64189c
assumed: The command is put together from the variant fp8, the strategy single_node_dep, and MTP on Hopper.
program: vllm serve
pools:
  decode:
    gpus: 4
    args: >-
      --model MODEL --trust-remote-code --kv-cache-dtype fp8 --block-size 256 --data-parallel-size 4
      --enable-expert-parallel --compilation-config '{"cudagraph_mode":"FULL_AND_PIECEWISE","custom_ops":["all"]}'
      --tokenizer-mode deepseek_v4 --tool-call-parser deepseek_v4 --enable-auto-tool-choice
      --reasoning-parser deepseek_v4
      --reasoning-config '{"reasoning_parser":"deepseek_v4","reasoning_start_str":"","reasoning_end_str":""}'
      --speculative-config '{"method":"mtp","num_speculative_tokens":1}'
explanations:
  - why: Tandem does not pass --reasoning-parser, so vLLM refuses a request that sets a budget for thinking.
    lines:
      - 'reasoning_config: {*} -> null'
