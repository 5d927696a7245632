apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata: {name: demo}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
  prefill: {replicas: 1}
  decode: {replicas: 1}
