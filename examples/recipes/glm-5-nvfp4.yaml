# After https://github.com/ai-dynamo/dynamo/blob/main/recipes/glm-5-nvfp4/sglang/disagg/deploy.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: glm-5-nvfp4
spec:
  model:
    name: nvidia/GLM-5-NVFP4
    cache: {claimName: models}
    trustRemoteCode: true
    quantization: nvfp4
    speculative: {method: mtp, tokens: 2, pool: decode}
  engine:
    name: sglang
    extraArgs: [--max-running-requests=2048, --cuda-graph-max-bs-decode=128, --mem-fraction-static=0.72,
      --max-prefill-tokens=32768, --moe-runner-backend=flashinfer_trtllm, --enable-dp-lm-head,
      --flashinfer-allreduce-fusion-backend=auto,
      --dsa-decode-backend=trtllm, --dsa-prefill-backend=trtllm, --stream-interval=50, --watchdog-timeout=3600,
      --model-loader-extra-config, '{"enable_multithread_load": true, "num_threads": 32}']
  gpu: {type: gb200, perNode: 4}
  kvCache: {dtype: fp8}
  kvTransfer: {transport: NVLink, resources: {rdma/ib: 1}}
  scheduling: {gang: Volcano}
  router: {mode: RoundRobin}
  prefill:
    parallelism: {tensor: 4, data: 1, expert: 1}
    maxBatchTokens: 32768
  decode:
    parallelism: {tensor: 1, data: 16, expert: 16}
    maxBatchTokens: 2048
