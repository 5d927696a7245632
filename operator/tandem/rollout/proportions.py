"""Moves all pools from the old revisions to the goal in proportion.

Dynamo splits traffic between revisions by decode count, so each needs prefill to match. A rollout therefore climbs
through levels: at level k of n, the goal has k/n of each target, and the old revisions keep (n - k)/n of theirs.
"""

from collections.abc import Mapping
from fractions import Fraction
from math import ceil, floor

from tandem.api.keys import DECODE
from tandem.api.status import Counts
from tandem.rollout.state import RolloutInput

WAVES = 4


def _level(state: RolloutInput) -> tuple[int, int]:
    """The level that the goal is serving at, and the top level."""
    top, goal = max(state.targets.values()), state.revisions[state.goal]
    if not (goal.serving and state.proven):
        return 0, top
    ready = {role: min(pool.ready, pool.replicas) for role, pool in goal.pools.items()}
    return min(top, *(ready[role] * top // target for role, target in state.targets.items())), top


def full_size(state: RolloutInput, name: str) -> dict[str, int]:
    """The replicas with which an old revision would carry the whole load alone."""
    revision = state.revisions[name]
    if revision.alike(state.revisions[state.goal]):
        return dict(state.targets)
    began, aimed = state.baseline.get(name, revision.counts), state.baseline.get(state.goal, state.targets)
    size = {}
    for role in revision.pools:
        like = role if role in state.targets else DECODE
        size[role] = max(1, ceil(Fraction(began.get(role, 1) * state.targets[like], max(1, aimed.get(like, 1)))))
    return size


def grow_stable(state: RolloutInput, limits: Counts) -> Counts:
    """Until the goal has had its first live requests, growth lands on the last good revision, if that is running."""
    running = {name: counts for name, counts in limits.items() if all(counts.values())}
    if state.stable not in running:
        return limits
    size = full_size(state, state.stable)
    short = {role: max(0, ceil(size[role] * (1 - _share_on_old(state, running, role)))) for role in size}
    return limits | {state.stable: {role: count + short[role] for role, count in running[state.stable].items()}}


def keep_old(state: RolloutInput, limits: Counts) -> Counts:
    """What each old revision still has to keep. Never more than its limit."""
    level, top = _level(state)
    uncovered = Fraction(top - level, top)
    restoring = state.freeing.before if state.freeing and state.freeing.in_vain else {}
    replaced = state.stable in limits and not all(limits[state.stable].values())
    kept: Counts = {}
    for name in sorted(state.old, key=lambda name: (not state.revisions[name].serving, name != state.stable, name)):
        revision, size = state.revisions[name], full_size(state, name)
        counts = {role: min(limits[name].get(role, 0), max(0, ceil(size[role] * uncovered))) for role in revision.pools}
        ready = {role: min(count, revision.pools[role].ready) for role, count in counts.items()}
        # If it has taken over from the last good one and nothing else serves, a pod that restarts is waited for.
        only_one = replaced and not (kept or level) and any(ready.values())
        if name != state.stable and name not in restoring and not only_one:
            # A revision that was given up gets no time to load.
            counts = ready
        if name in state.condemned or not all(counts.values()):
            continue
        kept[name] = counts
        if revision.serving:
            uncovered -= min(Fraction(ready[role], size[role]) for role in size)
    return kept


def grow_goal(state: RolloutInput, kept: Counts, *, reclaiming: bool) -> dict[str, int]:
    """What the goal should have. When `reclaiming`, GPUs come one pair at a time and must not go to one pool."""
    if not kept:
        return dict(state.targets)
    level, top = _level(state)
    reach = level + (ceil(top / WAVES) if state.proven and not reclaiming else 1)
    wanted = {}
    for role, target in state.targets.items():
        pool = state.revisions[state.goal].pools[role]
        share = ceil(Fraction(reach * target, top))
        if reclaiming:
            wanted[role] = min(target, max(share, min(pool.scheduled, pool.replicas)))
        else:
            wanted[role] = min(
                target, max(share, pool.replicas, target - floor(target * _share_on_old(state, kept, role)))
            )
    return wanted


def _share_on_old(state: RolloutInput, kept: Mapping[str, Mapping[str, int]], role: str) -> Fraction:
    """The share of a role's load that the old revisions have replicas for."""
    total = Fraction(0)
    for name, counts in kept.items():
        like = role if role in counts else DECODE
        total += Fraction(counts[like], full_size(state, name)[like])
    return total
