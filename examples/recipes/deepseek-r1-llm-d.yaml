# After https://github.com/llm-d/llm-d/blob/main/guides/wide-ep-lws/manifests/modelserver/base/decode.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: deepseek-r1-llm-d
spec:
  model:
    name: deepseek-ai/DeepSeek-R1-0528
    cache: {claimName: models}
    trustRemoteCode: true
  gpu: {type: h200, perNode: 8}
  kvTransfer: {transport: RDMA, resources: {rdma/ib: 1}}
  scheduling: {gang: Volcano}
  prefill:
    parallelism: {tensor: 1, data: 16, expert: 16, allToAll: DeepEP}
  decode:
    parallelism: {tensor: 1, data: 16, expert: 16, allToAll: DeepEP}
