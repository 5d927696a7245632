# Agents send long prompts that share most of their text: tool calls, a context stretched to 128K with YaRN,
# KV kept in host memory between turns, and both pools scaled to a latency target, with a higher floor in office hours.
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: qwen3-32b
spec:
  model:
    name: Qwen/Qwen3-32B
    servedName: qwen3-32b
    maxContextLength: 131072
    toolCallParser: hermes
    reasoningParser: qwen3
    structuredOutputs:
      backend: xgrammar
  engine:
    name: vllm
    extraArgs:
      - --hf-overrides
      - >-
        {"max_position_embeddings": 131072, "rope_parameters":
        {"rope_type": "yarn", "rope_theta": 1000000, "factor": 4.0, "original_max_position_embeddings": 32768}}
  gpu:
    type: h200
    budget: 32
  kvCache:
    dtype: fp8
    offload:
      cpuMemory: 100Gi
  slo:
    ttft: 2s
    itl: 40ms
  prefill:
    autoscaling:
      minReplicas: 1
      maxReplicas: 12
      targetQueueDepth: 4
      schedules:
        - {start: "0 8 * * 1-5", end: "0 18 * * 1-5", timeZone: Europe/Paris, minReplicas: 4}
  decode:
    autoscaling:
      minReplicas: 1
      maxReplicas: 8
      targetGPUUtilizationPercentage: 80
      targetKVCacheUtilizationPercentage: 70
      schedules:
        - {start: "0 8 * * 1-5", end: "0 18 * * 1-5", timeZone: Europe/Paris, minReplicas: 2}
