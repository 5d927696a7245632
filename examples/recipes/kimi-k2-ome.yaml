# After https://github.com/sgl-project/ome/blob/main/config/runtimes/srt/kimi-k2-pd-rt.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: kimi-k2-ome
spec:
  model:
    name: moonshotai/Kimi-K2-Instruct
    cache: {claimName: models}
    trustRemoteCode: true
  engine:
    name: sglang
    extraArgs: [--enable-two-batch-overlap, --disable-shared-experts-fusion, --disable-radix-cache]
  gpu: {type: h200, perNode: 8}
  kvTransfer: {transport: RDMA, resources: {rdma/ib: 1}}
  scheduling: {gang: Volcano}
  router: {mode: Random}
  prefill:
    parallelism: {tensor: 1, data: 32, expert: 32, allToAll: DeepEP, expertBalancing: true}
    maxBatchTokens: 16384
    extraArgs: [--ep-dispatch-algorithm=dynamic, --eplb-algorithm=deepseek, --mem-fraction-static=0.849,
      --max-total-tokens=131072, --disable-cuda-graph, --max-running-requests=1024]
  decode:
    parallelism: {tensor: 1, data: 96, expert: 96, allToAll: DeepEP, expertBalancing: true}
    extraArgs: [--mem-fraction-static=0.6, --cuda-graph-bs-decode=480, --max-running-requests=46080]
