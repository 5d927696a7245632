"""The layouts that an engine cannot start with. Each check returns the field at fault and why, or None."""

from collections.abc import Iterator
from typing import NamedTuple

from tandem.api.keys import DECODE
from tandem.api.revision import Layout
from tandem.api.roles import ROLES
from tandem.api.spec import Spec
from tandem.sizing import workload
from tandem.sizing.facts import ModelFacts
from tandem.sizing.gpus import BLACKWELL, HOPPER
from tandem.sizing.hardware import Hardware

ENGINES = {"vllm": "vLLM", "sglang": "SGLang", "trtllm": "TensorRT-LLM"}
# For these families SGLang can leave the shared expert and the output layer uncut; for a few more, the dense MLP.
_LIKE_DEEPSEEK = frozenset({"deepseek_v2", "deepseek_v3", "deepseek_v32", "deepseek_v4", "glm_moe_dsa", "kimi_k2"})
_WHOLE_DENSE = _LIKE_DEEPSEEK | {"glm4_moe", "mimo_v2_flash", "minimax_m3", "minimax_m3_vl"}
UNEQUAL_BLOCKS = "the model's recurrent layers give each tensor size its own KV block size"
_USUAL_BLOCK = 128
_VOCABULARY_PADDING = 64
_ONE_DATA_RANK = ("ngram", "draft", "dflash", "uno")
"""The methods of speculation that SGLang cannot run with data ranks."""


class Fault(NamedTuple):
    field: str
    cause: str


def check(spec: Spec, role: str, facts: ModelFacts | None, hardware: Hardware, layout: Layout) -> Fault | None:
    return (
        (facts and _heads(facts, layout))
        or next((each for each in of_shapes(spec, role, facts, layout) if not _doubted(spec, role, facts, each)), None)
        or (facts and _common(spec, facts, layout))
        or _engine(spec, layout)
        or next((each for each in pinned(spec, role, facts, hardware, layout) if not waived(spec, role, each)), None)
        or _nodes(spec, hardware, layout)
    )


def of_shapes(spec: Spec, role: str, facts: ModelFacts | None, layout: Layout) -> Iterator[Fault]:
    """What follows from Tandem's reading of the model's layers."""
    if facts:
        yield from filter(None, (_attention(facts, layout), _feed_forward(spec, role, facts, layout)))


def _doubted(spec: Spec, role: str, facts: ModelFacts | None, fault: Fault) -> bool:
    """An estimate steers the planner, but does not overrule a size that is written out."""
    return bool(facts and facts.doubts and getattr(spec.pools[role].parallelism, fault.field))


def pinned(spec: Spec, role: str, facts: ModelFacts | None, hardware: Hardware, layout: Layout) -> Iterator[Fault]:
    """What only the pinned version of the engine is known to lack."""
    engine, speculative = spec.engine.name, spec.speculation_of(role)
    method = speculative.method if speculative and engine == "sglang" else None
    if facts and engine == "sglang" and not facts.doubts:
        yield from filter(
            None, (_common_in_sglang(spec, role, facts, layout), _fp4_on_hopper(spec, role, facts, hardware, layout))
        )
    if method in _ONE_DATA_RANK and layout.data > 1:
        yield Fault("data", f"SGLang cannot run {method} speculation with data ranks")
    if method == "uno" and layout.tensor > 1:
        yield Fault("tensor", "SGLang runs uno speculation on one GPU only")
    if layout.pipeline > 1 and engine == "vllm" and spec.disaggregated:
        yield Fault("pipeline", "vLLM's NIXL connector cannot move KV to or from pipeline stages")
    if layout.pipeline > 1 and method and (ROLES[role].generates or method not in ("mtp", "dspark")):
        yield Fault("pipeline", f"SGLang cannot run {method} speculation in {role} pipeline stages")


def waived(spec: Spec, role: str, fault: Fault) -> bool:
    """Whoever brings an image and writes the size out may know better. The planner never takes that risk unasked."""
    return bool(spec.engine.image and getattr(spec.pools[role].parallelism, fault.field))


def _has_all_to_all(spec: Spec, role: str, flags: str) -> bool:
    """Or another of these flags."""
    return workload.sends_to_experts(spec, role) or workload.mentions(spec, f"moe.a2a|{flags}")


def _heads(facts: ModelFacts, layout: Layout) -> Fault | None:
    """These two numbers are read as they stand, in any architecture."""
    if facts.heads % layout.tensor:
        return Fault("tensor", f"{layout.tensor} does not divide the model's {facts.heads} attention heads")
    if layout.pipeline > facts.layers:
        return Fault("pipeline", f"{layout.pipeline} stages are more than the model's {facts.layers} layers")
    return None


def _attention(facts: ModelFacts, layout: Layout) -> Fault | None:
    tensor = layout.tensor
    for heads in facts.kv_heads:
        if heads % tensor and tensor % heads:
            return Fault("tensor", f"{tensor} neither divides the model's {heads} KV heads nor is a multiple of them")
    if (groups := facts.attention.groups) % tensor:
        return Fault("tensor", f"{tensor} does not divide the {groups} groups of heads in the model's attention layers")
    return None


def _feed_forward(spec: Spec, role: str, facts: ModelFacts, layout: Layout) -> Fault | None:
    formats, experts = facts.precision, facts.experts
    if cause := _bad_cut(facts.dense_width, layout.tensor, formats.block if formats.dense == "fp8" else 0):
        return Fault("tensor", f"the model's MLP {cause}")
    if not experts:
        return Fault("expert", "the model has no experts to split") if layout.expert > 1 else None
    if layout.expert > experts.count:
        return Fault("expert", f"{layout.expert} is more than the model's {experts.count} experts")
    # vLLM alone can give its ranks unequal numbers of experts. Balancing fills them up with copies.
    if experts.count % layout.expert and not (
        spec.engine.name == "vllm" or spec.pools[role].parallelism.expert_balancing
    ):
        return Fault("expert", f"{layout.expert} does not divide the model's {experts.count} experts")
    width = layout.tensor * layout.data
    if width % layout.expert == 0:
        block = formats.block if formats.routed == "fp8" and spec.engine.name == "sglang" else 0
        if cause := _bad_cut(experts.width, width // layout.expert, block):
            return Fault("expert", f"with expert {layout.expert} on {width} GPUs, each expert {cause}")
    return None


def _fp4_on_hopper(spec: Spec, role: str, facts: ModelFacts, hardware: Hardware, layout: Layout) -> Fault | None:
    """The kernel that SGLang takes there for DeepSeek V4's experts does not pad them."""
    case = (spec.engine.name, facts.family, facts.precision.routed)
    if case != ("sglang", "deepseek_v4", "mxfp4") or hardware.gpu_type not in HOPPER or not facts.experts:
        return None
    width = facts.experts.width * layout.expert // (layout.tensor * layout.data)
    if width % _USUAL_BLOCK == 0 or _has_all_to_all(spec, role, "moe.runner"):
        return None
    cause = f"each GPU gets {width} of an expert's width, and SGLang's FP4 kernel for Hopper needs a multiple of 128"
    return Fault("expert", f"with expert {layout.expert}, {cause}")


def _common(spec: Spec, facts: ModelFacts, layout: Layout) -> Fault | None:
    """The layers that every token goes through, besides attention."""
    engine = spec.engine.name
    if engine == "trtllm" or facts.doubts:
        return None
    if cause := _vocabulary_cut(facts, layout.tensor):
        return Fault("tensor", f"the model's vocabulary {cause}")
    # vLLM keeps the shared expert whole with both experts and data ranks split, and in some other families.
    cut = engine == "vllm" and facts.family in _LIKE_DEEPSEEK and (layout.data == 1 or layout.expert == 1)
    if cut and (cause := _shared_cut(facts, layout.tensor)):
        return Fault("tensor", f"the model's shared expert {cause}")
    return None


def _common_in_sglang(spec: Spec, role: str, facts: ModelFacts, layout: Layout) -> Fault | None:
    """SGLang cuts them over the data ranks too, unless it is told otherwise."""
    width, known = layout.tensor * layout.data, like_deepseek(facts)
    for part, cause, whole in (
        (
            "MLP",
            _dense_cut(facts, width),
            facts.family in _WHOLE_DENSE or _has_all_to_all(spec, role, "dense.(mlp|tp)"),
        ),
        ("shared expert", _shared_cut(facts, width), known or _has_all_to_all(spec, role, "shared.expert")),
        ("vocabulary", _vocabulary_cut(facts, width), known or workload.mentions(spec, "dp.lm.head")),
    ):
        if cause and not whole:
            field = "data" if layout.data > 1 else "tensor"
            return Fault(field, f"SGLang cuts the model's {part} over tensor x data; it {cause}")
    return None


def like_deepseek(facts: ModelFacts | None) -> bool:
    return facts is not None and facts.family in _LIKE_DEEPSEEK


def needs_whole_dense(facts: ModelFacts | None, layout: Layout) -> bool:
    """Whether SGLang must be told to leave the dense MLP uncut."""
    return bool(facts and facts.family in _WHOLE_DENSE and _dense_cut(facts, layout.tensor * layout.data))


def needs_whole_shared(facts: ModelFacts | None, layout: Layout) -> bool:
    """Whether SGLang must be told to leave the shared expert uncut."""
    return bool(facts and facts.family in _LIKE_DEEPSEEK and _shared_cut(facts, layout.tensor * layout.data))


def needs_whole_vocabulary(facts: ModelFacts | None, layout: Layout) -> bool:
    """Whether SGLang must be told to give each data rank its own output layer."""
    return bool(facts and facts.family in _LIKE_DEEPSEEK and _vocabulary_cut(facts, layout.tensor * layout.data))


def _dense_cut(facts: ModelFacts, ways: int) -> str | None:
    return _bad_cut(facts.dense_width, ways, facts.precision.block if facts.precision.dense == "fp8" else 0)


def _shared_cut(facts: ModelFacts, ways: int) -> str | None:
    width = facts.experts.shared_width if facts.experts else 0
    return _bad_cut(width, ways, facts.precision.block if facts.precision.shared == "fp8" else 0)


def _vocabulary_cut(facts: ModelFacts, ways: int) -> str | None:
    return _bad_cut(-(-facts.vocabulary // _VOCABULARY_PADDING) * _VOCABULARY_PADDING, ways, 0)


def split_blocks(facts: ModelFacts | None, layout: Layout) -> str | None:
    """Experts cut inside their FP8 blocks. SGLang stops; vLLM has a way round for some of its kernels."""
    if not (facts and facts.experts and facts.precision.routed == "fp8"):
        return None
    return _bad_cut(facts.experts.width, layout.tensor * layout.data // layout.expert, facts.precision.block)


def _bad_cut(width: int, ways: int, block: int) -> str | None:
    if width % ways:
        return f"is {width} wide and cannot be cut {ways} ways"
    if block and ways > 1 and width // ways % block:
        return f"is {width} wide, and cutting it {ways} ways would split its FP8 blocks of {block}"
    return None


def _engine(spec: Spec, layout: Layout) -> Fault | None:
    """Sizes that the engine's flags cannot express."""
    engine, width = spec.engine.name, layout.tensor * layout.data
    if width % layout.expert:
        return Fault("expert", f"{layout.expert} does not divide tensor x data, which is {width}")
    if engine == "vllm" and layout.expert not in (1, width):
        return Fault("expert", f"vLLM splits experts over all {width} GPUs of tensor x data, or not at all")
    if engine == "trtllm" and layout.data > 1 and layout.tensor > 1:
        return Fault("tensor", "TensorRT-LLM splits attention by tensor or by data, not by both")
    return None


def _nodes(spec: Spec, hardware: Hardware, layout: Layout) -> Fault | None:
    nodes = hardware.nodes_for(layout)
    if nodes == 1:
        return None
    field = "data" if layout.data > 1 else "pipeline" if layout.pipeline > 1 else "tensor"
    spans = f"a replica of {layout.gpus} GPUs spans {nodes} nodes of {hardware.per_node}"
    # vLLM keeps an attention rank's stages together; the others keep a stage's attention ranks together.
    group = layout.tensor * (layout.pipeline if spec.engine.name == "vllm" else layout.data)
    per_pod = layout.gpus // nodes
    if group % per_pod and per_pod % group:
        return Fault(field, f"{spans}, and pods of {per_pod} GPUs would cut its groups of {group} unevenly")
    return None


def check_pair(
    spec: Spec, facts: ModelFacts | None, prefill: Layout, decode: Layout, gpu_type: str | None = None
) -> Fault | None:
    fault = pinned_pair(spec, facts, prefill, decode, gpu_type)
    return None if fault and all(waived(spec, role, fault) for role in spec.language_pools) else fault


def pinned_pair(
    spec: Spec, facts: ModelFacts | None, prefill: Layout, decode: Layout, gpu_type: str | None
) -> Fault | None:
    """What the engine checks only when the first request crosses from prefill to decode. `gpu_type` is decode's."""
    low, high = sorted((prefill.tensor, decode.tensor))
    sizes = f"tensor {prefill.tensor} on prefill and {decode.tensor} on decode"
    if spec.engine.name != "trtllm" and high % low:
        return Fault("tensor", f"{ENGINES[spec.engine.name]} cannot move KV between {sizes}: one must divide the other")
    if spec.engine.name == "sglang" and decode.pipeline not in (1, prefill.pipeline):
        return Fault("pipeline", f"SGLang needs decode's pipeline to be 1 or prefill's {prefill.pipeline}")
    if spec.engine.name == "vllm" and facts and not (facts.attention.latent or facts.attention.state_bytes):
        heads = max(facts.kv_heads, default=prefill.tensor)
        if prefill.tensor > max(decode.tensor, heads):
            return Fault(
                "tensor",
                f"vLLM cannot move KV between {sizes}: a larger prefill may not exceed the model's {heads} KV heads",
            )
    if _blocks_clash(spec, facts, prefill, decode, gpu_type) and not drops_decode_cache(spec, facts, gpu_type):
        return Fault("tensor", f"vLLM cannot move KV between {sizes}: {UNEQUAL_BLOCKS}")
    return None


def _blocks_clash(spec: Spec, facts: ModelFacts | None, prefill: Layout, decode: Layout, gpu_type: str | None) -> bool:
    """Some kernels take a decode block that is a multiple of prefill's; those for MLA on Blackwell do not."""
    if not (facts and unequal_blocks(spec, facts, prefill, decode)) or _sets_blocks(spec):
        return False
    return decode.tensor > prefill.tensor or (facts.attention.latent and gpu_type in BLACKWELL)


def drops_decode_cache(spec: Spec, facts: ModelFacts | None, gpu_type: str | None) -> bool:
    """vLLM pairs unequal blocks if decode keeps no prefix cache. That is a price to pay only for written sizes."""
    sizes = [Layout(tensor=pool.parallelism.tensor) for pool in spec.language_pools.values() if pool.parallelism.tensor]
    needed = spec.offload_of(DECODE) or workload.mentions(spec, "enable.prefix")
    return len(sizes) == 2 and not needed and _blocks_clash(spec, facts, sizes[0], sizes[1], gpu_type)


def unequal_blocks(spec: Spec, facts: ModelFacts | None, prefill: Layout, decode: Layout) -> bool:
    """vLLM makes a KV block as large as one GPU's recurrent state. Both shrink with `tensor` until KV heads run out."""
    if spec.engine.name != "vllm" or not (facts and facts.attention.state_bytes) or prefill.tensor == decode.tensor:
        return False
    return max(prefill.tensor, decode.tensor) > max(facts.kv_heads, default=1)


def _sets_blocks(spec: Spec) -> bool:
    """A block size that both pools round up to, or no prefix caching, may make the pair work."""
    return (spec.kv_cache.block_size or 0) > _USUAL_BLOCK or workload.mentions(spec, "block.size|no.enable.prefix")


def reshuffles(spec: Spec, facts: ModelFacts | None, prefill: Layout, decode: Layout) -> bool:
    """SGLang moves KV slowly between unequal tensor sizes, and for some hybrid models not at all."""
    if spec.engine.name != "sglang" or prefill.tensor == decode.tensor:
        return False
    return not (facts and facts.attention.latent and not facts.attention.state_bytes)
