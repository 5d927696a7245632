# One Job copies the weights from Google Cloud Storage to a ReadWriteMany claim, under the workers' own identity.
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: qwen-gcs
spec:
  model:
    name: gs://example-models/qwen3-8b
    servedName: qwen
    cache: {claimName: weights}
  workers:
    serviceAccountName: model-reader   # with roles/storage.objectViewer on the bucket
  gpu: {type: h200}
  prefill: {replicas: 1, parallelism: {tensor: 1}}
  decode: {replicas: 1, parallelism: {tensor: 1}}
