"""Rollouts on full nodes, where pods wait for a claim and not for a resource."""

from dataclasses import replace

import pytest

from tandem.api import keys
from tandem.plan.observed import Diagnosis
from tests.unit.plan.virtual import VirtualCluster


class OneClaimANode(VirtualCluster):
    """Every worker takes a node: its only GPU, or its one NVLink channel."""

    def add_node(self, gpus, **labels):
        super().add_node(gpus, **labels, **{keys.CLIQUE_LABEL: "a"})
        self.nodes[-1].allocatable[f"{keys.DEVICE_CLASS_PREFIX}gpu.nvidia.com"] = gpus

    def _schedule(self, run):
        if not run.spec.get("resourceClaims"):
            super()._schedule(run)
            return
        taken = {other.pod.node for other in self.running.values() if other.gpus or other.spec.get("resourceClaims")}
        if free := [node.name for node in self.nodes if node.name not in taken]:
            run.pod, run.started = replace(run.pod, node=free[0], diagnosis=None), self.now
        else:
            run.pod = replace(run.pod, diagnosis=Diagnosis("Unschedulable", "cannot allocate all claims"))


def rolls_out(cluster, **edit):
    cluster.ready()
    first = cluster.status.current_revision
    cluster.edit(**edit)
    cluster.until(lambda: cluster.status.current_revision != first)
    return cluster.holds("Available")


def test_the_device_plugins_replicas_make_room_for_those_by_dra():
    cluster = OneClaimANode(nodes=[1] * 6, prefill={"replicas": 3}, decode={"replicas": 3})
    assert rolls_out(cluster, gpu={"deviceClassName": "gpu.nvidia.com"})


@pytest.mark.parametrize(("before", "after"), [(1, 4), (4, 1)])
def test_in_a_full_rack_a_replica_frees_its_whole_node(before, after):
    def pools(tensor):
        return {role: {"replicas": 3, "parallelism": {"tensor": tensor}} for role in ("prefill", "decode")}

    cluster = OneClaimANode(nodes=[4] * 6, gpu={"perNode": 4}, kvTransfer={"transport": "NVLink"}, **pools(before))
    assert rolls_out(cluster, **pools(after))
