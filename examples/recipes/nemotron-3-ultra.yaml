# After https://github.com/aws-samples/aws-do-eks/blob/main/Container-Root/eks/deployment/inference/agentic-ai/nemotron/ultra/disagg/lws-2pp.yaml-template
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: nemotron-3-ultra
spec:
  model:
    name: nvidia/NVIDIA-Nemotron-3-Ultra-550B-A55B-BF16
    cache: {claimName: models}
    trustRemoteCode: true
    maxContextLength: 8192
  engine:
    image: registry.example.com/vllm-efa:patched # Stock vLLM cannot move KV out of a pipeline.
    extraArgs: [--enforce-eager, --mamba-cache-mode=align, --load-format=runai_streamer]
  gpu: {type: b200, perNode: 8}
  kvTransfer: {transport: EFA, resources: {vpc.amazonaws.com/efa: 8}}
  scheduling: {gang: Volcano}
  router: {mode: RoundRobin}
  prefill:
    parallelism: {tensor: 8, pipeline: 2, data: 1, expert: 1}
  decode:
    replicas: 2
    parallelism: {tensor: 8, data: 1, expert: 1}
    extraArgs: [--gpu-memory-utilization=0.98]
