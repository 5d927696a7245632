"""Turns each pool's target into replica counts for every revision, within the GPU budget.

`next_step` takes the replicas that each revision has now, and answers with those to ask for next. Its progress is
read from those counts, so a restart loses nothing. On each pass it does this:

1. Finds the level. With n the largest target, the goal revision is at level k if each of its pools has k/n of its
   target ready. Until it has passed its canary and every router can route to it, it is at level 0.
2. Shrinks the old revisions to the (n - k)/n of the load that the goal does not carry yet, rounded up.
3. Grows the goal by a quarter of the levels, or by one while it is a canary. (Steps 1 to 3 are in `proportions`.)
4. If the new pods cannot get GPUs, stops as few old replicas as will make room (`reclaim`). If that does not get
   them scheduled, it restores those replicas and reports the rollout as blocked.
5. Applies the budget: counts go down at once, and up only while the GPUs of all live pods still fit.
6. Keeps a leaving revision's last pair until it is closed to requests, and its decode replica until prefill has gone.

An encode pool is one more member of the "pair". Its last replica stays until the pool that reads prompts has gone.

For example, with targets of 2 prefill and 4 decode replicas (written 2+4, so n is 4) and GPUs to spare:

    new, ready     level   old, next   new, next
    0+0            0       2+4         1+1         the canary
    1+1, unproven  0       2+4         1+1
    1+1            1       2+3         1+2
    1+2            2       1+2         2+3
    2+3            3       1+1         2+4
    2+4            4       0+1         2+4         the old prefill pod drains
    2+4            4       0+0         2+4         it has gone

Every answer is safe when only some of its writes happen, in any order: a count is raised only into room that exists
already, and lowered only behind replicas that already serve.
"""

from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from tandem.api.keys import DECODE, PREFILL, RETRY_ANNOTATION
from tandem.api.status import Counts, Failure, Freeing
from tandem.api.units import epoch, timestamp
from tandem.rollout.proportions import full_size, grow_goal, grow_stable, keep_old
from tandem.rollout.reclaim import ANY, reclaim
from tandem.rollout.state import RolloutInput, RolloutStep

SETTLE = 15.0
"""Seconds for the scheduler to retry a pending pod after GPUs come free. Its backoff is at most 10."""


class _Shortfall(NamedTuple):
    gpus: dict[str, int]
    """To be freed, by the role that needs them."""
    gain: int
    """The replicas that can then be scheduled."""


def next_step(state: RolloutInput) -> RolloutStep:
    if not any(state.targets.values()):
        return RolloutStep(
            _readers_first(
                state, {name: dict.fromkeys(revision.pools, 0) for name, revision in state.revisions.items()}
            )
        )

    limits = {name: state.kept.get(name, state.revisions[name].counts) for name in state.old}
    freeing = _advance_reclaim(state)
    if freeing and freeing.in_vain:
        limits |= {name: full_size(state, name) for name in freeing.before if name in limits}
    elif not (freeing or state.probed):
        limits = grow_stable(state, limits)
    kept = keep_old(state, limits)
    wanted = _defer_unplaceable(state, kept, grow_goal(state, kept, reclaiming=freeing is not None))

    blocked = None
    if freeing and freeing.in_vain:
        blocked = _IN_VAIN
        wanted = _withdraw_pending(state, kept, wanted)
    elif kept and not (freeing and freeing.before) and (choices := _reclaim_options(state, kept, wanted)):
        steps = [(left, way.gain) for way in choices if (left := reclaim(state, kept, way.gpus)) is not None]
        if steps and _placeable(state) and not state.obstacle:
            after, gain = steps[0]
            freeing = Freeing(before=kept, scheduled=_scheduled(state) + gain)
            wanted, kept = grow_goal(state, kept, reclaiming=True), after
        else:
            blocked = state.obstacle or _no_spare(state, kept, choices[-1].gpus)

    # Zeros are stored too: the decision to give up a revision outlives a restart before it is acted on.
    kept = {name: kept.get(name, dict.fromkeys(state.revisions[name].pools, 0)) for name in state.old}
    # Room in the budget goes to the first in line.
    line = {**kept, state.goal: wanted} if freeing and freeing.in_vain else {state.goal: wanted, **kept}
    counts = _within_budget(state, line)
    closing = frozenset(name for name in state.old if not any(counts[name].values()) and _closes_first(state, name))
    counts |= {name: dict.fromkeys(counts[name], 1) for name in closing}
    return RolloutStep(_readers_first(state, counts), kept, freeing, blocked, closing)


def _closes_first(state: RolloutInput, name: str) -> bool:
    """Not if its answers are wrong, nor if the requests have nowhere else to go."""
    revision = state.revisions[name]
    elsewhere = any(other.serving for other in state.revisions.values() if other is not revision)
    return revision.open and revision.can_serve and elsewhere and name not in state.condemned


def _readers_first(state: RolloutInput, counts: Counts) -> Counts:
    """Until a leaving revision's pods that read prompts are gone, keeps a replica of each pool that they need."""
    result = dict(counts)
    for name, revision in state.revisions.items():
        first = PREFILL if PREFILL in revision.pools else DECODE
        if (revision.pools[first].ready or revision.pools[first].leaving) and not any(counts[name].values()):
            needed = {role: pool for role, pool in revision.pools.items() if role != first and pool.ready}
            result[name] = counts[name] | {role: min(1, pool.replicas) for role, pool in needed.items()}
    return result


def _scheduled(state: RolloutInput) -> int:
    return sum(pool.scheduled for pool in state.revisions[state.goal].pools.values())


def _room(state: RolloutInput, budget: int) -> int:
    return budget - sum(pool.held for revision in state.revisions.values() for pool in revision.pools.values())


def _placeable(state: RolloutInput) -> bool:
    return all(pool.placeable for pool in state.revisions[state.goal].pools.values())


def _shrinking(state: RolloutInput, kept: Counts) -> bool:
    """Old pods are on their way out, so GPUs are about to come free."""
    return any(
        pool.draining or (name in state.old and pool.replicas > kept.get(name, {}).get(role, 0))
        for name, revision in state.revisions.items()
        for role, pool in revision.pools.items()
    )


def _advance_reclaim(state: RolloutInput) -> Freeing | None:
    """Moves a freeing step on: draining, then the scheduler's turn, then done or in vain."""
    step = state.freeing
    if step is None or not step.before:
        return step
    helped = _scheduled(state) >= min(step.scheduled, sum(state.targets.values()))
    if step.in_vain:
        return None if helped else step
    if step.drained_time is None:
        return step if _shrinking(state, state.kept) else step.model_copy(update={"drained_time": timestamp(state.now)})
    if helped:
        return Freeing()
    # Under a full budget the new pods could not exist before, so a node for them may only now be booting.
    starved = state.budget is not None and any(
        pool.starved_since for pool in state.revisions[state.goal].pools.values()
    )
    if state.now - epoch(step.drained_time) < max(SETTLE, state.capacity_wait * starved):
        return step
    return step.model_copy(update={"in_vain": True, "scheduled": _scheduled(state) + 1})


def _reclaim_options(state: RolloutInput, kept: Counts, wanted: dict[str, int]) -> list[_Shortfall]:
    """Ways to make room, best first."""
    goal = state.revisions[state.goal]
    if _shrinking(state, kept) or not state.settled or (goal.can_serve and not (state.proven and goal.routable)):
        return []
    following = grow_goal(state, kept, reclaiming=True)
    lacking = {role: pool for role, pool in goal.pools.items() if pool.scheduled < min(following[role], wanted[role])}
    if not lacking or any(pool.ready < pool.scheduled for pool in lacking.values()):
        return []

    pending = {role: pool for role, pool in lacking.items() if pool.replicas > pool.scheduled}
    pair = {role: max(pool.gpus, pool.occupied if pending else 0) for role, pool in (pending or lacking).items()}
    # Once the goal serves, a single replica is a gain too.
    ways = [pair, *([{role: gpus} for role, gpus in pair.items()] if goal.serving else [])]
    if pending:
        since = state.now - (0.0 if state.freeing else state.capacity_wait)
        starved = all(pool.starved_since is not None and pool.starved_since <= since for pool in pending.values())
        return (
            [_Shortfall(way, len(way)) for way in ways] if starved and state.now - state.quiet_since >= SETTLE else []
        )
    if state.budget is None:
        return []
    short = [(sum(way.values()) - _room(state, state.budget), len(way)) for way in ways]
    # An old pool that has yet to grow would take the room before there is enough for the whole pair.
    pools = ((count, state.revisions[name].pools[role]) for name in kept for role, count in kept[name].items())
    owed = sum(max(0, count - pool.replicas) * pool.gpus for count, pool in pools)
    return [_Shortfall({ANY: gpus + owed}, gain) for gpus, gain in short] if all(gpus > 0 for gpus, _ in short) else []


def _defer_unplaceable(state: RolloutInput, kept: Counts, wanted: dict[str, int]) -> dict[str, int]:
    """While one of the goal's pools can run nowhere, the others serve nothing, so old replicas get GPUs first."""
    goal = state.revisions[state.goal]
    short = any(
        state.revisions[name].pools[role].scheduled < count for name in kept for role, count in kept[name].items()
    )
    if _placeable(state) or goal.can_serve or not short:
        return wanted
    # The pods that have no node stay, as they are what summons one.
    return _withdraw_pending(
        state, kept, {role: 0 if goal.pools[role].placeable else count for role, count in wanted.items()}
    )


def _withdraw_pending(state: RolloutInput, kept: Counts, wanted: dict[str, int]) -> dict[str, int]:
    """Withdraws the goal's pending replicas where they hold the budget that the old revisions need back."""
    counts = {name: state.revisions[name].counts for name in state.pinned} | kept | {state.goal: wanted}
    total = sum(
        count * state.revisions[name].pools[role].gpus for name in counts for role, count in counts[name].items()
    )
    if state.budget is None or total <= state.budget:
        return wanted
    return {role: min(count, state.revisions[state.goal].pools[role].scheduled) for role, count in wanted.items()}


def _within_budget(state: RolloutInput, wanted: Counts) -> Counts:
    """Lowers at once; raises one replica at a time, in proportion, while the GPUs of all live pods still fit."""
    counts = {name: revision.counts for name, revision in state.revisions.items()}
    if state.budget is None:
        return counts | wanted
    room = _room(state, state.budget) if state.settled else 0
    for name, aims in wanted.items():
        pools = state.revisions[name].pools
        given = counts[name] = {role: min(aim, pools[role].replicas) for role, aim in aims.items()}
        while short := [role for role in aims if given[role] < aims[role]]:
            # The first pair comes whole, as half of it serves nothing.
            missing = [role for role in short if given[role] == 0]
            fitting = sorted((Fraction(given[role], aims[role]), role) for role in short if pools[role].gpus <= room)
            step = missing or [role for _, role in fitting[:1]]
            cost = sum(pools[role].gpus for role in step)
            if not step or cost > room:
                break
            room -= cost
            given.update({role: given[role] + 1 for role in step})
    return counts


_IN_VAIN = Failure(
    reason="InsufficientCapacity",
    message="Freeing old replicas did not get the new pods scheduled, so they were restored. "
    "Add nodes that fit the new pods, or check their layout and claims. With a full budget, then set the "
    f"annotation {RETRY_ANNOTATION} to a new value",
)


def _no_spare(state: RolloutInput, kept: Counts, needs: dict[str, int]) -> Failure:
    gpus = f"{sum(needs.values())} more GPU{'s' if sum(needs.values()) > 1 else ''}"
    cause, remedy = (
        (f"The new pods need {gpus} than spec.gpu.budget has left", "Raise the budget")
        if ANY in needs
        else (f"The new pods need {gpus} than the cluster has free", "Add GPU nodes")
    )
    if not _placeable(state):
        message = f"{cause}, and no node could run them even if empty. {remedy}, or check their selectors and size"
    elif state.allow_downtime or reclaim(replace(state, allow_downtime=True), kept, needs) is None:
        message = f"{cause}, and the old replicas hold too few that they could use. {remedy}"
    else:
        message = f"{cause}, and only the last serving pair holds them. {remedy}, or set spec.rollout.allowDowntime"
    return Failure(reason="NoSpareCapacity", message=message)
