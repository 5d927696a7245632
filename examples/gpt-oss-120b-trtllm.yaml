# gpt-oss-120b in MXFP4 on TensorRT-LLM, sized and scaled to a latency target. Its routers need internet access, or
# a copy of the o200k_base vocabulary: see docs/reference/engines.md.
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: gpt-oss
spec:
  model:
    name: openai/gpt-oss-120b
    toolCallParser: harmony
    reasoningParser: gpt_oss
  engine:
    name: trtllm
  gpu:
    type: b200
    budget: 16
  slo:
    ttft: 1s
    itl: 20ms
  prefill:
    autoscaling:
      maxReplicas: 8
  decode:
    autoscaling:
      maxReplicas: 4
