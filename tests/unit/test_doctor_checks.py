import pytest

from tandem.api import crd
from tandem.api.units import timestamp
from tandem.cli import doctor_checks
from tandem.sandbox.nodes import StandInNode

NOW = 1_000_000


def pod(name="op", ready=True, namespace="ops", node="a", args=(), waiting=None):
    containers = [{"name": "c", "image": "tandem:1", "state": {"waiting": {"reason": waiting}}}]
    return {
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"nodeName": node, "containers": [{"args": list(args)}]},
        "status": {"conditions": [{"type": "Ready", "status": str(ready)}], "containerStatuses": containers},
    }


def lease(age):
    return {"spec": {"holderIdentity": "op", "renewTime": timestamp(NOW - age), "leaseDurationSeconds": 15}}


def node(name="a", **settings):
    return StandInNode(name, **settings).body()


@pytest.mark.parametrize(
    ("pods", "leases", "level", "said"),
    [
        ([pod()], [lease(3)], "ok", "1 of 1 pods ready in ops; op leads"),
        ([], [lease(3)], "ok", "op leads"),
        ([pod()], None, "ok", "1 of 1"),
        ([pod(args=["--no-leader-elect"])], [], "ok", "1 of 1"),
        ([pod(), pod("two", ready=False)], [lease(3)], "warn", "two: not ready"),
        ([pod(ready=False, waiting="ImagePullBackOff")], [], "fail", "image tandem:1 cannot be pulled"),
        ([pod()], [lease(16)], "fail", "none holds the Lease"),
        ([], [lease(16)], "fail", "none is running"),
        (None, None, "skip", "you may not list"),
    ],
)
def test_the_operator_fails_the_check_only_when_none_can_be_working(pods, leases, level, said):
    finding = doctor_checks.operator(pods, leases, "ops", NOW)
    assert (finding.level, bool(finding.remedy)) == (level, level != "ok")
    assert said in finding.message


def test_a_missing_crd_fails_and_an_old_one_warns():
    old = crd.inference_deployment()
    del old["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["paused"]
    name = old["metadata"]["name"]
    served = {name, "inferencepoolscales.serving.tandem.dev"}
    assert [each.level for each in doctor_checks.crds({*served, "dynamoworkermetadatas.nvidia.com"}, {})] == ["warn"]
    missing, outdated = doctor_checks.crds({*served, "inferenceendpoints.serving.tandem.dev"}, {name: old})
    assert (missing.level, missing.message) == ("fail", "missing: dynamoworkermetadatas.nvidia.com")
    assert (outdated.level, outdated.message.split()[-1]) == ("warn", "spec.paused")


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (node(gpus=0), "no node offers a GPU"),
        (node(gpus=0, labels={"nvidia.com/gpu.product": "NVIDIA-H200"}), "but offering none: a"),
        (node(product=""), "no label tells the GPU's type: a"),
        (node(gpu_resource="nvidia.com/mig-3g.40gb"), "another name than nvidia.com/gpu: nvidia.com/mig-3g.40gb"),
        (node() | {"spec": {"unschedulable": True}}, "cordoned or not ready: a"),
        (node(taints=[{"key": k, "effect": "NoSchedule"} for k in ("team", "nvidia.com/gpu")]), "tolerate: team"),
    ],
)
def test_trouble_with_gpu_nodes_is_a_warning_with_a_remedy(body, said):
    last = list(doctor_checks.gpu([body]))[-1]
    assert (last.level, bool(last.remedy)) == ("warn", True)
    assert said in last.message


@pytest.mark.parametrize(
    ("nics", "level", "said"),
    [
        ([{"rdma/ib": 8}, {"rdma/ib": 8}], "ok", "rdma/ib"),
        ([{"vpc.amazonaws.com/efa": 32}], "ok", "efa"),
        ([{"rdma/ib": 8}, {"rdma/ib": 0}], "warn", "but not by n1"),
        ([{}], "warn", "TCP"),
        ([], "skip", "no GPU nodes"),
    ],
)
def test_rdma_is_judged_on_gpu_nodes_only(nics, level, said):
    finding = doctor_checks.rdma([node(gpus=0), *(node(f"n{n}", resources=some) for n, some in enumerate(nics))])
    assert finding.level == level
    assert said in finding.message


@pytest.mark.parametrize(
    ("exporters", "args", "level", "said"),
    [
        ([pod()], ["--dcgm-namespace=ops"], "ok", "ready on a"),
        ([pod()], [], "warn", "set the chart's dcgm.namespace to ops"),
        ([pod(node="b")], ["--dcgm-namespace=ops"], "warn", "no dcgm-exporter is ready on a"),
        ([], [], "warn", "busy time"),
        ([], ["--prometheus-url=http://prometheus"], "skip", "from a Prometheus"),
    ],
)
def test_dcgm_is_sought_where_the_operator_seeks_it(exporters, args, level, said):
    finding = doctor_checks.dcgm([node()], exporters, doctor_checks.flags([pod(args=args)]))
    assert finding.level == level
    assert said in f"{finding.message} {finding.remedy}"
