"""What one pool's signals ask for. The policy takes the largest of these needs, and paces it."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tandem.api.pool import Autoscaling
from tandem.api.roles import ROLES
from tandem.api.status import Learned
from tandem.api.units import epoch, timestamp
from tandem.autoscaling.backlog import Backlog
from tandem.autoscaling.demand import FULL, DecodeDemand, Limits, PrefillDemand
from tandem.autoscaling.forecast import Forecast
from tandem.autoscaling.prior import Prior
from tandem.autoscaling.signals import PERIOD, PoolSample, Sample
from tandem.autoscaling.steps import Overload, Steps
from tandem.autoscaling.windows import Mean, Windows

TOLERANCE = 1.05
"""How far a utilization target may be passed before the pool grows."""
DOUBT = 0.3
"""Decode keeps this much in hand, for each share by which a step down would pass the rate that it has carried."""
ROOMY = 0.8
"""Prefill shrinks only to a size that it keeps less busy than this."""
CATCH_UP = 1.5
"""A queue of long replies grows a pool to at most this many times its load."""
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


def targets(scaling: Autoscaling) -> tuple[int | None, int | None, int | None]:
    gpu, kv = scaling.target_gpu_utilization_percentage, scaling.target_kv_cache_utilization_percentage
    return gpu, kv, scaling.target_queue_depth


class Needs:
    def __init__(self, role: str, learned: Learned | None = None) -> None:
        learned = learned or Learned()
        rate, when = learned.overload_requests_per_second, learned.overload_time
        backoff = learned.overload_backoff_seconds or 0
        self._steps = Steps(Overload(rate, epoch(when), backoff) if rate and when else None)
        self._limits: Limits | None = None
        self._refusing = False
        self._generates = ROLES[role].generates
        self._demand = DecodeDemand(learned.itl_correction or 1) if self._generates else PrefillDemand()
        self._forecast = Forecast(learned.spare_replicas or 0)
        self._backlog = Backlog()
        self._busy_least, self._busy_most, self._cached = Mean(), Mean(), Mean()
        self._sizes: deque[int] = deque(maxlen=round(DCGM_AGE / PERIOD))
        self._had_kv = self._measured = False
        self._queue_at = 0.0

    @property
    def learned(self) -> Learned:
        rate, at, backoff = self._steps.overload or (None, None, None)
        correction = round(self._demand.fixed.correction, 2) if isinstance(self._demand, DecodeDemand) else 1
        return Learned(
            itl_correction=None if correction == 1 else correction,
            spare_replicas=round(min(self._forecast.spare, max(self._sizes, default=math.inf)), 1) or None,
            overload_requests_per_second=rate and float(f"{rate:.3g}"),
            overload_time=None if at is None else timestamp(at),
            overload_backoff_seconds=backoff,
        )

    @property
    def rising(self) -> bool:
        return self._forecast.rise > 0

    @property
    def stay(self) -> float:
        """The seconds after a step down for which leaving replicas still carry a part of the load."""
        return self._demand.stay if isinstance(self._demand, DecodeDemand) else 0

    def read(
        self,
        sample: Sample,
        pool: PoolSample,
        scaling: Autoscaling,
        limits: Limits,
        windows: Windows,
        *,
        desired: int,
        prior: Prior,
    ) -> None:
        """Takes one sample of a pool that has a ready replica."""
        if limits != (self._limits or limits):  # What hurt under another SLO may not now.
            self._steps = Steps(None)
        self._limits = limits
        rate, self._refusing = sample.requests_per_second, bool(sample.refused_per_second)
        self._sizes.append(pool.ready)
        if pool.gpu_utilization is not None:
            sizes = self._sizes if pool.utilization_source == "DCGM" else [pool.ready]
            self._busy_least.add(pool.gpu_utilization * min(sizes), windows.settle)
            self._busy_most.add(pool.gpu_utilization * max(sizes), windows.settle)
        if pool.kv_utilization is not None:
            self._had_kv = True
            self._cached.add(pool.kv_utilization * pool.ready, windows.settle)
        if pool.queue_depth is not None:
            self._queue_at = sample.at
            self._backlog.add(pool, rate, sample.refused_by(pool), scaling.target_queue_depth, limits.wait, windows)
        elif sample.at - self._queue_at > windows.settle:
            self._backlog = Backlog()
        if isinstance(self._demand, DecodeDemand):
            demand = self._demand.measure(sample, pool, limits, prior)
        else:
            demand = self._demand.measure(sample, pool, limits, backlog=self._backlog.lingers)
        if rate is not None:
            slow = self._generates and (sample.itl_seconds or 0) > (limits.itl or math.inf)
            queued = self._backlog.deep and ((sample.ttft_seconds or 0) > limits.ttft or self._refusing)
            self._steps.add(sample.at, pool.ready, desired, rate, windows, missed=slow or queued)
        self._measured = demand is not None
        if demand:
            load, need = demand
            late = (sample.ttft_seconds or 0) > limits.wait and (pool.queue_depth or 0) >= pool.ready
            draining = self._backlog.deep and not self._backlog.rising
            if late and not draining and not scaling.target_queue_depth:
                need = max(need, pool.ready + 0.5)  # whatever was estimated, these replicas were too few
            elif self._coped(sample, pool, limits):
                need = min(need, pool.ready)
            requests = pool.in_flight if self._generates else rate
            self._forecast.add(load, need, rate or 0, 1 if requests is None else requests, windows)

    def _coped(self, sample: Sample, pool: PoolSample, limits: Limits) -> bool:
        """Whether these replicas were enough, whatever was estimated."""
        if self._generates:  # They may be full of a backlog, and gain on it.
            return self._backlog.lingers and not self._backlog.rising
        short = max((sample.requests_per_second or 0) * limits.wait / 2, 1)
        return not self._backlog.deep and (pool.queue_depth or 0) <= short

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
        if self._generates and self._limits and self._limits.itl and sample.itl_seconds is None and pool.in_flight:
            tokens = sample.output_tokens_per_second
            if tokens is None or tokens > 2 * (sample.requests_per_second or 0):  # a reply of one token has no ITL
                yield "the ITL"

    def assess(self, scaling: Autoscaling, limits: Limits, windows: Windows, ready_in: float) -> list[Need]:
        queue = self._by_queue(self._sizes[-1], scaling.target_queue_depth, windows, ready_in)
        others = self._by_load(scaling, limits, windows)
        if self._backlog.leads:
            return [queue, *(replace(need, grow=0, keep=max(need.grow, need.keep)) for need in others)]
        return [*others, queue]

    def _by_load(self, scaling: Autoscaling, limits: Limits, windows: Windows) -> Iterator[Need]:
        ready, level = self._sizes[-1], self._forecast.level
        gpu, kv, queue = targets(scaling)
        grow, keep = self._forecast.replicas(windows)
        if isinstance(self._demand, PrefillDemand) and grow:
            grow = max(grow, level / FULL + self._forecast.rise)
            keep = max(keep, level / ROOMY, self._demand.without_long_waits(level, limits))
        rise = self._forecast.rise
        spare = max(grow - rise, keep, level) - level
        message = f"the load fills {level:.2f} replicas, plus {rise:.2f} for its rise and {spare:.2f} spare"
        if self._generates:
            keep *= 1 + DOUBT * max(self._steps.stretch(ready) - 1, 0)
        if (proven := self._steps.proven(ready)) > max(grow, keep):
            keep, message = proven, f"{message}; it shrinks in steps"
        if self._steps.overload and (unhurt := self._steps.unhurt()) > max(grow, keep):
            keep, message = unhurt, f"{message}; {self._steps.overload.rate:.3g} requests a second each were too many"
        own = Need(grow, keep, "Load", message)
        if not gpu and not (self._generates and kv):
            # An empty queue does not say how much of the pool is needed to keep it empty.
            yield Need(0, max(grow, keep), own.reason, own.message) if kv or queue else own
            yield Need(self._steps.undo, 0, "Load", "the pool has missed its slo since it shrank")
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
                for_held, for_arrivals = self._demand.holding(kv / 100)
                fewer = max(fewer, for_held)
                more = min(more, for_arrivals) if self._backlog.lingers else more
            yield Need(more, fewer, "KVCacheUtilization", message)

    def _by_queue(self, ready: int, target: int | None, windows: Windows, ready_in: float) -> Need:
        backlog = self._backlog
        message = f"{backlog.depth / ready:.1f} requests wait per replica"
        grow = backlog.replicas(windows, ready_in)
        grow += self._forecast.rise if grow else 0
        if self.stay > windows.settle:  # Too few requests have ended meanwhile to show what the replicas get done.
            grow = min(grow, max(CATCH_UP * self._forecast.level, ready + 1))
        keep = float(ready if backlog.deep or self._refusing else 0)
        if target:
            message += f" against a target of {target}"
            if grow and backlog.rising:
                grow = max(grow, min(backlog.depth / target, 1.5 * ready))
            keep = max(keep, min(backlog.depth / target, ready))
        return Need(grow, keep, "QueueDepth", message)
