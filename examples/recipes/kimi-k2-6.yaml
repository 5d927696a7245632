# After https://github.com/vllm-project/recipes/blob/main/models/moonshotai/Kimi-K2.6.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: kimi-k2-6
spec:
  model:
    name: nvidia/Kimi-K2.6-NVFP4
    cache: {claimName: models}
    trustRemoteCode: true
    speculative: {method: eagle3, tokens: 4, draftModel: {name: lightseekorg/kimi-k2.6-eagle3-mla}}
  gpu: {type: b300, perNode: 8}
  kvCache:
    blockSize: 64
    dtype: fp8
    offload: {cpuMemory: 1199Gi}
  decode:
    parallelism: {tensor: 4, data: 1, expert: 1, decodeContext: 4}
    extraArgs: [--gpu-memory-utilization=0.90, --attention-backend=TOKENSPEED_MLA, --max-cudagraph-capture-size=2048,
      --attention-config.use_prefill_query_quantization=true,
      --compilation-config, '{"cudagraph_mode": "FULL_AND_PIECEWISE", "custom_ops": ["all"]}']
