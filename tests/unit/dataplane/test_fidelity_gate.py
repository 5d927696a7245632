"""The fidelity check's way from the prober into the decisions and the status."""

from tandem.api import keys
from tandem.controller import canary_run
from tandem.plan.reconcile_plan import plan
from tests.unit.dataplane.test_prober import scene  # noqa: F401
from tests.unit.plan.virtual import VirtualCluster

LIMIT = {"canary": {"fidelity": {"maxDivergence": 0.05}}}


async def test_the_status_says_that_the_mocker_was_not_measured(scene):  # noqa: F811
    assert (await scene.verdict()).stalled is None
    found = plan(await scene.look()).status([]).fidelity
    assert (found.revision, found.result) == (scene.cluster.requested, "NotMeasured") and "mocker" in found.message


async def test_a_limit_that_cannot_be_checked_fails_the_canary(scene):  # noqa: F811
    scene.cluster.edit(rollout=LIMIT)
    decisions = await scene.verdict()
    assert decisions.stalled.reason == "CanaryFailed" and "cannot be measured" in decisions.stalled.message


async def test_a_rollback_by_hand_is_probed_but_not_compared(scene):  # noqa: F811
    cluster = scene.cluster
    cluster.edit(engine={"image": "v2"}, rollout=LIMIT)
    cluster.reconcile()
    target = cluster.requested
    cluster.edit(engine={"image": None})
    cluster.annotate(keys.ROLLBACK_ANNOTATION, f"{target}@{cluster.requested}@1")
    cluster.reconcile()
    decisions = await scene.verdict()
    assert decisions.stalled is None and decisions.rollout.hold_passed_time


def test_an_old_revision_that_is_still_starting_is_worth_waiting_for():
    cluster, seen = VirtualCluster(), set()
    for _ in range(100):
        cluster.reconcile()
        cluster.tick()
        if cluster.running:
            seen.add(canary_run._starting(cluster.snapshot(), cluster.requested))
    assert seen == {True, False}
