"""What a family's code knows and its config.json does not say. A family is a model_type without `_text`."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


KNOWN = _names(
    """llama llama4 mistral mixtral phi3 qwen2 qwen2_moe qwen2_vl qwen2_5_vl qwen3 qwen3_moe qwen3_next qwen3_vl
    qwen3_vl_moe qwen3_5 qwen3_5_moe gemma gemma2 gemma3 gemma4 gpt_oss deepseek_v2 deepseek_v3 deepseek_v32
    deepseek_v4 glm4_moe glm_moe_dsa kimi_k2 kimi_linear minimax_m2 minimax_m3 minimax_m3_vl mimo mimo_v2_flash
    nemotron_h nemotron-nas step3p7"""
)
"""The formulas describe these. Any other family is read by the same keys, as an estimate."""

UNGATED = _names("apertus falcon gpt2 gpt_bigcode gptj jais2 nemotron nemotron_h opt phi starcoder2")
"""An MLP is two matrices, not three."""

GATED_ATTENTION = _names("afmoe muse_glimmer qwen3_5 qwen3_5_moe qwen3_next qwen4_exp")
"""One more matrix gates the attention's output."""

ONLY_MAMBA = _names("falcon_mamba mamba mamba2")
"""Neither attention nor an MLP."""

ONE_SHARED_EXPERT = _names("hunyuan_v1_moe llama4")

EXPANDS_LATENT = _names("minicpm3")
"""MLA, for which vLLM caches whole keys and values. SGLang caches the latent vector."""

UNDECLARED_MTP = _names(
    """dots3_note exaone4_5 exaone_moe longcat_flash longcat_flash_ngram mimo_v2 mimo_v2_flash minimax_m3_vl qwen3_5
    qwen3_5_moe qwen3_next qwen4_exp step3p5 step3p7"""
)
"""vLLM takes one multi-token prediction layer from the checkpoint if the config names no number."""
