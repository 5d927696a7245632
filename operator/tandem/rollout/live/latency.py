"""Compares one latency between the revisions, in rounds.

Requests close in time share a queue, so they are not independent, and a test over all of them would take one burst
for proof. Each round therefore casts one vote, on what both revisions did in the same seconds.
"""

from collections import deque
from dataclasses import dataclass
from statistics import median, median_low

from tandem.api.traffic import Latency

ROUND = 5.0
LEAST_SAMPLES = 4
WORSE = 2.0
"""How many times the old revision's figure the new one's median may be."""
WORSE_PAST_SLO = 1.5
_MOST_SAMPLES = 2000


@dataclass(frozen=True, slots=True)
class Limit:
    slo: float | None
    unnoticed: float
    """Without an SLO, a difference this small does not count."""


class Rounds:
    def __init__(self, quantile: float) -> None:
        """`quantile` picks the old revision's figure. The more a latency varies between requests, the higher."""
        self._quantile = quantile
        self._began: float | None = None
        self._new: deque[tuple[float, float]] = deque(maxlen=_MOST_SAMPLES)
        self._old: deque[float] = deque(maxlen=_MOST_SAMPLES)

    def add_new(self, seconds: float, excused: float = 1.0) -> None:
        """`excused` is the factor that load or a cold cache explains."""
        self._new.append((seconds, seconds / excused))

    def add_old(self, seconds: float) -> None:
        self._old.append(seconds)

    def vote(self, known: Latency, limit: Limit, now: float) -> Latency:
        """`known`, with this round's vote if the round is over."""
        began = self._began = now if self._began is None else self._began
        if now - began < ROUND or min(len(self._new), len(self._old)) < LEAST_SAMPLES:
            return known
        seen, unexplained = (median_low(values) for values in zip(*self._new, strict=True))
        old = sorted(self._old)[int(len(self._old) * self._quantile)]
        if limit.slo is None:
            slow = seen > old + limit.unnoticed and unexplained > WORSE * old
        else:
            slow = seen > limit.slo and unexplained > WORSE_PAST_SLO * old
        voted = Latency(score=max(0, known.score + (1 if slow else -1)), new=seen, old=median(self._old))
        self._began = now
        self._new.clear()
        self._old.clear()
        return voted
