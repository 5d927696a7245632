# Differences that follow from how Tandem runs any model, or from a rule by which every recipe was restated.
- why: Tandem names the pod's own address and fixed ports, where a recipe picks others or lets the engine guess.
  lines:
    - 'env.VLLM_HOST_IP: null -> 127.0.0.1'
    - 'env.SGLANG_HOST_IP: null -> 127.0.0.1'
    - 'env.VLLM_NIXL_SIDE_CHANNEL_HOST: null -> 127.0.0.1'
    - 'env.DYN_EVENT_PLANE_HOST: null -> 127.0.0.1'
    - 'env.DYN_TCP_RPC_HOST: null -> 127.0.0.1'
    - 'env.DYN_TCP_RESPONSE_STREAM_HOST: null -> 127.0.0.1'
    - 'host: 0.0.0.0 -> 127.0.0.1'
    - 'port: 8080 -> 30000'
    - 'disaggregation_bootstrap_port: * -> 12345'
    - 'dist_init_addr: * -> 127.0.0.1:29500'
    - 'parallel_config.data_parallel_rpc_port: * -> 13345'
    - 'parallel_config.master_port: * -> 29500'
    - 'kv_events_config.endpoint: * -> tcp://*:20080'
    - 'env.VLLM_NIXL_SIDE_CHANNEL_PORT: * -> null'
- why: >-
    Dynamo runs over TCP and ZeroMQ, with Tandem's logging and drain. Its test requests are off, as they fail a
    worker that is only busy.
  lines:
    - 'env.DYN_EVENT_PLANE: null -> zmq'
    - 'env.DYN_REQUEST_PLANE: null -> tcp'
    - 'env.DYN_LOG: null -> info,tower_http=off'
    - 'env.DYN_SDK_DISABLE_ANSI_LOGGING: null -> 1'
    - 'env.DYN_GRACEFUL_SHUTDOWN_GRACE_PERIOD_SECS: null -> 5'
    - 'env.DYN_HEALTH_CHECK_ENABLED: null -> false'
    - 'worker.event_plane: null -> zmq'
    - 'worker.request_plane: nats -> tcp'
- why: >-
    Every worker publishes KV events and metrics, so that the router's mode and autoscaling can change without a
    restart.
  lines:
    - 'kv_events_config: null -> {*"zmq"*}'
    - 'worker.use_kv_events: false -> true'
    - 'worker.publish_kv_events: false -> true'
    - 'worker.publish_metrics: false -> true'
    - 'worker.publish_forward_pass_metrics: false -> true'
    - 'enable_metrics: false -> true'
- why: Tandem always spells out the served name. It is the hub id on both sides.
  lines:
    - 'worker.served_model_name: null -> */*'
- why: Dynamo's router takes the place of the engine's HTTP server, and gets tokens from the worker as they come.
  lines:
    - 'http_server: --enable-auto-tool-choice -> null'
    - 'http_server: --enable-auto-tool-choice --port 800* -> null'
    - 'http_server: --disable-uvicorn-access-log --port 8* -> null'
    - 'http_server: --disable-access-log-for-endpoints=* -> null'
    - 'incremental_streaming_output: false -> true'
    - 'env.VLLM_HTTP_TIMEOUT_KEEP_ALIVE: 120 -> null'
    - 'env.VLLM_USE_RUST_FRONTEND: 1 -> null'
    - 'env.VLLM_SERVER_DEV_MODE: 1 -> null'
- why: >-
    KV always moves by NIXL, one way, over a named backend. DS is the layout of recurrent state that NIXL can move.
  lines:
    - 'disaggregation_transfer_backend: mooncake -> nixl'
    - 'disaggregation_ib_device: mlx5_* -> null'
    - 'cache_transceiver_config.backend: UCX -> NIXL'
    - 'cache_transceiver_config.backend: DEFAULT -> NIXL'
    - 'prefill kv_transfer_config.kv_role: kv_both -> kv_producer'
    - 'decode kv_transfer_config.kv_role: kv_both -> kv_consumer'
    - 'kv_transfer_config.kv_connector_extra_config.backends: null -> ["UCX"]'
    - 'env.SGLANG_DISAGGREGATION_NIXL_BACKEND: null -> UCX'
    - 'env.TRTLLM_NIXL_KVCACHE_BACKEND: null -> UCX'
    - 'env.VLLM_SSM_CONV_STATE_LAYOUT: null -> DS'
    - 'env.MC_TE_METRIC: true -> null'
    - 'env.SGLANG_MOONCAKE_TRANS_THREAD: 16 -> null'
- why: With NICs, UCX and NCCL are held to them, so that a missing one is an error and not a slow transfer.
  lines:
    - 'env.UCX_TLS: * -> rc,cuda_copy,cuda_ipc,sm,self'
    - 'env.NCCL_NET: null -> IB'
- why: Outside a rack, NCCL is told not to look for NVLink between nodes.
  lines:
    - 'env.NCCL_MNNVL_ENABLE: null -> 0'
- why: >-
    In a rack, NCCL and UCX use NVLink between nodes, and the router prefers a pair in one rack. Without NICs, UCX's
    own messages take TCP.
  lines:
    - 'env.NCCL_MNNVL_ENABLE: null -> 1'
    - 'env.NCCL_CUMEM_ENABLE: null -> 1'
    - 'env.UCX_CUDA_IPC_ENABLE_MNNVL: null -> y'
    - 'env.TRTLLM_KVCACHE_POOL_USE_FABRIC_MEMORY: null -> 1'
    - 'env.DYN_TOPOLOGY_ENABLED: null -> true'
    - 'env.DYN_KV_TRANSFER_DOMAIN: null -> rack'
    - 'env.DYN_KV_TRANSFER_ENFORCEMENT: null -> preferred'
    - 'env.DYN_KV_TRANSFER_PREFERRED_WEIGHT: null -> 1'
    - 'env.UCX_TCP_RX_SEG_SIZE: null -> 1M'
    - 'env.UCX_TCP_TX_SEG_SIZE: null -> 1M'
    - 'env.UCX_TLS: null -> tcp,cuda_copy,cuda_ipc,sm,self'
    - 'env.UCX_TLS: cuda_copy,cuda_ipc,tcp -> tcp,cuda_copy,cuda_ipc,sm,self'
- why: DeepEP between nodes gets GDRCopy.
  lines:
    - 'env.NVIDIA_GDRCOPY: null -> enabled'
- why: >-
    These name the interfaces and paths of the author's cluster or image. Yours go in kvTransfer.devices or a
    podTemplate.
  lines:
    - 'env.GLOO_SOCKET_IFNAME: eth0 -> null'
    - 'env.NCCL_SOCKET_IFNAME: eth0 -> null'
    - 'env.NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME: eth0 -> null'
    - 'env.NCCL_IB_HCA: ibp -> null'
    - 'env.NVSHMEM_HCA_LIST: * -> null'
    - 'env.NVSHMEM_ENABLE_NIC_PE_MAPPING: 1 -> null'
    - 'env.NVSHMEM_IB_GID_INDEX: 3 -> null'
    - 'env.UCX_IB_GID_INDEX: 3 -> null'
    - 'env.UCX_NET_DEVICES: all -> null'
    - 'env.TRITON_LIBCUDA_PATH: * -> null'
    - 'env.FLASHINFER_DISABLE_VERSION_CHECK: 1 -> null'
- why: >-
    Tuning of the communication libraries by variable is left out. It would need a podTemplate, and its effect is
    not measured.
  lines:
    - 'env.NCCL_IB_DISABLE: 0 -> null'
    - 'env.NCCL_NVLS_ENABLE: 1 -> null'
    - 'env.NCCL_CUMEM_ENABLE: 1 -> null'
    - 'env.NCCL_P2P_LEVEL: NVL -> null'
    - 'env.NCCL_STORE_TIMEOUT: 7200 -> null'
    - 'env.NCCL_GRAPH_MIXING_SUPPORT: 0 -> null'
    - 'env.NCCL_GRAPH_REGISTER: 0 -> null'
    - 'env.NCCL_IB_PCI_RELAXED_ORDERING: 1 -> null'
    - 'env.NCCL_IGNORE_CPU_AFFINITY: 1 -> null'
    - 'env.NCCL_RUNTIME_CONNECT: 0 -> null'
    - 'env.NVIDIA_GDRCOPY: 1 -> null'
    - 'env.OMPI_MCA_coll_ucc_enable: 0 -> null'
    - 'env.UCX_RNDV_*: * -> null'
    - 'env.UCX_MAX_RNDV_*: 4 -> null'
    - 'env.UCX_RCACHE_MAX_UNRELEASED: 1024 -> null'
    - 'env.UCX_MEMTYPE_CACHE: n -> null'
    - 'env.UCX_RC_TIMEOUT: 600s -> null'
    - 'env.UCX_KEEPALIVE_INTERVAL: 300s -> null'
- why: Tuning of the engine by variable is left out likewise.
  lines:
    - 'env.TRTLLM_ENABLE_PDL: 1 -> null'
    - 'env.VLLM_RANDOMIZE_DP_DUMMY_INPUTS: 1 -> null'
    - 'env.VLLM_SKIP_P2P_CHECK: 1 -> null'
    - 'env.VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS: 1800 -> null'
- why: Under Dynamo, vLLM starts this clock only once its engines have loaded.
  lines:
    - 'env.VLLM_ENGINE_READY_TIMEOUT_S: * -> null'
- why: The pinned engine, or Dynamo, does the same unasked.
  lines:
    - 'env.VLLM_USE_DEEP_GEMM: 1 -> null'
    - 'env.VLLM_ALLREDUCE_USE_FLASHINFER: 1 -> null'
    - 'env.VLLM_USE_V2_MODEL_RUNNER: 1 -> null'
    - 'env.VLLM_ALLOW_CHUNKED_LOCAL_ATTN_WITH_HYBRID_KV_CACHE: 1 -> null'
    - 'env.SGLANG_ENABLE_JIT_DEEPGEMM: 1 -> null'
    - 'env.PYTHONHASHSEED: 0 -> null'
    - 'env.DYN_VLLM_EMBEDDING_TRANSFER_MODE: nixl-write -> null'
- why: The pinned engine, or Dynamo, no longer reads these.
  lines:
    - 'env.VLLM_FUSED_MOE_CHUNK_SIZE: 1024 -> null'
    - 'env.SGLANG_ENABLE_SPEC_V2: 1 -> null'
    - 'env.DYN_VLLM_APPEND_PREFILL_OUTPUT_TOKENS: 0 -> null'
- why: Logging is left at the engine's default.
  lines:
    - 'env.VLLM_LOGGING_LEVEL: INFO -> null'
    - 'env.TLLM_LOG_LEVEL: info -> null'
    - 'env.NVSHMEM_DEBUG: INFO -> null'
    - 'env.NIXL_LOG_LEVEL: ERROR -> null'
    - 'env.UCX_LOG_LEVEL: error -> null'
    - 'env.SGLANG_TBO_DEBUG: 1 -> null'
    - 'print_iter_log: true -> null'
    - 'decode_log_interval: 1 -> 40'
    - 'log_requests: true -> false'
- why: vLLM is given the reasoning parser too, so that a JSON schema applies only after the model has reasoned.
  lines:
    - 'structured_outputs_config.reasoning_parser: "" -> *'
- why: SGLang gets pages of 64 tokens. With 1, every token is a transfer and a KV event.
  lines:
    - 'page_size: 1 -> 64'
- why: Dynamo's router picks the data rank, so SGLang's balancer keeps its default for prefill.
  lines:
    - 'prefill load_balance_method: round_robin -> follow_bootstrap_room'
- why: TensorRT-LLM is told the block size that the router assumes, and splits prompts that are longer than a step.
  lines:
    - 'kv_cache_config.tokens_per_block: null -> 32'
    - 'prefill enable_chunked_prefill: null -> true'
- why: The recipe spells out what TensorRT-LLM does by default.
  lines:
    - 'moe_expert_parallel_size: 1 -> null'
    - 'decode disable_overlap_scheduler: false -> null'
    - 'allreduce_strategy: AUTO -> null'
    - 'kv_cache_config.enable_block_reuse: true -> null'
- why: Dynamo removes this option before TensorRT-LLM sees it.
  lines:
    - 'num_postprocess_workers: * -> null'
