"""The layouts that one pool could have, and how good each is."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from math import inf

from tandem.api.revision import Layout
from tandem.api.roles import ROLES
from tandem.api.spec import Spec
from tandem.api.units import seconds
from tandem.sizing import features, memory, rules, workload
from tandem.sizing.facts import ModelFacts
from tandem.sizing.gpus import GIB
from tandem.sizing.hardware import Hardware
from tandem.sizing.memory import Memory
from tandem.sizing.queueing import Server
from tandem.sizing.rules import Fault
from tandem.sizing.speed import Replica
from tandem.sizing.transfer import TCP_GBPS
from tandem.sizing.workload import Workload

SIZES = ("tensor", "pipeline", "data", "expert")
MOST_GPUS = 64
"""The largest replica that is chosen unasked."""
_BATCH_TOKENS = 8192
_MOST_SEQUENCES = 512
_LATENCY_BATCH = 8
_USUAL_ITL = 0.05
_QUEUEING = 1.8
"""Time to first token on a busy pool, over that of a lone prompt."""
_MOST_USABLE, _ESTIMATE_ERROR = 0.95, 1.03


@dataclass(frozen=True)
class Estimate:
    memory: Memory
    kv_tokens: int
    latency: float
    """Seconds to the first token for prefill, between tokens for decode."""
    sequences: int
    """In flight on the replica at that latency."""
    requests_per_second: float
    meets_slo: bool
    server: Server = field(compare=False, repr=False)


@dataclass(frozen=True)
class Option:
    layout: Layout
    nodes: int
    estimate: Estimate | None
    """None where the model or the GPU is unknown."""


@dataclass(frozen=True)
class PoolSearch:
    spec: Spec
    role: str
    work: Workload | None
    hardware: Hardware
    given: Mapping[str, int]

    @property
    def facts(self) -> ModelFacts | None:
        return self.work.facts if self.work else None

    @property
    def informed(self) -> bool:
        return self.work is not None and self.hardware.gpu is not None

    def layouts(self, given: Mapping[str, int]) -> Iterator[Layout]:
        """Every way to complete `given`, smallest first. Pipeline stages are never added unasked."""
        facts = self.facts
        if not (facts and self.informed):
            yield Layout(**{"data": max(1, given.get("expert", 1) // given.get("tensor", 1)), **given})
            return
        usual = [given.get("expert"), *(nodes * self.hardware.per_node for nodes in (1, 2, 3, 4, 6, 8, 12, 16))]
        counts = [n for n in range(1, MOST_GPUS + 1) if n.bit_count() == 1 or n in usual]
        tensors = [given["tensor"]] if "tensor" in given else [n for n in counts if facts.heads % n == 0]
        datas = [given["data"]] if "data" in given else counts if facts.experts else [1]
        pipeline = given.get("pipeline", 1)
        for tensor, data in sorted(product(tensors, datas), key=lambda pair: pair[0] * pair[1]):
            width = tensor * data
            if width not in counts and width > given.get("tensor", 1) * given.get("data", 1):
                continue
            splits = [n for n in counts if facts.experts and width % n == facts.experts.count % n == 0] or [1]
            for expert in [given["expert"]] if "expert" in given else splits:
                yield Layout(tensor=tensor, pipeline=pipeline, data=data, expert=expert)

    def fault(self, layout: Layout) -> Fault | None:
        return self.broken_rule(layout) or self._memory_fault(layout)

    def broken_rule(self, layout: Layout) -> Fault | None:
        return rules.check(self.spec, self.role, self.facts, self.hardware, layout)

    def is_safe(self, layout: Layout) -> bool:
        """Not merely free of faults: with memory to spare, and in need of no rare kernel."""
        if not (self.work and self.hardware.gpu):
            return True
        return memory.on_gpu(self.work, layout, self.hardware.gpu).fits and not rules.split_blocks(
            self.work.facts, layout
        )

    def _memory_fault(self, layout: Layout) -> Fault | None:
        """Only what cannot fit even with no activations or draft, and with the figures a little high."""
        if not (self.work and self.hardware.gpu) or self.work.facts.doubts:
            return None
        held = memory.on_gpu(self.work, layout, self.hardware.gpu)
        context = held.context if self.work.needs_context else 0
        share = max(self.work.usable, _MOST_USABLE * workload.may_fill_gpu(self.spec))
        if held.weights + context / (1 + self.work.draft_kv_share) <= held.total * share * _ESTIMATE_ERROR:
            return None
        return Fault("tensor", self.shortage(layout, held))

    def shortage(self, layout: Layout, held: Memory) -> str:
        assert self.work
        return (
            f"with {describe(layout)}, each GPU needs {(held.weights + held.draft) / GIB:.1f} GiB of memory for "
            f"weights and {held.context / GIB:.1f} GiB for one context of {self.work.context} tokens, and the engine "
            f"can use about {max(0, held.usable - held.runtime) / GIB:.1f} of the "
            f"{self.hardware.gpu_type}'s {held.total / GIB:.0f} GiB"
        )

    def options(self, *, wide: bool = False) -> list[Option]:
        return [Option(each, self.hardware.nodes_for(each), self._estimate(each)) for each in self.shortlist(wide=wide)]

    def shortlist(self, *, wide: bool = False) -> list[Layout]:
        """The layouts that honour the given sizes and can start; of those, the ones with room, if any has.

        Only `wide` includes those far larger than the model needs, which the other pool may call for.
        """
        layouts = list(self.layouts(self.given))
        fitting = [layout for layout in layouts if not features.unmet(self.spec, self.role, self.facts, layout)]
        best = list(filter(self._suits_nodes, fitting))
        # Where none suits the pool's other settings, the engine's checks name the setting at fault.
        tiers = {len(tier): tier for tier in (best, fitting, layouts)}
        return next(filter(None, (self._with_room(tier, wide) for tier in tiers.values())), [])

    def _suits_nodes(self, layout: Layout) -> bool:
        """In a rack a node takes one worker. Elsewhere TensorRT-LLM spans nodes only if it must, as that takes MPI."""
        if in_rack(self.spec):
            return not self.spec.disaggregated or layout.gpus % self.hardware.per_node == 0
        return self.spec.engine.name != "trtllm" or self.hardware.nodes_for(layout) == 1

    def _with_room(self, layouts: list[Layout], wide: bool) -> list[Layout]:
        roomy: list[Layout] = []
        cramped: list[Layout] = []
        for layout in layouts:
            if roomy and layout.gpus > self._largest(roomy[0].gpus, wide):
                break
            if not self.fault(layout):
                (roomy if self.is_safe(layout) else cramped).append(layout)
        usable = roomy or self._least_cramped(cramped)
        return [layout for layout in usable if layout.gpus <= self._largest(usable[0].gpus, wide)]

    def _largest(self, smallest: int, wide: bool) -> float:
        if "tensor" in self.given:
            return smallest  # Whoever writes `tensor: 8` expects 8 GPUs, not 8 times a number of our choosing.
        return inf if wide else max(4 * smallest, 2 * self.hardware.per_node)

    def _least_cramped(self, layouts: list[Layout]) -> list[Layout]:
        """No layout holds a full context: keep those that hold at least a request, or else the largest."""
        work, gpu = self.work, self.hardware.gpu
        if not (work and gpu and layouts):
            return layouts
        request = work.prompt + work.reply
        usable = [
            each for each in layouts if memory.on_gpu(work, each, gpu).kv > memory.sequence_bytes(work, each, request)
        ]
        return usable or [each for each in layouts if each.gpus == layouts[-1].gpus]

    def server(self, layout: Layout) -> Server | None:
        """None where the model or the GPU is unknown."""
        work, gpu = self.work, self.hardware.gpu
        if not (work and gpu):
            return None
        per_pod = layout.gpus // self.hardware.nodes_for(layout)
        network = TCP_GBPS / per_pod if over_tcp(self.spec) else gpu.network
        replica = Replica(self.spec.engine.name, work, layout, gpu, per_pod, network, in_rack(self.spec))
        # Sequences share the blocks of their prefix, except on SGLang's decode workers, which keep no prefix cache.
        shares = not (self.spec.engine.name == "sglang" and self.spec.disaggregated)
        prefix = memory.sequence_bytes(work, layout, work.cached * shares) - memory.state_bytes(work, layout)
        own = memory.sequence_bytes(work, layout, work.prompt + work.reply / 2) - prefix
        room = (memory.on_gpu(work, layout, gpu).kv - prefix) / max(1, own) / layout.pipeline
        batch_tokens = self.spec.pools[self.role].max_batch_tokens or _BATCH_TOKENS
        return Server(replica, batch_tokens, max(1, min(room, _MOST_SEQUENCES)))

    def _estimate(self, layout: Layout) -> Estimate | None:
        if not (server := self.server(layout)):
            return None
        replica, work = server.replica, server.replica.work
        held = memory.on_gpu(work, layout, replica.gpu)
        tokens, slo = memory.kv_tokens(work, layout, held), self.spec.slo
        prefill = server.lone_seconds
        prompt_in_time = in_time(self.spec, prefill, 0)
        if not ROLES[self.role].generates:
            return Estimate(held, tokens, prefill, layout.data, server.ranks / prefill, prompt_in_time, server)

        low, high = 1, int(server.room)
        if self.spec.pools[self.role].parallelism.strategy == "Latency":
            high = min(high, -(-_LATENCY_BATCH // layout.data))
        limit = seconds(slo.itl) if slo.itl else max(_USUAL_ITL, 2 * replica.decode_seconds(1))
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if replica.decode_seconds(middle) <= limit else (low, middle - 1)
        step = replica.decode_seconds(low)
        busy = work.reply * step / low + (0 if self.spec.disaggregated else prefill)
        meets = step <= limit and (self.spec.disaggregated or prompt_in_time)
        return Estimate(held, tokens, step, low * server.ranks, server.ranks / busy, meets, server)


def over_tcp(spec: Spec) -> bool:
    """Layouts are chosen before the nodes' NICs are read, so `Auto` counts as RDMA."""
    return spec.kv_transfer.transport == "TCP"


def in_rack(spec: Spec) -> bool:
    return spec.kv_transfer.transport == "NVLink"


def in_time(spec: Spec, prefill: float, transfer: float) -> bool:
    return not spec.slo.ttft or prefill * _QUEUEING + transfer <= seconds(spec.slo.ttft)


def describe(layout: Layout) -> str:
    return ", ".join(f"{size} {count}" for size in SIZES if (count := getattr(layout, size)) > 1 or size == "tensor")
