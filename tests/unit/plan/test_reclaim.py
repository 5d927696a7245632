"""Rollouts when the cluster or the budget has no GPU to spare."""

import pytest

from tests.unit.plan.rolling import always_serves, never_dips, serving, uids
from tests.unit.plan.virtual import VirtualCluster


def test_a_full_cluster_waits_for_nodes_then_frees_one_pair_at_a_time():
    cluster = serving(3, 3, nodes=[6])
    old = cluster.requested
    never_dips(cluster, prefill=2, decode=2)
    cluster.edit(engine={"image": "v2"})
    cluster.run(590)
    assert cluster.asked(old) == {"prefill": 3, "decode": 3}
    started = cluster.now
    cluster.ready()
    assert cluster.now - started < 600, "only the first step waits for new nodes"


def test_nodes_that_boot_within_the_wait_cost_no_capacity():
    cluster = serving(nodes=[4])
    never_dips(cluster, prefill=2, decode=2)
    cluster.edit(engine={"image": "v2"})
    cluster.run(300)
    cluster.add_node(4)
    cluster.ready()


def test_a_single_pair_on_a_full_cluster_says_so_and_waits_unless_downtime_is_allowed():
    cluster = serving(1, 1, nodes=[2], rollout={"progressDeadline": "15m"})
    before = uids(cluster)
    cluster.edit(engine={"image": "v2"})
    stalled = cluster.stalled()
    assert stalled.reason == "NoSpareCapacity" and "allowDowntime" in stalled.message
    cluster.run(1000)
    assert before < uids(cluster) and cluster.condition("Stalled").reason == "NoSpareCapacity"
    cluster.edit(rollout={"allowDowntime": True})
    cluster.ready()
    assert not before & uids(cluster)


def test_a_full_budget_frees_old_replicas_without_waiting():
    cluster = serving(gpu={"budget": 4})
    always_serves(cluster)
    peak = []
    cluster.checks.append(lambda: peak.append(cluster.gpus_held()))
    started = cluster.now
    cluster.edit(engine={"image": "v2"})
    cluster.ready()
    assert max(peak) == 4 and cluster.now - started < 300


def test_gpus_freed_in_vain_are_given_back():
    cluster = VirtualCluster(nodes=[4] * 4, prefill={"replicas": 6}, decode={"replicas": 6})
    cluster.others = {node.name: 1 for node in cluster.nodes}
    old = cluster.ready().requested
    never_dips(cluster, prefill=3, decode=3)
    cluster.edit(decode={"replicas": 1, "parallelism": {"tensor": 4}})
    assert cluster.stalled().reason == "InsufficientCapacity"
    cluster.run(60)
    assert len(cluster.pods(revision=old, ready=True)) == 11, "all but the GPU that the new prefill took"
    cluster.checks.clear()
    cluster.add_node(8)
    cluster.ready()


def test_only_gpus_that_the_new_pods_could_use_are_freed():
    cluster = serving(nodes=[4])
    cluster.add_node(0, pool="new")
    cluster.add_node(1, pool="new")
    never_dips(cluster, prefill=2, decode=2)
    cluster.edit(workers={"podTemplate": {"spec": {"nodeSelector": {"pool": "new"}}}})
    assert cluster.stalled().reason == "NoSpareCapacity"


@pytest.mark.parametrize("budget", [None, 4])
def test_pods_pending_for_a_bad_selector_never_cost_capacity(budget):
    cluster = serving(nodes=[4], gpu={"budget": budget}, rollout={"progressDeadline": "15m"})
    never_dips(cluster, prefill=2, decode=2)
    cluster.edit(workers={"podTemplate": {"spec": {"nodeSelector": {"pool": "misspelt"}}}})
    assert "selector" in cluster.stalled().message


def test_a_rollback_on_a_full_cluster_takes_its_gpus_back():
    cluster = serving(nodes=[4])
    good = cluster.requested
    always_serves(cluster)
    cluster.edit(engine={"image": "crash"})
    cluster.stalled()
    cluster.run(120)
    assert len(cluster.pods(revision=good, ready=True)) == 4


def test_old_replicas_that_never_had_a_node_do_not_count_as_freed():
    cluster = serving(nodes=[4], rollout={"capacityWait": "30s"})
    always_serves(cluster)
    cluster.edit(decode={"replicas": 5})
    cluster.run(10)
    cluster.edit(engine={"image": "v2"})
    cluster.until(lambda: cluster.status.current_revision == cluster.requested, 600)
    assert not any(event.type == "Warning" for event in cluster.events)


def test_under_a_full_budget_a_node_may_still_boot_for_the_new_pair():
    cluster = serving(nodes=[4], gpu={"budget": 4})
    cluster.edit(engine={"image": "v2"})
    cluster.reconcile()
    cluster.others = {cluster.nodes[0].name: 2}
    cluster.run(300)
    cluster.add_node(4)
    cluster.until(lambda: cluster.holds("Ready"), 300)


def test_a_rollback_that_cannot_get_its_gpus_back_says_so():
    cluster = serving(1, 1, nodes=[2], rollout={"allowDowntime": True, "capacityWait": "0s"})
    cluster.edit(engine={"image": "crash"})
    cluster.stalled()
    cluster.others = {cluster.nodes[0].name: 2}
    cluster.run(60)
    message = cluster.condition("Stalled").message
    assert "does not serve yet" in message and "Insufficient nvidia.com/gpu" in message


def test_pods_that_ask_for_more_memory_than_any_node_has_never_cost_capacity():
    cluster = serving(nodes=[4], gpu={"budget": 4})
    never_dips(cluster, prefill=2, decode=2)
    main = {"name": "main", "resources": {"requests": {"memory": "3Ti"}}}
    cluster.edit(workers={"podTemplate": {"spec": {"containers": [main]}}})
    assert "no node could run them even if empty" in cluster.stalled().message


def test_under_a_full_budget_a_missing_claim_costs_no_capacity_and_the_rollout_goes_on_once_it_exists():
    cluster = serving(gpu={"budget": 4})
    never_dips(cluster, prefill=2, decode=2)
    cluster.edit(model={"source": {"persistentVolumeClaim": {"claimName": "weights"}}})
    stalled = cluster.stalled()
    assert (stalled.reason, "PersistentVolumeClaim weights" in stalled.message) == ("ClaimNotFound", True)
    cluster.run(600)

    cluster.checks.clear()
    always_serves(cluster)
    cluster.claims.add("weights")
    assert cluster.ready().asked(cluster.requested) == {"prefill": 2, "decode": 2}


@pytest.mark.parametrize("budget", [None, 4])
def test_gpus_freed_for_one_edit_go_back_when_the_next_cannot_be_placed(budget):
    cluster = serving(nodes=[4], gpu={"budget": budget}, rollout={"capacityWait": "10s"})
    good = cluster.requested
    cluster.edit(engine={"image": "hang"})
    cluster.until(lambda: sum(bool(pod.node) for pod in cluster.pods(revision=cluster.requested)) == 2)
    cluster.edit(decode={"podTemplate": {"spec": {"nodeSelector": {"pool": "misspelt"}}}})
    cluster.until(lambda: len(cluster.pods(revision=good, ready=True)) == 4, seconds=120)
    never_dips(cluster, prefill=2, decode=2)
    cluster.run(600)


def test_gpus_that_are_freed_for_the_canary_do_not_go_to_an_old_pool_that_grows():
    cluster = serving(prefill=8, decode=2, gpu={"budget": 20})
    cluster.edit(decode={"parallelism": {"tensor": 4}})
    cluster.ready().edit(engine={"image": "v2"}, prefill={"replicas": 4}, decode={"replicas": 4})
    cluster.until(lambda: cluster.holds("Ready") or cluster.holds("Stalled"))
    assert cluster.holds("Ready"), cluster.condition("Stalled")
