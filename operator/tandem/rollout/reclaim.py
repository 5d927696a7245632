"""Chooses the old replicas to give up when new pods cannot get GPUs otherwise."""

from collections.abc import Mapping
from fractions import Fraction

from tandem.api.status import Counts
from tandem.rollout.proportions import full_size
from tandem.rollout.state import RolloutInput

ANY = ""
"""In place of a role: any GPU will do, because it is the budget that is full."""


def _may_remove(state: RolloutInput, kept: Counts, name: str) -> bool:
    """Whether a revision may lose its last pair."""
    others = any(state.revisions[other].serving for other in kept if other != name)
    return (
        state.allow_downtime
        or others
        or (state.revisions[state.goal].serving and state.proven)
        or not state.revisions[name].can_serve
    )


def _usable(state: RolloutInput, kept: Counts, trial: Counts, name: str, role: str, taker: str) -> int:
    left = trial[name][role]
    if taker == ANY:
        return left
    return min(left, state.revisions[name].pools[role].usable_by.get(taker, 0) - (kept[name][role] - left))


def reclaim(state: RolloutInput, kept: Counts, needs: Mapping[str, int]) -> Counts | None:
    """What the old revisions keep after giving each role the GPUs that it needs, or None if they cannot."""
    if ANY not in needs:
        # An old replica without a node frees no GPU, and would take the first that comes free.
        kept = {
            name: {
                role: min(count, max(1, state.revisions[name].pools[role].scheduled)) for role, count in counts.items()
            }
            for name, counts in kept.items()
        }
    trial = {name: dict(counts) for name, counts in kept.items()}
    spare: dict[tuple[str, str], int] = {}
    for taker, wanted in sorted(needs.items(), key=lambda need: -need[1]):
        need = wanted
        while True:
            for name, role in spare:
                if taker == ANY or state.revisions[name].pools[role].usable_by.get(taker):
                    taken = min(need, spare[name, role])
                    spare[name, role] -= taken
                    need -= taken
            if need == 0:
                break
            candidates = [
                # A last pair goes last; until then, the pool that has most of its full size gives.
                (count == 1, name == state.stable, -Fraction(count, full_size(state, name)[role]), -count, name, role)
                for name, counts in trial.items()
                for role, count in counts.items()
                if _usable(state, kept, trial, name, role, taker) > 0 and (count > 1 or _may_remove(state, trial, name))
            ]
            if not candidates:
                return None
            last, *_, name, role = min(candidates)
            # Half a pair serves nothing, so the rest of its revision goes with it.
            going = trial.pop(name) if last else {role: 1}
            if not last:
                trial[name][role] -= 1
            for gone, count in going.items():
                pool = state.revisions[name].pools[gone]
                freed = pool.gpus if taker == ANY else max(pool.gpus, pool.occupied)
                spare[name, gone] = spare.get((name, gone), 0) + count * freed
    return trial
