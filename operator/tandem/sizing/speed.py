"""A roofline model of one forward pass: good for ranking layouts, not for promising latencies."""

from dataclasses import dataclass
from math import log2
from typing import NamedTuple

from tandem.api.revision import Layout
from tandem.sizing import memory
from tandem.sizing.facts import Experts
from tandem.sizing.gpus import Gpu
from tandem.sizing.precision import Format
from tandem.sizing.workload import Workload

# Shares of peak that kernels reach, and what they cost however small. The same for every model and GPU; those for
# experts were fitted to aiconfigurator's estimates (docs/design/layout-benchmark.md).
_BANDWIDTH, _MATMUL, _ATTENTION, _LINK = 0.8, 0.65, 0.45, 0.6
_LAYER_SECONDS, _HOP_SECONDS, _NETWORK_HOP_SECONDS = 30e-6, 4e-6, 15e-6
_EXPERT_BANDWIDTH, _EXPERT_MATMUL = 0.7, 0.15
_QUANTIZED_KV_BANDWIDTH = {"vllm": 0.55, "sglang": 0.45, "trtllm": 0.75}
"""Before Blackwell, half the bytes of KV take more than half the time. From aiconfigurator's H200 attention times."""


class _ExpertCosts(NamedTuple):
    layer: float
    """Seconds for each layer of experts."""
    fp8_layer: float
    """More seconds for each such layer of an FP8 model, whose activations are quantized before every product."""
    straggler: float
    """How many more experts than the mean the busiest GPU reads in a layer, for each doubling of `expert`."""
    uneven: float
    """The share of compute lost to uneven load, for each doubling of `expert` past two."""
    thin: float
    """The share of speed lost to thin matrices, for each halving of an expert's slice."""


_EXPERT_COSTS = {
    "vllm": _ExpertCosts(30e-6, 70e-6, 2, 0.5, 0.07),
    "sglang": _ExpertCosts(10e-6, 0, 0, 0, 0.12),
    "trtllm": _ExpertCosts(10e-6, 10e-6, 0.5, 0.1, 0.14),
}
_NATIVE_BITS: dict[Format, int] = {"fp8": 8, "int8": 8, "nvfp4": 4, "mxfp4": 8}


@dataclass(frozen=True)
class Replica:
    engine: str
    work: Workload
    layout: Layout
    gpu: Gpu
    gpus_per_pod: int
    network: float
    """GB/s per GPU between nodes."""

    def prefill_seconds(self) -> float:
        """One prompt on each attention rank."""
        facts, tokens = self.work.facts, self.work.prompt
        pairs = sum(
            cache.layers * tokens * min(memory.entries(cache, tokens / 2), cache.reads or tokens)
            for cache in facts.attention.caches
            if not cache.index
        )
        flops = 2 * pairs * facts.heads * facts.attention.head_width / self.layout.tensor
        return self._pass_seconds(tokens) + flops / (self.gpu.tflops * 1e12 * _ATTENTION)

    def decode_seconds(self, batch: int) -> float:
        """One token for each of `batch` sequences on each attention rank."""
        facts, tensor = self.work.facts, self.layout.tensor
        length = self.work.prompt + self.work.reply / 2
        read, flops = 2 * facts.attention.state_bytes / tensor / self._bandwidth, 0.0
        for cache in facts.attention.caches:
            entries = min(memory.entries(cache, length), cache.reads or length)
            bandwidth = self._bandwidth if cache.index else self._kv_bandwidth
            read += entries * memory.entry_bytes(facts, cache, tensor) / bandwidth
            if facts.attention.latent and not cache.index:
                flops += 4 * entries * cache.layers * cache.width * facts.heads / tensor
        attention = max(read, flops / (self.gpu.tflops * 1e12 * _ATTENTION))
        return self._pass_seconds(batch) + batch * attention

    @property
    def _bandwidth(self) -> float:
        return self.gpu.bandwidth * 1e9 * _BANDWIDTH

    @property
    def _kv_bandwidth(self) -> float:
        slowed = self.work.facts.precision.kv != "bf16" and self.gpu.narrowest > 4
        return self.gpu.bandwidth * 1e9 * (_QUANTIZED_KV_BANDWIDTH[self.engine] if slowed else _BANDWIDTH)

    def _flops(self, fmt: Format) -> float:
        bits = _NATIVE_BITS.get(fmt, 16)
        return self.gpu.tflops * 1e12 * (16 / bits if bits >= self.gpu.narrowest else 1)

    def _pass_seconds(self, tokens: int) -> float:
        """Everything but attention itself, for `tokens` on each attention rank."""
        facts, layout = self.work.facts, self.layout
        formats, experts = facts.precision, facts.experts
        compute = facts.attention.parameters / self._flops(formats.attention)
        compute += facts.dense_parameters / self._flops(formats.dense)
        compute += experts.shared_parameters / self._flops(formats.shared) if experts else 0
        read = (facts.common_bytes + facts.embedding_parameters) / self._bandwidth
        seconds = _overlap(read, 2 * tokens * compute / _MATMUL) / layout.tensor
        activations = 2 * tokens * facts.hidden
        # Norms and residuals pass over the activations on every GPU, however many share the layer.
        seconds += facts.layers * (_LAYER_SECONDS + 10 * activations / self._bandwidth)
        seconds += 2 * facts.layers * self._all_reduce(activations, layout.tensor)
        return seconds + self._expert_seconds(experts, tokens) if experts else seconds

    def _expert_seconds(self, experts: Experts, tokens: int) -> float:
        facts, layout = self.work.facts, self.layout
        width, routed, share = layout.tensor * layout.data, tokens * layout.data, experts.active / experts.count
        costs, splits, slices = _EXPERT_COSTS[self.engine], log2(layout.expert), log2(width / layout.expert)
        awake = 1 - (1 - share) ** routed
        read_all = facts.routed_bytes / (self.gpu.bandwidth * 1e9 * _EXPERT_BANDWIDTH)
        compute = 2 * routed * share * experts.parameters / (self._flops(facts.precision.routed) * _EXPERT_MATMUL)
        compute *= 1 + costs.uneven * max(0, splits - 1)
        seconds = _overlap(awake * read_all, compute) * (1 + costs.thin * slices) / width
        seconds += costs.straggler * splits * read_all / experts.count / (width / layout.expert)
        each_layer = costs.layer + costs.fp8_layer * (facts.precision.attention == "fp8")
        if layout.data > 1:
            # Sliced experts need every rank's tokens. Whole ones across nodes get a token once for each node.
            wide = layout.expert == width > self.gpus_per_pod
            copies = min(width / self.gpus_per_pod, experts.active) / layout.tensor if wide else layout.data
            each_layer += self._all_reduce(2 * tokens * facts.hidden * copies, width)
        return seconds + experts.layers * each_layer

    def _all_reduce(self, size: float, gpus: int) -> float:
        if gpus == 1:
            return 0
        local = gpus <= self.gpus_per_pod
        link, hop = (self.gpu.link, _HOP_SECONDS) if local else (min(self.gpu.link, self.network), _NETWORK_HOP_SECONDS)
        return hop * gpus.bit_length() + 2 * (gpus - 1) / gpus * size / (link * 1e9 * _LINK)


def _overlap(read: float, compute: float) -> float:
    """Reading and computing hide each other, but never wholly."""
    return max(read, compute) + 0.3 * min(read, compute)
