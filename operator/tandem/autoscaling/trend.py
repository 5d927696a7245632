"""How fast requests are getting more frequent, as far as that is neither noise nor a single step."""

import math
from array import array
from collections.abc import Sequence
from statistics import fmean

from tandem.autoscaling.signals import PERIOD

_BLOCK = 30.0
"""Seconds that one point is a mean over."""
_SPANS = {6: 3.0, 12: 2.0, 24: 2.0}
"""The latest points that a line is fitted to, and the standard errors that its slope must exceed."""


class Trend:
    def __init__(self) -> None:
        self._growth: dict[int, float] = {}
        """The share of the present rate that each second adds, by span."""
        self._block: list[float] = []
        self._points = array("f")

    def over(self, seconds: float) -> float:
        """The share that the rate will gain. It is projected no further ahead than it has been watched."""
        return max((growth * min(seconds, span * _BLOCK) for span, growth in self._growth.items()), default=0)

    def add(self, rate: float) -> None:
        self._block.append(rate)
        if len(self._block) < _BLOCK / PERIOD:
            return
        points = self._points
        points.append(fmean(self._block))
        self._block.clear()
        del points[: -max(_SPANS)]
        self._growth = {span: _growth(points[-span:], errors) for span, errors in _SPANS.items() if len(points) >= span}


def _growth(points: Sequence[float], errors: float) -> float:
    slope, error = _slope(points)
    # A step tilts the whole, but leaves one half flat.
    halves = (sum(_slope(half)) for half in (points[: len(points) // 2], points[len(points) // 2 :]))
    rise, now = min(slope, *halves), fmean(points) + slope * len(points) / 2
    # A few points can lie on a line by luck, but arrivals are never smoother than Poisson's.
    chance = max(errors * error, 1.5 * math.sqrt(fmean(points) / _BLOCK / _spread(len(points))))
    return (rise - chance**2 / rise) / now / _BLOCK if rise > chance and now > 0 else 0


def _spread(count: int) -> float:
    return count * (count**2 - 1) / 12


def _slope(points: Sequence[float]) -> tuple[float, float]:
    """By least squares, and its standard error."""
    count, mean = len(points), fmean(points)
    spread = _spread(count)
    slope = sum((index - (count - 1) / 2) * point for index, point in enumerate(points)) / spread
    unexplained = sum((point - mean) ** 2 for point in points) - slope**2 * spread
    return slope, math.sqrt(max(unexplained, 0) / (count - 2) / spread)
