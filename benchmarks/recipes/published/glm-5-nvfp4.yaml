commit: 181be1da119d
assumed: The flags for the first of four nodes, which Dynamo's operator adds.
program: dynamo.sglang
router: RoundRobin
args: >-
  --model-path MODEL --served-model-name nvidia/GLM-5-NVFP4 --trust-remote-code --quantization modelopt_fp4
  --kv-cache-dtype fp8_e4m3 --enable-dp-lm-head --max-running-requests 2048 --cuda-graph-max-bs 128
  --mem-fraction-static 0.72 --chunked-prefill-size 32768 --max-prefill-tokens 32768
  --enable-flashinfer-allreduce-fusion --attention-backend nsa --nsa-decode-backend trtllm --nsa-prefill-backend trtllm
  --moe-runner-backend flashinfer_trtllm --stream-interval 50 --incremental-streaming-output
  --model-loader-extra-config '{"enable_multithread_load": true, "num_threads": 32}' --host 0.0.0.0
  --disaggregation-transfer-backend nixl --disaggregation-bootstrap-port 30001 --watchdog-timeout 3600
env: >-
  FLASHINFER_DISABLE_VERSION_CHECK=1 SGLANG_ENABLE_JIT_DEEPGEMM=1 SGLANG_ENABLE_SPEC_V2=1
  SGLANG_NVFP4_CKPT_FP8_NEXTN_MOE=1 SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK=1024 NCCL_IB_DISABLE=0
  NCCL_CUMEM_ENABLE=1 NCCL_NVLS_ENABLE=1 NVIDIA_GDRCOPY=1 NCCL_STORE_TIMEOUT=7200 UCX_TLS=cuda_ipc,cuda_copy,rc
  UCX_IB_GID_INDEX=3 UCX_RC_TIMEOUT=600s UCX_KEEPALIVE_INTERVAL=300s UCX_LOG_LEVEL=error NIXL_LOG_LEVEL=ERROR
pools:
  prefill:
    gpus: 4
    args: >-
      --tensor-parallel-size 4 --data-parallel-size 1 --expert-parallel-size 1 --disaggregation-mode prefill
      --load-balance-method round_robin
  decode:
    gpus: 16
    args: >-
      --tensor-parallel-size 16 --data-parallel-size 16 --expert-parallel-size 16 --enable-dp-attention
      --speculative-algorithm EAGLE --speculative-num-steps 2 --speculative-eagle-topk 1
      --speculative-num-draft-tokens 3 --disaggregation-mode decode --prefill-round-robin-balance
      --nnodes 4 --node-rank 0 --dist-init-addr 127.0.0.1:29500
    env: NCCL_GRAPH_MIXING_SUPPORT=0
translations:
  - was: --prefill-round-robin-balance
    why: SGLang removed the flag.
  - was: --cuda-graph-max-bs
    now: --cuda-graph-max-bs-decode
    why: SGLang split the flag by phase.
  - was: --attention-backend nsa --nsa-decode-backend trtllm --nsa-prefill-backend trtllm
    now: --attention-backend dsa --dsa-decode-backend trtllm --dsa-prefill-backend trtllm
    why: SGLang renamed its sparse attention.
explanations:
  - why: These apply only with DeepEP and DeepGEMM, which the recipe does not turn on.
    lines:
      - 'env.SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK: 1024 -> null'
      - 'env.SGLANG_NVFP4_CKPT_FP8_NEXTN_MOE: 1 -> null'
