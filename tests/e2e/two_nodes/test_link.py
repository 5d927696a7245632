"""The link test, with real NIXL between the two nodes, over a link that is throttled, repaired and then corrupted."""

import subprocess
import sys
from contextlib import contextmanager

from pyroute2 import IPRoute

from tandem.api import keys
from tests.e2e.cluster import wait
from tests.e2e.model import Model, worker_pod
from tests.e2e.nodes import images
from tests.e2e.nodes.local import NODES
from tests.e2e.nodes.programs import run
from tests.e2e.traffic import ask

THROTTLED, MINIMUM = 0.012, 0.015
"""GB/s. The minimum is far below what the busiest machine moves."""
# Only the blocks fill such packets. A virtual link verifies no checksum, like a NIC that corrupts after it has.
CORRUPTING = """table ip faulty { chain forward {
    type filter hook forward priority 0
    meta length > 30000 limit rate 1/second burst 1 packets @th,1600,32 set 0x0badf00d
}
}"""


@contextmanager
def throttled():
    with IPRoute() as network:
        ports = [network.link_lookup(ifname=node.name)[0] for node in NODES]
        for port in ports:
            network.tc("add", "tbf", port, 0x10000, rate=int(THROTTLED * 1e9), burst=2**18, latency="100ms")
        try:
            yield
        finally:
            for port in ports:
                network.tc("del", index=port, handle=0x10000, parent=0xFFFFFFFF)


@contextmanager
def corrupting():
    nft = ("nsenter", f"--net=/run/netns/{NODES[0].name}", "nft")
    run(*nft, "--file", "-", stdin=CORRUPTING)
    try:
        yield
    finally:
        run(*nft, "delete table ip faulty")


def doctor(model):
    where = ("--kubeconfig", model.namespace.cluster.kubeconfig, "-n", model.namespace.name)
    command = [sys.executable, "-m", "tandem", "doctor", "--link", model.name, *where]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.returncode, " ".join((done.stdout + done.stderr).split())


def cleaned_up(model):
    selector = f"{model.selector},{keys.ROLE_LABEL}={keys.LINK_TEST}"
    return wait(lambda: not model.namespace.list("jobs,pods", selector), "the link test's Jobs and pods to go")


def test_a_slow_link_keeps_workers_from_starting_and_a_corrupt_one_stops_none(release, request):
    image = {"image": images.DYNAMO}
    spec = {"engine": image, "router": {"replicas": 1, **image}, "prefill": {}, "decode": {}, "gpu": {"budget": 4}}
    model = Model(release.models, "linked", spec)
    request.addfinalizer(model.delete)
    transfer = {"transport": "TCP", "topologyKey": "kubernetes.io/os"}
    with throttled():
        model.apply(
            workers={"podTemplate": {"spec": worker_pod(PYTHONPATH=images.NIXL)}},
            kvTransfer=transfer | {"linkTest": {"minGigabytesPerSecond": MINIMUM}},
        )
        found = model.wait_for("Stalled", "LinkTooSlow")["linkTest"]
    assert found["transport"] == "tcp" and 0 < found["gigabytesPerSecond"] < MINIMUM
    assert all(node.name in found["message"] for node in NODES)
    cleaned_up(model)
    assert not model.workers()

    code, said = doctor(model)
    assert code == 0 and "over tcp" in said, said
    cleaned_up(model)
    model.settle()
    workers = {pod["metadata"]["uid"] for pod in model.workers()}

    with corrupting():
        code, said = doctor(model)
    assert code == 1 and "wrong bytes" in said, said
    model.wait_for("Stalled", "LinkCorrupt")
    assert not ask(release.models, model.url, model.name).lost

    model.apply(kvTransfer=transfer)
    model.settle()
    assert {pod["metadata"]["uid"] for pod in model.workers()} == workers
