import pytest

from tandem.api.resource import InferenceDeployment
from tandem.api.status import Status
from tandem.cli.plan import report
from tests.unit.plan.rolling import uids
from tests.unit.plan.virtual import VirtualCluster

TRAFFIC = {"inputTokens": 2000, "outputTokens": 300, "requestsPerSecond": 60}


def started(**autoscaling):
    pool = {"autoscaling": {"maxReplicas": 32} | autoscaling}
    real = {"model": {"name": "Qwen/Qwen3-8B"}, "engine": {"name": "vllm"}, "gpu": {"type": "h100"}}
    slo = {"ttft": "1s", "itl": "20ms"}
    return VirtualCluster(
        **real, prefill=pool, decode=pool, slo=slo, workload=TRAFFIC, kvTransfer={"transport": "RDMA", "resources": {}}
    )


def counts(cluster):
    return cluster.asked(cluster.requested)


def needed(cluster):
    planned = report(InferenceDeployment.model_validate(cluster.body), None)
    return {role: pool["replicas"] for role, pool in planned["workload"]["pools"].items()}


@pytest.mark.parametrize("mode", ["Builtin", "External"])
def test_a_new_autoscaled_deployment_starts_at_the_size_that_plan_names(mode):
    cluster = started(mode=mode).ready()
    assert counts(cluster) == needed(cluster) and min(counts(cluster).values()) > 1


def test_the_first_size_keeps_to_the_bounds_and_status_says_that_it_is_too_small():
    cluster = started(maxReplicas=2)
    cluster.edit(workload={"requestsPerSecond": 600})
    assert counts(cluster.ready())["prefill"] == 2
    assert "spec.prefill.autoscaling.maxReplicas: 600 requests" in " ".join(cluster.status.warnings)
    cluster.edit(workload={"requestsPerSecond": 1})
    cluster.reconcile()
    assert not any("spec.workload" in each for each in cluster.status.warnings)


def test_one_that_was_created_suspended_starts_at_that_size_too():
    cluster = started()
    cluster.edit(suspend=True)
    cluster.run(60)
    cluster.edit(suspend=False)
    assert counts(cluster.ready()) == needed(cluster)


def test_after_the_start_the_counts_are_the_autoscalers_and_a_new_workload_restarts_nothing():
    cluster = started().ready()
    cluster.advise(prefill=1, decode=1)
    cluster.run(120)
    cluster.advise()
    before = uids(cluster)
    cluster.edit(workload={"inputTokens": 30000, "requestsPerSecond": 9})
    cluster.run(120)
    cluster.status = Status()
    cluster.run(120)
    assert uids(cluster) == before and counts(cluster) == {"prefill": 1, "decode": 1}


def test_one_request_does_not_wake_the_whole_fleet():
    cluster = started(minReplicas=0).ready()
    cluster.idle = True
    cluster.run(1200)
    assert not counts(cluster)
    cluster.idle, cluster.demand = False, True
    cluster.run(60)
    assert counts(cluster) == {"prefill": 1, "decode": 1}
