import pytest

from tandem.api import keys
from tests.unit.plan.rolling import always_serves, never_dips, serving, uids
from tests.unit.plan.virtual import VirtualCluster


@pytest.mark.parametrize("tensor", [1, 16], ids=["single-node", "multi-node"])
def test_both_pools_move_to_one_new_revision_and_some_revision_is_always_whole(tensor):
    sizes = {"parallelism": {"tensor": tensor}}
    cluster = VirtualCluster(nodes=[8] * 24, prefill={"replicas": 2} | sizes, decode={"replicas": 4} | sizes).ready()
    old = cluster.requested
    always_serves(cluster)
    cluster.edit(engine={"image": "v2"})
    cluster.ready()
    assert {pod.revision for pod in cluster.pods()} == {cluster.requested} != {old}
    assert cluster.asked(cluster.requested) == {"prefill": 2, "decode": 4}
    assert cluster.status.current_revision == cluster.status.update_revision == cluster.requested
    assert cluster.status.rollout is None


def test_a_change_of_counts_router_slo_budget_or_rollout_makes_no_revision():
    cluster = serving()
    before = uids(cluster)
    cluster.edit(decode={"replicas": 3}, router={"mode": "RoundRobin"}, slo={"ttft": "1s"}, gpu={"budget": 9})
    cluster.edit(rollout={"allowDowntime": True})
    cluster.ready()
    assert len(cluster.kinds("ControllerRevision")) == 1
    assert before < uids(cluster)


def test_with_spare_gpus_capacity_never_dips_and_each_revision_has_prefill_for_its_share():
    cluster = serving(4, 8)
    never_dips(cluster, prefill=4, decode=8)

    def in_proportion():
        for name in cluster.routable():
            prefill, decode = (len(cluster.pods(role, name, ready=True)) for role in ("prefill", "decode"))
            assert 2 * (prefill + 1) >= decode

    cluster.checks.append(in_proportion)
    cluster.edit(engine={"image": "v2"})
    cluster.ready()


def test_the_old_pair_stays_until_lagging_routers_can_route_to_the_new():
    cluster = serving(1, 1, lag=20)
    old = cluster.requested
    cluster.edit(engine={"image": "v2"})
    cluster.until(lambda: len(cluster.pods(revision=cluster.requested, ready=True)) == 2)
    cluster.run(15)
    assert cluster.asked(old) == {"prefill": 1, "decode": 1}
    assert not cluster.holds("Ready")
    always_serves(cluster)
    cluster.ready()


def test_a_leaving_revision_keeps_a_decode_until_its_prefill_has_drained():
    cluster = serving(1, 1, drain=60)
    old = cluster.requested

    def check():
        if any(run.pod.revision == old and run.pod.role == "prefill" for run in cluster.running.values()):
            assert cluster.pods("decode", old)

    cluster.checks.append(check)
    cluster.edit(engine={"image": "v2"})
    cluster.ready()


def test_growth_in_mid_rollout_lands_on_the_new_revision_and_shrinkage_on_the_old():
    cluster = serving(4, 4, rollout={"canary": {"duration": "10m"}})
    old = cluster.requested
    always_serves(cluster)
    cluster.edit(engine={"image": "v2"})
    cluster.until(lambda: cluster.status.rollout.canary_passed_time)
    cluster.edit(prefill={"replicas": 8}, decode={"replicas": 8})
    cluster.run(5)
    assert (cluster.asked(old), cluster.asked(cluster.requested)) == ({"prefill": 4, "decode": 4},) * 2
    cluster.edit(prefill={"replicas": 2}, decode={"replicas": 2})
    cluster.run(5)
    assert cluster.asked(old) == {"prefill": 2, "decode": 2}
    cluster.ready()


def test_the_canary_is_one_pair_and_is_held_for_its_duration():
    cluster = serving(4, 4, rollout={"canary": {"duration": "10m"}, "progressDeadline": "5m"})
    cluster.edit(engine={"image": "v2"})
    cluster.until(lambda: cluster.status.rollout.canary_passed_time)
    cluster.run(590)
    assert cluster.asked(cluster.requested) == {"prefill": 1, "decode": 1}
    assert cluster.condition("Ready").reason == "Canary" and not cluster.pods(keys.CANARY)
    cluster.ready()


@pytest.mark.parametrize(
    ("image", "reason", "said"),
    [
        ("crash", "CrashLoopBackOff", "out of memory"),
        ("hang", "ProgressDeadlineExceeded", "no progress for 5m"),
        ("babble", "CanaryFailed", "repeats one token"),
    ],
)
def test_a_bad_revision_is_rolled_back_and_not_retried(image, reason, said):
    cluster = serving(rollout={"progressDeadline": "5m"})
    good, before = cluster.requested, uids(cluster)
    never_dips(cluster, prefill=2, decode=2)
    cluster.edit(engine={"image": image})
    stalled = cluster.stalled()
    assert stalled.reason == reason and said in stalled.message
    cluster.run(60)
    assert uids(cluster) == before and cluster.gpus_held() == 4
    assert cluster.holds("Available") and cluster.status.current_revision == good

    cluster.edit(decode={"replicas": 3})
    cluster.run(600)
    assert cluster.asked(good)["decode"] == 3 and not cluster.asked(cluster.requested)
    cluster.annotate(keys.RETRY_ANNOTATION, "1")
    cluster.reconcile()  # It has the image pulled.
    cluster.reconcile()
    assert cluster.asked(cluster.requested) and not cluster.holds("Stalled")


def test_a_crashing_multi_node_revision_is_rolled_back():
    cluster = VirtualCluster(nodes=[8] * 4, decode={"parallelism": {"tensor": 16}}).ready()
    cluster.edit(engine={"image": "crash"})
    stalled = cluster.stalled()
    assert stalled.reason == "CrashLoopBackOff" and "out of memory" in stalled.message


def test_without_auto_rollback_the_bad_pods_stay_for_inspection():
    cluster = serving(rollout={"autoRollback": False})
    cluster.edit(engine={"image": "crash"})
    assert "autoRollback is off" in cluster.stalled().message
    cluster.run(600)
    assert cluster.asked(cluster.requested) == {"prefill": 1, "decode": 1}


def test_a_failed_change_of_layout_restores_the_old_counts_not_the_new():
    cluster = serving(2, 8)
    good = cluster.requested
    never_dips(cluster, prefill=2, decode=8)
    cluster.edit(engine={"image": "crash"}, prefill=None, decode={"replicas": 2, "parallelism": {"tensor": 4}})
    cluster.stalled()
    cluster.run(60)
    assert cluster.asked(good) == {"prefill": 2, "decode": 8}


def test_a_download_does_not_count_against_the_deadline():
    cluster = serving(1, 1, rollout={"progressDeadline": "2m"})
    cluster.edit(engine={"image": "large"})
    cluster.ready()
    assert not any(event.type == "Warning" for event in cluster.events)


def test_a_first_install_keeps_retrying():
    cluster = VirtualCluster(nodes=[], rollout={"progressDeadline": "5m"})
    assert cluster.stalled().reason == "ProgressDeadlineExceeded"
    assert cluster.asked(cluster.requested) == {"decode": 1}
    cluster.add_node(8)
    cluster.ready()
    assert not cluster.holds("Stalled")


def test_a_revert_in_mid_rollout_reuses_the_old_pods():
    cluster = serving(4, 4)
    old = cluster.requested
    never_dips(cluster, prefill=4, decode=4)
    cluster.edit(engine={"image": "v2"})
    cluster.until(lambda: cluster.asked(old) == {"prefill": 2, "decode": 2})
    left = uids(cluster, old)
    cluster.edit(engine={"image": None})
    cluster.ready()
    assert cluster.requested == old and left < uids(cluster)


def test_a_third_edit_in_mid_rollout_keeps_capacity():
    cluster = serving(4, 4)
    old = cluster.requested
    never_dips(cluster, prefill=4, decode=4)
    cluster.edit(engine={"image": "v2"})
    cluster.until(lambda: cluster.asked(old) == {"prefill": 2, "decode": 2})
    cluster.edit(engine={"image": "v3"})
    cluster.ready()
    assert {pod.revision for pod in cluster.pods()} == {cluster.requested}


def test_going_to_aggregated_and_back_is_a_rollout_like_any_other():
    cluster = serving()
    always_serves(cluster)
    cluster.edit(prefill=None)
    cluster.ready().run(10)
    assert {child.role for child in cluster.objects.values()} == {"", "router", "decode"}
    assert list(cluster.status.pools) == ["decode"]
    cluster.edit(prefill={})
    assert cluster.ready().asked(cluster.requested) == {"prefill": 1, "decode": 2}


def test_history_is_bounded_and_the_restart_annotation_replaces_the_workers():
    cluster = serving(1, 1)
    for turn in range(12):
        before = uids(cluster)
        cluster.annotate(keys.RESTART_ANNOTATION, str(turn))
        assert not before & uids(cluster.ready())
    cluster.run(10)
    assert len(cluster.kinds("ControllerRevision")) == 11


def test_a_new_served_name_draws_a_warning():
    cluster = serving()
    cluster.edit(model={"name": "org/other"})
    cluster.reconcile()
    assert any("from org/model to org/other" in warning for warning in cluster.status.warnings)
    assert any(event.type == "Warning" and "servedName" in event.message for event in cluster.events)


def test_growth_before_the_probe_lands_on_the_revision_that_is_known_to_work():
    cluster = serving()
    good = cluster.requested
    cluster.edit(engine={"image": "hang"})
    cluster.run(30)
    cluster.edit(prefill={"replicas": 8}, decode={"replicas": 8})
    cluster.run(60)
    assert len(cluster.pods(revision=good, ready=True)) == 16
    assert cluster.asked(cluster.requested) == {"prefill": 1, "decode": 1}


@pytest.mark.parametrize(("image", "outcome"), [("v2", "Ready"), ("hang", "Stalled")])
def test_a_pod_stuck_on_a_dead_node_is_reported_and_holds_up_nothing(image, outcome):
    cluster = serving(nodes=[1, 8], rollout={"progressDeadline": "3m"})
    cluster.lose_node(cluster.nodes[0].name)
    cluster.run(30)
    cluster.edit(engine={"image": image})
    cluster.until(lambda: cluster.holds(outcome), 600)
    assert any("stuck terminating on node" in warning for warning in cluster.status.warnings)


def test_a_failed_multi_node_revision_can_be_retried():
    cluster = VirtualCluster(nodes=[8] * 4, decode={"parallelism": {"tensor": 16}}).ready()
    cluster.edit(engine={"image": "crash"})
    cluster.stalled()
    cluster.run(60)
    cluster.annotate(keys.RETRY_ANNOTATION, "1")
    cluster.reconcile()  # It has the image pulled.
    cluster.reconcile()
    assert cluster.asked(cluster.requested) and not cluster.holds("Stalled")


def test_a_preempted_canary_gets_its_time_to_load_again():
    cluster = serving(1, 1, load=200, rollout={"progressDeadline": "5m"})
    cluster.edit(engine={"image": "v2"})
    cluster.run(150)
    for pod in cluster.pods(revision=cluster.requested):
        cluster.delete_pod(pod.name, at_once=True)
    cluster.ready()
    assert not any(event.type == "Warning" for event in cluster.events)


def test_an_outage_of_the_operator_fails_no_rollout():
    cluster = serving(1, 1, rollout={"progressDeadline": "2m"})
    cluster.edit(engine={"image": "v2"})
    cluster.run(5)
    cluster.now += 3600
    cluster.listening_since = cluster.now
    cluster.ready()
    assert not any(event.type == "Warning" for event in cluster.events)
