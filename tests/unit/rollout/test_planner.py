"""The planner alone: counts go in, and the next counts come out. A pair is (prefill, decode), with one GPU each."""

import re
from dataclasses import replace

import pytest

from tandem.api.status import Freeing
from tandem.api.units import timestamp
from tandem.rollout import planner
from tandem.rollout.state import PoolCounts, RevisionState, RolloutInput

NOW = 1_000_000.0


def by_role(pair):
    return dict(zip(("prefill", "decode"), pair, strict=True))


def revision(asked, running=None, *, leaving=(0, 0), routable=True, **more):
    """Replicas that were asked for and do not run are pending."""
    pools = {}
    for role, count in by_role(asked).items():
        ready = by_role(running or asked)[role]
        counts = {"replicas": count, "active": count, "scheduled": ready, "ready": ready}
        usable = {"prefill": ready, "decode": ready}
        pools[role] = PoolCounts(gpus=1, leaving=by_role(leaving)[role], usable_by=usable, **counts, **more)
    return RevisionState(pools, routable)


def step(old, new, targets=(2, 4), **more):
    revisions = {name: revision(r) if isinstance(r, tuple) else r for name, r in (("old", old), ("new", new)) if r}
    stable = "old" if old else "new"
    return planner.next_step(
        RolloutInput(revisions=revisions, goal="new", stable=stable, targets=by_role(targets), now=NOW, **more)
    )


def pairs(result):
    return tuple(
        (result.counts[name]["prefill"], result.counts[name]["decode"]) if name in result.counts else None
        for name in ("old", "new")
    )


def test_the_worked_example_is_what_the_planner_does():
    rows = re.findall(r"^ +(\d)\+(\d)(, unproven)? +\d +(\d)\+(\d) +(\d)\+(\d)", planner.__doc__, re.MULTILINE)
    old, new = (2, 4), (0, 0)
    for prefill, decode, unproven, *following in rows:
        assert new == (int(prefill), int(decode))
        old, new = pairs(step(old, new, proven=any(new) and not unproven))
        assert (*old, *new) == tuple(map(int, following))
    assert (old, new) == ((0, 0), (2, 4))


UNPROBED = {"proven": False, "probed": False}
STEPS = {
    "a first revision starts at full size": (None, (0, 0), {}, (None, (2, 4))),
    "scaling down is immediate": (None, (3, 9), {}, (None, (2, 4))),
    "a large rollout moves by quarters": ((8, 16), (1, 1), {"targets": (8, 16)}, ((8, 15), (3, 5))),
    "old replicas stay while new ones are pending": ((2, 3), revision((1, 2), (1, 1)), {}, ((2, 3), (1, 2))),
    "old replicas stay until the new are routable": ((2, 4), revision((1, 1), routable=False), {}, ((2, 4), (1, 1))),
    "growth lands on the old revision before the probe": ((1, 2), (1, 1), UNPROBED, ((2, 4), (1, 1))),
    "a pinned revision is left alone": ((1, 1), (2, 4), {"pinned": frozenset({"old"})}, ((1, 1), (2, 4))),
    "wrong answers stop prefill at once": ((1, 1), (0, 0), {"condemned": frozenset({"old"})}, ((0, 1), (2, 4))),
    "decode waits for draining prefill": (revision((0, 1), leaving=(1, 0)), (2, 4), {}, ((0, 1), (2, 4))),
    "suspending stops prefill first": (None, (2, 4), {"targets": (0, 0)}, (None, (0, 1))),
    "suspending then stops decode": (None, (0, 1), {"targets": (0, 0)}, (None, (0, 0))),
    "draining pods hold their budget": (None, revision((2, 2), leaving=(1, 0)), {"budget": 6}, (None, (2, 3))),
    "nothing is raised on unsettled counts": (None, (1, 1), {"budget": 6, "settled": False}, (None, (1, 1))),
    "a budget with room for a canary takes nothing": ((2, 4), (0, 0), {"budget": 8} | UNPROBED, ((2, 4), (1, 1))),
}


@pytest.mark.parametrize(("old", "new", "more", "expected"), STEPS.values(), ids=STEPS)
def test_one_step(old, new, more, expected):
    result = step(old, new, **more)
    assert (pairs(result), result.freeing, result.blocked) == (expected, None, None)


def starved(seconds):
    return revision((1, 1), (0, 0), starved_since=NOW - seconds)


RECLAIMS = {
    "a full budget frees a pair before it asks for one": ((0, 0), {"budget": 6}, ((1, 3), (0, 0))),
    "the first pair comes whole or not at all": ((0, 0), {"budget": 7}, ((2, 3), (0, 0))),
    "a full cluster gets time to add a node": (starved(599), {}, ((2, 4), (1, 1))),
    "then it frees a pair": (starved(600), {}, ((1, 3), (1, 1))),
}


@pytest.mark.parametrize(("new", "more", "expected"), RECLAIMS.values(), ids=RECLAIMS)
def test_reclaiming(new, more, expected):
    result = step((2, 4), new, **UNPROBED, **more)
    assert pairs(result) == expected
    before = result.freeing and result.freeing.before
    assert before == (None if expected[0] == (2, 4) else {"old": by_role((2, 4))})


def test_the_last_serving_pair_goes_only_if_downtime_is_allowed():
    full = {"targets": (1, 1), "budget": 2} | UNPROBED
    refused = step((1, 1), (0, 0), **full)
    assert pairs(refused) == ((1, 1), (0, 0))
    assert refused.blocked.reason == "NoSpareCapacity" and "allowDowntime" in refused.blocked.message
    assert step((1, 1), (0, 0), allow_downtime=True, **full).kept == {"old": by_role((0, 0))}


@pytest.mark.parametrize(
    ("waited", "old", "reason"), [(planner.SETTLE - 1, (1, 3), None), (planner.SETTLE, (2, 4), "InsufficientCapacity")]
)
def test_replicas_that_were_freed_in_vain_are_restored(waited, old, reason):
    freeing = Freeing(before={"old": by_role((2, 4))}, scheduled=2, drained_time=timestamp(NOW - waited))
    result = step((1, 3), starved(700), freeing=freeing, kept={"old": by_role((1, 3))}, **UNPROBED)
    assert (pairs(result), result.blocked and result.blocked.reason) == ((old, (1, 1)), reason)


def test_nothing_is_freed_for_pods_that_no_node_could_run():
    new = starved(700)
    new = replace(new, pools={role: replace(pool, placeable=False) for role, pool in new.pools.items()})
    result = step((2, 4), new, **UNPROBED)
    assert pairs(result) == ((2, 4), (1, 1)) and "no node could run them" in result.blocked.message


def test_the_revision_that_took_over_is_not_given_up_for_a_restart():
    revisions = {"good": revision((0, 0)), "serving": revision((1, 2), (0, 2)), "new": revision((0, 0))}
    state = RolloutInput(revisions=revisions, goal="new", stable="good", targets=by_role((2, 4)), now=NOW, **UNPROBED)
    assert planner.next_step(state).kept["serving"] == by_role((1, 2))
    beside_the_good = replace(state, revisions=revisions | {"good": revision((2, 4))})
    assert planner.next_step(beside_the_good).kept["serving"] == by_role((0, 0))
