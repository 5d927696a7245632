# Kimi K3 in GB300 racks, with NVLink between the nodes. It needs Volcano, NVIDIA's DRA driver with compute domains,
# and a ReadWriteMany claim named models with 1.7 TB free.
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: kimi-k3
spec:
  model:
    name: moonshotai/Kimi-K3
    cache:
      claimName: models
    trustRemoteCode: true
    multimodal: false
    maxContextLength: 262144
    toolCallParser: kimi_k3
    reasoningParser: kimi_k3
  engine:
    name: vllm
  gpu:
    type: gb300
    perNode: 4
  kvTransfer:
    transport: NVLink
  scheduling:
    gang: Volcano
  prefill:
    replicas: 1
  decode:
    replicas: 1
    parallelism: {allToAll: NVLink}
