"""The numbers that sizing needs about a model, read from its config.json or Mistral's params.json."""

from collections.abc import Iterator
from dataclasses import dataclass

from tandem.api.base import Json
from tandem.sizing import attention, defaults, encoders, families, feed_forward, keys, mistral, precision
from tandem.sizing import layers as layer_kinds
from tandem.sizing.attention import Attention
from tandem.sizing.config import MAX_LAYERS, Config, OddValueError, unreadable
from tandem.sizing.feed_forward import Experts
from tandem.sizing.precision import BYTES, Precision

UNKNOWN_SCHEME = "its quantization scheme is unknown, so 16-bit weights were assumed"
_HOST_TABLES = ("engram_layer_ids", "ple_layer_ids")
# Each changes the weights or the KV in a way that no formula here follows.
_UNREAD = ("cross_attention_layers", "is_encoder_decoder", "ngram_vocab_size_ratio", "num_loops", "use_cla")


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
    layer_scale: float = 1
    """The layers' bytes in the checkpoint, over those that the config implies."""
    loads_part: bool = False
    """The checkpoint holds much that stays off the GPU, such as a speech decoder."""
    vision_family: str = ""
    """The `model_type` of the whole model, if it has a vision tower."""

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
        return self.layer_scale * self.experts.parameters * BYTES[self.precision.routed] if self.experts else 0

    @property
    def common_bytes(self) -> float:
        """The layers' weights that every token goes through."""
        return self.layer_scale * (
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
    whole, doubts = Config(config), list[str]()
    while True:
        try:
            return _read(whole, doubts)
        except OddValueError as odd:
            # Another family may mean something else by a key. Only the three that size every layer are essential.
            rest = whole.without(odd.key)
            if odd.key in (*keys.LAYERS, *keys.HIDDEN, *keys.HEADS) or rest.values == whole.values:
                raise unreadable(str(odd)) from None
            whole = rest
            doubts.append(f"its config.json {odd}")


def _read(whole: Config, earlier_doubts: list[str]) -> ModelFacts:
    text = mistral.as_config(whole) if mistral.is_params(whole) else defaults.filled(whole.language_model())
    layers = len(text.items("layers_block_type")) or text.required(*keys.LAYERS)
    if feed_forward.paired(text):
        layers = 2 * text.size("num_layers")
    if layers > MAX_LAYERS:
        raise unreadable(f"has {layers} layers, and no model has more than {MAX_LAYERS}")
    hidden, vocabulary = text.required(*keys.HIDDEN), text.size(*keys.VOCABULARY)
    # Mamba 1 has no heads, and tensor ranks split its channels.
    heads = (text.size("num_heads") or hidden) if text.family in families.ONLY_MAMBA else text.required(*keys.HEADS)
    kinds = layer_kinds.kinds(text, layers)
    formats = precision.read(text, layers)
    mlp = feed_forward.read(text, layers, hidden)
    encoder_parameters, encoders_read = encoders.read(text)
    tied = whole.get("tie_word_embeddings") or any(map(text.get, keys.TIED))
    per_layer = text.size("vocab_size_per_layer_input") * text.size("hidden_size_per_layer_input")

    doubts = [*earlier_doubts, *_doubts(text)]
    if text.family in families.KNOWN and (mlp.guessed or not vocabulary):
        doubts.append("its config.json leaves out the vocabulary or a feed-forward size")
    if layer_kinds.UNKNOWN in kinds:
        doubts.append("some of its layer types are unknown and were read as full attention")
    if not encoders_read:
        doubts.append("its config.json does not give the size of an encoder")
    if formats is None:
        doubts.append(UNKNOWN_SCHEME)
    return ModelFacts(
        family=text.family,
        layers=layers,
        hidden=hidden,
        heads=heads,
        context=_context(text),
        attention=attention.read(text, kinds, hidden, heads),
        embedding_parameters=vocabulary * hidden * (1 if tied else 2) + layers * per_layer,
        dense_parameters=mlp.dense_parameters,
        dense_width=mlp.dense_width,
        experts=mlp.experts,
        encoder_parameters=encoder_parameters,
        precision=formats or Precision(),
        mtp_layers=_mtp_layers(text),
        doubts=tuple(doubts),
        vocabulary=vocabulary,
        loads_part=any(map(text.get, ("talker_config", *_HOST_TABLES))),
        vision_family=(whole.word("model_type") or text.family or "unnamed") if encoders.sees(text) else "",
    )


def _doubts(config: Config) -> Iterator[str]:
    if config.family not in families.KNOWN:
        yield f"the architecture {config.family or 'without a model_type'!r} is unknown and was read like similar ones"
    elif unread := [key for key in _UNREAD if config.get(key)]:
        yield f"its config.json sets {unread[0]}, which is not understood"
    if any(map(config.get, _HOST_TABLES)):
        yield "its n-gram tables were left out, which vLLM keeps in host memory"
    if config.family in families.EXPANDS_LATENT:
        yield "its KV was counted as on vLLM, and other engines may keep far less"
    if _rope(config).word("rope_type", "type") in ("longrope", "su"):
        yield "it was sized for its longest context, and vLLM serves a shorter one unless maxContextLength is set"


def _mtp_layers(config: Config) -> int:
    if any(config.get(key) is not None for key in keys.MTP_LAYERS):
        return config.size(*keys.MTP_LAYERS)
    return config.section("mtp_config").size(*keys.MTP_LAYERS) or int(config.family in families.UNDECLARED_MTP)


def _rope(config: Config) -> Config:
    return config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")


def _context(config: Config) -> int:
    """As the engines derive it: linear and dynamic RoPE scaling stretch the declared length; YaRN is already in it."""
    declared, rope = config.size(*keys.CONTEXT), _rope(config)
    if rope.word("rope_type", "type") in ("linear", "dynamic") and not config.family.startswith("gemma3"):
        declared = max(declared, int(declared * rope.number("factor")))
    return max(declared, config.size("model_max_length") if config.family.startswith("cohere") else 0)
