"""Mistral's params.json, as the config.json of the same model."""

from tandem.sizing.config import MAX_LAYERS, Config

_RENAMED = {
    "dim": "hidden_size",
    "hidden_dim": "intermediate_size",
    "n_kv_heads": "num_key_value_heads",
    "tied_embeddings": "tie_word_embeddings",
    "vision_encoder": "vision_config",
    "route_every_n": "moe_layer_freq",
}
_ASSUMED_CONTEXT = 128_000  # vLLM's, if the file has none.


def is_params(config: Config) -> bool:
    return {"dim", "n_layers"} <= config.values.keys() and "model_type" not in config.values


def as_config(params: Config) -> Config:
    moe, media = params.section("moe"), params.section("multimodal")
    values = {_RENAMED.get(key, key): value for key, value in (params.values | moe.values).items()}
    # The engines serve these with the code of the family that they resemble.
    values["model_type"] = "deepseek_v3" if moe.size("num_shared_experts") else "mixtral" if moe.values else "mistral"
    values["max_position_embeddings"] = params.size("max_position_embeddings", "max_seq_len") or _ASSUMED_CONTEXT
    if vision := media.get("vision_encoder_args") or params.get("vision_encoder"):
        values["vision_config"] = Config(vision).values | {"model_type": "pixtral"}
    if audio := media.section("whisper_model_args").section("encoder_args").values:
        values["audio_config"] = {_RENAMED.get(key, key): value for key, value in audio.items()}
    if windows := params.items("sliding_window"):
        cycle = ["sliding_attention" if window else "full_attention" for window in windows]
        values["layer_types"] = [cycle[layer % len(cycle)] for layer in range(min(params.size("n_layers"), MAX_LAYERS))]
        values["sliding_window"] = next(filter(None, windows), None)
    if (scheme := params.section("quantization")).values:
        values["quantization_config"] = {"quant_method": scheme.word("qformat_weight")} | scheme.values
    return Config(values)
