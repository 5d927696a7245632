# After https://github.com/vllm-project/recipes/blob/main/models/moonshotai/Kimi-K3.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: kimi-k3-pipeline
spec:
  model:
    name: moonshotai/Kimi-K3
    cache: {claimName: models}
    trustRemoteCode: true
    maxContextLength: 1048576
    toolCallParser: kimi_k3
    reasoningParser: kimi_k3
  gpu: {type: b200, perNode: 8}
  kvCache: {dtype: fp8}
  kvTransfer: {transport: RDMA, resources: {rdma/ib: 1}}
  scheduling: {gang: Volcano}
  decode:
    parallelism: {tensor: 8, pipeline: 2, data: 1, expert: 1}
    maxBatchTokens: 8192
    extraArgs: [--gpu-memory-utilization=0.90, --load-format=fastsafetensors, --no-enable-flashinfer-autotune,
      --attention-config, '{"use_prefill_query_quantization": true, "mla_prefill_backend": "flashinfer"}']
