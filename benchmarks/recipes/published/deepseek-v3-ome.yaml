commit: 17b77edad23b
assumed: The GPU. The recipe's list of 16 NICs is cut to its first two.
program: sglang.launch_server
router: Random
args: >-
  --port 30000 --host 0.0.0.0 --model-path MODEL --enable-dp-lm-head --enable-two-batch-overlap --enable-dp-attention
  --disable-shared-experts-fusion --disable-radix-cache --dist-init-addr 127.0.0.1:5757 --node-rank 0
  --trust-remote-code --moe-dense-tp-size 1 --decode-log-interval 1 --enable-eplb
  --disaggregation-ib-device mlx5_0,mlx5_1 --dp-size 16 --tp-size 16 --nnodes 2 --moe-a2a-backend deepep
  --served-model-name deepseek-ai/DeepSeek-V3 --ep-num-redundant-experts 16 --watchdog-timeout 1000000 --page-size 1
env: >-
  MC_TE_METRIC=true GLOO_SOCKET_IFNAME=eth0 NVSHMEM_ENABLE_NIC_PE_MAPPING=1 SGLANG_ENABLE_JIT_DEEPGEMM=0
  NVSHMEM_HCA_LIST=mlx5_0:1,mlx5_1:1 NVSHMEM_IB_GID_INDEX=3
pools:
  prefill:
    gpus: 16
    args: >-
      --disaggregation-mode prefill --chunked-prefill-size 524288 --ep-dispatch-algorithm dynamic
      --eplb-algorithm deepseek --disable-cuda-graph --deepep-mode normal --mem-fraction-static 0.849
      --max-total-tokens 131072 --load-balance-method round_robin
    env: SGLANG_TBO_DEBUG=1 SGLANG_SET_CPU_AFFINITY=true
  decode:
    gpus: 16
    args: >-
      --disaggregation-mode decode --deepep-mode low_latency --mem-fraction-static 0.835 --cuda-graph-bs 128
      --prefill-round-robin-balance
    env: SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK=480 SGLANG_MOONCAKE_TRANS_THREAD=16
translations:
  - was: --prefill-round-robin-balance
    why: SGLang removed the flag.
  - was: --cuda-graph-bs
    now: --cuda-graph-bs-decode
    why: SGLang split the flag by phase.
explanations:
  - why: >-
      Tandem fits the batch to DeepEP's buffers, at 256 requests a rank. The recipe has larger buffers and no limit.
    lines:
      - 'decode env.SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK: 480 -> 256'
      - 'decode max_running_requests: null -> 4096'
  - why: Tuning by variable is left out, so DeepGEMM stays on and no CPUs are pinned.
    lines:
      - 'env.SGLANG_ENABLE_JIT_DEEPGEMM: 0 -> null'
      - 'env.SGLANG_SET_CPU_AFFINITY: true -> null'
