"""What the encoders of images and sound weigh."""

import re

from tandem.sizing import defaults
from tandem.sizing.config import Config

_SECTION = re.compile(
    r"(vision|visual|vit|audio|sound|speech|encoder|qformer)(_\w+)?_config|visual|(img|audio)_processor"
)
_VISION = re.compile(r"(vision|visual|vit)(_\w+)?_config|visual|img_processor")
_CLIP_LARGE = {"num_hidden_layers": 24, "hidden_size": 1024}


def read(config: Config) -> tuple[int, bool]:
    """Their parameters, and whether the config gives the shape of each."""
    sections = [value for key, value in config.values.items() if _SECTION.fullmatch(key) and isinstance(value, dict)]
    towers = [_tower(defaults.filled(Config(values))) for values in sections if values]
    if config.get("is_encoder_decoder"):
        cross_attention = 4 * config.size("decoder_layers") * config.size("d_model") ** 2
        towers.append(_tower(config) + cross_attention)
    return sum(towers), all(towers)


def sees(config: Config) -> bool:
    """Whether one of them is a vision tower."""
    return any(_VISION.fullmatch(key) and isinstance(value, dict) and value for key, value in config.values.items())


def _tower(tower: Config) -> int:
    if "clip-vit-large" in tower.word("model_name"):
        tower = Config(_CLIP_LARGE)
    layers = tower.size(
        "depth", "encoder_layers", "vt_num_hidden_layers", "num_hidden_layers", "num_layers", "n_layers"
    )
    width = tower.size("embed_dim", "d_model", "vt_hidden_size", "hidden_size", "hidden_dim")
    inner = tower.size("vt_intermediate_size", "intermediate_size", "encoder_ffn_dim") or 4 * width
    if tower.word("model_type").startswith("glm4v"):  # There the key is the merger's width.
        inner = tower.size("out_hidden_size")
    gated = tower.word("hidden_act") in ("silu", "swiglu") or tower.word("model_type") == "pixtral"
    return layers * width * (4 * width + (2 + gated) * inner) + _mergers(tower, width) * bool(layers)


def _mergers(tower: Config, width: int) -> int:
    """Qwen's MLPs from a square of patches to one token, at the end and at some layers on the way."""
    if not (out := tower.size("out_hidden_size")):
        return 0
    merged = width * tower.size("spatial_merge_size") ** 2
    return merged * (merged + out) * (1 + len(tower.items("deepstack_visual_indexes")))
