"""Runs the rollout planner to the end, on pods that all get their GPUs and start, to see how many they hold at most."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from tandem.api.status import Counts, Failure
from tandem.rollout import planner
from tandem.rollout.state import PoolCounts, RolloutInput

_PATIENCE = 3
"""Passes without a change after which nothing more will happen: the planner keeps a step of its own in between."""


@dataclass(frozen=True)
class Forecast:
    now: int
    peak: int
    after: int
    blocked: Failure | None
    """Why the rollout would not get to its end."""


def _held(state: RolloutInput) -> int:
    return sum(pool.held for revision in state.revisions.values() for pool in revision.pools.values())


def _each(state: RolloutInput, change: Callable[[str, str, PoolCounts], PoolCounts]) -> RolloutInput:
    revisions = {
        name: replace(revision, pools={role: change(name, role, pool) for role, pool in revision.pools.items()})
        for name, revision in state.revisions.items()
    }
    return replace(state, revisions=revisions)


def _scaled(state: RolloutInput, counts: Counts) -> RolloutInput:
    def scale(name: str, role: str, pool: PoolCounts) -> PoolCounts:
        count = counts[name][role]
        leaving = pool.leaving + max(0, pool.active - count)
        return replace(
            pool, replicas=count, active=count, scheduled=count, ready=min(pool.ready, count), leaving=leaving
        )

    return _each(state, scale)


def _events(state: RolloutInput, closing: frozenset[str], slow_drains: bool) -> Iterator[RolloutInput]:
    """The state after each thing that may happen next, soonest first."""
    drained = _each(state, lambda _, __, pool: replace(pool, leaving=0))
    yield replace(
        state,
        revisions={
            name: replace(each, open=False) if name in closing else each for name, each in state.revisions.items()
        },
    )
    if not slow_drains:
        yield drained
    yield _each(state, lambda _, __, pool: replace(pool, ready=pool.active))
    routed = {
        name: replace(each, routable=True, open=True)
        for name, each in state.revisions.items()
        if name in (state.goal, state.stable) and each.can_serve and not each.routable
    }
    admitted = state.revisions[state.goal].can_serve
    passed = replace(state, proven=True, probed=True, condemned=state.condemned - {state.goal}) if admitted else state
    yield replace(passed, revisions={**state.revisions, **routed})
    yield drained


def forecast(start: RolloutInput, *, slow_drains: bool = False) -> Forecast:
    """An old replica drains before a new one has loaded or, with `slow_drains`, only when nothing else can go on."""
    state = _each(replace(start, settled=True), lambda _, __, pool: replace(pool, placeable=True, starved_since=None))
    peak, idle, blocked = _held(start), 0, None
    while idle < _PATIENCE:
        step = planner.next_step(state)
        following = _scaled(state, step.counts)
        if following == state:
            following = next((each for each in _events(state, step.closing, slow_drains) if each != state), state)
        idle = idle + 1 if following == state else 0
        state = replace(following, kept=step.kept, freeing=step.freeing, now=state.now + idle * planner.SETTLE)
        peak, blocked = max(peak, _held(state)), step.blocked
    return Forecast(_held(start), peak, _held(state), blocked)
