"""How many replicas to have one start-up from now: the load, its rise, and what recent bursts needed above it."""

import math
from array import array
from collections import deque
from collections.abc import Iterable

from tandem.autoscaling.signals import PERIOD
from tandem.autoscaling.windows import Mean, Windows, clamp

GROW_FOR, KEEP_FOR = 0.90, 0.95
"""The shares of requests that spare replicas are added for, and kept for. The gap stops flapping."""
ENOUGH_SAMPLES = 10
"""With only this many samples that carried traffic, twice the spare replicas are kept."""
RISE_MARGIN = 1.5
"""The means that a rise is measured from lag behind it, and so understate it."""


class Forecast:
    def __init__(self) -> None:
        self.level = 0.0
        """The replicas that the load fills now."""
        self.rise = 0.0
        """How many more it will fill after a start-up, if it is rising by more than noise."""
        self._recent, self._earlier, self._variance = Mean(), Mean(), Mean()
        self._seen = 0.0
        self._expected: deque[float] = deque()
        # Arrays, as a thousand deployments each keep hundreds of these.
        self._needs, self._surprises, self._weights = array("f"), array("f"), array("f")

    def add(self, load: float, need: float, requests: float, windows: Windows) -> None:
        """`load` is the replicas that one sample kept full, `need` those that would have served it in time."""
        lag = 4 * windows.level
        self._recent.add(load, windows.level)
        self._earlier.add(self._recent.value, lag)
        self._variance.add((load - self._recent.value) ** 2, windows.memory)
        change = self._recent.value - self._earlier.value
        noise = math.sqrt(self._variance.value * PERIOD / windows.level)
        self.level = self._recent.value - clamp(change, -noise, noise)
        self.rise = RISE_MARGIN * max(change - noise, 0) * (windows.level + windows.startup) / lag

        self._seen += PERIOD
        if self._seen <= windows.settle:  # too little is known yet, of the level and of a replica's speed
            return
        # Replicas that serve now were ordered a start-up ago, on what was expected then.
        self._expected.append(self.level + self.rise)
        while len(self._expected) > min(windows.startup, windows.memory) / PERIOD + 1:
            self._expected.popleft()
        surprise = need - self._expected[0]
        for series, value in (self._needs, need), (self._surprises, surprise), (self._weights, requests):
            series.append(value)
            del series[: -round(windows.memory / PERIOD)]

    def replicas(self, windows: Windows) -> tuple[float, float]:
        """What to grow to, and what to keep. One burst is a reason to keep replicas; it takes a second to add any."""
        if not self._needs:
            return 0, 0
        worst_first = sorted(range(len(self._needs)), key=self._surprises.__getitem__, reverse=True)
        one_burst = len(worst_first) if self._seen < windows.warm_up else windows.level / 4 / PERIOD
        repeated = (index for index in worst_first if abs(index - worst_first[0]) > one_burst)
        total = sum(self._weights)
        # Traffic that came in a few samples says little about its tail (Kish's effective sample size).
        doubt = 1 + ENOUGH_SAMPLES * (math.hypot(*self._weights) / total) ** 2 if total else 1
        # A step up is first a surprise and then the level. The peak keeps it from being counted twice.
        peak = max(self._needs)
        grow = self.level + self.rise + max(min(self._spare(repeated, GROW_FOR), peak - self.level), 0)
        # A rise that may be only noise adds no replica, but is reason enough not to give one up.
        level = max(self.level, 2 * self._recent.value - self._earlier.value)
        return grow, min(level + doubt * self._spare(worst_first, KEEP_FOR), doubt * peak)

    def _spare(self, worst_first: Iterable[int], share: float) -> float:
        uncovered = (1 - share) * sum(self._weights)
        for index in worst_first:
            uncovered -= self._weights[index]
            if uncovered < 0:
                return max(self._surprises[index], 0)
        return 0
