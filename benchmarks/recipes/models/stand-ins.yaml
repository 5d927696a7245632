# Models whose own config.json is not at hand. Each is the config that `like` names, with the other keys laid over it.
deepseek-ai/DeepSeek-R1-0528: {like: deepseek-ai/DeepSeek-R1}
nvidia/DeepSeek-R1-FP4:
  like: deepseek-ai/DeepSeek-R1
  quantization_config: {quant_method: modelopt, quant_algo: NVFP4}
meta-llama/Llama-4-Maverick-17B-128E-Instruct-FP8:
  like: meta-llama/Llama-4-Maverick-17B-128E-Instruct
  vision_config: {model_type: llama4_vision_model, hidden_size: 1408, intermediate_size: 5632, num_hidden_layers: 34}
  quantization_config:
    quant_method: compressed-tensors
    format: float-quantized
    config_groups:
      group_0:
        targets: [Linear]
        weights: {type: float, num_bits: 8, strategy: channel, symmetric: true, dynamic: false}
        input_activations: {type: float, num_bits: 8, strategy: token, symmetric: true, dynamic: true}
Qwen/Qwen3.5-122B-A10B-FP8:
  like: Qwen/Qwen3.5-122B-A10B
  quantization_config: &fp8 {quant_method: fp8, activation_scheme: dynamic, weight_block_size: [128, 128]}
Qwen/Qwen3-VL-30B-A3B-Instruct-FP8: {like: Qwen/Qwen3-VL-30B-A3B-Instruct, quantization_config: *fp8}
google/gemma-4-31B-it: {like: nvidia/Gemma-4-31B-IT-NVFP4, quantization_config: null}
# The pinned vLLM lacks this architecture. DeepSeek-V3.2 has sparse latent attention and experts too.
skt/A.X-K2: {like: deepseek-ai/DeepSeek-V3.2, max_position_embeddings: 262144, rope_scaling: null}
Qwen/Qwen3-Next-80B-A3B-Instruct:
  like: Qwen/Qwen3-30B-A3B
  architectures: [Qwen3NextForCausalLM]
  model_type: qwen3_next
  full_attention_interval: 4
  head_dim: 256
  intermediate_size: 5120
  linear_conv_kernel_dim: 4
  linear_key_head_dim: 128
  linear_num_key_heads: 16
  linear_num_value_heads: 32
  linear_value_head_dim: 128
  max_position_embeddings: 262144
  moe_intermediate_size: 512
  num_attention_heads: 16
  num_experts: 512
  num_experts_per_tok: 10
  num_key_value_heads: 2
  shared_expert_intermediate_size: 512

# Drafts. Only their architecture's name is meant to be right.
google/gemma-4-31B-it-assistant:
  like: google/gemma-4-31B-it
  architectures: [Gemma4AssistantForCausalLM]
  model_type: gemma4_assistant
  vision_config: null
  text_config: {vocab_size_per_layer_input: 0, num_kv_shared_layers: 60}
RedHatAI/Kimi-K3-speculator.dspark:
  like: Qwen/Qwen3-8B
  architectures: [Qwen3DSparkModel]
  max_position_embeddings: 1048576
lightseekorg/kimi-k2.6-eagle3-mla: &eagle
  like: deepseek-ai/DeepSeek-V3
  architectures: [Eagle3DeepseekV2ForCausalLM]
  model_type: deepseek_v2
  num_hidden_layers: 1
  quantization_config: null
nvidia/Kimi-K2.5-Thinking-Eagle3: *eagle
skt/A.X-K2-EAGLE3: *eagle
