commit: 08ebb8b1b2d3
program: dynamo.sglang
router: RoundRobin
args: >-
  --model-path MODEL --served-model-name deepseek-ai/DeepSeek-R1 --tp 8 --ep-size 8 --trust-remote-code
  --skip-tokenizer-init --disaggregation-transfer-backend nixl --disaggregation-bootstrap-port 30001 --host 0.0.0.0
pools:
  prefill:
    gpus: 8
    args: --disaggregation-mode prefill --load-balance-method round_robin
  decode:
    gpus: 8
    args: --disaggregation-mode decode --dp 8 --enable-dp-attention --prefill-round-robin-balance
translations:
  - was: --prefill-round-robin-balance
    why: SGLang removed the flag.
explanations:
  - why: The worker keeps its tokenizer, which constrained decoding needs.
    lines:
      - 'skip_tokenizer_init: true -> false'
