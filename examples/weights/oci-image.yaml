# The kubelet pulls the weights as an image, once for each node. The cluster must support image volumes.
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: qwen-oci
spec:
  model:
    name: Qwen/Qwen3-8B
    source:
      image:
        reference: registry.example.com/qwen3-8b@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
        subPath: models
  gpu: {type: h200}
  prefill: {replicas: 1}
  decode: {replicas: 1}
