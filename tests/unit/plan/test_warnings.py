"""Warnings come and go with their cause, also under a revision that stays the same."""

import pytest

from tandem.cli.plan import report
from tandem.cli.render import render
from tandem.plan.live_warnings import spec_warnings
from tests.unit.plan.rolling import serving, uids
from tests.unit.plan.virtual import VirtualCluster
from tests.unit.workers.building import deployment, frozen, node

REAL = {"model": {"name": "Qwen/Qwen3-32B", "revision": "a" * 40}, "engine": {"name": "vllm"}, "gpu": {"type": "h200"}}
RDMA = {"transport": "RDMA", "resources": {"rdma/ib": 1}, "topologyKey": "fabric"}
H200 = {"nvidia.com/gpu.product": "NVIDIA-H200"}


def said(cluster):
    cluster.reconcile()
    return " ".join(cluster.status.warnings)


def test_the_budget_warning_follows_the_budget():
    cluster = serving(gpu={"budget": 2})
    before = uids(cluster)
    assert "with 2 some will not start" in said(cluster)
    cluster.edit(gpu={"budget": 64})
    assert said(cluster) == "" and before <= uids(cluster.ready())
    cluster.edit(gpu={"budget": 3})
    assert "need 4 GPUs, so with 3 some will not start" in said(cluster)


def test_the_node_warnings_follow_the_nodes_and_the_replicas():
    cluster = VirtualCluster(nodes=[], decode={"parallelism": {"tensor": 4}}, **REAL)
    cluster.add_node(8, **{"nvidia.com/gpu.product": "NVIDIA-L4"})
    assert "no node offers h200" in said(cluster)
    cluster.add_node(2, **H200)
    assert "room for 0 of 1 replicas of 1 x 4" in said(cluster)
    cluster.add_node(8, **H200)
    assert said(cluster) == ""
    cluster.edit(decode={"replicas": 3})
    assert "room for 2 of 3" in said(cluster)
    cluster.edit(suspend=True)
    assert said(cluster) == ""


def test_the_fabric_warnings_follow_the_nodes():
    spec, revision = deployment(kvTransfer=RDMA).spec, frozen(kvTransfer=RDMA, nodes=[node()])
    nic, label = spec_warnings(spec, revision, [node()])
    assert "no node offers 1 of rdma/ib" in nic and "no node has the label fabric" in label
    assert not list(spec_warnings(spec, revision, [node(labels={"fabric": "a"}, **{"rdma/ib": 8})]))


@pytest.mark.parametrize("slo", [None, {"itl": "1s"}])
def test_the_warning_about_an_slo_goes_with_it(slo):
    cluster = VirtualCluster(decode={"parallelism": {"tensor": 1}}, slo={"itl": "1ms"}, **REAL)
    assert "estimated to miss it" in said(cluster)
    cluster.edit(slo=slo)
    assert said(cluster) == ""


def test_what_the_release_froze_about_capacity_is_not_repeated():
    lasting = "spec.decode.parallelism.data: a dense model gains nothing from data ranks; more replicas do the same"
    stored = (
        "spec.gpu.budget: the least replicas need 4 GPUs, so with 2 some will not start",
        "spec.decode.gpu.type: no node offers h200 GPUs yet; pods will be Pending until one joins, taken to have 8 "
        "GPUs (spec.gpu.perNode)",
        "spec.decode: the nodes have room for 0 of 1 replicas of 1 x 2 GPUs; the rest will be Pending until more "
        "nodes join",
        "spec.kvTransfer.resources: no node offers 1 of rdma/ib; pods wait until one does",
        "spec.kvTransfer.topologyKey: no node has the label fabric; pods wait for one",
        "spec.slo.itl: the decode pool is estimated to miss it; relax it, or use more or faster GPUs",
        lasting,
    )
    revision = frozen().model_copy(update={"warnings": stored})
    assert list(spec_warnings(deployment().spec, revision, [node()])) == [lasting]
    assert list(spec_warnings(deployment(slo={"itl": "1ms"}).spec, revision, [node()])) == list(stored[-2:])


def test_plan_and_render_warn_of_the_budget_and_not_of_nodes():
    tight = deployment(gpu={"budget": 3}, decode={"replicas": 2})
    warning = "spec.gpu.budget: the least replicas need 5 GPUs, so with 3 some will not start"
    assert report(tight, None)["warnings"] == list(render(tight)[1]) == [warning]
