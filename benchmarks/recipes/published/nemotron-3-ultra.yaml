commit: 0e580e45cb76
assumed: B200, one of the GPUs that it names. The pull request that added it could not be opened, so this is its template.
program: dynamo.vllm
router: RoundRobin
args: >-
  --model MODEL --served-model-name nvidia/NVIDIA-Nemotron-3-Ultra-550B-A55B-BF16 --tensor-parallel-size 8
  --max-model-len 8192 --enforce-eager --trust-remote-code --mamba-cache-mode align
  --no-disable-hybrid-kv-cache-manager --load-format runai_streamer --kv-transfer-config
  '{"kv_connector":"NixlConnector","kv_role":"kv_both","kv_connector_extra_config":{"backends":["LIBFABRIC"]}}'
env: >-
  VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS=1800 VLLM_LOGGING_LEVEL=INFO VLLM_SSM_CONV_STATE_LAYOUT=DS
  FLASHINFER_DISABLE_VERSION_CHECK=1 FI_PROVIDER=efa FI_EFA_USE_DEVICE_RDMA=1 FI_EFA_FORK_SAFE=1
  FI_HMEM_CUDA_USE_DMABUF=1 NIXL_LIBFABRIC_MAX_RAILS=1 NIXL_SKIP_TOPOLOGY_CHECK=1 NCCL_NET_PLUGIN=ofi
  NCCL_TUNER_PLUGIN=ofi OFI_NCCL_FORCE_NUM_RAILS=4 NCCL_NVLS_ENABLE=1 NCCL_CUMEM_ENABLE=1
pools:
  prefill:
    gpus: 16
    args: >-
      --pipeline-parallel-size 2 --distributed-executor-backend ray --gpu-memory-utilization 0.92
      --disaggregation-mode prefill
    env: VLLM_USE_RAY_V2_EXECUTOR_BACKEND=1 NCCL_RUNTIME_CONNECT=0
  decode:
    replicas: 2
    gpus: 8
    args: --pipeline-parallel-size 1 --gpu-memory-utilization 0.98 --disaggregation-mode decode
translations:
  - was: --distributed-executor-backend ray
    now: --distributed-executor-backend mp --nnodes 2 --node-rank 0 --master-addr 127.0.0.1
    why: The parser's environment has no Ray. This is a real difference, as Tandem joins nodes without it.
explanations:
  - why: Within a node, libfabric's shared-memory path can crash on GPU buffers.
    lines:
      - 'env.FI_EFA_ENABLE_SHM_TRANSFER: null -> 0'
  - why: Settings for the recipe's own build of libfabric, NIXL and NCCL are left to that image or a podTemplate.
    lines:
      - 'env.FI_EFA_FORK_SAFE: 1 -> null'
      - 'env.FI_HMEM_CUDA_USE_DMABUF: 1 -> null'
      - 'env.NIXL_LIBFABRIC_MAX_RAILS: 1 -> null'
      - 'env.NIXL_SKIP_TOPOLOGY_CHECK: 1 -> null'
      - 'env.NCCL_NET_PLUGIN: ofi -> null'
      - 'env.NCCL_TUNER_PLUGIN: ofi -> null'
      - 'env.OFI_NCCL_FORCE_NUM_RAILS: 4 -> null'
  - why: Tandem joins nodes without Ray.
    lines:
      - 'env.VLLM_USE_RAY_V2_EXECUTOR_BACKEND: 1 -> null'
  - why: Tandem limits the sequences to the recurrent states that it expects to fit.
    lines:
      - 'decode scheduler_config.max_num_seqs: 1024 -> 8*'
