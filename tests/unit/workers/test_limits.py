"""Whatever a spec multiplies is refused past its limit, with the field, and works below it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tandem.api import keys, limits
from tandem.cli.main import cli
from tandem.manifests import workloads
from tests.unit.plan.rolling import serving, uids
from tests.unit.workers.building import deployment, frozen, node, pod, refusal, with_env
from tests.unit.workers.fuzz_merge import REQUIRED, nested

MOCKER = {"engine": {"name": "mocker"}, "gpu": None}


def terms(key, count):
    listed = [{"matchExpressions": [{"key": f"{key}{i}", "operator": "Exists"}]} for i in range(count)]
    return {"podTemplate": {"spec": {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": listed}}}}}}


def wide(engine, tensor, pipeline, **pool):
    """A decode pool with a node for each GPU."""
    return {
        "model": {"name": "/models/unknown"},
        "engine": {"name": engine},
        "gpu": {"type": None, "perNode": 1},
        "prefill": None,
        "decode": {"parallelism": {"tensor": tensor, "pipeline": pipeline}, **pool},
    }


def test_no_template_takes_the_merge_past_its_memory_or_time():
    argv = [sys.executable, "-m", "tests.unit.workers.fuzz_merge", "1", "256", "30"]
    outcomes = json.loads(subprocess.check_output(argv, cwd=Path(__file__).parents[3]))
    assert outcomes["limit"] >= 10 and outcomes["merged"] >= 100 and outcomes["malformed"] >= 100


def test_node_terms_multiply_for_as_long_as_they_can_be_stored():
    revision = frozen(**MOCKER, workers=terms("a", 130), decode=terms("b", 130))
    assert len(pod(revision)["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]) == 130 * 130
    assert limits.size(revision.to_json()) > 0.95 * limits.OBJECT_BYTES


@pytest.mark.parametrize(
    ("changes", "field", "limit"),
    [
        (MOCKER | {"workers": terms("a", 1000), "decode": terms("b", 1000)}, "decode.podTemplate", "1,570,000"),
        (MOCKER | {"workers": terms("a", 135), "decode": terms("b", 135)}, "decode.podTemplate", "1,570,000"),
        ({"decode": terms("b", 5000)}, "decode.podTemplate", "1,570,000"),
        ({"decode": with_env("A", "x" * 1_600_000)}, "decode.podTemplate", "1,570,000"),
        ({"workers": {"podTemplate": {"spec": nested(40, "x")}}}, "workers.podTemplate", "32 levels"),
        (wide("mocker", 1024, 1024), "decode.parallelism", "5,000"),
        (wide("vllm", 64, 32), "decode.parallelism", "131,071"),
    ],
    ids=["terms", "terms, just", "terms by the GPU's", "size", "depth", "nodes", "ranks"],
)
def test_a_pod_past_a_limit_is_refused_with_the_field_and_the_limit(changes, field, limit):
    message = refusal(**changes)
    assert message.startswith(f"spec.{field}") and limit in message and len(message) < 1000


def test_multi_node_replicas_share_their_pod_spec_and_leave_the_revision_alone():
    revision = frozen(gpu={"perNode": 1}, scheduling={"gang": "Volcano"})
    before, owner = revision.to_json(), deployment().metadata
    first, second = (
        workloads.build_multinode_replica(owner, revision, "decode", index)[0]["spec"]["template"] for index in (0, 1)
    )
    assert first["spec"] is second["spec"] and first["metadata"] != second["metadata"]
    assert revision.to_json() == before


LONG_KEY = ["--config-x", '{"', *["k" * 16000] * 20, '":', json.dumps(dict.fromkeys(range(1000), 1)), "}"]
MANY_KEYS = [f"--x{i}={json.dumps(dict.fromkeys(range(1000), 1))}" for i in range(21)]
PAST = {
    "terms": ({"workers": terms("a", 1000), "decode": terms("b", 1000)}, "decode.podTemplate", "1,570,000"),
    "template by pools": ({"workers": with_env("A", "x" * 800_000)}, "workers.podTemplate", "1,570,000"),
    "flags by pools": ({"engine": {"extraArgs": ["--x=" + "x" * 16000] * 50}}, "engine.extraArgs", "1,570,000"),
    "a long key": ({"engine": {"extraArgs": LONG_KEY}}, "engine.extraArgs", "4,194,304"),
    "many keys": ({"decode": {"extraArgs": MANY_KEYS}}, "decode.extraArgs", "20,000"),
    "pods": ({"decode": {"replicas": 4096, "parallelism": {"tensor": 512}}}, "decode.replicas", "limit is 2,343"),
    "StatefulSets": (
        {"decode": {"replicas": 4096, "parallelism": {"tensor": 16}, **with_env("A", "x" * 100_000)}},
        "decode.replicas",
        "128 MiB",
    ),
    "router": ({"router": {"podTemplate": {"spec": nested(40, "x")}}}, "router.podTemplate", "32 levels"),
    "peers": ({"networkPolicy": {"from": [nested(40, "x")]}}, "networkPolicy.from", "32 levels"),
}


@pytest.mark.parametrize(("changes", "field", "limit"), PAST.values(), ids=PAST)
def test_an_edit_past_a_limit_stalls_what_serves_on_and_fails_plan_and_render(changes, field, limit):
    cluster = serving()
    before = uids(cluster)
    cluster.edit(**changes)
    message = cluster.stalled().message
    assert message.startswith(f"spec.{field}") and limit in message
    assert uids(cluster) == before and cluster.routable()

    text = json.dumps({"apiVersion": keys.API_VERSION, "kind": keys.KIND, **cluster.body})
    for command in ("plan", "render"):
        result = CliRunner().invoke(cli, [command, "-f", "-"], input=text)
        assert result.exit_code == 1 and f"spec.{field}" in result.stderr and limit in result.stderr


def test_a_larger_cluster_allows_fewer_node_terms():
    assert frozen(**MOCKER, decode=terms("a", 2000), nodes=[node()] * 1000)
    assert "with 2,000 nodes the limit is 2,500" in refusal(**MOCKER, decode=terms("a", 2000), nodes=[node()] * 2000)


def test_a_template_too_deep_to_hash_stalls():
    cluster = serving()
    cluster.edit(workers={"podTemplate": {"spec": {"x": [nested(300, "x")]}}})
    assert "spec.workers.podTemplate: is nested more than 32" in cluster.stalled().message


def test_scaling_past_the_limit_keeps_the_multi_node_replicas_that_exist():
    cluster = serving(nodes=[8] * 6, decode=2)
    cluster.edit(decode={"replicas": 1, "parallelism": {"tensor": 16}, **with_env("A", "x" * 100_000)})
    cluster.ready()
    before = uids(cluster)
    cluster.edit(decode={"replicas": 4096})
    assert cluster.stalled().message.startswith("spec.decode.replicas: 4,096 replicas are too many")
    assert uids(cluster) == before and len(cluster.kinds("StatefulSet")) == 1
