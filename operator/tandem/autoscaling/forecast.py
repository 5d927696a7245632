"""How many replicas to have one start-up from now: the load, its rise, and what recent bursts needed above it."""

import math
from array import array
from collections import deque
from collections.abc import Iterable, Sequence

from tandem.autoscaling.signals import PERIOD
from tandem.autoscaling.trend import Trend
from tandem.autoscaling.windows import MEMORY, NEGLIGIBLE, Mean, Windows, clamp

GROW_FOR, KEEP_FOR = 0.90, 0.95
"""The shares of requests that spare replicas are added for, and kept for. The gap stops flapping."""
ENOUGH_SAMPLES = 10
"""With only this many samples that carried traffic, twice the spare replicas are kept."""
ONE_BURST = 30
"""Samples within this many seconds of the worst are part of the same burst."""
_LASTING = 300
"""Seconds that the load is a mean over, while the rate stays as it is."""
_CHANCE = 1.5
"""The standard errors by which the rate may change by chance."""
_BELOW, _ABOVE = 0.92, 1.25
"""The level stays within these factors of the latest load, since requests can also get longer or shorter."""


class Forecast:
    def __init__(self, spare: float = 0) -> None:
        """`spare` is what an earlier operator had learned. It stands until as much has been seen again."""
        self.level = 0.0
        """The replicas that the load fills now."""
        self.rise = 0.0
        """How many more it will fill after a start-up."""
        self.spare = self._inherited = spare
        """How many are kept for bursts."""
        self._recent, self._trend = Mean(), Trend()
        self._lasting, self._rate, self._lasting_rate = Mean(), Mean(), Mean()
        self._seen = 0.0
        self._expected: deque[float] = deque()
        # Arrays, as a thousand deployments each keep hundreds of these.
        self._needs, self._surprises, self._weights = array("f"), array("f"), array("f")

    def add(self, load: float, need: float, rate: float, weight: float, windows: Windows) -> None:
        """`load` is the replicas that one sample kept full, `need` those that would serve `weight` requests in time."""
        self._recent.add(load, windows.level)
        self._lasting.add(load, _LASTING)
        self._rate.add(rate, windows.level)
        self._lasting_rate.add(rate, _LASTING)
        self._trend.add(rate)
        gain = self._trend.over(windows.level + windows.startup)
        self.level = max(self._steadied(windows), self._recent.value if gain else 0)
        self.rise = self.level * gain

        self._seen += PERIOD
        if self._seen > windows.memory:
            self._inherited = 0
        if self._seen <= windows.level:  # too little is known yet, of the level and of a replica's speed
            return
        # Replicas that serve now were ordered a start-up ago, on what was expected then.
        self._expected.append(self.level + self.rise)
        while len(self._expected) > min(windows.startup, MEMORY) / PERIOD + 1:
            self._expected.popleft()
        surprise = need - self._expected[0]
        for series, value in (self._needs, need), (self._surprises, surprise), (self._weights, weight):
            series.append(value)
            del series[: -round(windows.memory / PERIOD)]

    def replicas(self, windows: Windows) -> tuple[float, float]:
        """What to grow to, and what to keep. One burst keeps replicas for a while; it takes a second to add any."""
        if not self._needs:
            return 0, self.level + self._inherited
        worst_first = sorted(range(len(self._needs)), key=self._surprises.__getitem__, reverse=True)
        repeated = [index for index in worst_first if abs(index - worst_first[0]) * PERIOD > ONE_BURST]
        total = sum(self._weights)
        # Traffic that came in a few samples says little about its tail (Kish's effective sample size).
        doubt = 1 + ENOUGH_SAMPLES * (math.hypot(*self._weights) / total) ** 2 if total else 1
        # A step up is first a surprise and then the level. The peak keeps it from being counted twice.
        peak = max(self._needs)
        kept = self._covering(self._surprises, worst_first, KEEP_FOR)
        self.spare = max(min(doubt * kept, doubt * peak - self.level), self._inherited)
        added = self._covering(self._surprises, repeated, GROW_FOR) * (self._seen >= min(windows.memory, _LASTING))
        expected = self.level + self.rise
        if added:
            highest_first = sorted(range(len(self._needs)), key=self._needs.__getitem__, reverse=True)
            added = clamp(self._covering(self._needs, highest_first, KEEP_FOR) - self.level, 0, added)
        return expected + added, expected + self.spare

    def _steadied(self, windows: Windows) -> float:
        """The load of the last minutes, scaled by whatever change in the rate is more than chance."""
        recent, rate, before = self._recent.value, self._rate.value, self._lasting_rate.value
        if min(rate, before) < NEGLIGIBLE:
            return recent
        chance = _CHANCE * math.sqrt(rate / windows.level / 2)
        steadied = self._lasting.value * clamp(before, rate - chance, rate + chance) / before
        return clamp(steadied, recent * _BELOW, recent * _ABOVE)

    def _covering(self, series: Sequence[float], worst_first: Iterable[int], share: float) -> float:
        """The value that is enough for this share of the requests."""
        uncovered = (1 - share) * sum(self._weights)
        for index in worst_first:
            uncovered -= self._weights[index]
            if uncovered < 0:
                return max(series[index], 0)
        return 0
