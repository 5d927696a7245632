"""The requests of a run, from `spec.workload` or a trace. They are known beforehand, which bounds the run."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from tandem.api.base import Json
from tandem.api.workload import Traffic
from tandem.bench.errors import BenchError
from tandem.simulate import traffic
from tandem.simulate.traces import BLOCK, Request

DEFAULT_SECONDS = 60
MAX_SECONDS = 3600
MAX_REQUESTS = 100_000
MAX_PROMPT_TOKENS = 100_000_000
"""AIPerf makes all prompts before it sends the first, and holds them in memory."""
_LEAST_PREFIX = 16
"""No engine caches less."""
_LEAST_SECONDS = 1


@dataclass(frozen=True)
class Load:
    requests: Sequence[Request]
    seconds: float
    block: int
    """Tokens that one of a request's `hash_ids` stands for."""
    described: Traffic
    """As `tandem plan` would be told of it."""

    def rows(self, run: str) -> Iterator[Json]:
        """As AIPerf wants them. It seeds its text with the file's digest, so no run finds another's prompts cached."""
        for index, (request, blocks) in enumerate(zip(self.requests, _blocks(self.requests, self.block), strict=True)):
            yield {
                "session_id": f"{run}-{index}",
                "timestamp": request.millisecond,
                "input_length": request.input_length,
                "output_length": request.output_length,
                "hash_ids": [number for number, _ in blocks],
            }


def _blocks(requests: Sequence[Request], block: int) -> Iterator[list[tuple[int, int]]]:
    """For each request, a number and a size for every block. AIPerf allows a number only one size."""
    fresh = itertools.count()
    numbers: dict[tuple[float | str, int], int] = {}
    for request in requests:
        sizes = [min(block, request.input_length - start) for start in range(0, request.input_length, block)]
        named = [numbers.setdefault(key, next(fresh)) for key in zip(request.hash_ids, sizes, strict=False)]
        yield list(zip(itertools.chain(named, itertools.islice(fresh, len(sizes) - len(named))), sizes, strict=True))


def of_workload(workload: Traffic | None, rate: float | None, seconds: float | None, context: int | None) -> Load:
    """Traffic as `tandem simulate` makes it up, with a prefix of the exact length."""
    if not workload:
        raise BenchError(
            "there is nothing to send: give --trace FILE, or describe the traffic in the spec, as in "
            "`workload: {inputTokens: 4000, outputTokens: 500, requestsPerSecond: 5}`"
        )
    if not (rate := rate or workload.requests_per_second):
        raise BenchError("spec.workload has no requestsPerSecond; set it, or give --rate or --trace")
    seconds = seconds or DEFAULT_SECONDS
    _check(seconds, rate * seconds, rate * seconds * workload.input_tokens)
    mix = traffic.Mix(workload.input_tokens, workload.output_tokens, workload.shared_prefix_percentage, context=context)
    if not (wanted := round(rate * seconds)):
        raise BenchError(f"at {rate:g} a second, no request falls within {seconds:g} s; raise --duration or --rate")
    prefix = workload.input_tokens * workload.shared_prefix_percentage // 100
    count = math.ceil(prefix / BLOCK) if prefix >= _LEAST_PREFIX else 0
    # Random arrivals, stretched so that the run has exactly the rate that the prediction is for.
    *requests, beyond = traffic.generate(mix, 1, 1.2 * wanted + 100, seed=0)[: wanted + 1]
    stretch = 1000 * seconds / beyond.millisecond
    requests = [each._replace(millisecond=each.millisecond * stretch, hash_ids=range(count)) for each in requests]
    described = workload.model_copy(update={"requests_per_second": rate})
    return Load(requests, seconds, prefix // count if count else BLOCK, described)


def of_trace(whole: Sequence[Request], seconds: float | None) -> Load:
    """Its first `seconds`, or all of it."""
    seconds = min(seconds or math.inf, max(whole[-1].millisecond / 1000, _LEAST_SECONDS))
    requests = [request for request in whole if request.millisecond / 1000 <= seconds]
    tokens = sum(request.input_length for request in requests)
    _check(seconds, len(requests), tokens)
    distinct = dict(itertools.chain.from_iterable(_blocks(requests, BLOCK)))
    described = Traffic.model_construct(
        input_tokens=round(tokens / len(requests)),
        output_tokens=round(fmean(request.output_length for request in requests)),
        shared_prefix_percentage=min(99, round(100 * (1 - sum(distinct.values()) / tokens))),
        requests_per_second=len(requests) / seconds,
    )
    return Load(requests, seconds, BLOCK, described)


def _check(seconds: float, requests: float, tokens: float) -> None:
    limits = ((seconds, MAX_SECONDS, "seconds"), (requests, MAX_REQUESTS, "requests"))
    for amount, most, unit in (*limits, (tokens, MAX_PROMPT_TOKENS, "prompt tokens")):
        if amount > most:
            raise BenchError(f"this is {amount:,.0f} {unit}, and a run has at most {most:,}; give a shorter --duration")
