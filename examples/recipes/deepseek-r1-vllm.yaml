# After https://github.com/ai-dynamo/dynamo/blob/main/recipes/deepseek-r1/vllm/disagg/deploy_hopper_16gpu.yaml
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata:
  name: deepseek-r1-vllm
spec:
  model:
    name: deepseek-ai/DeepSeek-R1
    cache: {claimName: models}
    maxContextLength: 16384
  engine:
    extraArgs: [--enable-dbo, --async-scheduling, --max-num-seqs=512, --eplb-config.num_redundant_experts=32]
  gpu: {type: h200, perNode: 8}
  kvTransfer: {transport: RDMA, resources: {rdma/ib: 8}}
  scheduling: {gang: Volcano}
  router: {mode: RoundRobin}
  prefill:
    parallelism: {tensor: 1, data: 16, expert: 16, allToAll: DeepEP, expertBalancing: true}
  decode:
    parallelism: {tensor: 1, data: 16, expert: 16, allToAll: DeepEP, expertBalancing: true}
    extraArgs:
      - --max-num-batched-tokens=512
      - --compilation-config
      - >-
        {"cudagraph_mode": "FULL_DECODE_ONLY", "custom_ops": ["+rms_norm"],
        "pass_config": {"fuse_norm_quant": true, "fuse_act_quant": true, "fuse_attn_quant": true}}
