commit: 0044eb903566
assumed: The GPU is a Hopper. The flags for the first of two nodes, which Dynamo's operator adds.
program: dynamo.vllm
router: RoundRobin
args: >-
  --model MODEL --served-model-name deepseek-ai/DeepSeek-R1 --data-parallel-hybrid-lb --tensor-parallel-size 1
  --data-parallel-size 16 --enable-expert-parallel --max-model-len 16384 --enable-dbo --dbo-decode-token-threshold 32
  --async-scheduling --enable-eplb --max-num-seqs 512
  --eplb-config '{"window_size":"1000","step_interval":"3000","num_redundant_experts":"32","log_balancedness":"False"}'
  --data-parallel-size-local 8 --data-parallel-start-rank 0 --data-parallel-address 127.0.0.1
env: >-
  VLLM_USE_DEEP_GEMM=1 VLLM_SKIP_P2P_CHECK=1 VLLM_RANDOMIZE_DP_DUMMY_INPUTS=1 NVIDIA_GDRCOPY=enabled
  GLOO_SOCKET_IFNAME=eth0
pools:
  prefill:
    gpus: 16
    args: --is-prefill-worker --all2all-backend deepep_high_throughput
  decode:
    gpus: 16
    args: >-
      --all2all-backend deepep_low_latency --compilation_config
      '{"pass_config":{"enable_fusion":true,"enable_attn_fusion":true,"enable_noop":true},
      "custom_ops":["+rms_norm"],"cudagraph_mode":"FULL_DECODE_ONLY"}'
    env: VLLM_MOE_DP_CHUNK_SIZE=384
translations:
  - was: --is-prefill-worker
    now: >-
      --disaggregation-mode prefill --kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_both"}'
    why: Dynamo renamed the flag, and no longer adds the NIXL connector by itself.
  - was: --all2all-backend deepep_low_latency
    now: >-
      --all2all-backend deepep_low_latency --disaggregation-mode decode
      --kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_both"}'
    why: A decode worker must now be named as one, and given its connector.
  - was: '"enable_fusion":true,"enable_attn_fusion":true,"enable_noop":true'
    now: '"fuse_norm_quant":true,"fuse_act_quant":true,"fuse_attn_quant":true,"eliminate_noops":true'
    why: vLLM renamed its compiler's passes.
  - was: VLLM_MOE_DP_CHUNK_SIZE=384
    now: --max-num-batched-tokens 512
    why: The step now sizes DeepEP's buffers. It defaults to 256, and vLLM stops if it is below --max-num-seqs.
explanations:
  - why: NVSHMEM's queues must hold twice a step of 512 tokens.
    lines:
      - 'decode env.NVSHMEM_QP_DEPTH: null -> 2048'
