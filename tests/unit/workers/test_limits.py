"""Whatever a spec multiplies is refused past its limit, with the field, and works below it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tandem.api import limits
from tandem.manifests import workloads
from tests.unit.workers.building import deployment, frozen, pod, refusal, with_env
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
