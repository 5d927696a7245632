from dataclasses import replace

import pytest

from tandem.api import keys
from tandem.api.status import Status
from tests.unit.plan.rolling import uids
from tests.unit.plan.virtual import VirtualCluster


def allowance(cluster, role):
    return cluster.bodies["PodDisruptionBudget", f"chat-{role}"]["spec"]["maxUnavailable"]


def test_ten_idle_minutes_bring_no_write_and_no_event():
    cluster = VirtualCluster(prefill={}).ready()
    before = cluster.writes, len(cluster.events)
    cluster.run(600)
    assert (cluster.writes, len(cluster.events)) == before


@pytest.mark.parametrize(
    "change", [{"engine": {"image": "v2"}}, {"decode": {"replicas": 2}}, {"router": {"mode": "Random"}}], ids=str
)
def test_the_first_status_of_a_new_generation_is_not_ready(change):
    cluster = VirtualCluster().ready()
    cluster.edit(**change)
    cluster.reconcile(dies_after=1)
    assert cluster.status.observed_generation == 2
    assert not cluster.holds("Ready") and cluster.holds("Reconciling") and cluster.holds("Available")
    assert not cluster.ready().holds("Reconciling")


def test_ready_follows_a_crash_and_the_recovery():
    cluster = VirtualCluster().ready()
    cluster.crash_pod(cluster.pods()[0].name)
    cluster.reconcile()
    assert not cluster.holds("Ready") and not cluster.holds("Available")
    assert cluster.events[-1].reason == "Unavailable"
    assert cluster.ready().events[-1].reason == "Ready"


def test_a_crashing_first_install_is_stalled_with_the_pods_words_and_can_be_fixed():
    cluster = VirtualCluster(nodes=[1], engine={"image": "crash"})
    assert "out of memory" in cluster.stalled().message
    cluster.edit(engine={"image": "v2"})
    cluster.until(lambda: cluster.holds("Ready"), 120)


def test_a_refused_spec_leaves_what_serves_exactly_as_it_is():
    cluster = VirtualCluster(decode={"replicas": 4}).ready()
    before = uids(cluster)
    cluster.edit(decode={"replicas": 1, "extraArgs": ["--model-path", "other"]})
    assert "spec.decode.extraArgs" in cluster.stalled().message
    cluster.run(60)
    assert uids(cluster) == before and cluster.holds("Available")


def test_refused_router_arguments_keep_the_routers_and_let_the_workers_scale():
    cluster = VirtualCluster(nodes=[8] * 4, decode={"replicas": 2, "parallelism": {"tensor": 16}}).ready()
    routers = cluster.pods(keys.ROUTER)
    cluster.edit(router={"extraArgs": ["--router-m=random"]}, decode={"replicas": 1})
    assert "set spec.router.mode" in cluster.stalled().message
    cluster.run(30)
    assert cluster.pods(keys.ROUTER) == routers and cluster.gpus_held() == 16


def test_suspend_frees_every_gpu_and_resume_brings_the_same_revision_back():
    cluster = VirtualCluster(prefill={"replicas": 2}).ready()
    cluster.edit(suspend=True)
    cluster.until(lambda: cluster.gpus_held() == 0)
    assert cluster.condition("Ready").reason == "Suspended" and not cluster.holds("Reconciling")
    cluster.edit(suspend=None)
    assert cluster.ready().gpus_held() == 3 and len(cluster.kinds("ControllerRevision")) == 1


def test_paused_changes_nothing_and_stops_the_deadline():
    cluster = VirtualCluster(load=200, rollout={"progressDeadline": "5m"}).ready()
    cluster.edit(engine={"image": "v2"})
    cluster.run(10)
    cluster.edit(paused=True, decode={"replicas": 3})
    bodies = dict(cluster.bodies)
    cluster.run(600)
    assert cluster.bodies == bodies and cluster.condition("Ready").reason == "Paused"
    cluster.edit(paused=None)
    assert cluster.ready().status.current_revision == cluster.requested


def test_a_disruption_budget_opens_when_a_pod_stays_pending():
    cluster = VirtualCluster(nodes=[2], decode={"replicas": 3})
    cluster.run(590)
    assert allowance(cluster, "decode") == 1
    cluster.run(20)
    assert allowance(cluster, "decode") == 2


def test_a_disruption_budget_waits_for_a_slow_load():
    cluster = VirtualCluster(load=2400, decode={"replicas": 2})
    cluster.run(900)
    assert allowance(cluster, "decode") == 1


@pytest.mark.parametrize("fault", ["evicted", "replaced unseen", "crashed"])
def test_a_multi_node_replica_restarts_as_a_whole_and_is_not_ready_in_part(fault):
    cluster = VirtualCluster(nodes=[8] * 4, decode={"replicas": 2, "parallelism": {"tensor": 16}}).ready()
    victim = cluster.pods()[1]
    hit = {pod.uid for pod in cluster.pods() if pod.group == victim.group}
    spared = uids(cluster) - hit
    if fault == "crashed":
        cluster.crash_pod(victim.name)
    else:
        cluster.delete_pod(victim.name, at_once=fault == "replaced unseen")
    if fault == "replaced unseen":
        for _ in range(10):
            cluster.tick()
    cluster.reconcile()
    assert cluster.status.pools["decode"].ready_replicas == 1

    def old_and_new_members_never_meet():
        members = {run.pod.uid for run in cluster.running.values() if run.pod.group == victim.group}
        assert fault == "replaced unseen" or members <= hit or not members & hit

    cluster.checks.append(old_and_new_members_never_meet)
    cluster.ready()
    assert spared < uids(cluster) and not hit & uids(cluster) and len(uids(cluster)) == 4


def test_no_worker_starts_before_the_cache_job_has_succeeded():
    cluster = VirtualCluster(model={"cache": {"claimName": "models"}})
    cluster.run(30)
    assert cluster.condition("Ready").reason == "Downloading" and not cluster.pods()
    (job,) = cluster.kinds("Job")
    cluster.objects["Job", job.name] = replace(job, failed_at=cluster.now, failure="the hub answered 403")
    stalled = cluster.stalled()
    assert stalled.reason == "DownloadFailed" and "403" in stalled.message
    cluster.until(lambda: not cluster.holds("Stalled"), 330)
    cluster.run(5)
    cluster.objects["Job", job.name] = replace(job, succeeded=True)
    cluster.ready().run(5)
    assert not cluster.kinds("Job")


def test_a_multi_node_replica_on_a_dead_node_is_replaced_elsewhere():
    cluster = VirtualCluster(nodes=[8] * 4, decode={"parallelism": {"tensor": 16}}).ready()
    before = uids(cluster)
    cluster.lose_node(cluster.pods()[1].node)
    cluster.run(60)
    assert cluster.holds("Ready") and not before & uids(cluster)


def test_pausing_and_reverting_in_one_edit_after_a_rollback_is_reported():
    cluster = VirtualCluster().ready()
    cluster.edit(engine={"image": "crash"})
    cluster.stalled()
    cluster.run(60)
    cluster.edit(engine={"image": None}, paused=True)
    cluster.reconcile()
    assert cluster.holds("Available")


@pytest.mark.parametrize(
    "change",
    [
        {"decode": {"replicas": 1, "extraArgs": ["--model-path", "other"]}},
        {"decode": {"replicas": 4, "parallelism": {"tensor": 4}}, "engine": {"image": "crash"}},
    ],
    ids=["refused", "failed"],
)
def test_a_bad_edit_while_suspended_resumes_the_good_revision_at_its_size(change):
    cluster = VirtualCluster(decode={"replicas": 8}, drain=0).ready()
    good = cluster.requested
    cluster.edit(suspend=True)
    cluster.run(30)
    cluster.edit(**change)
    cluster.run(10)
    cluster.edit(suspend=None)
    cluster.run(120)
    assert cluster.asked(good) == {"decode": 8}


@pytest.mark.parametrize("image", ["crash", "babble"])
def test_a_restore_without_status_or_pods_still_knows_the_good_revision(image):
    cluster = VirtualCluster().ready()
    good = cluster.requested
    cluster.edit(engine={"image": image})
    cluster.stalled()
    cluster.run(60)
    cluster.status, cluster.running = Status(), {}
    cluster.stalled()
    cluster.run(60)
    assert cluster.routable() == {good} and cluster.status.current_revision == good


def test_a_paused_deployment_is_not_ready_without_its_service():
    cluster = VirtualCluster().ready()
    cluster.edit(paused=True)
    cluster.reconcile()
    assert cluster.holds("Ready")
    del cluster.objects["Service", "chat"]
    cluster.reconcile()
    assert not cluster.holds("Ready") and "Service is missing" in cluster.condition("Ready").message
