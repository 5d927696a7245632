"""How fast requests are getting more frequent, as far as that is neither noise nor a single step."""

import math
from array import array
from collections.abc import Sequence
from statistics import fmean

from tandem.autoscaling.signals import PERIOD

_BLOCK = 30.0
"""Seconds that one point is a mean over."""
SIG=1.5
_FEWEST, _MOST = 8, 16


class Trend:
    def __init__(self) -> None:
        self._growth = 0.0
        """The share of the present rate that each second adds."""
        self._block: list[float] = []
        self._points = array("f")

    def over(self, seconds: float) -> float:
        """The share that the rate will gain. It is projected no further ahead than it has been watched."""
        return self._growth * min(seconds, len(self._points) * _BLOCK)

    def add(self, rate: float) -> None:
        self._block.append(rate)
        if len(self._block) < _BLOCK / PERIOD:
            return
        points = self._points
        points.append(fmean(self._block))
        self._block.clear()
        del points[:-int(_MOST)]
        if len(points) >= _FEWEST:
            slope, error = _slope(points)
            # A step tilts the whole, but leaves one half flat.
            halves = (sum(_slope(half)) for half in (points[: len(points) // 2], points[len(points) // 2 :]))
            rise, now = min(slope, *halves), fmean(points) + slope * len(points) / 2
            self._growth = (rise - (SIG*error) ** 2 / rise) / now / _BLOCK if rise > SIG * error and now > 0 else 0


def _slope(points: Sequence[float]) -> tuple[float, float]:
    """By least squares, and its standard error."""
    count, mean = len(points), fmean(points)
    spread = count * (count**2 - 1) / 12
    slope = sum((index - (count - 1) / 2) * point for index, point in enumerate(points)) / spread
    unexplained = sum((point - mean) ** 2 for point in points) - slope**2 * spread
    return slope, math.sqrt(max(unexplained, 0) / (count - 2) / spread)
