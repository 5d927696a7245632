apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceServiceConfig
metadata: {name: house-style}
spec:
  template:
    serviceAccountName: inference
    containers:
      - name: main
        env: [{name: VLLM_LOGGING_LEVEL, value: INFO}]
        resources: {limits: {cpu: "4", nvidia.com/gpu: "2"}}
---
apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceService
metadata: {name: helpdesk}
spec:
  baseRefs: [{name: house-style}]
  model:
    uri: pvc://weights/qwen/8b
    name: helpdesk
    lora:
      maxRank: 32
      adapters: [{name: billing, uri: "hf://example/billing-lora"}]
  parallelism: {tensor: 2}
  scaling: {minReplicas: 2, maxReplicas: 6}
  router: {scheduler: {}, route: {}}
  template:
    containers:
      - name: main
        args: [--max-num-seqs=48]
        env:
          - name: VLLM_ADDITIONAL_ARGS
            value: --max-model-len 16384 --compilation-config '{"cudagraph_mode":"PIECEWISE"}' --disable-uvicorn-access-log
        resources: {limits: {cpu: "8"}}
  prefill:
    replicas: 3
    template:
      containers:
        - name: main
          args: [--max-model-len, "16384"]
