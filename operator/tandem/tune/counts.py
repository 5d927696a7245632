"""Finds the fewest replicas at which a candidate holds, in few replays."""

from collections.abc import Callable, Iterable
from math import ceil, inf

from tandem.tune.candidate import ATTAINMENT, Candidate, Result

Replay = Callable[[Candidate], Result | None]

_GRAIN = 0.05
"""Sizes closer than this are not told apart."""
_ALLOWED = 100 - ATTAINMENT
_GROWTH = ((50, 1.5), (20, 1.2), (0, 1 + _GRAIN))
"""By how much a pool grows, if more than so many percent of the requests missed because of it."""
_MOST_GROWTHS = 24
_BETTER = 0.8
_IDLE = 4
"""A pool that has grown this many times over, and misses as much as before, is too slow at any size."""


def grain(count: int) -> int:
    return max(1, round(count * _GRAIN))


def one_less(candidate: Candidate, role: str) -> Candidate | None:
    count = candidate.replicas[role]
    return candidate.sized(role, count - grain(count)) if count > 1 else None


def culprit(result: Result) -> str:
    return max(result.candidate.layouts, key=result.missed_by)


def grown(result: Result, ceiling: float = inf) -> Candidate | None:
    """More of the pool that is most at fault, within `ceiling` GPUs. None if there is no room."""
    candidate, role = result.candidate, culprit(result)
    count = candidate.replicas[role]
    factor = next(factor for missed, factor in _GROWTH if result.missed_by(role) >= missed)
    room = (ceiling - candidate.gpus) / candidate.layouts[role].gpus
    more = int(min(max(1, round(count * (factor - 1))), room))
    return candidate.sized(role, count + more) if more > 0 else None


def smallest(replay: Replay, start: Candidate, roles: Iterable[str], ceiling: float = inf) -> Result | None:
    """Grows `start` until it holds, then shrinks `roles`. None if it does not hold within `ceiling` GPUs."""
    failures: list[Result] = []
    candidate: Candidate | None = start
    while candidate and len(failures) < _MOST_GROWTHS and (result := replay(candidate)):
        if result.holds:
            return shrunk(replay, candidate, roles, failures) or result
        if any(_no_better(result, earlier) for earlier in failures):
            return None
        failures.append(result)
        candidate = grown(result, ceiling)
    return None


def _no_better(result: Result, earlier: Result) -> bool:
    role = culprit(result)
    larger = result.candidate.replicas[role] >= _IDLE * earlier.candidate.replicas[role]
    now, then = ((each.missed, each.outcome.ttft_p95, each.outcome.itl_p95) for each in (result, earlier))
    return larger and all(figure >= _BETTER * before for figure, before in zip(now, then, strict=True))


def shrunk(replay: Replay, start: Candidate, roles: Iterable[str], failures: Iterable[Result] = ()) -> Result | None:
    """The smallest that holds below `start`, which is not replayed itself. None if no smaller one holds."""
    best, candidate, failures = None, start, list(failures)
    for role in sorted(roles, key=lambda role: -start.layouts[role].gpus):
        too_few = max(
            (each.candidate.replicas[role] for each in failures if each.missed_by(role) > _ALLOWED), default=0
        )
        step = grain(candidate.replicas[role])
        # Ever longer steps down until one fails, then halves.
        while (count := candidate.replicas[role]) - too_few > grain(count):
            probe = max(count - step, ceil((count + too_few) / 2))
            result = replay(candidate.sized(role, probe))
            if result and result.holds:
                best, candidate, step = result, result.candidate, 2 * step
            else:
                too_few = probe
    return best
