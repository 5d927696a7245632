"""Sizes a pool whose queue stays deep: by how fast the queue grows, since its length alone overshoots."""

from collections import deque
from math import inf
from statistics import fmean

from tandem.autoscaling.signals import PERIOD, PoolSample
from tandem.autoscaling.windows import Mean, Windows

LONGEST_STEP = 4
"""A queue multiplies a pool by no more than this, however little the replicas get done."""
_LULL = 10.0
"""A queue with a limit empties in any pause, so an overload ends only after this many seconds without a refusal."""


class Backlog:
    def __init__(self) -> None:
        self._depth, self._rate = Mean(), Mean()
        self._latest = 0.0
        self._ready = 0
        self._run: deque[tuple[float, float, float]] = deque()
        """Depth, arrivals and refusals of the latest samples, all deep and all with the same replicas."""
        self._grown = self._trend = False
        self._aftermath = self._lingering = 0.0
        self._since_refusal = inf

    @property
    def depth(self) -> float:
        return self._depth.value

    @property
    def deep(self) -> bool:
        return bool(self._run)

    @property
    def rising(self) -> bool:
        return len(self._run) > 1 and self._latest >= self._run[0][0] >= 1

    @property
    def leads(self) -> bool:
        """Whether the queue alone should size the pool now.

        While a backlog builds, drains, and for a while after, the other signals are pinned or catching up, and would
        order one shortfall in several steps. But a queue that rises although the pool has grown is a trend.
        """
        return not self._trend and (self.deep or self._aftermath > 0)

    @property
    def lingers(self) -> bool:
        """Whether means of utilization still hold the work of a backlog, rather than of the arrivals."""
        return self._lingering > 0

    def settled(self, windows: Windows) -> bool:
        return len(self._run) > windows.settle / PERIOD

    def add(
        self, pool: PoolSample, rate: float | None, refused: float, target: int | None, wait: float, windows: Windows
    ) -> None:
        """Deep is more than `target` requests a replica or, with no target, more than arrive in `wait` seconds."""
        depth = pool.queue_depth or 0
        self._depth.add(depth, windows.settle / 2)
        rate = self._rate.value if rate is None else rate
        self._rate.add(rate, windows.settle)
        if target:
            deep = max(depth, self.depth) > target * pool.ready
        else:
            deep = depth > max(self._rate.value * wait, pool.ready)
        self._since_refusal = 0.0 if refused else self._since_refusal + PERIOD
        deep |= self._since_refusal <= _LULL  # a queue with a limit stops growing, however great the overload

        if self.deep:
            self._grown |= pool.ready > self._ready
            self._trend |= self._grown and self.rising and pool.ready == self._ready
        elif deep:
            self._grown, self._trend = pool.starting > 0 and self._ready > 0, False  # 0: the first sample
        self._aftermath = 2 * windows.settle if self.settled(windows) else self._aftermath - PERIOD
        lasting = self.settled(windows) or (deep and self.lingers)
        self._lingering = 3 * windows.settle if lasting else self._lingering - PERIOD
        if not deep or pool.ready != self._ready:
            self._run.clear()
        if deep:
            self._run.append((depth, rate, refused))
        while len(self._run) > windows.settle / PERIOD + 1:
            self._run.popleft()
        self._latest, self._ready = depth, pool.ready

    def replicas(self, windows: Windows, ready_in: float) -> float:
        """Enough for the arrivals, and to clear in two start-ups what will have queued `ready_in` seconds from now."""
        if not self.settled(windows) or (self._latest < 1 and not self._run[-1][2]):
            return 0
        depths, rates, refusals = zip(*self._run, strict=True)
        growth = (depths[-1] - depths[0]) / ((len(depths) - 1) * PERIOD)
        arrivals = fmean(rates[1:])
        if (served := arrivals - growth - fmean(refusals[1:])) <= 0:
            return 2.0 * self._ready
        queued = max(depths[-1] + growth * ready_in, 0)
        return float(self._ready * min((arrivals + queued / max(2 * windows.startup, 30)) / served, LONGEST_STEP))
