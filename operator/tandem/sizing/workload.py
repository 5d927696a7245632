"""The model as this spec runs it: precision, context, draft, and the traffic that layouts are compared on."""

import json
import re
from dataclasses import dataclass, replace

from tandem.api.keys import DECODE
from tandem.api.model import DRAFTLESS, Speculative
from tandem.api.spec import Spec
from tandem.sizing import catalog, precision, vision
from tandem.sizing.facts import ModelFacts

PROMPT_TOKENS = 4000
REPLY_TOKENS = 1000
USABLE = 0.92
"""The share of a GPU that an engine takes."""
_ASSUMED_CONTEXT = 8192
_UNKNOWN_DRAFT_SHARE = 0.1
_DRAFT_LAYERS = {"mtp": 1, "eagle": 1, "eagle3": 1, "medusa": 1, "uno": 1, "dspark": 3, "dflash": 5}
"""What published drafts usually have. Other methods take a whole model."""
# Settings that move weights or KV off the GPU, or change the model's shape, behind the typed fields' back.
_MEMORY_FLAGS = re.compile(
    r"cpu.offload|offload.(group|num|params)|context.parallel|^-[dp]cp|cp.size|bitsandbytes|gguf"
    r"|hf.config.path|hisparse|num.gpu.blocks|extra.engine.args|num_hidden_layers|quantization"
)
_CONTEXT_FLAGS = {"vllm": "--max-model-len", "sglang": "--context-length", "trtllm": "--max-seq-len"}
_THOUSANDS = {"": 1, "k": 1000, "K": 1024, "m": 1000**2, "M": 1024**2}
_LONGER_CONTEXT = re.compile(r"hf.overrides|model.override|hf.config.path|allow_long_max|allow_overwrite_longer")


@dataclass(frozen=True)
class Workload:
    facts: ModelFacts
    context: int
    draft_bytes: float = 0
    draft_kv_share: float = 0
    """The draft's KV as a share of the model's."""
    usable: float = USABLE
    """The share of each GPU that the engine is given."""
    needs_context: bool = True
    """Whether the engine stops if a whole context does not fit. If not, it shortens the context."""
    lengths: tuple[int, int] = (PROMPT_TOKENS, REPLY_TOKENS)
    """Of a prompt and its reply. Both are cut in proportion if the context cannot hold them."""
    shared: float = 0
    """The share of a prompt that is cached already."""
    all_to_all: bool = False
    """Whether the spec names a library, such as DeepEP, that sends a token only to its experts."""
    balanced: bool = False
    """Whether busy experts have copies."""
    decode_context: int = 1
    """GPUs that split each sequence's KV."""
    adapter_ranks: int = 0
    """The slots for adapters, times their rank."""

    @property
    def prompt(self) -> int:
        return min(self.lengths[0], self.context * self.lengths[0] // sum(self.lengths)) or 1

    @property
    def reply(self) -> int:
        return max(1, min(self.lengths[1], self.context - self.prompt))

    @property
    def cached(self) -> int:
        return int(self.prompt * self.shared)


def of(spec: Spec, facts: ModelFacts, role: str = DECODE) -> Workload:
    facts, vllm = _with_precision(spec, facts, role), spec.engine.name == "vllm"
    if not vision.loads_tower(spec, role):
        facts = replace(facts, encoder_parameters=0)
    asked = asked_context(spec, role)
    share = flag(spec, role, "--gpu-memory-utilization") if vllm else ""
    room = spec.model.adapter_room
    traffic, parallelism = spec.workload, spec.pools[role].parallelism
    return replace(
        _with_draft(spec.speculation_of(role), facts, asked or longest_context(spec, facts) or _ASSUMED_CONTEXT),
        usable=float(share) if re.fullmatch(r"0?\.[0-9]+|1(\.0*)?", share) else USABLE,
        needs_context=bool(asked) or (vllm and flagged_context(spec, role).lower() not in ("auto", "-1")),
        lengths=(traffic.input_tokens, traffic.output_tokens) if traffic else (PROMPT_TOKENS, REPLY_TOKENS),
        shared=traffic.shared_prefix_percentage / 100 if traffic else 0,
        all_to_all=sends_to_experts(spec, role) or mentions(spec, "all2all.backend|moe.a2a"),
        balanced=parallelism.expert_balancing,
        decode_context=parallelism.decode_context or 1,
        adapter_ranks=0 if spec.model.adapters is None else room.slots * room.max_rank,
    )


def sends_to_experts(spec: Spec, role: str) -> bool:
    return spec.pools[role].parallelism.all_to_all in ("DeepEP", "NVLink")


def redundant_experts(experts: int, ways: int) -> int:
    """Copies to balance with: the recipes' 32, or an eighth of a smaller model's, rounded up to fill every GPU."""
    least = min(32, max(1, experts // 8))
    return least + -(experts + least) % ways


def longest_context(spec: Spec, facts: ModelFacts) -> int:
    """0 if the model declares none."""
    return spec.model.yarn.context if spec.model.yarn else facts.context


def context_flag(spec: Spec) -> str:
    return _CONTEXT_FLAGS[spec.engine.name]


def flagged_context(spec: Spec, role: str) -> str:
    return flag(spec, role, context_flag(spec))


def asked_context(spec: Spec, role: str) -> int | None:
    """From `maxContextLength`, or else from the engine's own flag."""
    return spec.model.max_context_length or number(spec, role, context_flag(spec))


def number(spec: Spec, role: str, name: str) -> int | None:
    """A flag's value, which may be written as 8k."""
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([kKmM]?)", flag(spec, role, name))
    return int(float(found[1]) * _THOUSANDS[found[2]]) if found else None


def flag(spec: Spec, role: str, name: str) -> str:
    """The last value that this pool's extraArgs give the flag, if they write its name in full."""
    words = [*spec.engine.extra_args, *spec.pools[role].extra_args]
    value = ""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        spelled, equals, attached = word.partition("=")
        if spelled.replace("_", "-") == name:
            value = attached if equals else following
    return value


def _with_draft(speculative: Speculative | None, facts: ModelFacts, context: int) -> Workload:
    if not speculative or speculative.method in DRAFTLESS:
        return Workload(facts, context)
    layer_bytes = (facts.common_bytes + facts.routed_bytes) / facts.layers
    if layers := _DRAFT_LAYERS.get(speculative.method):
        # A checkpoint of its own has dense 16-bit layers and a language-model head.
        own = layers * 2 * 16 * facts.hidden**2 + facts.embedding_parameters
        return Workload(facts, context, own if speculative.draft_model else layers * layer_bytes, layers / facts.layers)
    if speculative.draft_model and (draft := catalog.lookup(speculative.draft_model.name)):
        return Workload(
            facts, context, draft.weight_bytes, draft.kv_bytes_per_token / (facts.kv_bytes_per_token or 1e9)
        )
    return Workload(facts, context, _UNKNOWN_DRAFT_SHARE * facts.weight_bytes, 2 * _UNKNOWN_DRAFT_SHARE)


def _with_precision(spec: Spec, facts: ModelFacts, role: str) -> ModelFacts:
    formats, doubts = facts.precision, list(facts.doubts)
    if not formats.quantized:
        # Some checkpoints declare their format in a second file, which is not read.
        hinted = precision.hinted(spec.model.name)
        if fmt := hinted or precision.named(spec.model.quantization or ""):
            formats = formats.throughout(fmt)
        if hinted:
            doubts.append(f"its config.json declares no quantization, so {hinted} was assumed from its name")
        elif spec.model.quantization and not fmt:
            doubts.append(f"the quantization {spec.model.quantization} is unknown, so 16-bit weights were assumed")
    if (dtype := (spec.kv_cache.dtype or flag(spec, role, "--kv-cache-dtype") or "auto").lower()) != "auto":
        kv = precision.named(dtype)
        formats = replace(formats, kv=kv or "bf16")
        if not kv and not dtype.endswith("16"):
            doubts.append(f"the KV dtype {dtype} is unknown, so 16 bits were assumed")
    if any(_MEMORY_FLAGS.search(argument) for argument in _arguments(spec)):
        doubts.append("extraArgs change what the engine loads or where it keeps it")
    return replace(facts, precision=formats, doubts=tuple(doubts))


def may_extend_context(spec: Spec) -> bool:
    """Whether extraArgs or the environment may stretch the model's context, as with YaRN."""
    templates = [spec.workers.pod_template, *(pool.pod_template for pool in spec.pools.values())]
    return bool(_LONGER_CONTEXT.search(json.dumps([_arguments(spec), templates], default=str).lower()))


def may_fill_gpu(spec: Spec) -> bool:
    """Whether the engine may take more of the GPU than `Workload.usable`. Only vLLM's share is fixed."""
    return spec.engine.name != "vllm" or mentions(spec, "kv.cache.memory")


def mentions(spec: Spec, pattern: str) -> bool:
    """Whether any pool's extraArgs match."""
    return any(re.search(pattern, word) for word in _arguments(spec))


def _arguments(spec: Spec) -> list[str]:
    return [*spec.engine.extra_args, *(argument for pool in spec.pools.values() for argument in pool.extra_args)]
