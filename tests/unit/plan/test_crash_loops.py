"""When restarts are a crash loop, and when that is over."""

from dataclasses import replace

import pytest

from tandem.api.units import timestamp
from tandem.plan import requeue
from tandem.plan.observed import summarise
from tandem.plan.reconcile_plan import plan
from tests.unit.plan.rolling import serving
from tests.unit.plan.virtual import VirtualCluster

TWO_NODES = {"parallelism": {"tensor": 16}}


def rests(cluster):
    return not cluster.status.group_restarts and plan(cluster.snapshot()).requeue_after() == requeue.IDLE


def test_suspending_ends_a_multi_node_crash_loop_and_resuming_counts_afresh():
    cluster = VirtualCluster(nodes=[8, 8], decode=TWO_NODES, engine={"image": "crash"})
    assert cluster.stalled().reason == "CrashLoopBackOff"
    cluster.edit(suspend=True)
    cluster.run(60)
    assert cluster.condition("Ready").reason == "Suspended" and not cluster.holds("Stalled") and rests(cluster)
    cluster.edit(suspend=False)
    cluster.reconcile()
    assert not cluster.holds("Stalled")
    assert cluster.stalled().reason == "CrashLoopBackOff"


def test_a_rolled_back_multi_node_crash_loop_keeps_its_cause_and_is_polled_no_more():
    cluster = VirtualCluster(nodes=[8] * 4, decode=TWO_NODES).ready()
    cluster.edit(engine={"image": "crash"})
    cluster.stalled()
    cluster.run(600)
    assert "out of memory" in cluster.condition("Stalled").message and rests(cluster)
    assert not cluster.asked(cluster.requested)


DAY = 86_400
# Seconds ago: unready since, the last run's start and end, and the present run's start or the reason for waiting.
RESTARTED = {
    "old restarts and a failed readiness probe": (5, 2 * DAY, DAY, DAY, False),
    "old restarts and one new crash": (5, DAY, 5, 4, False),
    "crashes at start-up, long past": (DAY, DAY - 60, DAY - 70, DAY - 80, False),
    "between two crashes": (100, 30, 25, 5, True),
    "ready for a moment each time": (25, 60, 25, 5, True),
    "crashes after each long load": (7200, 3000, 1200, 1000, True),
    "backing off": (100, 30, 25, "CrashLoopBackOff", True),
}


@pytest.mark.parametrize(("unready", "started", "ended", "present", "loops"), RESTARTED.values(), ids=RESTARTED)
def test_restarts_are_a_crash_loop_only_while_starts_keep_failing(unready, started, ended, present, loops):
    cluster = serving()

    def ago(seconds):
        return timestamp(cluster.now - seconds)

    waits = isinstance(present, str)
    container = {
        "name": "main",
        "restartCount": 3,
        "state": {"waiting": {"reason": present}} if waits else {"running": {"startedAt": ago(present)}},
        "lastState": {"terminated": {"exitCode": 1, "startedAt": ago(started), "finishedAt": ago(ended)}},
    }
    conditions = [{"type": "Ready", "status": "False", "lastTransitionTime": ago(unready)}]
    status = {"conditions": conditions, "containerStatuses": [container]}
    seen = summarise({"kind": "Pod", "metadata": {"name": "router"}, "status": status})
    router = cluster.running[cluster.pods("router")[0].name]
    router.pod = replace(router.pod, ready=False, since=seen.since, diagnosis=seen.diagnosis)
    cluster.reconcile()
    assert cluster.holds("Stalled") == loops
    assert cluster.condition("Ready").reason == ("CrashLoopBackOff" if loops else "RoutersNotReady")
