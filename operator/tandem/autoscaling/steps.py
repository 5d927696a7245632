"""Keeps a pool from shrinking into a load that it has not shown it can carry."""

import math
from typing import NamedTuple

from tandem.autoscaling.signals import PERIOD
from tandem.autoscaling.windows import MEMORY, NEGLIGIBLE, Mean, Windows

LONGEST_STEP = 4 / 3
"""A step down gives each replica at most this many times the rate that it has carried, or else removes one replica."""
TRIAL = 600
"""Seconds after a step down in which a missed SLO is blamed on it."""
PATIENCE = 30
"""The seconds by which missing the SLO may outlast meeting it, at any point of a trial."""
FIRST_BACKOFF, LONGEST_BACKOFF = 1800, 6 * 3600
"""Seconds for which a step that hurt is not tried again. The miss may have had another cause, so they start short."""
DISPROVED = 1.5
"""It is forgotten sooner, once replicas have carried this many times the rate that hurt."""
SAME_RATE = 1.1
"""Rates within this factor are not told apart."""


class Overload(NamedTuple):
    rate: float
    """Requests a second for each replica."""
    at: float
    backoff: int


class _Trial(NamedTuple):
    began: float
    before: int
    after: int
    rate: float


class Steps:
    def __init__(self, overload: Overload | None) -> None:
        self.overload = self._latest = overload
        self.undo = 0
        """The size to go back to, after a step that hurt."""
        self._rate = Mean()
        self._carried = 0.0
        """The most requests a second that a replica has lately served within the SLO."""
        self._size = 0
        self._trial: _Trial | None = None
        self._missed, self._was_missed = 0.0, False

    def add(self, at: float, ready: int, desired: int, rate: float, windows: Windows, *, missed: bool) -> None:
        self._rate.add(rate, 2 * windows.level)
        rate = self._rate.value
        self._carried *= math.exp(-PERIOD / MEMORY)
        if not missed:
            self._carried = max(self._carried, rate / ready)
        if desired < min(self._size, ready + 1):
            # An SLO that was missed before the step says nothing about the step.
            self._trial, self._missed = None if self._was_missed else _Trial(at, self._size, desired, rate), 0
        self._size, self._was_missed = desired, missed
        if self.undo <= desired or not missed:
            self.undo = 0
        if self.overload and (
            at - self.overload.at > self.overload.backoff or self._carried > DISPROVED * self.overload.rate
        ):
            self.overload = None
        if not (trial := self._trial):
            return
        if at - trial.began > TRIAL or rate > SAME_RATE * trial.rate:
            self._trial = None
        elif ready == trial.after:  # a replica that was lost is not the step's fault
            self._missed = max(self._missed + (PERIOD if missed else -PERIOD), 0)
            if self._missed >= PATIENCE and trial.rate > NEGLIGIBLE:
                self._blame(at, max(rate, trial.rate) / ready)
                self._trial, self.undo = None, trial.before

    def _blame(self, at: float, rate: float) -> None:
        latest, backoff = self._latest, FIRST_BACKOFF
        if latest and at - latest.at < latest.backoff + LONGEST_BACKOFF:
            backoff = min(3 * latest.backoff, LONGEST_BACKOFF)
        self.overload = self._latest = Overload(rate, at, backoff)
        self._carried = min(self._carried, rate)

    def stretch(self, ready: int) -> float:
        """How many times what they have carried the others would get, without one replica."""
        if ready < 2 or self._rate.value < NEGLIGIBLE:
            return 0
        return self._rate.value / max(self._carried, self._rate.value / ready) / (ready - 1)

    def proven(self, ready: int) -> float:
        """The smallest size that is only a step beyond what has been carried."""
        return (ready - 1) * min(self.stretch(ready) / LONGEST_STEP, 1)

    def unhurt(self) -> float:
        """The smallest size that stays clear of the rate that hurt."""
        return SAME_RATE * self._rate.value / self.overload.rate if self.overload else 0
