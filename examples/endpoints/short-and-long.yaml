# One model at one secured address, as a cheap short-context variant and a long-context one.
# Try it without a GPU: tandem demo -f examples/endpoints/short-and-long.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata: {name: qwen-short}
spec:
  model: {name: Qwen/Qwen3-32B, servedName: qwen, maxContextLength: 8192}
  gpu: {type: h200}
  router: {anthropicAPI: true, queue: {limit: 16}}
  prefill: {replicas: 1}
  decode: {replicas: 1}
---
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata: {name: qwen-long}
spec:
  model:
    name: Qwen/Qwen3-32B
    servedName: qwen
    yarn: {factor: 4, originalContextLength: 32768}
  gpu: {type: h200}
  router: {anthropicAPI: true, queue: {limit: 4}}
  decode: {replicas: 1}
---
# For trying it out. Keep real keys out of Git.
apiVersion: v1
kind: Secret
metadata: {name: keys}
stringData:
  search: replace-this-key
  batch: replace-this-key-too
---
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceEndpoint
metadata: {name: api}
spec:
  deployments:
    - {name: qwen-short}
    - {name: qwen-long}
  tenants:
    - {name: search, keySecretRef: {name: keys, key: search}, priority: High}
    - {name: batch, keySecretRef: {name: keys, key: batch}, maxConcurrent: 32, requestsPerMinute: 600}
  networkPolicy: {}
