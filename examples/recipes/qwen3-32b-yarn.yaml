# After https://github.com/ai-dynamo/dynamo/blob/main/recipes/qwen3-32b/vllm/disagg-kv-router/deploy.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: qwen3-32b-yarn
spec:
  model:
    name: Qwen/Qwen3-32B
    cache: {claimName: models}
    maxContextLength: 131072
    yarn: {factor: 4, originalContextLength: 32768}
  engine:
    extraArgs: [--gpu-memory-utilization=0.90]
  gpu: {type: h200, perNode: 8}
  kvCache: {blockSize: 64}
  kvTransfer: {transport: RDMA, resources: {rdma/ib: 2}}
  prefill:
    replicas: 6
    parallelism: {tensor: 2, data: 1}
  decode:
    replicas: 2
    parallelism: {tensor: 2, data: 1}
    extraArgs: [--no-enable-prefix-caching]
