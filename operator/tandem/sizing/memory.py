"""What one GPU of a replica holds."""

from dataclasses import dataclass

from tandem.api.revision import Layout
from tandem.sizing.adapters import slot_bytes
from tandem.sizing.attention import Cache
from tandem.sizing.facts import ModelFacts
from tandem.sizing.gpus import GIB, Gpu
from tandem.sizing.precision import BYTES
from tandem.sizing.workload import Workload, redundant_experts

_RUNTIME_SHARE, _RUNTIME_LEAST = 0.04, 1.5 * GIB


@dataclass(frozen=True)
class Memory:
    """Bytes on the fullest GPU."""

    total: float
    usable: float
    weights: float
    draft: float
    runtime: float
    """Activations, CUDA graphs and communication buffers."""
    context: float
    """The KV of one sequence of full length."""

    @property
    def kv(self) -> float:
        return max(0, self.usable - self.weights - self.draft - self.runtime)

    @property
    def fits(self) -> bool:
        return self.kv > 0 and self.context <= self.kv


def on_gpu(work: Workload, layout: Layout, gpu: Gpu) -> Memory:
    facts = work.facts
    stage = _stage_share(facts, layout)
    outer = 2 * (facts.embedding_parameters / min(2, layout.pipeline) + facts.encoder_parameters)
    routed = facts.routed_bytes
    if work.balanced and facts.experts:
        routed *= 1 + redundant_experts(facts.experts.count, layout.expert) / facts.experts.count
    weights = (stage * (facts.common_bytes + routed / layout.data) + outer) / layout.tensor
    weights += stage * slot_bytes(facts, work.adapter_ranks, layout)
    draft = work.draft_bytes / (layout.tensor * (layout.data if facts.experts else 1))
    runtime = max(_RUNTIME_LEAST, _RUNTIME_SHARE * gpu.memory)
    return Memory(
        gpu.memory, gpu.memory * work.usable, weights, draft, runtime, sequence_bytes(work, layout, work.context)
    )


def entry_bytes(facts: ModelFacts, cache: Cache, tensor: int) -> float:
    """One entry in all of a group's layers, on one GPU. Heads are copied once there are more GPUs than heads."""
    return cache.layers * -(-cache.heads // tensor) * cache.width * (1 if cache.index else BYTES[facts.precision.kv])


def entries(cache: Cache, tokens: float) -> float:
    return min(tokens, cache.window or tokens) / cache.stride


def sequence_bytes(work: Workload, layout: Layout, tokens: float) -> float:
    """What one sequence takes on each GPU of its attention rank."""
    facts = work.facts
    cached = sum(entry_bytes(facts, cache, layout.tensor) * entries(cache, tokens) for cache in facts.attention.caches)
    whole = cached * (1 + work.draft_kv_share) / work.decode_context + facts.attention.state_bytes / layout.tensor
    return whole * _stage_share(facts, layout)


def longest_sequence(work: Workload, layout: Layout, memory: Memory) -> int:
    low, high = 0, work.context
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if sequence_bytes(work, layout, middle) < memory.kv else (low, middle - 1)
    return low


def state_bytes(work: Workload, layout: Layout) -> float:
    """One sequence's recurrent state on each GPU of its attention rank."""
    return sequence_bytes(work, layout, 0)


def kv_tokens(work: Workload, layout: Layout, memory: Memory) -> int:
    """Tokens that a whole replica caches, in sequences of full length."""
    return int(layout.data * work.context * memory.kv / max(1, memory.context))


def _stage_share(facts: ModelFacts, layout: Layout) -> float:
    return -(-facts.layers // layout.pipeline) / facts.layers
