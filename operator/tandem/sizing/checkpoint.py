"""Corrects the weights' size with what the hub says of the checkpoint's files."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tandem.sizing.facts import UNKNOWN_SCHEME, ModelFacts
from tandem.sizing.gpus import GIB
from tandem.sizing.precision import Format

_SHARD = re.compile(r"(model|consolidated)(?:(?:\.safetensors)?[-_]\d{1,6}-of-(\d{1,6}))?\.safetensors")
# The hub counts packed integers now as stored and now as unpacked, so their totals give no size.
_ELEMENT_BYTES = {"F32": 4, "BF16": 2, "F16": 2, "F8_E4M3": 1, "F8_E5M2": 1}
_AGREES = 0.05


@dataclass(frozen=True)
class Checkpoint:
    files: Mapping[str, int] = field(default_factory=dict)
    """The size of each safetensors file at the top of the repository."""
    elements: Mapping[str, int] = field(default_factory=dict)
    """The hub's totals by dtype."""


def weighed(facts: ModelFacts, checkpoint: Checkpoint, claimed: Format | None = None) -> ModelFacts:
    """`claimed` is the format that the model's name or the spec gives, for a config that declares none."""
    stored = _in_16_bits(facts, checkpoint)
    outer = facts.weight_bytes - facts.common_bytes - facts.routed_bytes
    if min(stored, facts.weight_bytes) <= outer:
        return facts  # Too little to be this model's checkpoint.
    doubts = [doubt for doubt in facts.doubts if doubt != UNKNOWN_SCHEME]
    if claimed and not facts.precision.quantized:
        packed = replace(facts, precision=facts.precision.throughout(claimed))
        if abs(packed.weight_bytes - stored) < abs(facts.weight_bytes - stored):
            facts = packed
            doubts.append(f"its config.json declares no quantization that is known, and its files suggest {claimed}")
    # The engine loads no more than the files hold, and no less than what is left without every spare part.
    expected, layers = facts.weight_bytes, facts.weight_bytes - outer
    loaded = min(stored, expected if facts.loads_part else max(expected, stored - _spare_bytes(facts)))
    if abs(loaded / expected - 1) > _AGREES:
        doubts.append(f"its files hold {loaded / GIB:.1f} GiB of weights, not the {expected / GIB:.1f} of its config")
    return replace(facts, layer_scale=round((loaded - outer) / layers, 4), doubts=tuple(doubts))


def _spare_bytes(facts: ModelFacts) -> int:
    """The most that may be stored and not loaded: MTP layers with their own embeddings, and a copy of a tied head.

    A declared MTP layer may be missing, and quantizers often leave one in 16 bits.
    """
    table = facts.vocabulary * facts.hidden
    layer = (facts.parameters - facts.embedding_parameters - facts.encoder_parameters) // facts.layers
    if facts.experts:
        layer += facts.experts.parameters // facts.experts.layers - facts.experts.parameters // facts.layers
    return 2 * (facts.mtp_layers * (layer + 2 * table) + max(0, 2 * table - facts.embedding_parameters))


def _in_16_bits(facts: ModelFacts, checkpoint: Checkpoint) -> float:
    """The checkpoint's bytes once the engine has narrowed FP32 weights. 0 if they are not known."""
    stored = _one_copy(checkpoint.files) or _by_dtype(checkpoint.elements)
    if facts.precision.quantized:
        return stored  # Its FP32 tensors are scales, which stay.
    if checkpoint.elements:
        return stored - min(stored / 2, 2 * checkpoint.elements.get("F32", 0))
    return min(stored, stored / 2, key=lambda size: abs(size - facts.weight_bytes))


def _one_copy(files: Mapping[str, int]) -> int:
    """A repository may hold its weights twice: in Mistral's layout too, or in shards that were replaced."""
    copies: dict[tuple[str, int], list[int]] = defaultdict(list)
    others = 0
    for name, size in files.items():
        if shard := _SHARD.fullmatch(name):
            copies[shard[1], int(shard[2] or 1)].append(size)
        else:
            others += size
    whole = [(stem != "model", -count, sum(sizes)) for (stem, count), sizes in copies.items() if len(sizes) >= count]
    size = min(whole)[2] if whole else 0
    return size if others < _AGREES * size else 0  # Files of other names may be part of the model.


def _by_dtype(elements: Mapping[str, int]) -> int:
    size = sum(count * _ELEMENT_BYTES.get(dtype, 0) for dtype, count in elements.items())
    packed = sum(count for dtype, count in elements.items() if dtype not in _ELEMENT_BYTES)
    return size if packed < size / 1000 else 0
