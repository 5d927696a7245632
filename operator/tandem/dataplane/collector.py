"""Gathers one deployment's autoscaling signals. What was seen only in part never reads as low load."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from tandem.api.keys import ENCODE
from tandem.autoscaling.signals import PoolSample, Sample, UtilizationSource
from tandem.dataplane.dcgm import GpuSource
from tandem.dataplane.exposition import known
from tandem.dataplane.http import Http
from tandem.dataplane.routers import Rates, Traffic, traffic
from tandem.dataplane.tallies import Gains
from tandem.dataplane.workers import Load, Worker, load

__all__ = ["Collector", "Targets", "Worker"]

_QUORUM = 0.75
"""The share of a pool that must answer. Asking for all would let one hung pod blind a large pool."""

Reduce = Callable[[list[float]], float]


@dataclass(frozen=True)
class Targets:
    namespace: str
    routers: Mapping[str, str]
    """Addresses, by pod."""
    workers: Sequence[Worker]
    starting: Mapping[str, int]
    """Replicas that are not ready yet, by role."""
    troubles: Mapping[str, str] = field(default_factory=dict)
    """Why they are not, where that is known."""


class Collector:
    def __init__(self, http: Http, gpus: GpuSource) -> None:
        self._http = http
        self._gpus = gpus
        self._rates = Rates()
        self._gains = Gains()
        self._encoded: dict[str, tuple[float, float]] = {}
        """By pod: when it was last read, and its count of requests then."""

    async def sample(self, targets: Targets, now: float) -> Sample:
        pools = _ready_replicas(targets)
        replicas = [replica for pool in pools.values() for replica in pool]
        pods = [pod for replica in replicas for pod in replica]
        serving = [pod for pod in pods if pod.serves]
        followers = {
            leader.pod: [pod for pod in replica if not pod.serves]
            for replica in replicas
            if (leader := next((pod for pod in replica if pod.serves), None))
        }
        routers, loads, gpus = await asyncio.gather(
            asyncio.gather(*(traffic(self._http, ip) for ip in targets.routers.values())),
            asyncio.gather(*(load(self._http, pod, followers.get(pod.pod, ())) for pod in serving)),
            self._gpus.utilization(targets.namespace, {pod.node for pod in pods}, now),
        )
        by_pod = {worker.pod: seen for worker, seen in zip(serving, loads, strict=True)}
        rates = self._rates.update(dict(zip(targets.routers, routers, strict=True)), now)
        sampled = {
            role: _pool(pool, targets, role, by_pod, gpus, _pending(routers, role)) for role, pool in pools.items()
        }
        answers: list[tuple[str, Traffic | Load | None]] = [
            *zip(targets.routers, routers, strict=True),
            *by_pod.items(),
        ]
        if ENCODE in sampled:
            encoders = {pod.pod: by_pod[pod.pod] for pod in serving if pod.role == ENCODE}
            sampled[ENCODE] = replace(sampled[ENCODE], requests_per_second=self._encoder_rate(encoders, now))
        return Sample(
            at=now,
            pools=sampled,
            in_flight=_whole((known(seen.in_flight) if seen else None for seen in routers), sum),
            requests_per_second=known(rates.requests_started_total),
            refused_per_second=known(rates.requests_total),
            input_tokens_per_second=known(rates.input_sequence_tokens_sum),
            output_tokens_per_second=known(rates.output_tokens_total),
            prompt_tokens=_ratio(rates.input_sequence_tokens_sum, rates.input_sequence_tokens_count),
            ttft_seconds=_ratio(rates.time_to_first_token_seconds_sum, rates.time_to_first_token_seconds_count),
            itl_seconds=_ratio(rates.inter_token_latency_seconds_sum, rates.inter_token_latency_seconds_count),
            tallies=self._gains.update({pod: seen.tallied if seen else None for pod, seen in answers}, now),
        )

    def _encoder_rate(self, encoders: Mapping[str, Load | None], now: float) -> float | None:
        counts = {pod: seen.arrived for pod, seen in encoders.items() if seen and seen.arrived is not None}
        rates: list[float | None] = []
        for pod in encoders:
            then, before = self._encoded.get(pod, (now, 0.0))
            counted = pod in counts and now > then and counts[pod] >= before
            rates.append((counts[pod] - before) / (now - then) if counted else None)
        self._encoded = {pod: (now, count) for pod, count in counts.items()}
        return _estimate(rates, sum)


def _ready_replicas(targets: Targets) -> dict[str, list[list[Worker]]]:
    pools: dict[str, dict[str, list[Worker]]] = {role: {} for role in targets.starting}
    for worker in targets.workers:
        pools.setdefault(worker.role, {}).setdefault(worker.replica or worker.pod, []).append(worker)
    return {role: [pods for pods in pool.values() if all(pod.ready for pod in pods)] for role, pool in pools.items()}


def _pending(routers: Sequence[Traffic | None], role: str) -> float | None:
    return _queue([known(seen.pending.get(role, 0)) if seen else None for seen in routers])


def _pool(
    replicas: Sequence[Sequence[Worker]],
    targets: Targets,
    role: str,
    by_pod: Mapping[str, Load | None],
    gpus: Mapping[str, list[float]],
    pending: float | None,
) -> PoolSample:
    loads = [[by_pod[pod.pod] for pod in replica if pod.serves] for replica in replicas]
    in_flight = [_whole((seen.in_flight if seen else None for seen in replica), sum) for replica in loads]
    waiting = _queue([_whole((seen.waiting if seen else None for seen in replica), sum) for replica in loads])
    kv = [_whole((seen.kv if seen else None for seen in replica), fmean) for replica in loads]

    measured = [
        _whole((fmean(gpus[pod.pod]) if pod.pod in gpus else None for pod in replica), fmean) for replica in replicas
    ]
    source: UtilizationSource = "DCGM"
    utilization = _estimate(measured, fmean)
    if utilization is None:
        source = "EngineBusyTime"
        utilization = _estimate([None if count is None else min(count, 1.0) for count in in_flight], fmean)

    queue = (waiting or 0.0) + (pending or 0.0)
    return PoolSample(
        ready=len(replicas),
        starting=targets.starting.get(role, 0),
        queue_depth=queue if queue or None not in (waiting, pending) else None,
        in_flight=_estimate(in_flight, sum),
        gpu_utilization=utilization,
        utilization_source=None if utilization is None else source,
        kv_utilization=_estimate(kv, fmean),
        router_queue=pending,
        replicas={pods[0].pod: count for pods, count in zip(replicas, in_flight, strict=True)},
        trouble=targets.troubles.get(role, ""),
    )


def _whole(parts: Iterable[float | None], reduce: Reduce) -> float | None:
    return _estimate(list(parts), reduce, quorum=1)


def _queue(parts: Sequence[float | None]) -> float | None:
    """A backlog on those that answered is real, however few they are."""
    return _estimate(parts, sum, quorum=0 if any(parts) else _QUORUM)


def _estimate(parts: Sequence[float | None], reduce: Reduce, quorum: float = _QUORUM) -> float | None:
    """A pod too busy to answer is taken to be as loaded as the busiest that did."""
    seen = [part for part in parts if part is not None]
    if not seen or len(seen) < quorum * len(parts):
        return None
    return reduce(seen + [max(seen)] * (len(parts) - len(seen)))


def _ratio(total: float, count: float) -> float | None:
    return known(total / count) if count > 0 else None
