# After https://github.com/ai-dynamo/dynamo/blob/main/recipes/qwen3-vl-30b/vllm/agg-embedding-cache/deploy.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: qwen3-vl
spec:
  model:
    name: Qwen/Qwen3-VL-30B-A3B-Instruct-FP8
    cache: {claimName: models}
    maxContextLength: 16384
  gpu: {type: gb200, perNode: 4}
  router: {mode: RoundRobin}
  decode:
    parallelism: {tensor: 1, data: 1, expert: 1}
    extraArgs: [--multimodal-embedding-cache-capacity-gb=10, --gpu-memory-utilization=0.85]
