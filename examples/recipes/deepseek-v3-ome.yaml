# After https://github.com/sgl-project/ome/blob/main/config/runtimes/srt/deepseek-rdma-pd-rt.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: deepseek-v3-ome
spec:
  model:
    name: deepseek-ai/DeepSeek-V3
    cache: {claimName: models}
    trustRemoteCode: true
  engine:
    name: sglang
    extraArgs: [--enable-two-batch-overlap, --disable-shared-experts-fusion, --disable-radix-cache,
      --ep-num-redundant-experts=16, --watchdog-timeout=1000000]
  gpu: {type: h200, perNode: 8}
  kvTransfer: {transport: RDMA, resources: {rdma/ib: 1}}
  scheduling: {gang: Volcano}
  router: {mode: Random}
  prefill:
    parallelism: {tensor: 1, data: 16, expert: 16, allToAll: DeepEP, expertBalancing: true}
    maxBatchTokens: 32768
    extraArgs: [--ep-dispatch-algorithm=dynamic, --eplb-algorithm=deepseek, --mem-fraction-static=0.849,
      --max-total-tokens=131072, --disable-cuda-graph]
  decode:
    parallelism: {tensor: 1, data: 16, expert: 16, allToAll: DeepEP, expertBalancing: true}
    extraArgs: [--mem-fraction-static=0.835, --cuda-graph-bs-decode=128]
