# After https://github.com/ai-dynamo/dynamo/blob/main/recipes/deepseek-r1/sglang/disagg-16gpu/deploy.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: deepseek-r1-sglang
spec:
  model:
    name: deepseek-ai/DeepSeek-R1
    cache: {claimName: models}
    trustRemoteCode: true
  engine: {name: sglang}
  gpu: {type: h200, perNode: 8}
  kvTransfer: {transport: RDMA, resources: {rdma/ib: 1}}
  router: {mode: RoundRobin}
  prefill:
    parallelism: {tensor: 8, data: 1, expert: 8}
  decode:
    parallelism: {tensor: 1, data: 8, expert: 8}
