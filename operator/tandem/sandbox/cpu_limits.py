"""What vLLM cannot run on the sandbox's CPU platform, told from the spec and config.json alone."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise

from tandem.api.base import Json
from tandem.api.problems import Problem
from tandem.api.revision import Placement
from tandem.api.spec import Spec
from tandem.api.units import size_bytes
from tandem.sizing.facts import ModelFacts

_GIB = 2**30
KV_CACHE_BYTES = 512 << 20
_PROGRAM_BYTES = 1.2 * _GIB
"""What one rank of a worker takes beside its weights and its KV cache."""
_MOCKER = "use --engine mocker"
_UNQUANTIZED = (None, "auto", "bf16", "bfloat16")
_QUANTIZING_FLAGS = ("--quantization", "-q", "--kv-cache-dtype")
_CACHE_FLAGS = ("--kv-cache-memory-bytes", "--kv-cache-memory")
_CONTEXT_FLAGS = (*_CACHE_FLAGS, "--max-model-len")


def _extra_args(spec: Spec) -> dict[str, list[str]]:
    """In one spelling, with each flag apart from its value."""
    written = {"engine": spec.engine.extra_args} | {role: pool.extra_args for role, pool in spec.pools.items()}
    return {
        name: [word for argument in arguments for word in argument.replace("_", "-").split("=", 1)]
        for name, arguments in written.items()
    }


def of_model(facts: ModelFacts) -> Iterator[Problem]:
    lacking = {
        "experts": facts.experts,
        "latent attention": facts.attention.latent,
        "recurrent layers": facts.attention.state_bytes,
        "sliding-window or sparse attention": any(cache.window or cache.reads for cache in facts.attention.caches),
        "quantized weights": facts.precision.quantized,
        "a vision encoder other than Qwen2.5-VL's": facts.encoder_parameters and facts.vision_family != "qwen2_5_vl",
    }
    if found := [feature for feature, has in lacking.items() if has]:
        message = f"the CPU runs only dense models with full attention, and this one has {', '.join(found)}"
        yield Problem("spec.model.name", f"{message}; {_MOCKER}")


def of_files(config: Json, files: Collection[str], tokenizer: Json) -> Iterator[Problem]:
    """`tokenizer` is tokenizer_config.json."""
    if not re.search("CausalLM|LMHead|Qwen2_5_VL", str(config.get("architectures") or "CausalLM")):
        yield Problem("spec.model.name", "this model does not generate text; name a chat model")
    elif not any(file.endswith(".safetensors") for file in files):
        yield Problem("spec.model.name", f"the demo loads only safetensors, and this model has none; {_MOCKER}")
    elif not tokenizer.get("chat_template") and not any(file.startswith("chat_template") for file in files):
        yield Problem("spec.model.name", "the demo chats, and this model has no chat template; name a chat model")


def of_settings(spec: Spec) -> Iterator[Problem]:
    remedy = f"remove it, or {_MOCKER}"
    for path, value in ("model.quantization", spec.model.quantization), ("kvCache.dtype", spec.kv_cache.dtype):
        if value not in _UNQUANTIZED:
            yield Problem(f"spec.{path}", f"the CPU has no kernels for {value}; {remedy}")
    for name, words in _extra_args(spec).items():
        for flag, value in pairwise(words):
            if flag in _QUANTIZING_FLAGS and value not in _UNQUANTIZED:
                yield Problem(f"spec.{name}.extraArgs", f"the CPU has no kernels for {flag} {value}; {remedy}")
    if (spec.kv_cache.block_size or 8) % 8:
        yield Problem("spec.kvCache.blockSize", f"on the CPU it must be a multiple of 8; {remedy}")
    if (speculative := spec.model.speculative) and speculative.method != "ngram":
        yield Problem("spec.model.speculative.method", f"on the CPU only ngram runs; set that, or {_MOCKER}")


def of_layouts(placements: Mapping[str, Placement]) -> Iterator[Problem]:
    for role, placement in placements.items():
        if placement.layout.pipeline > 1 or placement.nodes > 1:
            message = f"on the CPU a replica has one node and no pipeline; use tensor or data alone, or {_MOCKER}"
            yield Problem(f"spec.{role}.parallelism", message)


def of_memory(spec: Spec, facts: ModelFacts, placements: Mapping[str, Placement], free: float) -> Iterator[Problem]:
    """A pool that is not placed yet counts with one rank."""
    offload = size_bytes(spec.kv_cache.offload.cpu_memory) if spec.kv_cache.offload else 0
    words = pairwise(word for words in _extra_args(spec).values() for word in words)
    asked = [int(value) for flag, value in words if flag in _CACHE_FLAGS and value.isdecimal() and len(value) < 20]
    rank, needed = _PROGRAM_BYTES + max(asked, default=KV_CACHE_BYTES), 0.0
    for role, pool in spec.pools.items():
        layout = placements.get(role, Placement()).layout
        needed += pool.bounds[0] * (layout.data * facts.weight_bytes + layout.gpus * rank + offload)
    if needed > free:
        message = f"the workers need about {needed / _GIB:.0f} GiB of memory, and {free / _GIB:.0f} are free"
        yield Problem("spec.model.name", f"{message}; choose a smaller model, fewer replicas or ranks, or {_MOCKER}")


def of_context(spec: Spec, facts: ModelFacts) -> Iterator[Problem]:
    if any(flag in words for words in _extra_args(spec).values() for flag in _CONTEXT_FLAGS):
        return
    room = int(KV_CACHE_BYTES / facts.kv_bytes_per_token) // 256 * 256 - 256  # vLLM keeps a block for itself.
    if (spec.model.max_context_length or facts.context) > room:
        message = f"the CPU's KV cache of {KV_CACHE_BYTES >> 20} MiB holds {room} tokens; set this to no more than that"
        yield Problem("spec.model.maxContextLength", f"{message}, or pass --kv-cache-memory-bytes in extraArgs")
