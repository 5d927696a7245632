# One base model, and a LoRA adapter from each kind of source. Clients ask for "qwen", "sql", "support" or "legal".
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: qwen-adapters
spec:
  model:
    name: Qwen/Qwen3-8B
    servedName: qwen
    credentialsSecretRef: {name: bucket}
    adapters:
      - {name: sql, repository: example/qwen3-8b-sql-lora, revision: main}
      - {name: support, repository: "s3://example-adapters/support/v3"}
      - name: legal
        source: {persistentVolumeClaim: {claimName: adapters, subPath: legal/v1}}
    adapterSettings: {maxRank: 32, slots: 8, claimNames: [adapters]}
  gpu: {type: h200}
  prefill: {replicas: 1}
  decode: {replicas: 2}
