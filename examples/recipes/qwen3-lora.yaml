# After https://github.com/ai-dynamo/dynamo/blob/main/examples/backends/vllm/deploy/lora/agg_lora.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: qwen3-lora
spec:
  model:
    name: Qwen/Qwen3-0.6B
    cache: {claimName: models}
    credentialsSecretRef: {name: adapter-store} # The AWS_* variables of the bucket that holds the adapters.
    adapters: [] # The recipe adds them later, as an edit of this list does.
    adapterSettings: {maxRank: 64, slots: 1}
  gpu: {type: h100, perNode: 8}
  router: {mode: RoundRobin}
  decode:
    parallelism: {tensor: 1, data: 1}
    extraArgs: [--enforce-eager]
