"""The numbers that sizing needs about a model, read from its config.json."""

import math
from dataclasses import dataclass

from tandem.api.base import Json
from tandem.sizing import attention, precision
from tandem.sizing.attention import Attention
from tandem.sizing.config import MAX_LAYERS, Config, unreadable
from tandem.sizing.precision import BYTES, Precision

# Families whose layers the formulas here describe. Any other is read as a plain transformer, and says so.
_KNOWN = frozenset(
    """llama llama4 mistral mixtral phi3 qwen2 qwen2_moe qwen2_vl qwen2_5_vl qwen3 qwen3_moe qwen3_next qwen3_vl
    qwen3_vl_moe qwen3_5 qwen3_5_moe gemma gemma2 gemma3 gemma4 gpt_oss deepseek_v2 deepseek_v3 deepseek_v32
    deepseek_v4 glm4_moe glm_moe_dsa kimi_k2 kimi_linear minimax_m2 minimax_m3 minimax_m3_vl mimo mimo_v2_flash
    nemotron_h nemotron-nas step3p7""".split()  # noqa: SIM905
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


@dataclass(frozen=True)
class ModelFacts:
    family: str
    layers: int
    hidden: int
    heads: int
    context: int
    """The longest sequence that the model declares; 0 if it declares none."""
    attention: Attention
    embedding_parameters: int
    dense_parameters: int = 0
    dense_width: int = 0
    experts: Experts | None = None
    encoder_parameters: int = 0
    precision: Precision = Precision()  # noqa: RUF009
    mtp_layers: int = 0
    doubts: tuple[str, ...] = ()
    """Why these numbers are only an estimate. Nothing is refused on an estimate."""
    vocabulary: int = 0

    @property
    def kv_heads(self) -> tuple[int, ...]:
        """The counts of cached heads, which may differ between kinds of layer."""
        return tuple(sorted({cache.heads for cache in self.attention.caches if not cache.index}))

    @property
    def parameters(self) -> int:
        experts = self.experts.parameters + self.experts.shared_parameters if self.experts else 0
        outer = self.embedding_parameters + self.encoder_parameters
        return outer + self.attention.parameters + self.dense_parameters + experts

    @property
    def routed_bytes(self) -> float:
        return self.experts.parameters * BYTES[self.precision.routed] if self.experts else 0

    @property
    def common_bytes(self) -> float:
        """The layers' weights that every token goes through."""
        return (
            self.attention.parameters * BYTES[self.precision.attention]
            + self.dense_parameters * BYTES[self.precision.dense]
            + (self.experts.shared_parameters if self.experts else 0) * BYTES[self.precision.shared]
        )

    @property
    def weight_bytes(self) -> float:
        return self.common_bytes + self.routed_bytes + 2 * (self.embedding_parameters + self.encoder_parameters)

    @property
    def kv_bytes_per_token(self) -> float:
        """What one more token adds to a long sequence, once every window is full."""
        return sum(
            cache.layers * cache.heads * cache.width * (1 if cache.index else BYTES[self.precision.kv]) / cache.stride
            for cache in self.attention.caches
            if not cache.window
        )


def from_config(config: Json) -> ModelFacts:
    """Raises Refusal if `config` does not describe a language model."""
    text = Config(config).language_model()
    layers = len(text.items("layers_block_type")) or text.required(
        "num_hidden_layers", "n_layer", "num_layers", "n_layers"
    )
    if layers > MAX_LAYERS:
        raise unreadable(f"has {layers} layers, and no model has more than {MAX_LAYERS}")
    hidden = text.required("hidden_size", "n_embd", "d_model")
    heads = text.required("num_attention_heads", "n_head", "n_heads")
    family = text.word("model_type").removesuffix("_text")
    vocabulary = text.size("vocab_size", "padded_vocab_size")
    formats = precision.read(text, layers)
    experts, dense_parameters, dense_width = _feed_forward(text, layers, hidden)
    vision = text.section("vision_config")
    vision_layers = vision.size("depth", "num_hidden_layers", "vt_num_hidden_layers")

    doubts = []
    if family not in _KNOWN:
        doubts.append(
            f"the architecture {family or 'without a model_type'!r} is unknown and was read as a plain transformer"
        )
    elif not vocabulary or not (dense_width or experts):
        doubts.append("its config.json leaves out the vocabulary or the feed-forward size")
    if formats is None:
        doubts.append("its quantization scheme is unknown, so 16-bit weights were assumed")
    return ModelFacts(
        family=family,
        layers=layers,
        hidden=hidden,
        heads=heads,
        context=_context(text),
        attention=attention.read(text, layers, hidden, heads),
        embedding_parameters=vocabulary * hidden * (1 if _tied(text, family) else 2),
        dense_parameters=dense_parameters,
        dense_width=dense_width,
        experts=experts,
        encoder_parameters=12 * vision_layers * vision.size("embed_dim", "hidden_size", "vt_hidden_size") ** 2,
        precision=formats or Precision(),
        mtp_layers=text.size("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules"),
        doubts=tuple(doubts),
        vocabulary=vocabulary,
    )


def _tied(config: Config, family: str) -> bool:
    return bool(config.values.get("tie_word_embeddings", family.startswith("gemma")))


def _context(config: Config) -> int:
    """As the engines derive it: linear and dynamic RoPE scaling stretch the declared length; YaRN is already in it."""
    declared = config.size("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
    rope = config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")
    if rope.word("rope_type", "type") in ("linear", "dynamic") and not config.word("model_type").startswith("gemma3"):
        return max(declared, int(declared * rope.number("factor")))
    return declared


def _feed_forward(config: Config, layers: int, hidden: int) -> tuple[Experts | None, int, int]:
    """The experts, then the parameters and the width of the dense layers."""
    if blocks := config.items("block_configs"):
        scales = (Config(block).section("ffn").number("ffn_mult") for block in blocks)
        widths = [256 * math.ceil(int(2 * scale * hidden / 3) / 256) for scale in scales]
        return None, 3 * hidden * sum(widths), math.gcd(*widths)
    width = config.size("dense_intermediate_size", "intermediate_size_mlp", "intermediate_size", "ffn_hidden_size")
    count = config.size("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
    sparse, dense = _layer_counts(config, layers, count > 1)
    matrices = 2 if config.word("model_type") == "nemotron_h" else 3  # Its MLPs have no gate.
    dense_parameters = dense * hidden * (matrices * width or 8 * hidden)
    if not sparse:
        return None, dense_parameters, width
    expert_width = config.required("moe_intermediate_size", "intermediate_size", "ffn_hidden_size")
    active = config.required(
        "num_experts_per_tok", "num_experts_per_token", "experts_per_token", "top_k_experts", "moe_topk", "moe_k"
    )
    shared = config.size(
        "shared_expert_intermediate_size", "moe_shared_expert_intermediate_size", "shared_intermediate_size"
    ) or expert_width * (config.size("n_shared_experts", "num_shared_experts") or "llama4" in config.word("model_type"))
    latent = config.size("moe_latent_size", "routed_expert_hidden_size")
    experts = Experts(
        count=count,
        active=min(active, count),
        width=expert_width,
        layers=sparse,
        parameters=sparse * count * matrices * (latent or hidden) * expert_width,
        shared_parameters=sparse * hidden * (matrices * shared + 2 * latent + count),
        shared_width=shared,
    )
    return experts, dense_parameters, width if dense else 0


def _layer_counts(config: Config, layers: int, has_experts: bool) -> tuple[int, int]:
    """Layers with experts, and layers with a dense MLP."""
    if pattern := config.word("hybrid_override_pattern"):
        return pattern.count("e") * has_experts, pattern.count("-")
    if config.word("model_type") == "nemotron_h":
        kinds = config.items("layers_block_type")
        return kinds.count("moe") * has_experts, kinds.count("mlp")
    if not has_experts:
        return 0, layers
    if config.get("enable_moe_block"):
        return layers, layers  # Gemma 4 runs both side by side.
    if flags := config.items("moe_layer_freq"):
        sparse = sum(map(bool, flags[:layers]))
    else:
        step = config.size("interleave_moe_layer_step", "decoder_sparse_step", "moe_layer_freq") or 1
        sparse = max(0, (layers - config.size("first_k_dense_replace")) // step - len(config.items("mlp_only_layers")))
    return sparse, layers - sparse
