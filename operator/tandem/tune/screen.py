"""Estimates from the simulator's measured tables what a layout carries, so that only likely ones are replayed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from statistics import fmean

from tandem.api.revision import Layout
from tandem.api.spec import Slo
from tandem.api.units import seconds
from tandem.simulate.job import Timings
from tandem.simulate.traces import BLOCK, Request

_PROMPTS = 10


@dataclass(frozen=True)
class Shape:
    """Traffic in a few figures. Every prefix that came before counts as cached, so estimates are hopeful."""

    requests_per_second: float
    prompts: list[tuple[int, int]]
    """Tokens and cached tokens, for equal shares of the requests, those with the least to read first."""
    prompt: float
    cached: float
    reply: float


def shape_of(requests: Sequence[Request]) -> Shape:
    prompts = sorted(_prompts(requests), key=lambda prompt: prompt[0] - prompt[1])
    count = min(_PROMPTS, len(prompts))
    parts = (prompts[len(prompts) * index // count : len(prompts) * (index + 1) // count] for index in range(count))
    means = [(round(fmean(all for all, _ in part)), int(fmean(cached for _, cached in part))) for part in parts]
    return Shape(
        requests_per_second=len(requests) / max(1, requests[-1].millisecond / 1000),
        prompts=means,
        prompt=fmean(tokens for tokens, _ in prompts),
        cached=fmean(cached for _, cached in prompts),
        reply=fmean(request.output_length for request in requests),
    )


def _prompts(requests: Sequence[Request]) -> Iterator[tuple[int, int]]:
    known: set[float | str] = set()
    for request in requests:
        blocks = next((at for at, block in enumerate(request.hash_ids) if block not in known), len(request.hash_ids))
        known.update(request.hash_ids)
        yield request.input_length, min(blocks * BLOCK, request.input_length - 1)


@dataclass(frozen=True)
class Rating:
    layout: Layout
    replicas: float
    """That the mean load fills."""
    in_time: bool
    """False if even an idle replica is too slow for more than a tenth of the requests."""

    @property
    def gpus(self) -> float:
        return self.replicas * self.layout.gpus


def rate(layout: Layout, timings: Timings, shape: Shape, slo: Slo, *, reads: bool, writes: bool) -> Rating:
    ttft, itl = (seconds(limit) if limit else inf for limit in (slo.ttft, slo.itl))
    prompt = fmean(timings.prompts) if reads else 0
    in_time = not reads or timings.prompts[max(0, len(timings.prompts) - 2)] <= ttft
    busy = prompt
    if writes:
        room = max(1, timings.kv_tokens / (shape.prompt - shape.cached + shape.reply))
        # Where one replica does both, each reply also waits for the prompts of the others.
        fitting = {
            batch: step
            for batch, step in timings.steps.items()
            if batch <= room and step + (batch - 1) * prompt / shape.reply <= itl
        }
        in_time &= bool(fitting)
        busy += shape.reply * min(step / batch for batch, step in (fitting or {1: timings.steps[1]}).items())
    return Rating(layout, shape.requests_per_second * busy / layout.data, in_time)
