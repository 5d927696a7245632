#!/bin/bash
set -euo pipefail
MODEL=${MODEL:-Qwen/Qwen3-8B}
export NCCL_DEBUG=WARN
COMMON=(--block-size 64 --enforce-eager)

# prefill
CUDA_VISIBLE_DEVICES=0 VLLM_NIXL_SIDE_CHANNEL_PORT=5600 vllm serve "$MODEL" "${COMMON[@]}" --port 8100 \
  --max-num-batched-tokens 16384 \
  --kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_both"}' > prefill.log 2>&1 &

# decode
CUDA_VISIBLE_DEVICES=1,2 vllm serve "$MODEL" "${COMMON[@]}" --port 8200 -tp 2 \
  --speculative-config.method ngram --speculative-config.num_speculative_tokens 4 \
  --speculative-config.prompt_lookup_max 5 \
  --kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_both"}' 2>&1 | tee decode.log &
wait
