"""The policy's time windows, and a mean over one."""

import math
from dataclasses import dataclass

from tandem.autoscaling.signals import PERIOD

NEGLIGIBLE = 1e-9
"""A mean of zeros decays towards zero and never arrives. Below this it is not divided by."""
MEMORY = 900.0
"""The longest that a sample is remembered, in seconds."""


def clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@dataclass(frozen=True, slots=True)
class Windows:
    """Windows in seconds. The slower a mistake is to undo, the longer they are."""

    startup: float
    has_target: bool

    @property
    def _pace(self) -> float:
        """A target is followed as quickly as replicas start. An SLO is not: no start is as quick as a first token."""
        return self.startup if self.has_target else max(self.startup, 120)

    @property
    def level(self) -> float:
        """What "the present load" is a mean over."""
        return clamp(self._pace, 15, 60)

    @property
    def settle(self) -> float:
        """How long a queue must stay deep to be more than a burst."""
        return clamp(self.startup / 2, 15, 60)

    @property
    def memory(self) -> float:
        """How long a burst is remembered."""
        return clamp(self._pace**2 / 2, 30, MEMORY)

    @property
    def cooldown(self) -> float:
        """How long a replica must have been surplus before it goes."""
        return clamp(self._pace / 2, 20, 120)

    @property
    def warm_up(self) -> float:
        """How long a pool is watched before it first shrinks."""
        return clamp(self.startup, min(self.memory, 300), MEMORY)


class Mean:
    """A mean that forgets exponentially, and does not start from zero."""

    __slots__ = ("_sum", "_weight")

    def __init__(self) -> None:
        self._sum = self._weight = 0.0

    def add(self, value: float, window: float) -> None:
        kept = math.exp(-PERIOD / window)
        self._sum = self._sum * kept + value
        self._weight = self._weight * kept + 1

    @property
    def value(self) -> float:
        return self._sum / self._weight if self._weight else 0.0

    def per(self, other: "Mean") -> float:
        return self.value / other.value if other.value > NEGLIGIBLE else 0.0
