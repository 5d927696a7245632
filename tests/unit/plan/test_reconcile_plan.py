"""What a pass looks up beyond its cache, and where a new revision's resolved values come from."""

from tests.unit.plan.rolling import serving


def test_a_draining_pod_that_the_cache_misses_still_counts_against_the_budget():
    cluster = serving(gpu={"budget": 4}, drain=100.0)
    cluster.edit(prefill={"replicas": 1}, decode={"replicas": 3})
    cluster.reconcile()
    cluster.uncached = {name for name, run in cluster.running.items() if run.pod.terminating}
    assert len(cluster.uncached) == 1
    cluster.reconcile()
    assert cluster.asked(cluster.requested) == {"prefill": 1, "decode": 2}
    assert cluster.ready().asked(cluster.requested) == {"prefill": 1, "decode": 3}


def test_values_carry_over_from_the_latest_revision_until_it_fails():
    cluster = serving()
    good = cluster.requested
    cluster.edit(engine={"image": "crash"})
    cluster.reconcile()
    assert cluster.snapshot().previous_revision.name == cluster.requested != good
    cluster.stalled()
    assert cluster.snapshot().previous_revision.name == good
