"""Pods that a scheduling gate keeps from the scheduler."""

from dataclasses import replace

import pytest

from tandem.plan.observed import summarise
from tests.unit.plan.rolling import always_serves, uids
from tests.unit.plan.virtual import VirtualCluster

KUEUE = "kueue.x-k8s.io/admission"


class GatedCluster(VirtualCluster):
    """Holds the workers that would pass `quota` GPUs behind a gate."""

    def __init__(self, gate, quota):
        super().__init__(prefill={"replicas": 2}, decode={"replicas": 2})
        self.gate, self.quota = gate, quota

    def _schedule(self, run):
        if run.gpus + sum(other.gpus for other in self.running.values() if other.pod.node) <= self.quota:
            return super()._schedule(run)
        status = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}]}
        body = {"kind": "Pod", "metadata": {"name": "p"}, "spec": {"schedulingGates": [{"name": self.gate}]}}
        run.pod = replace(run.pod, diagnosis=summarise(body | {"status": status}).diagnosis)
        return None


@pytest.mark.parametrize(
    ("gate", "said"), [(KUEUE, "Raise the quota"), ("example.com/audit", "gate example.com/audit")]
)
def test_a_gated_rollout_names_the_gate_at_once_and_costs_no_replica(gate, said):
    cluster = GatedCluster(gate, quota=4).ready()
    before = uids(cluster)
    cluster.edit(engine={"image": "v2"})
    cluster.run(30)
    assert said in cluster.condition("Ready").message and not cluster.holds("Stalled")
    message = cluster.stalled().message
    assert said in message and "Add nodes" not in message
    assert before <= uids(cluster)


def test_the_budget_that_the_message_advises_gets_the_rollout_through_a_full_quota():
    cluster = GatedCluster(KUEUE, quota=4).ready()
    always_serves(cluster)
    cluster.edit(engine={"image": "v2"})
    assert "spec.gpu.budget" in cluster.stalled().message
    cluster.edit(gpu={"budget": 4})
    assert cluster.ready().status.current_revision == cluster.requested
