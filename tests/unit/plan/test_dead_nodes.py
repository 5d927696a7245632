"""Replicas on a node that has died, and on nodes that only look dead."""

from dataclasses import replace

import pytest

from tandem.api.site import DEAD_NODE_TAINTS, Site
from tandem.manifests import router
from tests.unit.plan.virtual import VirtualCluster
from tests.unit.workers.building import deployment, frozen, pod

UNREACHABLE, NOT_READY = DEAD_NODE_TAINTS


def fail(cluster, name, effect, key=UNREACHABLE):
    """Its pods are deleted and never end. Kubernetes adds NoExecute only if it trusts that the node is dead."""
    node = next(node for node in cluster.nodes if node.name == name)
    cluster.lose_node(name)
    cluster.nodes.append(replace(node, taints=({"key": key, "effect": "NoSchedule"}, {"key": key, "effect": effect})))


def full_budget():
    decode = {"replicas": 2, "parallelism": {"tensor": 16}}
    return VirtualCluster(nodes=[8] * 6, decode=decode, gpu={"budget": 32}).ready()


@pytest.mark.parametrize("key", DEAD_NODE_TAINTS)
def test_a_replica_that_spans_a_dead_node_is_replaced_under_a_full_budget(key):
    cluster = full_budget()
    before = {pod.group for pod in cluster.pods()}

    def live_pods_fit():
        assert sum(run.gpus for run in cluster.running.values() if run.pod.node not in cluster.dead) <= 32

    cluster.checks.append(live_pods_fit)
    fail(cluster, cluster.pods()[0].node, "NoExecute", key)
    cluster.until(lambda: {pod.group for pod in cluster.pods() if pod.node} - before, 30)
    cluster.run(120)
    assert len(cluster.pods(ready=True)) == 4 and cluster.holds("Ready")
    assert not [warning for warning in cluster.status.warnings if "stuck" in warning]


def test_a_node_that_kubernetes_does_not_trust_to_be_dead_keeps_its_share_of_the_budget():
    cluster = full_budget()
    fail(cluster, cluster.pods()[0].node, "NoSchedule")
    cluster.run(180)
    assert len(cluster.pods()) == 2
    assert any("stuck terminating" in warning for warning in cluster.status.warnings)


def test_pods_on_a_dead_node_do_not_keep_a_pool_from_growing_into_its_budget():
    cluster = VirtualCluster(nodes=[2, 8], decode={"replicas": 2}, gpu={"budget": 4}).ready()
    fail(cluster, cluster.nodes[0].name, "NoExecute")
    cluster.edit(decode={"replicas": 4})
    cluster.until(lambda: len(cluster.pods(ready=True)) == 4, 60)


def patience(spec):
    return {
        each["key"]: each.get("tolerationSeconds") for each in spec["tolerations"] if each["key"] in DEAD_NODE_TAINTS
    }


def test_workers_and_routers_leave_a_dead_node_soon_unless_their_template_says_otherwise():
    own = {"podTemplate": {"spec": {"tolerations": [{"key": UNREACHABLE, "operator": "Exists"}]}}}
    revision = frozen(prefill=own)
    made = deployment()
    routers = router.build_deployment(made.metadata, made.spec, Site(), "image", 1)["spec"]["template"]["spec"]
    assert patience(pod(revision)) == patience(routers) == {UNREACHABLE: 10, NOT_READY: 40}
    assert patience(pod(revision, "prefill")) == {UNREACHABLE: None, NOT_READY: 40}
