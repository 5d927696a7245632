"""Several samples as one set of figures. None means missing, never zero."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from tandem.autoscaling.signals import PERIOD, PoolSample, Sample, Tallied, UtilizationSource

SPAN = 30.0
"""The seconds that the operator's figures cover."""


@dataclass(frozen=True)
class PoolFigures:
    ready: int = 0
    trouble: str = ""
    silent: int = 0
    """Ready replicas that did not answer the last time."""
    in_flight: float | None = None
    waiting: float | None = None
    """In the workers and in the routers."""
    waiting_in_routers: float | None = None
    batch: float | None = None
    """Requests that a replica works on at once, as the mean request finds it: quiet moments do not lower it."""
    kv_utilization: float | None = None
    gpu_utilization: float | None = None
    utilization_source: UtilizationSource | None = None
    replicas: Mapping[str, float] = field(default_factory=dict)
    """Requests in flight on each replica that was there all the time."""


@dataclass(frozen=True)
class Figures:
    seconds: float
    """From the first sample to the last."""
    pools: Mapping[str, PoolFigures]
    in_flight: float | None
    requests_per_second: float | None
    failed_per_second: float | None
    refused_per_second: float | None
    output_tokens_per_second: float | None
    prompt_tokens: float | None
    ttft_seconds: float | None
    crowd: float | None
    """Requests that awaited their first token together, as the slow ones found it. It outlasts their queue."""
    itl_seconds: float | None
    cache_hits: float | None
    """The share of prompt tokens, 0 to 1."""
    transfer_seconds: float | None
    router_delay_seconds: float | None
    tokenizing_seconds: float | None

    def pool(self, role: str) -> PoolFigures:
        return self.pools.get(role, PoolFigures())


def recent(samples: Sequence[Sample], latest: Sample, span: float = SPAN) -> list[Sample]:
    """The samples with one more, less those that are too old."""
    return [*(sample for sample in samples if 0 < latest.at - sample.at <= span), latest]


def of(samples: Sequence[Sample], engine: str) -> Figures:
    """There must be a sample. The last says which pools there are."""

    def tallied(name: Tallied) -> float | None:
        tallies = [sample.tallies[name] for sample in samples if name in sample.tallies]
        count = sum(tally.over for tally in tallies)
        return sum(tally.total for tally in tallies) / count if count else None

    prompts = [
        (each.input_tokens_per_second or 0) / each.prompt_tokens if each.prompt_tokens else 0 for each in samples
    ]
    prompt_tokens = _weighted([each.prompt_tokens for each in samples], prompts)
    hits = tallied("routed_cached")
    if hits is None and prompt_tokens and (cached := tallied("reported_cached")) is not None:
        hits = cached / prompt_tokens
    whole = [each for each in samples if each.requests_per_second is not None]
    return Figures(
        seconds=samples[-1].at - samples[0].at,
        pools={role: _pool([each.pools[role] for each in samples if role in each.pools]) for role in samples[-1].pools},
        in_flight=_mean(each.in_flight for each in samples),
        requests_per_second=_mean(each.requests_per_second for each in samples),
        failed_per_second=_mean(each.tallies["failed"].total for each in whole if "failed" in each.tallies),
        refused_per_second=_mean(each.refused_per_second for each in samples),
        output_tokens_per_second=_mean(each.output_tokens_per_second for each in samples),
        prompt_tokens=prompt_tokens,
        ttft_seconds=_weighted([each.ttft_seconds for each in samples], prompts),
        crowd=_crowd(samples, prompts),
        itl_seconds=_weighted(
            [each.itl_seconds for each in samples], [each.output_tokens_per_second or 0 for each in samples]
        ),
        cache_hits=None if hits is None else min(hits, 1),
        # The routers' figure also holds decode's queue and first step, but the mocker times no transfer of its own.
        transfer_seconds=tallied("handover" if engine == "mocker" else "transfer"),
        router_delay_seconds=tallied("router_delay"),
        tokenizing_seconds=tallied("tokenizing"),
    )


def _crowd(samples: Sequence[Sample], prompts: Sequence[float]) -> float | None:
    """By Little's law. Of a wait that began before its sample, only the part within it is known to be shared."""
    period = min([PERIOD, *(later.at - earlier.at for earlier, later in pairwise(samples))])
    waits = [(rate, each.ttft_seconds or 0) for each, rate in zip(samples, prompts, strict=True)]
    return _weighted([rate * min(wait, period) for rate, wait in waits], [rate * wait for rate, wait in waits])


def _pool(samples: Sequence[PoolSample]) -> PoolFigures:
    last = samples[-1]
    loads: dict[str, list[float | None]] = defaultdict(list)
    for sample in samples:
        for name, load in sample.replicas.items():
            loads[name].append(load)
    batches = [
        max(0, each.in_flight - (each.queue_depth or 0) + (each.router_queue or 0)) / each.ready
        for each in samples
        if each.in_flight is not None and each.ready
    ]
    source = next((each.utilization_source for each in reversed(samples) if each.utilization_source), None)
    return PoolFigures(
        ready=last.ready,
        trouble=last.trouble,
        silent=sum(load is None for load in last.replicas.values()),
        in_flight=_mean(each.in_flight for each in samples),
        waiting=_mean(each.queue_depth for each in samples),
        waiting_in_routers=_mean(each.router_queue for each in samples),
        batch=_weighted(batches, batches),
        kv_utilization=_mean(each.kv_utilization for each in samples),
        gpu_utilization=_mean(each.gpu_utilization for each in samples if each.utilization_source == source),
        utilization_source=source,
        replicas={
            name: mean
            for name, seen in loads.items()
            if len(seen) == len(samples) and (mean := _mean(seen)) is not None
        },
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _weighted(values: Sequence[float | None], weights: Sequence[float]) -> float | None:
    known = [(value, weight) for value, weight in zip(values, weights, strict=True) if value is not None]
    total = sum(weight for _, weight in known)
    return sum(value * weight for value, weight in known) / total if total else _mean(values)
