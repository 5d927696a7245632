# After https://github.com/vllm-project/recipes/blob/main/models/moonshotai/Kimi-K3.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: kimi-k3-dspark
spec:
  model:
    name: moonshotai/Kimi-K3
    cache: {claimName: models}
    trustRemoteCode: true
    maxContextLength: 1048576
    toolCallParser: kimi_k3
    reasoningParser: kimi_k3
    speculative: {method: dspark, tokens: 8, draftModel: {name: RedHatAI/Kimi-K3-speculator.dspark}}
  engine:
    extraArgs: [--gpu-memory-utilization=0.95, --load-format=fastsafetensors, --no-enable-flashinfer-autotune,
      --attention-config, '{"use_prefill_query_quantization": true, "mla_prefill_backend": "flashinfer"}',
      --speculative-config, '{"draft_sample_method": "probabilistic", "rejection_sample_method": "block"}']
  gpu: {type: gb300, perNode: 4}
  kvCache: {dtype: fp8}
  kvTransfer: {transport: NVLink, resources: {rdma/ib: 1}}
  scheduling: {gang: Volcano}
  router: {mode: RoundRobin}
  prefill:
    parallelism: {tensor: 8, data: 1, expert: 8}
    maxBatchTokens: 16384
  decode:
    parallelism: {tensor: 1, data: 16, expert: 16}
    extraArgs: [--moe-backend=deep_gemm_mega_moe, --no-enable-prefix-caching, --max-num-seqs=8,
      --max-num-batched-tokens=32, --compilation-config.cudagraph_mode=FULL_DECODE_ONLY]
