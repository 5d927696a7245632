"""When restarts are a crash loop, and when that is over."""

from tandem.plan import requeue
from tandem.plan.reconcile_plan import plan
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
