# DeepSeek-R1 with its experts spread over 2 nodes for prefill and 4 for decode. It needs Volcano, an RDMA device
# plugin that offers rdma/ib, nodes set up for DeepEP, and a ReadWriteMany claim named models with 700 GB free.
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: deepseek-r1
spec:
  model:
    name: deepseek-ai/DeepSeek-R1
    cache:
      claimName: models
    maxContextLength: 65536
    toolCallParser: deepseek_v3
    reasoningParser: deepseek_r1
  engine:
    name: sglang
  gpu:
    type: h200
    perNode: 8
  kvTransfer:
    transport: RDMA
    resources:
      rdma/ib: 1
  scheduling:
    gang: Volcano
  prefill:
    replicas: 1
    parallelism: {tensor: 1, data: 16, expert: 16, allToAll: DeepEP, expertBalancing: true}
  decode:
    replicas: 1
    parallelism: {tensor: 1, data: 32, expert: 32, allToAll: DeepEP, expertBalancing: true}
