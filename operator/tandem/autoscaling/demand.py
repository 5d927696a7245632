"""Turns one sample into replicas, from what each pool has shown that it can do. Nothing is profiled beforehand."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from tandem.autoscaling.signals import PERIOD, PoolSample, Sample
from tandem.autoscaling.windows import NEGLIGIBLE, Mean, clamp

LEARNING = 300.0
"""Seconds over which a replica's speed is learned."""
WAIT_SHARE = 0.5
"""The share of the TTFT limit that a prompt may queue for. The rest is for prefill itself and the KV transfer."""
FULL = 0.9
"""The share of a replica's time, or of its KV cache, that counts as all of it."""
BURST = 12
"""The longest run of samples that is treated as one burst."""
DCGM_DELAY = 30
"""The mean age, in seconds, of the work that a DCGM figure describes."""


@dataclass(frozen=True, slots=True)
class Limits:
    """The SLO, in seconds."""

    ttft: float
    itl: float | None

    @property
    def wait(self) -> float:
        return WAIT_SHARE * self.ttft


class Demand(NamedTuple):
    load: float
    """Replicas that this sample's traffic keeps full."""
    need: float
    """Replicas that serve it within the SLO."""


class PrefillDemand:
    """Prefill is a queue: each prompt takes a replica for a time that grows with its length."""

    def __init__(self) -> None:
        self._utilized, self._queued, self._held = Mean(), Mean(), Mean()
        self._served, self._prompts, self._tokens = Mean(), Mean(), Mean()
        self._served_then = Mean()
        self._lately: deque[float] = deque(maxlen=round(DCGM_DELAY / PERIOD) + 1)
        self._queue: float | None = None
        self._arrivals: deque[float] = deque(maxlen=BURST)

    def measure(self, sample: Sample, pool: PoolSample, limits: Limits) -> Demand | None:
        rate, queue = sample.requests_per_second, pool.queue_depth
        before, self._queue = self._queue, queue
        if rate is None or queue is None:
            return None
        served = rate - sample.refused_by(pool) - (queue - (queue if before is None else before)) / PERIOD
        self._lately.append(served)
        self._served.add(served, LEARNING)
        self._queued.add(pool.ready if queue >= pool.ready else 0, LEARNING)
        self._held.add(pool.ready if pool.in_flight is None else pool.in_flight, LEARNING)
        if pool.gpu_utilization is not None:
            self._utilized.add(pool.gpu_utilization * pool.ready, LEARNING)
            self._served_then.add(self._lately[0] if pool.utilization_source == "DCGM" else served, LEARNING)
        # Utilization can mislead both ways: replicas with a queue are busy, and those with no request are not.
        seconds_each = max(
            min(self._utilized.per(self._served_then), self._held.per(self._served)), self._queued.per(self._served)
        )
        self._arrivals.appendleft(max(0, rate + self._extra_length(sample)))

        # The fewest replicas that clear every run of samples up to this one before its last prompt has waited too long.
        work = need = 0.0
        for samples, arrivals in enumerate(self._arrivals, 1):
            work += arrivals * seconds_each * PERIOD
            need = max(need, work / (samples * PERIOD + limits.wait))
        load = self._arrivals[0] * seconds_each
        return Demand(load, need)

    def _extra_length(self, sample: Sample) -> float:
        """How much longer than usual the latest prompts were, in usual prompts per second."""
        tokens = sample.input_tokens_per_second or 0
        prompts = tokens / sample.prompt_tokens if sample.prompt_tokens and sample.prompt_tokens >= 1 else 0
        self._prompts.add(prompts, LEARNING)
        self._tokens.add(tokens if prompts else 0, LEARNING)
        return tokens * self._prompts.per(self._tokens) - prompts if prompts else 0


class _Line:
    """ITL against a replica's load, by least squares."""

    def __init__(self, doubles_at: float) -> None:
        self._doubles_at = doubles_at
        self._x, self._y, self._xx, self._xy = Mean(), Mean(), Mean(), Mean()

    def add(self, x: float, y: float) -> None:
        for mean, value in (self._x, x), (self._y, y), (self._xx, x * x), (self._xy, x * y):
            mean.add(value, LEARNING)

    def fit(self) -> tuple[float, float]:
        """The ITL of an empty replica, and the slope. Until the load has varied, `doubles_at` sets the slope."""
        x, y = self._x.value, self._y.value
        if x < NEGLIGIBLE:
            return y, 0.0
        doubt = (x / 10) ** 2  # a load that varies by less than a tenth shows mostly noise
        slope = (self._xy.value - x * y + doubt * y / (x + self._doubles_at)) / (self._xx.value - x * x + doubt)
        slope = clamp(slope, 0, FULL * y / x)
        return y - slope * x, slope


class DecodeDemand:
    """Decode is a batch: the more a replica holds, the slower each token, and so the longer each request stays."""

    def __init__(self) -> None:
        self._by_kv, self._by_requests = _Line(doubles_at=1 / 3), _Line(doubles_at=64)
        self._held, self._itl = Mean(), Mean()

    def measure(self, sample: Sample, pool: PoolSample, limits: Limits) -> Demand | None:
        kv, itl = pool.kv_utilization, sample.itl_seconds
        if kv is not None:
            line, held = self._by_kv, kv
        elif pool.in_flight is not None:
            line, held = self._by_requests, pool.in_flight / pool.ready
        else:
            return None
        if itl and itl > NEGLIGIBLE:
            self._held.add(held, 2 * PERIOD)
            self._itl.add(itl, 2 * PERIOD)
            line.add(self._held.value, self._itl.value)
        empty, slope = line.fit()
        ceilings = [] if kv is None else [FULL]
        if limits.itl and slope > NEGLIGIBLE:
            # No number of replicas meets a limit that an empty one misses.
            ceilings.append(max(limits.itl - empty, empty / 10) / slope)
        if not ceilings:  # nothing says how many requests a replica can hold
            return None if held else Demand(0, 0)
        most = min(ceilings)
        slowdown = (empty + slope * most) / (empty + slope * held) if empty else 1
        replicas = pool.ready * held * slowdown / most
        return Demand(replicas, replicas)

    def slowdown(self, kv: float) -> float:
        """How many times longer a token would take with this share of the KV cache in use."""
        empty, slope = self._by_kv.fit()
        return (empty + slope * kv) / (empty + slope * self._held.value) if empty else 1
