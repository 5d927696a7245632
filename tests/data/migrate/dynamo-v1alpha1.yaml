apiVersion: v1
kind: ConfigMap
metadata: {name: engines}
data:
  prefill.yaml: |
    backend: pytorch
    tensor_parallel_size: 2
    max_num_tokens: 16384
    kv_cache_config: {dtype: fp8, free_gpu_memory_fraction: 0.7}
    cache_transceiver_config: {backend: UCX, max_tokens_in_buffer: 9000}
  decode.yaml: |
    tensor_parallel_size: 4
    enable_attention_dp: true
    moe_expert_parallel_size: 4
    max_batch_size: 96
    kv_cache_config: {dtype: fp8, free_gpu_memory_fraction: 0.85}
    cuda_graph_config: {batch_sizes: [1, 8, 96]}
---
apiVersion: nvidia.com/v1alpha1
kind: DynamoGraphDeployment
metadata: {name: support, namespace: models}
spec:
  backendFramework: trtllm
  pvcs: [{name: hub, create: false}]
  envs: [{name: HF_HOME, value: /hub}]
  services:
    Frontend:
      componentType: frontend
      replicas: 3
      envs: [{name: DYN_ROUTER_MODE, value: kv}]
      extraPodSpec:
        mainContainer:
          image: nvcr.io/nvidia/ai-dynamo/tensorrtllm-runtime:0.8.1
          command: [/bin/sh, -c]
          args: [python3 -m dynamo.frontend --http-port 8000 --router-temperature 0.5]
    Planner:
      componentType: planner
    Reader:
      componentType: worker
      subComponentType: prefill
      replicas: 2
      envFromSecret: hf-token-secret
      volumeMounts: [{name: hub, mountPoint: /hub}]
      resources: {limits: {gpu: "2", custom: {rdma/ib: "1"}}}
      extraPodSpec:
        nodeSelector: {nvidia.com/gpu.product: NVIDIA-H200}
        volumes: [{name: engines, configMap: {name: engines}}]
        mainContainer:
          image: nvcr.io/nvidia/ai-dynamo/tensorrtllm-runtime:0.8.1
          env: [{name: MODEL_PATH, value: Qwen/Qwen3-30B-A3B}]
          volumeMounts: [{name: engines, mountPath: /etc/engines}]
          command: [/bin/sh, -c]
          args:
            - |
              ulimit -l unlimited
              exec python3 -m dynamo.trtllm --model-path "${MODEL_PATH}" \
                --extra-engine-args /etc/engines/prefill.yaml --disaggregation-mode prefill
    Writer:
      componentType: worker
      subComponentType: decode
      envFromSecret: hf-token-secret
      volumeMounts: [{name: hub, mountPoint: /hub}]
      sharedMemory: {size: 80Gi}
      resources: {limits: {gpu: "4", memory: 200Gi, custom: {rdma/ib: "1"}}}
      extraPodSpec:
        nodeSelector: {nvidia.com/gpu.product: NVIDIA-H200}
        volumes: [{name: engines, configMap: {name: engines}}]
        mainContainer:
          image: nvcr.io/nvidia/ai-dynamo/tensorrtllm-runtime:0.8.1
          volumeMounts: [{name: engines, mountPath: /etc/engines}]
          command: [python3, -m, dynamo.trtllm]
          args: [--model-path, Qwen/Qwen3-30B-A3B, --extra-engine-args, /etc/engines/decode.yaml, --dyn-tool-call-parser, hermes]
