commit: 17b77edad23b
assumed: The GPU.
program: sglang.launch_server
router: Random
args: >-
  --port 30000 --host 0.0.0.0 --model-path MODEL --enable-dp-lm-head --enable-two-batch-overlap --enable-dp-attention
  --disable-shared-experts-fusion --disable-radix-cache --dist-init-addr 127.0.0.1:5757 --node-rank 0
  --trust-remote-code --moe-dense-tp-size 1 --decode-log-interval 1 --enable-eplb --enable-deepep-moe
  --disaggregation-ib-device mlx5_1
env: MC_TE_METRIC=true GLOO_SOCKET_IFNAME=eth0
pools:
  prefill:
    gpus: 32
    args: >-
      --disaggregation-mode prefill --chunked-prefill-size 524288 --ep-dispatch-algorithm dynamic
      --eplb-algorithm deepseek --disable-cuda-graph --deepep-mode normal --mem-fraction-static 0.849
      --max-total-tokens 131072 --dp-size 32 --tp-size 32 --nnodes 4 --max-running-requests 1024
      --ep-num-redundant-experts 32
  decode:
    gpus: 96
    args: >-
      --disaggregation-mode decode --deepep-mode low_latency --mem-fraction-static 0.6 --cuda-graph-bs 480
      --max-running-requests 46080 --dp-size 96 --tp-size 96 --nnodes 12 --ep-num-redundant-experts 96
      --served-model-name moonshotai/Kimi-K2-Instruct
    env: SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK=480
translations:
  - was: --cuda-graph-bs
    now: --cuda-graph-bs-decode
    why: SGLang split the flag by phase.
  - was: --enable-deepep-moe
    now: --moe-a2a-backend deepep
    why: SGLang replaced the flag.
explanations:
  - why: The shared expert cannot be cut over so many ranks, so Tandem keeps it whole.
    lines:
      - 'env.SGLANG_SHARED_EXPERT_TP1: null -> 1'
