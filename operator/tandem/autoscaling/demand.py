"""Turns one sample into replicas, from what each pool has shown that it can do."""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from tandem.api.keys import PREFILL
from tandem.autoscaling.backlog import LONGEST_STEP
from tandem.autoscaling.fixed_part import FixedPart
from tandem.autoscaling.prior import Prior
from tandem.autoscaling.signals import PERIOD, PoolSample, Sample
from tandem.autoscaling.windows import MEMORY, NEGLIGIBLE, Mean, clamp

LEARNING = 300.0
"""Seconds over which a replica's speed is learned."""
WAIT_SHARE = 0.5
"""The share of the TTFT limit that a prompt may queue for. The rest is for prefill itself and the KV transfer."""
FULL = 0.95
"""The share of a prefill replica's time that counts as all of it."""
KV_FULL = 0.9
BURST = 12
"""The longest run of samples that is treated as one burst."""
DCGM_DELAY = 30
"""The mean age, in seconds, of the work that a DCGM figure describes."""
MEAN_WAIT = 0.25
"""The share of the TTFT limit that prompts may queue for on average. About one in twenty waits three times as long."""
_AIM_AGGREGATED, _AIM_DISAGGREGATED = 0.85, 0.92
"""The share of `slo.itl` that the mean ITL is held under. Replies differ more where prompts stall the batch."""
_MOST_FIXED = 0.8
"""The fixed part counts as at most this share of the aim. Nearer to it, a small error would multiply the pool."""
_RECENT = 30.0
_LEAST_BATCH = 2
"""Replicas are not added for ITL once each holds only this many requests."""
_FEW = 5
"""So few requests pile up by chance."""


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
        self._served_then, self._waiting, self._crowding, self._load = Mean(), Mean(), Mean(), Mean()
        self._lately: deque[float] = deque(maxlen=round(DCGM_DELAY / PERIOD) + 1)
        self._queue: float | None = None
        self._arrivals: deque[float] = deque(maxlen=BURST)

    def measure(self, sample: Sample, pool: PoolSample, limits: Limits, *, backlog: bool) -> Demand | None:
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
        self._load.add(load, 2 * DCGM_DELAY)
        if (busy := self._load.value / pool.ready) < FULL and not backlog:
            self._waiting.add(queue, LEARNING)
            self._crowding.add(busy**2 / (1 - busy), LEARNING)
        return Demand(load, need)

    def without_long_waits(self, load: float, limits: Limits) -> float:
        """The fewest replicas on which the queue, which grows as `busy**2 / (1 - busy)`, would stay short (Kingman).

        The queue that has been seen includes what the arrivals do not show: uneven prompts, and uneven routing.
        """
        variability = self._waiting.per(self._crowding)
        if min(variability, self._served.value) < NEGLIGIBLE:
            return load
        crowding = self._served.value * MEAN_WAIT * limits.ttft / variability
        return load * (1 + math.sqrt(1 + 4 / crowding)) / 2

    def _extra_length(self, sample: Sample) -> float:
        """How much longer than usual the latest prompts were, in usual prompts per second."""
        tokens = sample.input_tokens_per_second or 0
        prompts = tokens / sample.prompt_tokens if sample.prompt_tokens and sample.prompt_tokens >= 1 else 0
        self._prompts.add(prompts, LEARNING)
        self._tokens.add(tokens if prompts else 0, LEARNING)
        return tokens * self._prompts.per(self._tokens) - prompts if prompts else 0


def _aim(limit: float, empty: float, *, aggregated: bool) -> float:
    """The mean ITL to hold. No number of replicas meets a limit that an empty one misses."""
    if empty >= limit:
        return empty / _MOST_FIXED
    return max(limit * (_AIM_AGGREGATED if aggregated else _AIM_DISAGGREGATED), (empty + limit) / 2)


class DecodeDemand:
    """Decode is a batch. A step has a fixed part, and the rest of a replica's time is work that the requests bring.

    So a replica that spends a share `u` of its time on such work has an ITL of `empty / (1 - u)`. That holds for the
    prompts in an aggregated pool too. The pool's work is the same on any number of replicas, and cannot be more than
    the replicas that did it, however bad the ITL gets.
    """

    def __init__(self, correction: float) -> None:
        self.fixed = FixedPart(correction)
        self._arrived, self._served, self._running = Mean(), Mean(), Mean()
        self._unfinished: float | None = None
        self._work, self._cache, self._felt = Mean(), Mean(), Mean()
        self._target = Mean()
        """The batch of a replica in a pool of the size that was last worked out."""
        self._overload = 1.0

    @property
    def stay(self) -> float:
        """The seconds for which a request is in the batch."""
        return min(self._running.per(self._arrived), MEMORY)

    def measure(self, sample: Sample, pool: PoolSample, limits: Limits, prior: Prior) -> Demand | None:
        kv, itl = pool.kv_utilization, sample.itl_seconds
        if pool.in_flight is None:
            return None
        running = max(pool.in_flight - (pool.queue_depth or 0), 0)
        self._follow_arrivals(sample, running)
        if itl and itl > NEGLIGIBLE:
            self.fixed.add(running / pool.ready, itl, prior)
        itl = itl or self.fixed.itl
        timed = limits.itl and itl > NEGLIGIBLE
        if kv is None and not timed:  # nothing says how many requests a replica can hold
            return None if running else Demand(0, 0)

        aim = _aim(limits.itl or math.inf, prior[0] if prior else 0, aggregated=PREFILL not in sample.pools)
        empty = min(self.fixed.seconds(prior, self._target.value), _MOST_FIXED * aim)
        fixed = min(empty / itl, 1) if itl > NEGLIGIBLE else 1
        work = min(pool.ready, running) * (1 - fixed)
        cache = (kv or 0) * pool.ready * fixed  # as it would be on replicas with no work to slow them down
        self._work.add(work, _RECENT)
        self._cache.add(cache, _RECENT)
        replicas = work + cache / KV_FULL
        if timed:
            replicas = max(replicas, min(work / (1 - empty / aim), self._running.value / _LEAST_BATCH))
        if replicas > work + NEGLIGIBLE:
            self._target.add(running * fixed / (replicas - work), _RECENT)
        self._felt.add(replicas, clamp(self.stay, 1, _RECENT))
        return Demand(replicas * self._overload, self._felt.value * min(self._overload, 1))

    def holding(self, kv: float) -> tuple[float, float]:
        """The replicas on which this share of the KV cache would be in use: by the pool's requests, and by arrivals."""
        replicas = self._work.value + self._cache.value / kv
        return replicas, replicas * self._overload

    def _follow_arrivals(self, sample: Sample, running: float) -> None:
        """The pool does less than arrives while requests pile up or are refused, and more while it catches up."""
        window = clamp(self.stay, _RECENT, LEARNING)
        self._running.add(running, window)
        if sample.requests_per_second is None or sample.in_flight is None:
            self._unfinished, self._overload = None, 1
            return
        before, self._unfinished = self._unfinished, sample.in_flight - running
        piled = 0 if before is None else (self._unfinished - before) / PERIOD
        self._arrived.add(sample.requests_per_second, window)
        self._served.add(sample.requests_per_second - (sample.refused_per_second or 0) - piled, window)
        chance = _FEW / window
        ratio = (self._arrived.value + chance) / (max(self._served.value, 0) + chance)
        self._overload = clamp(ratio, 1 / LONGEST_STEP, LONGEST_STEP)
