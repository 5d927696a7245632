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
"""How many times the old revision's upper quartile the new one's median may be."""
WORSE_PAST_SLO = 1.5
_MEMORY = 60.0
"""One revision may take this much longer than the other to work off the same burst."""
_MOST_SAMPLES = 2000


@dataclass(frozen=True, slots=True)
class Limit:
    slo: float | None
    unnoticed: float
    """Without an SLO, a difference this small does not count."""


def _upper_quartile(values: list[float]) -> float:
    return sorted(values)[len(values) * 3 // 4]


class Rounds:
    def __init__(self) -> None:
        self._began: float | None = None
        self._new: deque[tuple[float, float]] = deque(maxlen=_MOST_SAMPLES)
        self._old: deque[tuple[float, float]] = deque(maxlen=_MOST_SAMPLES)

    def add_new(self, seconds: float, excused: float = 1.0) -> None:
        """`excused` is the factor that load or a cold cache explains."""
        self._new.append((seconds, seconds / excused))

    def add_old(self, seconds: float, now: float) -> None:
        self._old.append((now, seconds))

    def vote(self, known: Latency, limit: Limit, now: float) -> Latency:
        """`known`, with this round's vote if the round is over."""
        began = self._began = now if self._began is None else self._began
        recent = [seconds for at, seconds in self._old if at >= min(began, now - _MEMORY)]
        current = [seconds for at, seconds in self._old if at > began]
        if now - began < ROUND or min(len(self._new), len(recent)) < LEAST_SAMPLES or not current:
            return known
        seen, unexplained = (median_low(values) for values in zip(*self._new, strict=True))
        old = max(_upper_quartile(recent), _upper_quartile(current))
        if limit.slo is None:
            slow = seen > old + limit.unnoticed and unexplained > WORSE * old
        else:
            slow = seen > limit.slo and unexplained > WORSE_PAST_SLO * old
        self._began = now
        self._new.clear()
        return Latency(score=max(0, known.score + (1 if slow else -1)), new=seen, old=median(current))
