"""The encode pool through the operator's decisions."""

import pytest

from tandem.api import keys
from tests.unit.plan.rolling import always_serves, never_dips, uids
from tests.unit.plan.virtual import SPLITTABLE, VirtualCluster

ONE = {"parallelism": {"tensor": 1}}


def three(**more):
    pools = {"encode": {"replicas": 2}, "prefill": ONE | {"replicas": 2}, "decode": ONE | {"replicas": 4}}
    return VirtualCluster(**SPLITTABLE | pools | more).ready()


def scaling(least=1, **more):
    pool = {"autoscaling": {"minReplicas": least, "maxReplicas": 8}}
    return three(encode=pool, prefill=ONE | pool, decode=ONE | pool, **more)


def encoder_outlasts(cluster, reader):
    def check():
        for run in cluster.running.values():
            if run.pod.role == reader and run.pod.ready and run.pod.revision in revisions:
                assert cluster.pods(keys.ENCODE, run.pod.revision), f"a {reader} pod still holds requests"

    revisions = {cluster.requested}
    cluster.checks.append(check)


def test_all_three_pools_roll_in_proportion():
    cluster = three()
    never_dips(cluster, encode=2, prefill=2, decode=4)
    cluster.edit(engine={"image": "v2"})
    assert cluster.ready().asked(cluster.requested) == {"encode": 2, "prefill": 2, "decode": 4}
    assert {role: pool.ready_replicas for role, pool in cluster.status.pools.items()} == cluster.asked(
        cluster.requested
    )


@pytest.mark.parametrize("change", [{"engine": {"image": "v2"}}, {"encode": None}, {"suspend": True}])
@pytest.mark.parametrize("reader", ["prefill", "decode"])
def test_the_last_encoder_stays_until_its_readers_have_drained(reader, change):
    cluster = three(drain=60, **{} if reader == "prefill" else {"prefill": None})
    old = cluster.requested
    encoder_outlasts(cluster, reader)
    cluster.edit(**change)
    cluster.until(lambda: not any(run.pod.revision == old for run in cluster.running.values()))


def test_the_pool_is_added_within_a_full_budget_and_removed_again():
    cluster = three(encode=None, gpu={"budget": 8})
    always_serves(cluster)
    cluster.checks.append(lambda: cluster.gpus_held() <= 8 or pytest.fail("over the budget"))
    cluster.edit(encode={"replicas": 2})
    assert cluster.ready().asked(cluster.requested) == {"encode": 2, "prefill": 2, "decode": 4}
    cluster.edit(encode=None)
    assert cluster.ready().gpus_held() == 6 and list(cluster.status.pools) == ["prefill", "decode"]


def test_a_failed_rollout_that_removes_the_pool_brings_it_back():
    cluster = three()
    good = cluster.requested
    always_serves(cluster)
    cluster.edit(encode=None, engine={"image": "babble"})
    cluster.stalled()
    cluster.run(120)
    assert cluster.asked(good) == {"encode": 2, "prefill": 2, "decode": 4}


def test_it_scales_by_itself_and_shares_the_budget():
    cluster = scaling(gpu={"budget": 9})
    before = uids(cluster)
    cluster.advise(encode=3, prefill=1, decode=1)
    cluster.run(60)
    assert cluster.asked(cluster.requested) == {"encode": 3, "prefill": 1, "decode": 1} and before < uids(cluster)
    cluster.advise(encode=6, prefill=6, decode=6)
    cluster.run(60)
    assert cluster.asked(cluster.requested) == {"encode": 3, "prefill": 3, "decode": 3}
    assert cluster.status.pools["encode"].wanted_replicas == 6


def test_it_sleeps_and_wakes_with_the_others():
    cluster = scaling(least=0)
    cluster.idle = True
    cluster.until(lambda: cluster.gpus_held() == 0)
    cluster.idle, cluster.demand = False, True
    cluster.until(lambda: cluster.status.sleep is None)
    assert cluster.asked(cluster.requested) == {"encode": 1, "prefill": 1, "decode": 1}


def test_without_an_encoder_nothing_is_served_and_the_status_says_which_pool():
    cluster = three(encode={"replicas": 1})
    cluster.crash_pod(cluster.pods(keys.ENCODE)[0].name)
    cluster.reconcile()
    assert not cluster.holds("Available") and "encode" in cluster.condition("Ready").message
