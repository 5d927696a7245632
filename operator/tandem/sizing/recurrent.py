"""What one recurrent layer weighs and keeps: Mamba, the delta rules, linear attention and short convolutions."""

from typing import NamedTuple

from tandem.sizing.config import Config

_STATE_BYTES = 4  # SGLang keeps the state in FP32, and so does vLLM for the models that ask for it.


class Mixer(NamedTuple):
    parameters: int
    state_bytes: int
    heads: int
    """Tensor ranks must share these evenly. 0 if the layer has none."""


def read(config: Config, hidden: int, heads: int) -> Mixer:
    if (delta := config.section("linear_attn_config")).values:
        matrices = 5 if delta.get("use_full_rank_gate") else 4
        return _square(hidden, delta.size("num_heads"), delta.size("head_dim"), matrices)
    if value_heads := config.size("linear_num_value_heads"):
        key_heads, key = config.size("linear_num_key_heads"), config.size("linear_key_head_dim")
        values = value_heads * config.size("linear_value_head_dim")
        return Mixer(hidden * (2 * key_heads * key + 3 * values), _STATE_BYTES * key * values, key_heads)
    if taps := config.size("conv_L_cache"):
        return Mixer(4 * hidden**2, 2 * hidden * max(1, taps - 1), 0)
    if state := config.size("ssm_state_size", "mamba_d_state", "state_size"):
        return _mamba(config, hidden, state)
    matrices = 6 if config.get("no_kda_lora") else 5
    return _square(hidden, heads, config.size("head_dim") or max(1, hidden // heads), matrices)


def _square(hidden: int, heads: int, width: int, matrices: int) -> Mixer:
    """Each head's state is a matrix of its keys by its values."""
    return Mixer(matrices * hidden * heads * width, _STATE_BYTES * heads * width**2, heads)


def _mamba(config: Config, hidden: int, state: int) -> Mixer:
    heads = config.size("mamba_num_heads", "mamba_n_heads", "n_mamba_heads", "num_heads")
    inner = (
        config.size("mamba_d_ssm")
        or heads * config.size("mamba_head_dim")
        or int(hidden * (config.number("mamba_expand", "expand") or 2))
    )
    if heads:
        selection = 2 * hidden * state * config.size("n_groups", "mamba_n_groups", "mamba_ngroups")
    else:  # Mamba 1 selects from the inner width, and its time step has a rank of a sixteenth of the hidden size.
        selection = inner * (hidden // 8 + 3 * state)
    return Mixer(3 * hidden * inner + selection, _STATE_BYTES * inner * state, heads)
