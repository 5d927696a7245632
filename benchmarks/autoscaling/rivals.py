"""Tunes a rival in hindsight: searches for its cheapest setting that holds the SLO."""

import math
from collections.abc import Callable, Sequence

from benchmarks.autoscaling.cases import MAX_REPLICAS, Case, Setting
from benchmarks.autoscaling.results import Run

Ladder = Sequence[int]
"""One pool's choices, from the cheapest to the most generous."""
REPLICAS = range(1, MAX_REPLICAS + 1)
TARGETS: dict[str, Ladder] = {"prefill": range(90, 10, -5), "decode": (90, 80, 70, 60, 50, 40, 33, 27, 22, 18, 14, 10)}
_FIRST_TARGETS = {"prefill": 70, "decode": 40}


def first_targets(case: Case, fixed: Setting) -> Setting:
    """A pool that gets by on one replica starts at the cheapest."""
    pools = zip(case.parallelism, fixed, strict=True)
    return tuple(_FIRST_TARGETS[role] if count > 1 else TARGETS[role][0] for role, count in pools)


def search(
    case: Case, ladders: Sequence[Ladder], first: Setting, run: Callable[[Setting], Run], dearest: float = math.inf
) -> Run:
    """Ends where no pool can go one rung down and hold for less, or on a miss that costs more than `dearest`."""

    def moved(setting: Setting, pool: int, rungs: int) -> Setting:
        ladder = ladders[pool]
        rung = min(max(ladder.index(setting[pool]) + rungs, 0), len(ladder) - 1)
        return (*setting[:pool], ladder[rung], *setting[pool + 1 :])

    best, pools = run(first), range(len(ladders))
    while not best.holds:
        # Late tokens are decode's doing. A late first token may be either pool's.
        suspects = pools[-1:] if best.itl_p95 > case.itl else pools
        higher = [more for pool in suspects if (more := moved(best.setting, pool, 1)) != best.setting]
        if not higher or best.gpu_hours > dearest:
            return best
        best = min(map(run, higher), key=lambda each: (not each.holds, each.ttft_p95))
    while True:
        lower = (run(less) for pool in pools if (less := moved(best.setting, pool, -1)) != best.setting)
        cheaper = next((each for each in lower if each.holds and each.gpu_hours <= best.gpu_hours), None)
        if cheaper is None:
            return best
        best = cheaper
