"""The part of a decode step that does not grow with the batch: the sizing model's figure, corrected by what is seen."""

import math
from statistics import fmean

from tandem.autoscaling.prior import Prior
from tandem.autoscaling.signals import PERIOD
from tandem.autoscaling.windows import MEMORY, NEGLIGIBLE, Mean, clamp

_SMOOTHING = 30.0
_LEARNING = 60.0
"""Seconds in which a batch that varies widely corrects the figure."""
_NOISE = 0.1
"""A batch that varies by less than this share shows mostly noise."""
_LEAST, _MOST = 1.0, 2.0
"""The limits of the correction."""
_MOST_OF_ITL = 0.9
_WAY = (0.1, 0.3, 0.5, 0.7, 0.9)


class FixedPart:
    def __init__(self, correction: float) -> None:
        self.correction = correction
        self._itl, self._batch = Mean(), Mean()
        self._x, self._y, self._xx, self._yy = Mean(), Mean(), Mean(), Mean()

    @property
    def itl(self) -> float:
        return self._itl.value

    @property
    def batch(self) -> float:
        return self._batch.value

    def add(self, batch: float, itl: float, prior: Prior) -> None:
        """Moves towards where a line of ITL against the batch meets an empty batch.

        All of the ITL's variation is put down to the batch. Least squares would take noise for a flat line, which
        says that fewer replicas are no slower.
        """
        self._batch.add(batch, _SMOOTHING)
        self._itl.add(itl, _SMOOTHING)
        x, y = self.batch, self.itl
        for mean, value in (self._x, x), (self._y, y), (self._xx, x * x), (self._yy, y * y):
            mean.add(value, MEMORY)
        x, y = self._x.value, self._y.value
        variance, expected = self._xx.value - x * x, _expected(prior, x, y)
        if variance > NEGLIGIBLE and expected > NEGLIGIBLE:
            seen = y - x * math.sqrt(max(self._yy.value - y * y, 0) / variance)
            trust = (variance / (variance + (_NOISE * x) ** 2)) ** 2
            self.correction += trust * PERIOD / _LEARNING * (clamp(seen / expected, _LEAST, _MOST) - self.correction)

    def seconds(self, prior: Prior, target: float) -> float:
        """On the way from the present batch to `target`. Too low a figure only makes a pool take smaller steps."""
        # A token's share of it is 1 / batch, so that is what the way is measured in.
        here, there, itl = 1 / max(self.batch, 1), 1 / max(target, 1), min(self.itl, self._y.value)
        expected = fmean(_expected(prior, 1 / (here + (there - here) * part), itl) for part in _WAY)
        return min(self.correction * expected, _MOST_OF_ITL * self.itl)


def _expected(prior: Prior, batch: float, itl: float) -> float:
    if not prior:
        return itl / 2
    doublings = clamp(math.log2(max(batch, 1)), 0, len(prior) - 1)
    below, above = prior[math.floor(doublings)], prior[math.ceil(doublings)]
    return below + (above - below) * (doublings % 1)
