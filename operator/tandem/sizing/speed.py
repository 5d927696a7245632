"""A roofline model of one forward pass: good for ranking layouts, not for promising latencies."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, hypot, log, sqrt

from tandem.api.revision import Layout
from tandem.sizing import memory
from tandem.sizing.feed_forward import Experts
from tandem.sizing.gpus import Gpu
from tandem.sizing.kernels import KERNELS, Kernels
from tandem.sizing.precision import Format
from tandem.sizing.workload import Workload

_NATIVE_BITS: dict[Format, int] = {"fp8": 8, "int8": 8, "nvfp4": 4, "mxfp4": 8}
_BLACKWELL_TILE = 128
"""Blackwell's expert kernels pad a slice to a multiple of this width."""


@dataclass(frozen=True)
class Replica:
    engine: str
    work: Workload
    layout: Layout
    gpu: Gpu
    gpus_per_pod: int
    network: float
    """GB/s per GPU between nodes."""
    in_rack: bool = False
    """NVLink joins its nodes, so they are as near as the GPUs of one."""

    def prefill_seconds(self, *, cached: int | None = None) -> float:
        """One prompt on each attention rank, less its `cached` tokens: by default, the workload's shared prefix."""
        cached = self.work.cached if cached is None else cached
        return self.pass_seconds(self.work.prompt - cached) + self.prompt_attention_seconds(cached)

    def decode_seconds(self, batch: float) -> float:
        """One token for each of `batch` sequences on each attention rank."""
        return self.pass_seconds(batch) + batch * self.sequence_seconds

    def prompt_attention_seconds(self, cached: int) -> float:
        facts, tokens = self.work.facts, self.work.prompt
        pairs = sum(
            cache.layers * (tokens - cached) * min(memory.entries(cache, (tokens + cached) / 2), cache.reads or tokens)
            for cache in facts.attention.caches
            if not cache.index
        )
        flops = 2 * pairs * facts.heads * facts.attention.head_width / self.layout.tensor
        return flops / (self.gpu.tflops * 1e12 * self._kernels.attention)

    @cached_property
    def sequence_seconds(self) -> float:
        """What each sequence's attention adds to a decode step, half way through its reply."""
        facts, tensor = self.work.facts, self.layout.tensor
        length = self.work.prompt + self.work.reply / 2
        read, flops = 2 * facts.attention.state_bytes / tensor / self._bandwidth, 0.0
        for cache in facts.attention.caches:
            entries = min(memory.entries(cache, length), cache.reads or length) / self.work.decode_context
            bandwidth = self._bandwidth if cache.index else self._kv_bandwidth
            read += entries * memory.entry_bytes(facts, cache, tensor) / bandwidth
            if facts.attention.latent and not cache.index:
                flops += 4 * entries * cache.layers * cache.width * facts.heads * self.work.decode_context / tensor
        return max(read, flops / (self.gpu.tflops * 1e12 * self._kernels.attention))

    def pass_seconds(self, tokens: float) -> float:
        """Everything but attention itself, for `tokens` on each attention rank."""
        facts, kernels = self.work.facts, self._kernels
        activations = 2 * tokens * facts.hidden
        # Norms and residuals pass over the activations on every GPU, however many share the layer.
        each_layer = kernels.layer + kernels.norm_passes * activations / self._bandwidth
        each_layer += 2 * self._all_reduce(activations, self.layout.tensor)
        seconds = self._matmul_seconds(tokens) + facts.layers * each_layer
        if experts := facts.experts:
            seconds += experts.layers * (
                self._expert_seconds(experts, tokens) + self._dispatch_seconds(experts, tokens)
            )
        return seconds

    @property
    def _kernels(self) -> Kernels:
        return KERNELS[self.engine]

    @property
    def _bandwidth(self) -> float:
        return self.gpu.bandwidth * 1e9 * self._kernels.bandwidth

    @property
    def _kv_bandwidth(self) -> float:
        slowed = self.work.facts.precision.kv != "bf16" and self.gpu.narrowest > 4
        return self.gpu.bandwidth * 1e9 * (self._kernels.quantized_kv if slowed else self._kernels.kv)

    def _flops(self, fmt: Format) -> float:
        bits = _NATIVE_BITS.get(fmt, 16)
        return self.gpu.tflops * 1e12 * (16 / bits if bits >= self.gpu.narrowest else 1)

    def _matmul_seconds(self, tokens: float) -> float:
        """The weights that every token goes through."""
        facts, kernels = self.work.facts, self._kernels
        formats, experts = facts.precision, facts.experts
        compute = facts.attention.parameters / self._flops(formats.attention)
        compute += facts.dense_parameters / self._flops(formats.dense)
        compute += experts.shared_parameters / self._flops(formats.shared) if experts else 0
        read = (facts.common_bytes + facts.embedding_parameters) / self._bandwidth
        seconds = hypot(read, 2 * tokens * compute / kernels.matmul) / self.layout.tensor
        products = 4 * facts.layers - 2 * (experts.layers if experts and not experts.shared_width else 0)
        return max(seconds, products * kernels.block_fp8 * bool(formats.block and formats.attention == "fp8"))

    def _expert_seconds(self, experts: Experts, tokens: float) -> float:
        """One layer on the busiest GPU, which all the others wait for."""
        facts, layout, kernels = self.work.facts, self.layout, self._kernels
        slices = layout.tensor * layout.data / layout.expert
        tile = _BLACKWELL_TILE if self.gpu.narrowest <= 4 else 1
        part = ceil(experts.width / slices / tile) * tile / experts.width / experts.count / experts.layers
        pairs = tokens * layout.data * experts.active
        awake, rows = _busiest(experts, layout.expert, pairs, kernels)
        read = awake * part * facts.routed_bytes / (self.gpu.bandwidth * 1e9 * kernels.expert_bandwidth)
        # However few tokens an expert has, it multiplies a whole tile of rows.
        flops = 2 * (rows + awake * kernels.expert_rows) * part * experts.parameters
        compute = flops / (self.gpu.tflops * 1e12 * kernels.expert_matmul[facts.precision.routed])
        # Tokens are sorted by expert and summed again, at the model's full width however thin the slice is.
        shuffled = (kernels.own_passes * rows + kernels.all_passes * pairs) * 2 * facts.hidden
        return kernels.expert_layer + hypot(read, compute) + shuffled / self._bandwidth

    def _dispatch_seconds(self, experts: Experts, tokens: float) -> float:
        """Every rank gets all ranks' tokens. An all-to-all library sends a token once to each node that needs it."""
        layout = self.layout
        if layout.data == 1:
            return 0
        width = layout.tensor * layout.data
        direct = self.work.all_to_all and layout.expert == width > self.gpus_per_pod
        copies = min(width / self.gpus_per_pod, experts.active) / layout.tensor if direct else layout.data
        return self._all_reduce(2 * tokens * self.work.facts.hidden * copies, width)

    def _all_reduce(self, size: float, gpus: int) -> float:
        if gpus == 1:
            return 0
        local, kernels = self.in_rack or gpus <= self.gpus_per_pod, self._kernels
        link, hop = (self.gpu.link, kernels.hop) if local else (min(self.gpu.link, self.network), kernels.network_hop)
        return hop * gpus.bit_length() + 2 * (gpus - 1) / gpus * size / (link * 1e9 * kernels.link)


def _busiest(experts: Experts, groups: int, pairs: float, kernels: Kernels) -> tuple[float, float]:
    """The experts that the busiest of `groups` reads, and the rows that it multiplies, for `pairs` of token and expert.

    The two are uneven for different reasons. Which experts get any token is chance, and evens out as the batch grows,
    until every GPU reads all that it holds. How many tokens they get follows their popularity, and never evens out.
    """
    held = experts.count / groups
    chance = 1 - (1 + pairs / experts.count / kernels.evenness) ** -kernels.evenness
    luck = kernels.straggler * sqrt(2 * log(groups) * held * chance * (1 - chance))
    # A token picks an expert at most once, so the more it picks, the smaller the favourite's share.
    favourite = min(1, kernels.favourite / experts.active)
    return min(held, max(1, held * chance + luck)), pairs * (favourite + (1 - favourite) / groups)
