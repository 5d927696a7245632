commit: 03da3b0079e8
assumed: The GPU, and two nodes for each pool. The version that was read takes any number and sets one.
program: vllm serve
args: >-
  --model MODEL --disable-uvicorn-access-log --enable-expert-parallel --data-parallel-hybrid-lb --data-parallel-size 16
  --data-parallel-size-local 8 --data-parallel-address 127.0.0.1 --data-parallel-rpc-port 5555
  --data-parallel-start-rank 0 --trust-remote-code
  --kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_both"}'
env: >-
  TRITON_LIBCUDA_PATH=/usr/lib64 VLLM_SKIP_P2P_CHECK=1 VLLM_RANDOMIZE_DP_DUMMY_INPUTS=1 VLLM_USE_DEEP_GEMM=1
  NVIDIA_GDRCOPY=enabled NVSHMEM_DEBUG=INFO NVSHMEM_REMOTE_TRANSPORT=ibgda NVSHMEM_IB_ENABLE_IBGDA=true
  NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME=eth0 GLOO_SOCKET_IFNAME=eth0 NCCL_SOCKET_IFNAME=eth0 NCCL_IB_HCA=ibp
  VLLM_LOGGING_LEVEL=INFO VLLM_NIXL_SIDE_CHANNEL_HOST=127.0.0.1
pools:
  prefill: {gpus: 16, args: --port 8000, env: VLLM_ALL2ALL_BACKEND=deepep_high_throughput}
  decode: {gpus: 16, args: --port 8200, env: VLLM_ALL2ALL_BACKEND=deepep_low_latency VLLM_FUSED_MOE_CHUNK_SIZE=1024}
translations:
  - was: VLLM_ALL2ALL_BACKEND=deepep_high_throughput
    now: --all2all-backend deepep_high_throughput
    why: The variable became a flag.
  - was: VLLM_ALL2ALL_BACKEND=deepep_low_latency
    now: --all2all-backend deepep_low_latency
    why: The variable became a flag.
explanations:
  - why: DeepEP turns on NVSHMEM's IBGDA by itself.
    lines:
      - 'env.NVSHMEM_IB_ENABLE_IBGDA: true -> null'
      - 'env.NVSHMEM_REMOTE_TRANSPORT: ibgda -> null'
