"""What a model's MLPs and experts weigh."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tandem.sizing import families, keys
from tandem.sizing.config import Config

_SHARED_WIDTH = (
    "shared_expert_intermediate_size",
    "moe_shared_expert_intermediate_size",
    "shared_intermediate_size",
    "share_expert_dim",
)


@dataclass(frozen=True)
class Experts:
    count: int
    active: int
    """Experts that each token goes through."""
    width: int
    layers: int
    parameters: int
    shared_parameters: int = 0
    shared_width: int = 0
    """Of the expert that every token goes through, if there is one."""


class FeedForward(NamedTuple):
    experts: Experts | None
    dense_parameters: int
    dense_width: int
    guessed: bool = False
    """The config leaves out a size, and a usual one stands in."""


def read(config: Config, layers: int, hidden: int) -> FeedForward:
    if config.family in families.ONLY_MAMBA:
        return FeedForward(None, 0, 0)
    if blocks := config.items("block_configs"):
        scales = (Config(block).section("ffn").number("ffn_mult") for block in blocks)
        widths = [256 * math.ceil(int(2 * scale * hidden / 3) / 256) for scale in scales]
        return FeedForward(None, 3 * hidden * sum(widths), math.gcd(*widths))
    count, width, matrices = config.size(*keys.EXPERTS), _dense_width(config, hidden), _matrices(config)
    sparse, dense = _layer_counts(config, layers, count > 1)
    if config.get("use_double_wide_mlp"):
        dense += config.size("num_kv_shared_layers")
    mean_width = config.mean("intermediate_size") or width
    dense_parameters = int(dense * hidden * (matrices * mean_width or 8 * hidden))
    if not sparse:
        return FeedForward(None, dense_parameters, width, guessed=not width)
    expert_width = config.size(*keys.EXPERT_WIDTH, *keys.WIDTH)
    active, each = config.size(*keys.ACTIVE_EXPERTS), expert_width or hidden
    always = config.size(*keys.SHARED_EXPERTS) or config.family in families.ONE_SHARED_EXPERT
    shared = config.size(*_SHARED_WIDTH) or each * always
    latent = config.size("moe_latent_size", "routed_expert_hidden_size")
    experts = Experts(
        count=count,
        active=min(active or 2, count),
        width=expert_width,
        layers=sparse,
        parameters=sparse * count * matrices * (latent or hidden) * each,
        shared_parameters=sparse * hidden * (matrices * shared + 2 * latent + count),
        shared_width=shared,
    )
    return FeedForward(experts, dense_parameters, width if dense else 0, guessed=not (active and expert_width))


def paired(config: Config) -> bool:
    """Each of LongCat's `num_layers` is two dense layers, with one set of experts beside them."""
    return bool(config.size("zero_expert_num") and config.size("num_layers"))


def _matrices(config: Config) -> int:
    if config.family in families.UNGATED:
        return 2
    # Outside Gemma, a gate nearly always comes with SiLU.
    activation = config.word("hidden_act", "activation_function", "activation")
    known = config.family in families.KNOWN or "gemma" in config.family
    return 2 if not known and activation.startswith(("gelu", "relu")) else 3


def _dense_width(config: Config, hidden: int) -> int:
    if config.family == "granitemoehybrid":
        return config.size("shared_intermediate_size")
    width = config.size("dense_intermediate_size", "intermediate_size_mlp", *keys.WIDTH)
    if config.get("block_auto_adjust_ff_dim"):
        step = config.size("block_multiple_of") or 1
        return step * math.ceil(int(2 * width // 3 * (config.number("block_ffn_dim_multiplier") or 1)) / step)
    return width or 4 * hidden * (config.family in families.UNGATED)


def _layer_counts(config: Config, layers: int, has_experts: bool) -> tuple[int, int]:
    """Layers with experts, and layers with a dense MLP."""
    if pattern := config.word("hybrid_override_pattern"):
        return pattern.count("e") * has_experts, pattern.count("-")
    if config.family == "nemotron_h":
        kinds = config.items("layers_block_type")
        return kinds.count("moe") * has_experts, kinds.count("mlp")
    if not has_experts:
        return 0, config.size("num_mem_blocks") or layers
    if config.get("enable_moe_block"):
        return layers, layers  # Gemma 4 runs both side by side.
    if paired(config):
        return layers // 2, layers
    sparse = min(layers, _sparse_layers(config, layers))
    return sparse, layers - sparse


def _sparse_layers(config: Config, layers: int) -> int:
    if kinds := config.items("mlp_layer_types"):
        return layers - kinds[:layers].count("dense")
    if flags := config.items("moe_layer_freq"):
        return sum(map(bool, flags[:layers]))
    if listed := config.items("moe_layers_enum", "moe_layers"):
        return len(listed)
    if written := config.word("moe_layers_enum"):
        return written.count(",") + 1
    if every := config.size("expert_layer_period"):
        return len(range(config.size("expert_layer_offset"), layers, every))
    step = config.size("interleave_moe_layer_step", "decoder_sparse_step", "moe_layer_freq", "moe_layer_interval") or 1
    first = config.size("first_k_dense_replace", "num_dense_layers", "moe_layer_start_index")
    return max(0, (layers - first) // step - len(config.items("mlp_only_layers")))
