"""What a model's attention layers weigh and what they cache: GQA, MLA, sparse, windowed and recurrent."""

from collections import Counter
from dataclasses import dataclass, replace

from tandem.sizing import families, keys, recurrent
from tandem.sizing.config import Config
from tandem.sizing.layers import ABSENT, BOTH, RECURRENT, WINDOW, window

_FP8_SCALES = 8
"""Bytes of scales in each of DeepSeek V4's cache entries."""


@dataclass(frozen=True)
class Cache:
    """What a group of like layers keeps for each token."""

    layers: int
    heads: int
    """Tensor ranks split these. One head, as in MLA, is copied to every rank."""
    width: int
    """Values per head, key and value together."""
    window: int = 0
    """Only this many of the latest tokens are kept."""
    reads: int = 0
    """Sparse attention reads at most this many entries."""
    stride: int = 1
    """Tokens that are compressed into one entry."""
    index: bool = False
    """A sparse indexer's keys: one byte a value, whatever the KV dtype."""


@dataclass(frozen=True)
class Attention:
    parameters: int
    head_width: int
    """Query plus value width of one head."""
    caches: tuple[Cache, ...]
    latent: bool = False
    state_bytes: int = 0
    """What recurrent layers keep for each sequence, whatever its length."""
    groups: int = 0
    """Recurrent heads or output groups, which tensor ranks must share evenly."""


def read(config: Config, kinds: list[str], hidden: int, heads: int) -> Attention:
    if config.items("compress_ratios"):
        return _compressed(config, len(kinds), hidden, heads)
    attending = {layer: kind for layer, kind in enumerate(kinds) if kind not in (RECURRENT, ABSENT)}
    if config.size("kv_lora_rank") and config.get("use_mla") is not False:
        plain = _latent(config, len(attending), hidden, heads)
    else:
        plain = _grouped(config, attending, len(kinds) - config.size("num_kv_shared_layers"), hidden, heads)
    if not (count := kinds.count(RECURRENT) + kinds.count(BOTH)):
        return plain
    mixer = recurrent.read(config, hidden, heads)
    parameters = plain.parameters + count * mixer.parameters
    return replace(plain, parameters=parameters, state_bytes=count * mixer.state_bytes, groups=mixer.heads)


def _kv_heads(config: Config, heads: int) -> int:
    groups = (Config(block).section("attention").size("n_heads_in_group") for block in config.items("block_configs"))
    if group := max(groups, default=0):
        return max(1, heads // group)
    if config.get("multi_query") and not config.get("new_decoder_architecture"):
        return 1
    if config.get("multi_query_attention") is False:
        return heads
    return config.size(*keys.KV_HEADS) or heads


def _key_width(config: Config, hidden: int, heads: int) -> int:
    return config.size("head_dim", "attention_head_dim", "kv_channels") or max(1, hidden // heads)


def _own_shapes(config: Config, attending: dict[int, str]) -> dict[int, Config]:
    """Each layer's config, with what its kind or its own entry says in place of the common keys."""
    listed = {key.lstrip("0") or "0": own for key, own in config.section("per_layer_config").values.items()}
    sliding = config.section("attention_other_setting").values | {
        "num_key_value_heads": config.get("swa_num_key_value_heads"),
        "head_dim": config.get("swa_head_dim"),
    }
    full = {}
    if config.family.startswith("gemma4") and not listed:
        full["head_dim"] = config.size("global_head_dim") or 512
        full["num_key_value_heads"] = config.size("num_global_key_value_heads") * bool(config.get("attention_k_eq_v"))
    shapes, queries = {}, dict(enumerate(config.items("num_attention_heads_per_layer")))
    for layer, kind in attending.items():
        own = (sliding if kind == WINDOW else full) | Config(listed.get(str(layer), {})).values
        own = {"num_attention_heads": queries.get(layer)} | own
        shapes[layer] = Config(config.values | {key: value for key, value in own.items() if value})
    return shapes


def _grouped(config: Config, attending: dict[int, str], caching: int, hidden: int, heads: int) -> Attention:
    """Layers from `caching` on read the KV of an earlier layer."""
    sparse = config.section("sparse_attention_config")
    reads = sparse.size("sparse_topk_blocks") * sparse.size("sparse_block_size")
    gated = config.get("attn_output_gate")
    gates = config.family in families.GATED_ATTENTION if gated is None else bool(gated)
    source, query_rank = config.size("attention_hidden_size") or hidden, config.size("share_q_dim")
    weights, alike = [], Counter[Cache]()
    for layer, own in _own_shapes(config, attending).items():
        queries, key = own.size(*keys.HEADS) or heads, _key_width(own, hidden, heads)
        shared, value = _kv_heads(own, queries), own.size("v_head_dim") or key
        each = query_rank * (source + queries * key) or source * queries * key
        each += hidden * queries * value * (1 + gates)
        if layer < caching:
            each += source * shared * (key + value)
            alike[Cache(1, shared, key + value, window(own) if attending[layer] == WINDOW else 0, reads)] += 1
        weights.append(each)
    caches = [replace(cache, layers=alike[cache]) for cache in sorted(alike, key=lambda cache: cache.window)]
    indexed = sum(map(bool, sparse.items("sparse_attention_freq")))
    caches.append(Cache(indexed, 1, sparse.size("sparse_index_dim"), index=True))
    key = _key_width(config, hidden, heads)
    distinct = weights[: config.size("num_mem_blocks") or None]  # Zamba's layers take turns with a few blocks.
    return Attention(sum(distinct), key + (config.size("v_head_dim") or key), _present(caches))


def _latent(config: Config, layers: int, hidden: int, heads: int) -> Attention:
    rank, query_rank = config.size("kv_lora_rank"), config.size("q_lora_rank")
    rope, plain = config.size("qk_rope_head_dim"), config.size("qk_nope_head_dim")
    value = config.size("v_head_dim") or hidden // heads
    query = heads * (plain + rope)
    each = query_rank * (hidden + query) if query_rank else hidden * query
    each += hidden * (rank + rope) + rank * heads * (plain + value)
    each += hidden * heads * value * (2 if config.get("mla_use_output_gate") else 1)
    if config.family in families.EXPANDS_LATENT:
        return Attention(layers * each, plain + rope + value, _present([Cache(layers, heads, 2 * (plain + rope))]))
    indexed = layers - config.items("indexer_types").count("shared")
    index_width = config.size("index_head_dim")
    indexer = index_width * (query_rank * config.size("index_n_heads") + hidden)
    caches = [
        Cache(layers, 1, rank + rope, reads=config.size("index_topk")),
        Cache(indexed, 1, index_width, index=True),
    ]
    return Attention(layers * each + max(0, indexed) * indexer, plain + rope + value, _present(caches), latent=True)


def _compressed(config: Config, layers: int, hidden: int, heads: int) -> Attention:
    """DeepSeek V4: one shared head, a short window in every layer, and older tokens pooled by each layer's ratio."""
    width, out_rank = config.required("head_dim"), config.size("o_lora_rank")
    each = config.size("q_lora_rank") * (hidden + heads * width) + 3 * hidden * width
    each += out_rank * (heads * width + config.size("o_groups") * hidden)
    ratios = Counter(
        Config({"compress_ratios": r}).size("compress_ratios") for r in config.items("compress_ratios")[:layers]
    )
    # The engines cache it in FP8, except for the rotary part.
    entry = width + config.size("qk_rope_head_dim") + _FP8_SCALES
    caches = [Cache(layers, 1, entry, window(config))]
    for rank, ratio in enumerate(sorted(set(ratios) - {0})):
        # Only the least compressed layers are long enough to need an indexer.
        caches.append(Cache(ratios[ratio], 1, entry, reads=0 if rank else config.size("index_topk"), stride=ratio))
        if not rank:
            caches.append(Cache(ratios[ratio], 1, config.size("index_head_dim"), stride=ratio, index=True))
    return Attention(layers * each, 2 * width, _present(caches), latent=True, groups=config.size("o_groups"))


def _present(caches: list[Cache]) -> tuple[Cache, ...]:
    return tuple(cache for cache in caches if cache.layers > 0 and cache.width)
