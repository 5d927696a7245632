from dataclasses import replace

import pytest

from tandem.api import keys
from tandem.api.status import Learned, Status
from tandem.autoscaling.gpu_budget import fit
from tandem.autoscaling.policy import Recommendation
from tests.unit.plan.rolling import uids
from tests.unit.plan.virtual import VirtualCluster


def scaled(least=1, **more):
    pool = {"autoscaling": {"minReplicas": least, "maxReplicas": 8}}
    return VirtualCluster(prefill=pool, decode=pool, **more).ready()


def test_a_decision_leaves_its_reason_in_status_and_an_event_and_ready_stays_true():
    cluster = scaled()
    cluster.advise(prefill=4)
    cluster.reconcile()
    scale = cluster.status.pools["prefill"].last_scale
    assert (scale.previous, scale.to, scale.reason, scale.message) == (1, 4, "QueueDepth", "9 waiting")
    assert cluster.events[-1] == ("Normal", "ScaledUp", "prefill from 1 to 4 (QueueDepth): 9 waiting")
    assert cluster.holds("Ready") and cluster.asked(cluster.requested)["prefill"] == 4


def test_the_count_outlives_the_operator_and_even_the_status():
    cluster = scaled()
    cluster.advise(prefill=4)
    cluster.run(60)
    cluster.advise()
    writes = cluster.writes
    cluster.run(600)
    assert cluster.writes == writes
    cluster.status = Status()
    cluster.reconcile()
    assert cluster.status.pools["prefill"].desired_replicas == 4 and cluster.holds("Ready")
    assert cluster.writes == writes + 1


def test_what_was_learned_stays_in_status_until_the_replicas_change_size():
    pool = {"autoscaling": {"maxReplicas": 8}, "parallelism": {"tensor": 1}}
    cluster, learned = VirtualCluster(engine={"name": "vllm"}, decode=pool).ready(), Learned(spare_replicas=1.5)
    cluster.recommendations = {"decode": Recommendation(1, "Load", "", learned)}
    cluster.reconcile()
    cluster.advise()
    cluster.run(60)
    assert cluster.status.pools["decode"].learned == learned
    cluster.edit(decode=pool | {"parallelism": {"tensor": 2}})
    cluster.until(lambda: cluster.status.pools["decode"].gpus_per_replica == 2)
    assert cluster.status.pools["decode"].learned is None


def test_the_observed_start_up_time_is_recorded():
    assert scaled(load=120).status.pools["decode"].startup_seconds == 125


def test_a_binding_budget_goes_to_the_needier_pool_and_status_says_so():
    cluster = scaled(gpu={"budget": 6})
    cluster.advise(prefill=8, decode=4)
    cluster.run(60)
    assert cluster.asked(cluster.requested) == {"prefill": 4, "decode": 2}
    assert cluster.status.pools["prefill"].last_scale.reason == "BudgetLimited"
    assert "prefill wants 8 replicas and gets 4" in " ".join(cluster.status.warnings)


def test_floors_are_served_before_wishes():
    gpus = {"prefill": 1, "decode": 2}
    wanted, floors = {"prefill": 9, "decode": 3}, {"prefill": 1, "decode": 3}
    for recent in ({}, {"prefill": 3}):
        assert fit(wanted, floors, gpus, 8, recent) == {"prefill": 2, "decode": 3}


def test_a_close_call_moves_a_replica_only_once_it_has_served_a_while_and_a_clear_one_at_once():
    cluster = scaled(gpu={"budget": 9}, load=120)
    cluster.advise(prefill=6, decode=5)
    cluster.run(200)
    cluster.advise(prefill=5, decode=6)
    cluster.run(200)
    assert cluster.asked(cluster.requested) == {"prefill": 5, "decode": 4}
    cluster.run(400)
    assert cluster.asked(cluster.requested) == {"prefill": 4, "decode": 5}

    cluster.advise(prefill=8, decode=4)
    cluster.run(30)
    assert cluster.asked(cluster.requested) == {"prefill": 6, "decode": 3}


def test_gpus_move_between_pools_only_once_the_leaving_pods_are_gone():
    cluster = scaled(gpu={"budget": 6}, drain=120)
    cluster.advise(prefill=5, decode=1)
    cluster.run(60)
    held = []
    cluster.checks.append(lambda: held.append(cluster.gpus_held()))
    cluster.advise(prefill=1, decode=5)
    for _ in range(50):
        cluster.reconcile(dies_after=1)
        cluster.tick()
    assert max(held) == 6 and cluster.asked(cluster.requested) == {"prefill": 1, "decode": 5}


def test_a_budget_below_one_pair_stalls_and_keeps_serving():
    cluster = scaled(least=2)
    before = uids(cluster)
    cluster.edit(gpu={"budget": 1})
    assert cluster.stalled().reason == "BudgetTooSmall" and cluster.holds("Available")
    cluster.advise(prefill=4, decode=4)
    cluster.run(120)
    assert len(before) == 4 and uids(cluster) == before


def test_unschedulable_replicas_freeze_nothing_and_go_first():
    pool = {"autoscaling": {"maxReplicas": 8}, "parallelism": {"tensor": 16}}
    cluster = VirtualCluster(nodes=[8] * 4, decode=pool).ready()
    cluster.advise(decode=4)
    cluster.run(60)
    running = {pod.uid for pod in cluster.pods(ready=True)}
    assert len(running) == 4 and len(cluster.pods()) == 8
    cluster.advise(decode=2)
    cluster.reconcile()
    assert uids(cluster) == running


def test_a_new_layout_keeps_an_autoscaled_pools_gpus_not_its_count():
    cluster = scaled()
    cluster.advise(decode=8)
    cluster.run(30)
    cluster.edit(decode={"parallelism": {"tensor": 4}})
    cluster.reconcile()
    assert cluster.status.pools["decode"].desired_replicas == 2


def test_an_external_count_is_followed_within_bounds():
    cluster = VirtualCluster(decode={"autoscaling": {"mode": "External", "minReplicas": 2, "maxReplicas": 5}}).ready()
    key = keys.SCALE_KIND, "chat-decode"
    for wanted, granted in [(4, 4), (9, 5), (0, 2)]:
        cluster.objects[key] = replace(cluster.objects[key], wanted=wanted)
        cluster.reconcile()
        assert cluster.asked(cluster.requested) == {"decode": granted}


def service_target(cluster):
    return cluster.objects["Service", "chat"].selects


def something_always_answers(cluster):
    def check():
        assert cluster.pods(service_target(cluster), ready=True), "the Service selects no ready pod"
        routers = [run for run in cluster.running.values() if run.pod.role == keys.ROUTER]
        assert cluster.routable() or not routers or cluster.status.sleep == "Waking", "a router has no workers"

    cluster.checks.append(check)


def test_both_pools_sleep_behind_the_activator_and_one_request_wakes_both():
    cluster = scaled(least=0)
    something_always_answers(cluster)
    cluster.idle = True
    cluster.until(lambda: cluster.gpus_held() == 0)
    assert cluster.holds("Ready") and cluster.condition("Ready").reason == "Sleeping" and cluster.holds("Available")

    cluster.idle, cluster.demand = False, True
    cluster.reconcile()
    assert cluster.asked(cluster.requested) == {"prefill": 1, "decode": 1} and cluster.holds("Ready")
    cluster.until(lambda: cluster.status.sleep is None)
    assert service_target(cluster) == keys.ROUTER and not cluster.pods(keys.ACTIVATOR)


def test_a_request_while_falling_asleep_keeps_the_workers():
    cluster = scaled(least=0)
    before = uids(cluster)
    something_always_answers(cluster)
    cluster.idle = True
    cluster.until(lambda: service_target(cluster) == keys.ACTIVATOR)
    cluster.reconcile()
    cluster.idle, cluster.demand = False, True
    cluster.until(lambda: cluster.status.sleep is None)
    assert uids(cluster) == before


def test_an_edit_while_asleep_is_proved_before_it_counts_as_rolled_out():
    cluster = scaled(least=0)
    good = cluster.requested
    cluster.idle = True
    cluster.until(lambda: cluster.gpus_held() == 0)
    cluster.idle = False
    cluster.edit(engine={"image": "crash"})
    assert cluster.stalled().reason == "CrashLoopBackOff"
    cluster.until(lambda: cluster.routable() == {good})


def test_a_wake_that_finds_no_gpus_stops_being_ready():
    cluster = scaled(least=0, nodes=[2], rollout={"capacityWait": "1m"})
    cluster.idle = True
    cluster.until(lambda: cluster.gpus_held() == 0)
    cluster.others, cluster.idle, cluster.demand = {cluster.nodes[0].name: 2}, False, True
    cluster.run(30)
    assert cluster.holds("Ready") and cluster.condition("Ready").reason == "Waking"
    cluster.run(40)
    assert not cluster.holds("Available") and "Insufficient nvidia.com/gpu" in cluster.condition("Ready").message
    assert not cluster.holds("Ready")


def test_losing_the_status_wakes_nothing():
    cluster = scaled(least=0)
    cluster.idle = True
    cluster.until(lambda: cluster.gpus_held() == 0)
    cluster.status, cluster.idle = Status(), False
    cluster.run(30)
    assert cluster.gpus_held() == 0 and cluster.condition("Ready").reason == "Sleeping"


def test_a_deployment_that_is_paused_in_its_sleep_does_not_claim_to_answer():
    cluster = scaled(least=0)
    cluster.idle = True
    cluster.until(lambda: cluster.gpus_held() == 0)
    cluster.edit(paused=True)
    cluster.reconcile()
    assert not cluster.holds("Ready") and not cluster.holds("Available")
    assert cluster.condition("Ready").message == "spec.paused is true, and no request can wake the sleeping workers"


@pytest.mark.parametrize("mistake", [{"engine": {"image": "crash"}}, {"decode": {"extraArgs": ["--model-name=x"]}}])
def test_an_external_autoscaler_keeps_its_target_for_as_long_as_the_pool_serves(mistake):
    cluster = VirtualCluster(prefill={"autoscaling": {"mode": "External", "maxReplicas": 4}}).ready()
    (target,) = cluster.kinds("InferencePoolScale")
    cluster.edit(prefill=None, **mistake)
    cluster.stalled()
    cluster.run(600)
    assert cluster.pods("prefill", ready=True) and cluster.kinds("InferencePoolScale") == [target]
    cluster.edit(engine={"image": "v2"}, decode={"extraArgs": None})
    cluster.ready().run(30)
    assert not cluster.kinds("InferencePoolScale")
