# After https://github.com/llm-d/llm-d/blob/main/guides/pd-disaggregation/modelserver/gpu/vllm-ds/base/disaggregatedset.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: gpt-oss-vllm
spec:
  model:
    name: openai/gpt-oss-120b
    cache: {claimName: models}
    toolCallParser: harmony
    reasoningParser: gpt_oss
  gpu: {type: h200, perNode: 8}
  kvCache: {blockSize: 128}
  kvTransfer: {transport: RDMA, resources: {rdma/ib: 1}}
  prefill:
    replicas: 8
    parallelism: {tensor: 1, data: 1, expert: 1}
  decode:
    replicas: 2
    parallelism: {tensor: 4, data: 1, expert: 1}
