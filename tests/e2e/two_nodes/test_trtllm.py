"""A TensorRT-LLM replica across both nodes: the rendered pods and real Open MPI, around stand-ins for the engine."""

import json

import pytest

from tandem.api import keys
from tests.e2e.cluster import Namespace, wait
from tests.e2e.model import RESTRICTED_POD, Model, worker_pod
from tests.e2e.nodes import images
from tests.e2e.traffic import Traffic, ask

ASSIGNED_USER = 1_000_770_000
"""As OpenShift would assign: the image does not know it."""
OPTION = "a b; $(id) *"


def logged(model, pod, key):
    lines = model.namespace.kubectl("logs", pod["metadata"]["name"]).splitlines()
    return next(json.loads(line.removeprefix(key)) for line in lines if line.startswith(key))


def members(model):
    """The leader and the follower, once four ranks have met across them."""
    model.settle()
    pods = sorted(model.workers(), key=lambda pod: pod["metadata"]["name"])
    assert len({pod["spec"]["nodeName"] for pod in pods}) == 2
    ranks = [(rank["address"], rank["user"]) for rank in logged(model, pods[0], "ranks:")]
    assert ranks == [(pod["status"]["podIP"], ASSIGNED_USER) for pod in pods for _ in range(2)]
    return pods


@pytest.fixture
def deploy(release):
    made = []

    def deploy(namespace, name, **pod):
        spec = {"decode": {"parallelism": {"tensor": 4}}, "gpu": {"type": "h200", "perNode": 2}, "networkPolicy": {}}
        made.append(model := Model(namespace, name, spec | {"router": {"replicas": 1, "image": images.DYNAMO}}))
        workers = {"matchLabels": {keys.DEPLOYMENT_LABEL: name, keys.ROLE_LABEL: keys.DECODE}}
        apart = [{"topologyKey": "kubernetes.io/hostname", "labelSelector": workers}]
        pod |= {
            "securityContext": RESTRICTED_POD | {"runAsUser": ASSIGNED_USER},
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}},
        }
        model.apply(
            engine={"name": "trtllm", "image": images.TRTLLM, "extraArgs": ["--trtllm.note", OPTION]},
            workers={"podTemplate": {"spec": worker_pod(PYTHONPATH="/opt/stand-in:/abort") | pod}},
            kvTransfer={"transport": "TCP"},
        )
        return model

    yield deploy
    for model in made:
        model.delete()


def test_ranks_meet_across_nodes_under_restricted_pod_security_and_drain_together(release, deploy):
    model = deploy(release.models, "mpi")
    leader, _ = members(model)
    arguments = logged(model, leader, "arguments:")
    assert json.loads(arguments[arguments.index("--override-engine-args") + 1])["note"] == OPTION

    # The short stream shows that the long ones have begun. They would not survive the leader's SIGTERM.
    with Traffic(release.models, model.url, model.name, clients=2, short_clients=1, streams=3, tokens=400) as traffic:
        model.apply(suspend=True)
        wait(lambda: not model.workers(), "both members to stop")
    assert [(stream.error, stream.asked - stream.tokens) for stream in traffic.streams] == [("", 0)] * 3


def test_on_the_hosts_network_a_killed_follower_takes_its_replica_along(release, deploy):
    release.cluster.kubectl("create", "namespace", "host-network")
    namespace = Namespace(release.cluster, "host-network")
    namespace.kubectl("create", "configmap", "abort")
    release.upgrade()  # An earlier test may have narrowed the operator to one namespace.
    model = deploy(namespace, "host", hostNetwork=True)
    first = members(model)
    assert all(pod["status"]["podIP"] == pod["status"]["hostIP"] for pod in first)
    release.cluster.kill(first[1])
    old = {pod["metadata"]["uid"] for pod in first}
    wait(lambda: not old & {pod["metadata"]["uid"] for pod in model.workers()}, "both members to be replaced")
    members(model)
    stream = ask(namespace, model.url, model.name)
    assert (stream.error, stream.tokens) == ("", stream.asked)
