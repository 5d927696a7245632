# After https://github.com/sgl-project/ome/blob/main/config/runtimes/srt/meta/llama-4-maverick-17b-128e-instruct-fp8-pd-rt.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: llama-4-maverick
spec:
  model:
    name: meta-llama/Llama-4-Maverick-17B-128E-Instruct-FP8
    tokenSecretRef: {name: hub-token}
    cache: {claimName: models}
    multimodal: false
    maxContextLength: 430000
  engine:
    name: sglang
    extraArgs: [--attention-backend=fa3]
  gpu: {type: h100, perNode: 8}
  kvTransfer:
    transport: RDMA
    resources: {rdma/ib: 1}
    devices: ["mlx5_0:1"]
  router: {mode: LeastLoaded}
  prefill:
    parallelism: {tensor: 8, data: 1, expert: 1}
  decode:
    parallelism: {tensor: 8, data: 1, expert: 1}
