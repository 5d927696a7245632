"""Replicas that span nodes: ranks, gangs and queues."""

import json

import pytest

from tandem.api import keys
from tandem.manifests import workloads
from tests.unit.workers.building import deployment, env, frozen, main, warned

OWNER = deployment().metadata
SPANNING = {"gpu": {"perNode": 2}, "decode": {"parallelism": {"tensor": 8}}}


def ranks(revision):
    return [" ".join(own) for own in json.loads(main(revision)["command"][4])]


def test_members_find_their_leader_under_the_name_that_kubernetes_gives_it():
    revision = frozen(**SPANNING)
    [members], service = (
        workloads.build_multinode_replica(OWNER, revision, "decode", 3),
        workloads.build_headless_service(OWNER),
    )
    labels = members["spec"]["template"]["metadata"]["labels"]
    pattern = env(revision)["TANDEM_MEMBER"].replace("$(TANDEM_REPLICA)", labels[keys.REPLICA_LABEL])
    assert pattern.format(0) == f"{members['metadata']['name']}-0.{service['metadata']['name']}.$(POD_NAMESPACE).svc"
    assert members["spec"]["serviceName"] == service["metadata"]["name"]
    assert service["spec"]["publishNotReadyAddresses"]
    assert service["spec"]["selector"].items() <= labels.items()
    assert keys.REPLICA_LABEL not in revision.templates["decode"]["metadata"]["labels"]
    assert (members["spec"]["replicas"], main(revision)["resources"]["limits"]) == (4, {"nvidia.com/gpu": "2"})


def test_vllm_followers_of_one_tensor_group_are_headless():
    revision = frozen(**SPANNING)
    assert [own.partition("--node-rank ")[2] for own in ranks(revision)] == [
        "0",
        *(f"{n} --headless" for n in (1, 2, 3)),
    ]
    assert workloads.serving_members(revision, "decode") == 1


@pytest.mark.parametrize(("engine", "serving"), [("vllm", 4), ("sglang", 1), ("mocker", 1)])
def test_only_vllm_serves_data_ranks_from_every_node(engine, serving):
    wide = {"parallelism": {"tensor": 1, "data": 8}}
    revision = frozen(engine={"name": engine}, model={"name": "Qwen/Qwen3-30B-A3B"}, gpu={"perNode": 2}, decode=wide)
    assert [workloads.serving_members(revision, role) for role in ("prefill", "decode")] == [1, serving]


@pytest.mark.parametrize(
    ("gang", "group", "link"),
    [
        ("Volcano", "scheduling.volcano.sh", ("annotations", "scheduling.k8s.io/group-name")),
        ("Coscheduling", "scheduling.x-k8s.io", ("labels", "scheduling.x-k8s.io/pod-group")),
    ],
)
def test_a_gang_is_as_large_as_its_replica(gang, group, link):
    revision = frozen(**SPANNING, scheduling={"gang": gang, "queueName": "llm", "priorityClassName": "high"})
    members, pod_group = workloads.build_multinode_replica(OWNER, revision, "decode", 0)
    template = members["spec"]["template"]
    assert pod_group["apiVersion"].startswith(group)
    assert pod_group["spec"]["minMember"] == members["spec"]["replicas"] == 4
    assert template["metadata"][link[0]][link[1]] == pod_group["metadata"]["name"]
    assert template["spec"]["priorityClassName"] == "high"
    queues = pod_group["spec"].get("queue"), members["metadata"]["labels"].get(workloads.KUEUE_LABEL)
    assert queues == (("llm", None) if gang == "Volcano" else (None, "llm"))
    assert not warned(revision, "gang")


def test_a_replica_that_spans_nodes_without_a_gang_draws_a_warning():
    assert warned(frozen(**SPANNING), "a decode replica spans 4 nodes")
