"""Replays the search's best on the whole traffic, chooses their autoscaling bounds, and picks the winner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import ceil

from tandem.api.keys import DECODE, PREFILL
from tandem.tune import counts
from tandem.tune.candidate import Candidate, Result
from tandem.tune.lab import Lab
from tandem.tune.search import Walk

_MOST_FIXED = 8
_SAME_COST = 1.03
"""Replays of one manifest differ by about this much."""
_HEADROOM = 1.5
_CLOSE = 1.15
"""The other mode is autoscaled too if its fixed size is within this factor, since it may follow the load better."""


@dataclass(frozen=True)
class Gain:
    levers: list[str]
    """Empty where unseen traffic needed another count."""
    gpus_before: int
    gpus_after: int


@dataclass(frozen=True)
class Verdict:
    winner: Result | None
    results: list[Result]
    """Every replay of the whole traffic."""
    baseline: Candidate | None = None
    """The fixed size before any lever."""
    fixed: Result | None = None
    """The winner's settings at a fixed size."""
    gains: Sequence[Gain] = ()


class _Finals:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self.results: list[Result] = []

    def confirm(self, candidate: Candidate) -> Result | None:
        result = self._lab.confirm(candidate)
        if result and all(result.outcome is not known.outcome for known in self.results):
            self.results.append(result)
        return result

    def cheapest_fixed(self, walks: Sequence[Walk]) -> tuple[Walk, Result] | None:
        """Near misses get one chance. A fleet that held in the search grows until it holds here too."""
        queue = [(walk.current, walk, True) for walk in walks]
        queue += [(near, walk, False) for walk in walks for near in walk.near_misses()]
        for _ in range(_MOST_FIXED):
            if not queue:
                break
            queue.sort(key=lambda entry: entry[0].gpus)
            candidate, walk, may_grow = queue.pop(0)
            if not (result := self.confirm(candidate)):
                continue
            if result.holds:
                return walk, result
            if may_grow and (larger := counts.grown(result)):
                queue.append((larger, walk, True))
        return None

    def plain(self, walk: Walk, fixed: Result) -> Result:
        """Without the levers that are still on trial, if it holds so."""
        needed = walk.steps[-1]
        if fixed.candidate.gpus < needed.gpus:
            return fixed
        result = self.confirm(replace(fixed.candidate, settings=needed.settings))
        return result if result and result.holds else fixed

    def autoscaled(self, fixed: Result) -> Iterator[Result]:
        """The lowest floor that holds, with room to grow and, if that room is used at a cost, without."""
        sizes, peaks = fixed.candidate.replicas, self._lab.peaks
        roomy = {role: self._ceiling(fixed.candidate, role) for role in sizes}
        for floors in self._floors(fixed.candidate):
            held = False
            for ceilings in (roomy, sizes) if floors != sizes or peaks else (roomy,):
                bounds = {role: (floors[role], max(ceilings[role], peaks.get(role, 0))) for role in sizes}
                if not (result := self.confirm(replace(fixed.candidate, autoscaled=bounds))):
                    continue
                if result.holds:
                    held |= result.outcome.gpu_hours <= _SAME_COST * fixed.outcome.gpu_hours
                    yield result
                if all(result.outcome.peak[role] <= sizes[role] for role in sizes):
                    break
            if held:
                return

    def _floors(self, fixed: Candidate) -> Iterator[dict[str, int]]:
        sizes, quiet = dict(fixed.replicas), {}
        for role, count in sizes.items():
            measures = [role] if PREFILL in sizes else [PREFILL, DECODE]
            share = max(loads[len(loads) // 4] / loads[-1] for loads in map(self._lab.sample.loads, measures))
            quiet[role] = min(count, max(1, round(count * share), count // 2))
        floors = (dict.fromkeys(sizes, 1), quiet, sizes)
        return (each for at, each in enumerate(floors) if each not in floors[:at])

    def _ceiling(self, fixed: Candidate, role: str) -> int:
        """The user's own, if it leaves room."""
        pool, count = self._lab.spec.pools.get(role), fixed.replicas[role]
        own = pool.autoscaling.max_replicas if pool and pool.autoscaling else 0
        return own if own > count else ceil(_HEADROOM * count)


def judge(lab: Lab, walks: Sequence[Walk]) -> Verdict:
    finals = _Finals(lab)
    if not (found := finals.cheapest_fixed(walks)):
        return Verdict(None, finals.results)
    close = [each for each in walks if each is not found[0] and each.current.gpus <= _CLOSE * found[1].candidate.gpus]
    modes = [found, *filter(None, [finals.cheapest_fixed(close)])]
    modes = [(walk, finals.plain(walk, fixed)) for walk, fixed in modes]
    budget, holding = lab.spec.gpu.budget, []
    for walk, fixed in modes:
        may_win = not lab.peaks and (not budget or fixed.candidate.gpus <= budget)
        results = [fixed] * may_win + list(finals.autoscaled(fixed))
        holding += [(result, walk, fixed) for result in results]
    least = min((result.outcome.gpu_hours for result, *_ in holding), default=0)
    cheap = [each for each in holding if each[0].outcome.gpu_hours <= _SAME_COST * least]
    # Among equals: the user's own mode, a fixed size for whoever wrote one, and otherwise the widest bounds.
    cheap = [each for each in cheap if each[1] is walks[0]] or cheap
    pick = min if all(pool.replicas for pool in lab.spec.pools.values()) else max
    winner, walk, fixed = pick(cheap, key=lambda each: _width(each[0])) if cheap else (None, *modes[0])
    return Verdict(winner, finals.results, walk.steps[0], fixed, _gains([*walk.steps, fixed.candidate]))


def _width(result: Result) -> int:
    return sum(high - low for low, high in result.candidate.bounds.values())


def _gains(steps: Sequence[Candidate]) -> list[Gain]:
    gains: list[Gain] = []
    for before, after in pairwise(steps):
        levers = after.levers_since(before)
        if gains and gains[-1].levers == levers:
            gains[-1] = replace(gains[-1], gpus_after=after.gpus)
        elif levers or after.gpus != before.gpus:
            gains.append(Gain(levers, before.gpus, after.gpus))
    return gains
