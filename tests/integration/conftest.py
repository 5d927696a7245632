"""One sandbox for the whole session, and a fresh namespace in it for each test."""

import itertools
import re
import signal

import pytest

from tandem.sandbox.cluster import Sandbox
from tandem.sandbox.nodes import DCGM_NAMESPACE, DEFAULT_NODES

_serials = itertools.count(1)


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("sandbox"), operator=False) as sandbox:
        yield sandbox


@pytest.fixture
def plain_ns(sandbox, request):
    """A namespace for a test that needs no operator; one may be running all the same."""
    words = re.sub(r"[^a-z0-9]+", "-", request.node.name.lower().removeprefix("test_"))
    namespace = sandbox.namespace(f"t{next(_serials)}-{words[:24]}".rstrip("-"))
    yield namespace
    sandbox.start_api_server()
    namespace.remove()
    _restore_operators(sandbox)
    _restore_nodes(sandbox)


@pytest.fixture
def ns(sandbox, plain_ns):
    """A namespace that the default operator serves."""
    if not sandbox.operator.running:
        sandbox.release_lease()
        sandbox.operator.start()
    return plain_ns


def _restore_operators(sandbox):
    # With others about, the default operator may be stopped or a follower: the next test starts it afresh.
    if len(sandbox.operators) > 1:
        for operator in sandbox.operators:
            operator.kill()
        del sandbox.operators[1:]
        sandbox.release_lease()
    sandbox.operator.signal(signal.SIGCONT)


def _restore_nodes(sandbox):
    found = {body["metadata"]["name"]: body for body in sandbox.api.list("node")}
    exporters = {pod["spec"]["nodeName"] for pod in sandbox.api.list("pod", namespace=DCGM_NAMESPACE)}
    intact = {node.name for node in DEFAULT_NODES if _is_intact(node, found.get(node.name), exporters)}
    for name in found.keys() - intact:
        sandbox.remove_node(name)
    for node in DEFAULT_NODES:
        if node.name not in intact:
            sandbox.add_node(node)


def _is_intact(node, body, exporters):
    wanted = node.body()
    return (
        body is not None
        and not body.get("spec")
        and body["metadata"]["labels"] == wanted["metadata"]["labels"]
        and body["status"]["allocatable"] == wanted["status"]["allocatable"]
        and (not node.gpus or node.name in exporters)
    )
