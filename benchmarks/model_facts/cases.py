"""The configs that the sweep gives to both vLLM and Tandem."""

import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path

PUBLISHED = Path(__file__).with_name("published.jsonl")

# Where transformers files an architecture under no model_type, or under that of a wrapper or a relative.
MODEL_TYPES = {
    "BagelForConditionalGeneration": "bagel",
    "BailingMoeV3VLForConditionalGeneration": "bailing_moe_v3_vl",
    "ChatGLMForConditionalGeneration": "chatglm",
    "ChatGLMModel": "chatglm",
    "Cosmos3ForConditionalGeneration": "cosmos3_omni",
    "DeepseekVLV2ForCausalLM": "deepseek_vl_v2",
    "Dots3NoteForCausalLM": "dots3_note",
    "FunAudioChatForConditionalGeneration": "funaudiochat",
    "GPT2LMHeadModel": "gpt2",
    "Gemma3ForCausalLM": "gemma3_text",
    "Gemma3nForCausalLM": "gemma3n_text",
    "Gemma4ForCausalLM": "gemma4_text",
    "Glm5NextForCausalLM": "glm5_next_text",
    "HfMoondream": "moondream3",
    "IsaacForConditionalGeneration": "isaac",
    "KimiVLForConditionalGeneration": "kimi_vl",
    "LLaMAForCausalLM": "llama",
    "LightOnOCRForConditionalGeneration": "lighton_ocr",
    "Llama4ForCausalLM": "llama4_text",
    "MiDashengLMModel": "midashenglm",
    "MiniMaxM3SparseForCausalLM": "minimax_m3_vl_text",
    "Moondream3ForCausalLM": "moondream3",
    "MossTranscribeDiarizeForConditionalGeneration": "moss_transcribe_diarize",
    "MuseGlimmerForCausalLM": "muse_glimmer_text",
    "OpenVLAForActionPrediction": "openvla",
    "Ovis": "ovis",
    "PhiMoEForCausalLM": "phimoe",
    "Qwen2_5OmniModel": "qwen2_5_omni",
    "Qwen3ASRRealtimeGeneration": "qwen3_asr",
    "Qwen3_5ForCausalLM": "qwen3_5_text",
    "Qwen3_5MoeForCausalLM": "qwen3_5_moe_text",
    "Qwen4ExpForCausalLM": "qwen4_exp_text",
    "Step3TextForCausalLM": "step3_text",
    "Step3VLForConditionalGeneration": "step3_vl",
    "Step3p5ForCausalLM": "step3p5",
    "UltravoxModel": "ultravox",
    "UnlimitedOCRForCausalLM": "unlimited-ocr",
    "VoxtralRealtimeGeneration": "voxtral_realtime",
}

_LFM2 = {"block_dim": 2560, "block_ff_dim": 12288, "conv_dim": 2560}
_LFM2["layer_types"] = ["conv", "conv", "conv", "full_attention"] * 8
_GROUPS = {"n_group": 1, "topk_group": 1, "num_experts_per_tok": 6}
# Keys that vLLM's model reads and that its config class leaves unset, by the model_type of the section that lacks them.
COMPLETIONS = {
    "afmoe": {"layer_types": (["sliding_attention"] * 3 + ["full_attention"]) * 8},
    "bailing_hybrid": {"no_kda_lora": True},
    "chatglm": {"original_rope": True, "tie_word_embeddings": False},
    "cohere_compass": {"tie_word_embeddings": True},
    "deepseek_v2": _GROUPS,
    "exaone_moe": {"sliding_windows": [4096, 4096, 4096, 0] * 8},
    "glm4_moe": {"head_dim": 128},
    "glm4_moe_lite": {"first_k_dense_replace": 1},
    "glm4v_moe_text": {"head_dim": 128, "use_qk_norm": False},
    "glm5_next_vision": {"swiglu_limit": 10.0},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128, "num_experts": 16, "moe_topk": 2},
    "kimi_linear": {
        "kv_lora_rank": 512,
        "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64,
        "v_head_dim": 128,
        "mla_use_nope": True,
        "linear_attn_config": {
            "kda_layers": [layer for layer in range(1, 33) if layer % 4],
            "full_attn_layers": list(range(4, 33, 4)),
            "num_heads": 32,
            "head_dim": 128,
            "short_conv_kernel_size": 4,
        },
    },
    "lfm2": _LFM2,
    "lfm2_moe": {"layer_types": _LFM2["layer_types"]},
    "lighton_ocr": {"vision_feature_layer": -1, "projector_hidden_act": "gelu"},
    "longcat_flash": {"zero_expert_type": "identity"},
    "qwen3_omni_moe_text": {"tie_word_embeddings": False},
    "qwen3_omni_moe_vision_encoder": {"image_size": 768, "apply_vit_abs_pos_embed": True},
    "qwen3_vl_moe_text": {"norm_topk_prob": True},
    "step3_text": {"moe_layers_enum": ",".join(map(str, range(4, 60)))},
}


def held_out(architecture: str) -> bool:
    """A quarter of the architectures, drawn by name."""
    return hashlib.sha256(architecture.encode()).digest()[0] % 4 == 0


def completed(config: dict) -> dict:
    sections = {key: completed(value) for key, value in config.items() if isinstance(value, dict)}
    return config | sections | COMPLETIONS.get(config.get("model_type"), {})


def published() -> list[dict]:
    return [json.loads(line) for line in PUBLISHED.read_text().splitlines()]


def every(ask: Callable[..., dict]) -> Iterator[dict]:
    """Each has an architecture, a source and a config, which is None if the architecture has none."""
    known = published()
    for name, (kind, filed) in ask("architectures").items():
        found = [case for case in known if case["architecture"] == name]
        if (model_type := MODEL_TYPES.get(name, filed)) and (config := ask("saved", model_type).get("config")):
            config.pop("auto_map", None)  # One class writes a null there, and cannot read it back.
            found.insert(0, {"source": "class", "config": completed(config) | {"architectures": [name]}})
        for case in found or [{"source": None, "config": None}]:
            yield {"architecture": name, "kind": kind} | case
