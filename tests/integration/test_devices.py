"""GPUs by DRA and NVLink racks, on the real scheduler and router. The tests stand in for NVIDIA's DRA driver."""

from collections import Counter

import pytest

from tandem.api import keys
from tandem.sandbox.chat import chat
from tandem.sandbox.nodes import StandInNode
from tandem.sandbox.waiting import wait_until
from tests.integration.serving import MODEL, edit, manifest, serve, status, workers
from tests.integration.test_commands import tandem

DRA = "resource.k8s.io/v1"
GPU, CHANNEL = "gpu.nvidia.com", "compute-domain.nvidia.com"
DOMAINS = "computedomains.resource.nvidia.com"


@pytest.fixture
def offer(ns):
    """Publishes a node's devices under a DeviceClass that has the driver's name."""

    def offer(node, driver, *types):
        expression = f"device.driver == '{driver}' && device.attributes['{driver}'].type == 'whole'"
        selectors = [{"cel": {"expression": expression}}]
        ns.apply(
            {"apiVersion": DRA, "kind": "DeviceClass", "metadata": {"name": driver}, "spec": {"selectors": selectors}}
        )
        devices = [{"name": f"d{index}", "attributes": {"type": {"string": kind}}} for index, kind in enumerate(types)]
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
        ns.apply({"apiVersion": DRA, "kind": "ResourceSlice", "metadata": {"name": f"{node}.{driver}"}, "spec": spec})

    yield offer
    ns.kubectl("delete", "resourceslices,deviceclasses", "--all")
    ns.kubectl("delete", "crd", DOMAINS, "--ignore-not-found")


def allocated(ns):
    claims = (claim.get("status", {}).get("allocation") for claim in ns.list("resourceclaim"))
    return sorted(len(each["devices"]["results"]) for each in claims if each)


def test_gpus_by_dra_are_allocated_counted_and_freed_for_a_rollout(sandbox, ns, offer):
    sandbox.add_node(StandInNode("dra", gpus=0, labels={"nvidia.com/gpu.product": "NVIDIA-H200"}))
    offer("dra", GPU, *["whole"] * 5, "mig")
    two = {"parallelism": {"tensor": 2}}
    url = serve(
        ns, gpu={"deviceClassName": GPU, "budget": 5}, decode=two | {"replicas": 3}, rollout={"capacityWait": "1s"}
    )

    assert allocated(ns) == [1, 2, 2] and {pod["spec"]["nodeName"] for pod in workers(ns)} == {"dra"}
    assert status(ns)["pools"]["decode"]["wantedReplicas"] == 3 and chat(url, MODEL).ok
    _, found = tandem(sandbox.kubeconfig, "doctor")
    assert f"1 with 5 h200 (DeviceClass {GPU})" in " ".join(found.split())

    # With no budget to go by, only the scheduler can say that the node is full.
    first = status(ns)["currentRevision"]
    edit(ns, gpu={"budget": None}, decode={"replicas": 2}, drainTimeout="1m", rollout={"allowDowntime": True})
    wait_until(lambda: status(ns)["currentRevision"] != first, "the rollout", timeout=180)
    wait_until(lambda: len(ns.list("resourceclaimtemplate")) == 2, "the old templates to go", timeout=60)


def install_compute_domains(ns):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1beta1", "served": True, "storage": True, "schema": schema}
    names = {"kind": "ComputeDomain", "plural": "computedomains"}
    spec = {"group": "resource.nvidia.com", "names": names, "scope": "Namespaced", "versions": [version]}
    kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    ns.apply(kind | {"metadata": {"name": DOMAINS}, "spec": spec})


def test_replicas_stay_in_a_rack_and_the_router_pairs_them_there(sandbox, ns, offer):
    racks = {f"{rack}{index}": rack for rack in "ab" for index in range(3)}
    for name, rack in racks.items():
        sandbox.add_node(StandInNode(name, 4, "NVIDIA-GB200", {keys.CLIQUE_LABEL: rack, "slot": name[1]}))
        offer(name, CHANNEL, "whole")

    def pool(tensor, *slots):
        terms = [{"matchExpressions": [{"key": "slot", "operator": "In", "values": slots}]}]
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
        return {"replicas": 2, "parallelism": {"tensor": tensor}, "podTemplate": {"spec": {"affinity": affinity}}}

    rack = {"gpu": {"type": "gb200"}, "kvTransfer": {"transport": "NVLink"}}
    ns.apply(manifest(**rack, prefill=pool(4, "0"), decode=pool(8, "1", "2") | {"replicas": 1}))
    wait_until(lambda: "Install NVIDIA's DRA driver" in str(ns.get("idep", "chat")["status"]), "the refusal")
    assert not workers(ns)

    install_compute_domains(ns)
    asked = "jsonpath={.items[*].spec.channel.resourceClaimTemplate.name}"
    name = wait_until(lambda: ns.kubectl("get", DOMAINS, "-o", asked, check=False).stdout, "a domain", timeout=90)
    spec = {"spec": {"devices": {"requests": [{"name": "channel", "exactly": {"deviceClassName": CHANNEL}}]}}}
    ns.apply({"apiVersion": DRA, "kind": "ResourceClaimTemplate", "metadata": {"name": name}, "spec": spec})
    ns.wait_for("chat")
    wait_until(lambda: "has only prefill workers" in str(status(ns)["warnings"]), "the warning")

    edit(ns, decode={"replicas": 2})
    wait_until(lambda: status(ns)["pools"]["decode"]["readyReplicas"] == 2, "the second replica", timeout=90)
    pods = [(pod["metadata"]["labels"], racks[pod["spec"]["nodeName"]]) for pod in workers(ns)]
    assert all(labels[keys.RACK_LABEL] == rack for labels, rack in pods)
    replicas = Counter((labels[keys.REPLICA_LABEL], rack) for labels, rack in pods if keys.REPLICA_LABEL in labels)
    assert list(replicas.values()) == [2, 2] and "has only" not in str(status(ns))

    def pairs():
        replies = [chat(ns.service_url("chat"), MODEL, f"{number} " * 200, 2) for number in range(24)]
        assert all(reply.ok for reply in replies)
        return Counter((reply.prefill_worker, reply.decode_worker) for reply in replies)

    wait_until(lambda: len({decode for _, decode in pairs()}) == 2, "the router to use both replicas")
    (one, often), (other, too) = pairs().most_common(2)
    assert often + too >= 22 and not {*one} & {*other}  # By chance it would be about 14.
