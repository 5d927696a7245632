apiVersion: nvidia.com/v1beta1
kind: DynamoGraphDeployment
metadata: {name: wide}
spec:
  env: [{name: NCCL_DEBUG, value: WARN}]
  components:
    - {name: Frontend, type: frontend, replicas: 1}
    - name: prefill
      type: prefill
      compilationCache: {pvcName: kernels}
      podTemplate:
        spec:
          containers:
            - name: main
              image: nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.6.1
              command: [python3, -m, dynamo.sglang]
              args: [--model-path, deepseek-ai/DeepSeek-R1, --tp, "8", --disaggregation-mode, prefill,
                     --disaggregation-transfer-backend, nixl, --host, 0.0.0.0, --trust-remote-code]
              resources: {limits: {nvidia.com/gpu: "8"}}
    - name: decode
      type: decode
      multinode: {nodeCount: 4}
      podTemplate:
        metadata: {labels: {team: search}}
        spec:
          tolerations: [{key: reserved, operator: Exists}]
          containers:
            - name: main
              image: nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.6.1
              command: [python3, -m, dynamo.sglang]
              args: [--model-path, deepseek-ai/DeepSeek-R1, --tp, "16", --dp, "16", --enable-dp-attention, --ep-size, "16",
                     --disaggregation-mode, decode, --trust-remote-code, --mem-fraction-static, "0.8",
                     --speculative-algorithm, EAGLE, --speculative-num-steps, "2", --speculative-eagle-topk, "1",
                     --speculative-num-draft-tokens, "3"]
              resources: {limits: {nvidia.com/gpu: "4"}}
