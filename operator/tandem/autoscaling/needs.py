"""What one pool's signals ask for. The policy takes the largest of these needs, and paces it."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tandem.api.pool import Autoscaling
from tandem.api.roles import ROLES
from tandem.autoscaling.backlog import Backlog
from tandem.autoscaling.demand import FULL, DecodeDemand, Limits, PrefillDemand
from tandem.autoscaling.forecast import Forecast
from tandem.autoscaling.signals import PERIOD, PoolSample, Sample
from tandem.autoscaling.windows import Mean, Windows

TOLERANCE = 1.05
"""How far a utilization target may be passed before the pool grows."""
ROOMY = 0.8
"""Prefill shrinks only to a size that it keeps less busy than this."""
DCGM_AGE = 60
"""A DCGM figure may describe the pool as it was up to this many seconds ago."""


@dataclass(frozen=True, slots=True)
class Need:
    grow: float
    """A smaller pool grows to this."""
    keep: float
    """A larger pool shrinks no further than this."""
    reason: str
    message: str


class Needs:
    def __init__(self, role: str) -> None:
        self._generates = ROLES[role].generates
        self._demand = DecodeDemand() if self._generates else PrefillDemand()
        self._forecast = Forecast()
        self._backlog = Backlog()
        self._busy_least, self._busy_most, self._cached = Mean(), Mean(), Mean()
        self._sizes: deque[int] = deque(maxlen=round(DCGM_AGE / PERIOD))
        self._had_kv = self._measured = False
        self._queue_at = 0.0

    def read(self, sample: Sample, pool: PoolSample, scaling: Autoscaling, limits: Limits, windows: Windows) -> None:
        """Takes one sample of a pool that has a ready replica."""
        self._sizes.append(pool.ready)
        if pool.gpu_utilization is not None:
            sizes = self._sizes if pool.utilization_source == "DCGM" else [pool.ready]
            self._busy_least.add(pool.gpu_utilization * min(sizes), windows.settle)
            self._busy_most.add(pool.gpu_utilization * max(sizes), windows.settle)
        if pool.kv_utilization is not None:
            self._had_kv = True
            self._cached.add(pool.kv_utilization * pool.ready, windows.settle)
        if pool.queue_depth is not None:
            self._queue_at, rate = sample.at, sample.requests_per_second
            self._backlog.add(pool, rate, sample.refused_by(pool), scaling.target_queue_depth, limits.wait, windows)
        elif sample.at - self._queue_at > windows.settle:
            self._backlog = Backlog()
        demand = self._demand.measure(sample, pool, limits)
        self._measured = demand is not None
        if demand:
            # Decode's demand is read off its replicas, which hold less than arrives while a queue builds.
            load, need = (each * (self._backlog.overload if self._generates else 1) for each in demand)
            late = (sample.ttft_seconds or 0) > limits.wait and (pool.queue_depth or 0) >= pool.ready
            draining = self._backlog.deep and not self._backlog.rising
            if late and not draining and not scaling.target_queue_depth:
                need = max(need, pool.ready + 0.5)  # whatever was estimated, these replicas were too few
            requests = sample.in_flight if self._generates else sample.requests_per_second
            self._forecast.add(load, need, 1 if requests is None else requests, windows)

    def missing(self, sample: Sample, pool: PoolSample, scaling: Autoscaling) -> Iterator[str]:
        """The signals without which this pool must not shrink."""
        if sample.requests_per_second is None:
            yield "the request rate"
        if pool.queue_depth is None:
            yield "queue depth"
        if pool.in_flight is None:  # most workers are silent, so a queue is only what the rest could show
            yield "the workers' requests in flight"
        if pool.gpu_utilization is None and (not self._generates or scaling.target_gpu_utilization_percentage):
            yield "GPU utilization"
        if pool.kv_utilization is None and (
            scaling.target_kv_cache_utilization_percentage or (self._generates and (self._had_kv or not self._measured))
        ):
            yield "KV cache use"

    def assess(self, scaling: Autoscaling, windows: Windows, ready_in: float) -> list[Need]:
        queue = self._by_queue(self._sizes[-1], scaling.target_queue_depth, windows, ready_in)
        others = self._by_load(scaling, windows)
        if self._backlog.leads:
            return [queue, *(replace(need, grow=0, keep=max(need.grow, need.keep)) for need in others)]
        return [*others, queue]

    def _by_load(self, scaling: Autoscaling, windows: Windows) -> Iterator[Need]:
        ready, level = self._sizes[-1], self._forecast.level
        gpu, kv = scaling.target_gpu_utilization_percentage, scaling.target_kv_cache_utilization_percentage
        queue = scaling.target_queue_depth
        grow, keep = self._forecast.replicas(windows)
        if not self._generates and grow:
            grow, keep = max(grow, level / FULL + self._forecast.rise), max(keep, level / ROOMY)
        rise = self._forecast.rise
        spare = max(grow - rise, keep, level) - level
        message = f"the load fills {level:.2f} replicas, plus {rise:.2f} for its rise and {spare:.2f} spare"
        own = Need(grow, keep, "Load", message)
        if not (gpu or kv or queue):
            yield own
        elif not gpu and not (self._generates and kv):
            # An empty queue does not say how much of the pool is needed to keep it empty.
            yield Need(0, max(grow, keep), own.reason, own.message)
        # Replicas that work off a backlog are full however many there are, so then the arrivals cap a target's growth.
        arriving = level if self._backlog.lingers else math.inf
        if gpu:
            least, most = 100 * self._busy_least.value, 100 * self._busy_most.value
            message = f"GPU utilization is {min(least / ready, 100):.0f}% against a target of {gpu}%"
            more, fewer = least / gpu / TOLERANCE, most / gpu
            if not self._generates:
                yield Need(min(more, 100 * arriving / gpu), fewer, "GPUUtilization", message)
            else:  # one request keeps a decode GPU busy, and a full batch may not
                fewer = max(min(fewer, keep), level)
                yield Need(min(more, grow), fewer, "GPUUtilization", f"{message}; {own.message}")
        if kv:
            cached = 100 * self._cached.value
            message = f"KV cache use is {cached / ready:.0f}% against a target of {kv}%"
            more, fewer = cached / kv / TOLERANCE, cached / kv
            if isinstance(self._demand, DecodeDemand):
                # Fewer replicas are slower, so requests would stay longer and fill more than their sum.
                slowdown = self._demand.slowdown(kv / 100)
                fewer *= max(slowdown, 1)
                more = min(more, arriving * FULL / (kv / 100) * slowdown / self._demand.slowdown(FULL))
            yield Need(more, fewer, "KVCacheUtilization", message)

    def _by_queue(self, ready: int, target: int | None, windows: Windows, ready_in: float) -> Need:
        backlog = self._backlog
        message = f"{backlog.depth / ready:.1f} requests wait per replica"
        grow = backlog.replicas(windows, ready_in)
        keep = float(ready if backlog.deep else 0)
        if target:
            message += f" against a target of {target}"
            if grow and backlog.rising:
                grow = max(grow, min(backlog.depth / target, 1.5 * ready))
            keep = max(keep, min(backlog.depth / target, ready))
        return Need(grow, keep, "QueueDepth", message)
