# After https://github.com/ai-dynamo/dynamo/blob/main/examples/backends/vllm/deploy/lora/agg_lora.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: qwen3-lora
spec:
  model:
    name: Qwen/Qwen3-0.6B
    cache: {claimName: models}
  gpu: {type: h100, perNode: 8}
  router: {mode: RoundRobin}
  decode:
    parallelism: {tensor: 1, data: 1}
    extraArgs: [--enable-lora, --max-lora-rank=64, --enforce-eager]
    podTemplate:
      spec:
        containers:
          - name: main
            env:
              - {name: DYN_LORA_ENABLED, value: "true"}
              - {name: DYN_LORA_PATH, value: /tmp/adapters}
            envFrom:
              - secretRef: {name: adapter-store} # The AWS_* variables of the bucket that holds the adapters.
