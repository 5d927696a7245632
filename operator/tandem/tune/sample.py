"""Divides traffic into a part that the search replays, and a part that only judges its finalists."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean

from tandem.api.base import Json
from tandem.api.keys import DECODE, PREFILL
from tandem.api.spec import Spec
from tandem.api.units import seconds
from tandem.simulate.errors import SimulationError
from tandem.simulate.setup import Setup
from tandem.simulate.traces import Request
from tandem.tune.screen import shape_of

_WORK = 50e6
"""What one replay of the search may cost, in prompt tokens: about three seconds of CPU."""
_REPLY_WORK = 10
"""What a token of a reply costs the simulator, in prompt tokens."""
_LONGEST, _SHORTEST = 180_000, 30_000
_LEAST_REQUESTS = 40
_WARM_SECONDS, _LIVES = 120, 4
_USUAL_ITL = "50ms"


@dataclass(frozen=True)
class Sample:
    whole: Sequence[Request]
    """What `tandem simulate` replays."""
    seen: Sequence[Request]
    """What the search replays."""
    stretch: float = _LONGEST
    """Milliseconds."""
    seen_stretches: frozenset[int] = frozenset()
    """The stretches of `whole` that are in `seen`."""

    def is_unseen(self, millisecond: float) -> bool:
        return millisecond // self.stretch not in self.seen_stretches

    def loads(self, role: str) -> list[float]:
        """A pool's tokens in each stretch of the whole traffic, least first."""
        totals = [0.0] * _stretches(self.whole, self.stretch)
        for request in self.whole:
            tokens = {PREFILL: request.input_length, DECODE: request.output_length}[role]
            totals[min(int(request.millisecond // self.stretch), len(totals) - 1)] += tokens
        return sorted(totals)

    @property
    def workload(self) -> Json:
        """As `spec.workload`, at the rate of the busiest stretch."""
        shape = shape_of(self.whole)
        stretches = groupby(self.whole, lambda request: request.millisecond // self.stretch)
        rate = 1000 * max(len(list(part)) for _, part in stretches) / self.stretch
        return {
            "inputTokens": round(shape.prompt),
            "outputTokens": round(shape.reply),
            "sharedPrefixPercentage": int(100 * shape.cached / shape.prompt),
            "requestsPerSecond": min(1e6, max(0.001, float(f"{rate:.3g}"))),
        }


def of_trace(requests: Sequence[Request]) -> Sample:
    """At most half of the stretches, joined in their order. They are picked evenly from the quietest to the busiest."""
    length = requests[-1].millisecond + 1
    every = max(2, math.ceil(_work(requests) / _WORK))
    longest = min(_LONGEST, max(length / (4 * every), min(_SHORTEST, length / 4)))
    stretch = length / math.ceil(length / longest)
    parts = {int(at): list(part) for at, part in groupby(requests, lambda request: request.millisecond // stretch)}
    if len(requests) < _LEAST_REQUESTS or len(parts) < 2:
        raise SimulationError(
            f"The trace is too short to hold a part back; give at least {_LEAST_REQUESTS} requests at different times"
        )
    by_load = sorted(parts, key=lambda at: _work(parts[at]))
    groups = [by_load[start : start + every] for start in range(0, len(by_load), every)]
    # The middle of each group, and by turns either of two middles. A last group of one stays unseen.
    picked = sorted(group[(len(group) - turn % 2) // 2] for turn, group in enumerate(groups) if len(group) > 1)
    seen = [
        request._replace(millisecond=request.millisecond + (place - at) * stretch)
        for place, at in enumerate(picked)
        for request in parts[at]
    ]
    return Sample(requests, _from_zero(seen), stretch, frozenset(picked))


def of_workload(setup: Setup, spec: Spec) -> Sample:
    """The search gets the beginning of the same traffic from another seed. Raises Refusal."""
    whole, other = setup.made_up(spec), setup.made_up(spec, seed=1)
    life = seconds(spec.slo.itl or _USUAL_ITL) * fmean(request.output_length for request in other)
    least = 1000 * max(_WARM_SECONDS, _LIVES * life)
    length = max(least, other[-1].millisecond * _WORK / _work(other))
    return Sample(whole, _from_zero([request for request in other if request.millisecond <= length] or other))


def _work(requests: Sequence[Request]) -> float:
    return sum(request.input_length + _REPLY_WORK * request.output_length for request in requests)


def _stretches(requests: Sequence[Request], stretch: float) -> int:
    return max(1, round(requests[-1].millisecond / stretch))


def _from_zero(requests: Sequence[Request]) -> list[Request]:
    return [request._replace(millisecond=request.millisecond - requests[0].millisecond) for request in requests]
