"""Which kind of attention each layer has, from the many ways in which a config.json says so."""

from tandem.sizing import families
from tandem.sizing.config import Config
from tandem.sizing.defaults import LAYER_CYCLE

FULL, WINDOW, RECURRENT, ABSENT = "full", "window", "recurrent", "absent"
BOTH = "both"
"""Full attention and a recurrent mixer in one layer."""
UNKNOWN = "unknown"
"""Counted as full attention."""

_WORDS = (
    (("sliding", "chunked"), WINDOW),
    (("linear", "mamba", "conv"), RECURRENT),
    (("hybrid",), BOTH),
    (("moe", "mlp"), ABSENT),
    (("full", "sparse"), FULL),
)


def window(config: Config) -> int:
    return config.size("sliding_window", "attention_chunk_size")


def kinds(config: Config, layers: int) -> list[str]:
    if config.family in families.ONLY_MAMBA:
        return [RECURRENT] * layers
    if config.family == "falcon_h1":
        return [BOTH] * layers
    return _listed(config, layers) or _hybrid(config, layers) or _windowed(config, layers)


def _named(name: object) -> str:
    plain = FULL if name == "attention" else UNKNOWN
    return next((kind for words, kind in _WORDS if any(word in str(name) for word in words)), plain)


def _listed(config: Config, layers: int) -> list[str]:
    if pattern := config.word("hybrid_override_pattern"):
        return [{"m": RECURRENT, "*": FULL}.get(letter, ABSENT) for letter in pattern[:layers]]
    if names := config.items("layer_types", "layers_block_type"):
        return [_named(name) for name in names[:layers]]
    if blocks := config.items("block_configs"):
        return [FULL if Config(b).section("attention").size("n_heads_in_group") else ABSENT for b in blocks[:layers]]
    if flags := config.items("hybrid_layer_pattern"):
        return [WINDOW if flag else FULL for flag in flags[:layers]]
    return [FULL if flag else RECURRENT for flag in config.items("attn_type_list")[:layers]]


def _hybrid(config: Config, layers: int) -> list[str]:
    """Recurrent layers, with full attention where a rule or a list of indices puts it."""
    if recurrent := config.section("linear_attn_config").items("kda_layers"):
        full = [layer for layer in range(layers) if layer + 1 not in recurrent]
    elif every := config.size("full_attention_interval", "layer_group_size"):
        full = [*range(every - 1, layers, every)]
    elif every := config.size("attn_layer_period"):
        full = [*range(config.size("attn_layer_offset"), layers, every)]
    elif not (full := config.items("attn_layer_indices", "full_attn_idxs")):
        return []
    return [FULL if layer in full else RECURRENT for layer in range(layers)]


def _windowed(config: Config, layers: int) -> list[str]:
    slides = window(config) and config.get("use_sliding_window") is not False
    if letters := config.word("sliding_window_pattern"):
        cycle = [WINDOW if letter == "l" else FULL for letter in letters]
    elif every := config.size("sliding_window_pattern", "global_attn_every_n_layers"):
        cycle = [WINDOW if (layer + 1) % every else FULL for layer in range(layers)]
    elif names := config.items(LAYER_CYCLE):
        cycle = [_named(name) for name in names]
    else:
        first = config.size("max_window_layers") if config.get("use_sliding_window") else 0
        cycle = [FULL if layer < first else WINDOW for layer in range(layers)]
    repeated = (cycle[layer % len(cycle)] for layer in range(layers))
    return [FULL if kind == WINDOW and not slides else kind for kind in repeated]
