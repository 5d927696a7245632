"""What a family's code knows and its config.json does not say. A family is a model_type without `_text`."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


KNOWN = _names(
    """afmoe apertus arcee aria axk1 bailing_hybrid bloom chatglm cohere cohere2 cohere2_moe cohere_compass cwm dbrx
    deepseek deepseek_v2 deepseek_v3 deepseek_v32 deepseek_v4 ernie4_5 ernie4_5_moe exaone exaone4 exaone_moe falcon
    falcon_h1 falcon_mamba flex_olmo gemma gemma2 gemma3 gemma3n gemma4 glm glm4 glm4_moe glm4_moe_lite glm4v
    glm4v_moe glm_moe_dsa glm_ocr gpt2 gpt_bigcode gpt_neox gpt_oss gptj granite granite_swa granitemoe
    granitemoe_swa granitemoehybrid granitemoeshared hunyuan_v1_dense hunyuan_v1_moe hy_v3 hyperclovax internlm2
    jais2 jamba kimi_k2 kimi_linear laguna lfm2 lfm2_moe llama llama4 mamba mamba2 mellum mimo mimo_v2 mimo_v2_flash
    minicpm3 minimax_m2 minimax_m3 minimax_m3_vl ministral3 mistral mixtral muse_glimmer nemotron nemotron-nas
    nemotron_h olmo olmo2 olmo3 olmo_hybrid olmoe opt paddleocr_vl phi phi3 phi3_v phimoe qwen2 qwen2_5_omni
    qwen2_5_vl qwen2_moe qwen2_vl qwen3 qwen3_5 qwen3_5_moe qwen3_asr qwen3_moe qwen3_next qwen3_omni_moe qwen3_vl
    qwen3_vl_moe sarvam_mla sarvam_moe seed_oss smollm3 stablelm starcoder2 step3 step3p5 step3p7 vaultgemma"""
)
"""The formulas describe these, as benchmarks/model_facts checks. Any other is read by the same keys, as an estimate."""

UNGATED = _names(
    "apertus arcee bloom falcon gpt2 gpt_bigcode gpt_neox gptj jais2 nemotron nemotron_h opt phi starcoder2 whisper"
)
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
