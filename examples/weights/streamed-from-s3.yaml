# Workers stream the weights from an S3-compatible store. First:
#   kubectl create secret generic bucket --from-literal=AWS_ENDPOINT_URL=https://s3.example.com \
#       --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: qwen-s3
spec:
  model:
    name: s3://example-models/qwen3-8b
    servedName: qwen
    credentialsSecretRef: {name: bucket}
  gpu: {type: h200}
  # In a cluster, Tandem can choose these from the bucket's config.json. `tandem plan` does not read the bucket.
  prefill: {replicas: 1, parallelism: {tensor: 1}}
  decode: {replicas: 1, parallelism: {tensor: 1}}
