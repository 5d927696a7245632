"""What names a revision, and what it hands on to the next."""

import pytest

from tandem.api import keys
from tandem.api.resource import InferenceDeployment
from tandem.api.revision import Revision
from tandem.api.site import DEFAULT_IMAGES, Site
from tandem.api.spec import Spec
from tandem.revision import identity
from tandem.revision.freeze import carried_commits, revision_name
from tests.unit.workers.building import COMMIT, deployment, env, flag, frozen, main, node, on_main, refusal, warned

NEWER = "d" * 40
REFRESH = {keys.REFRESH_ANNOTATION: "1"}
UPGRADED = Site(images={name: f"{image}-next" for name, image in DEFAULT_IMAGES.items()})
OPEN = {"gpu": None, "kvTransfer": None, "prefill": {"parallelism": None}, "decode": {"parallelism": None}}
EVERYTHING = {
    "model": {"revision": "v2", "structuredOutputs": {}, "cache": {"claimName": "models"}, "maxContextLength": 8192},
    "engine": {"name": "sglang", "image": "example.com/sglang:1", "extraArgs": ["--random-seed", "1"]},
    "workers": on_main(env=[{"name": "A", "value": "é"}]),
    "kvCache": {"blockSize": 64, "offload": {"cpuMemory": "64Gi"}},
    "kvTransfer": {"transport": "RDMA", "resources": {"rdma/ib": 1}},
    "scheduling": {"gang": "Volcano"},
    "drainTimeout": "90s",
    "annotations": {keys.RESTART_ANNOTATION: "today"},
}


def test_names_and_digests_never_change_between_releases():
    # A new value here would restart every running model when the operator is upgraded.
    smallest = {"metadata": {"name": "m"}, "spec": {"model": {"name": "Qwen/Qwen3-8B"}, "decode": {}}}
    pinned = [InferenceDeployment.model_validate(smallest), deployment(), deployment(**EVERYTHING)]
    assert [revision_name(one) for one in pinned] == ["5508b579", "4cf54fe2", "990674cb"]
    assert [identity.digest(identity.inputs(one)) for one in pinned] == ["c66f8a2a", "ead06328", "4a225df7"]


def test_a_field_added_in_a_later_release_leaves_the_name_alone():
    class LaterModel(Spec.model_fields["model"].annotation):
        adapters: list[str] | None = None
        warm_up: bool = True

    class LaterSpec(Spec):
        model: LaterModel

    today = deployment()
    later = LaterSpec.model_validate(today.spec.model_dump(by_alias=True, exclude_unset=True))
    assert revision_name(today.model_copy(update={"spec": later})) == revision_name(today)


@pytest.mark.parametrize(
    "edit",
    [
        {"decode": {"replicas": 9}, "prefill": {"autoscaling": {"maxReplicas": 4}}},
        {"gpu": {"budget": 64}, "slo": {"ttft": "1s"}, "rollout": {"allowDowntime": True}},
        {"router": {"mode": "RoundRobin", "image": "other"}, "networkPolicy": {}},
        {"suspend": True, "paused": True, "idleTimeout": "1m", "annotations": {keys.RETRY_ANNOTATION: "1"}},
        {"model": {"revision": "main", "servedName": "Qwen/Qwen3-32B", "source": {}, "trustRemoteCode": False}},
        {"engine": {"name": "vllm", "image": "", "extraArgs": []}, "kvCache": {}, "kvTransfer": {"resources": {}}},
        {"workers": {"podTemplate": {"metadata": {"labels": {}}, "spec": {"tolerations": []}}}},
        {"drainTimeout": "0h15m0s", "gpu": {"type": "H200", "resourceName": "nvidia.com/gpu"}},
        {"decode": {"gpu": {"type": "h200"}, "parallelism": {"strategy": "Throughput"}}},
    ],
    ids=str,
)
def test_what_does_not_change_the_workers_keeps_the_revision(edit):
    assert revision_name(deployment(**edit)) == revision_name(deployment())
    assert frozen(**edit).templates == frozen().templates


def test_equal_durations_and_sizes_give_one_name():
    def named(drain, memory):
        return revision_name(deployment(drainTimeout=drain, kvCache={"offload": {"cpuMemory": memory}}))

    assert named("90s", "2Gi") == named("1m30s", "2048Mi") == named("1.5m", 2**31)


def test_each_change_to_the_workers_gives_a_revision_of_its_own():
    edits = [
        {},
        *({key: value} for key, value in EVERYTHING.items()),
        {"model": {"revision": "v2"}},
        {"model": {"structuredOutputs": {}}},
        {"prefill": None},
        {"prefill": {"extraArgs": ["--enforce-eager"]}},
        {"decode": {"extraArgs": ["--enforce-eager"]}},
        {"decode": {"gpu": {"type": "h100"}}},
        {"decode": {"parallelism": {"tensor": 4}}},
        {"decode": on_main(workingDir="/tmp")},
        {"kvTransfer": {"transport": "EFA"}},
        {"kvTransfer": {"transport": "EFA", "resources": {}}},
        {"annotations": REFRESH},
    ]
    assert len({revision_name(deployment(**edit)) for edit in edits}) == len(edits)


def test_both_pools_load_one_commit_from_one_path_and_share_a_discovery_suffix():
    revision = frozen()
    assert flag(revision, "--model", "prefill") == flag(revision, "--model") == f"/models/hub/Qwen--Qwen3-32B/{COMMIT}"
    assert {env(revision, role)["DYN_NAMESPACE_WORKER_SUFFIX"] for role in revision.templates} == {revision.name}
    assert not revision.warnings


def test_a_branch_that_was_not_resolved_draws_a_warning_and_a_commit_needs_no_hub():
    assert warned(frozen(commit=None, nodes=[node()]), "spec.model.revision: main was not resolved")
    pinned = frozen(commit=None, nodes=[node()], model={"revision": NEWER})
    assert (pinned.resolved.model_commit, pinned.warnings) == (NEWER, ())


def test_offline_a_branch_draws_no_warning_since_the_operator_resolves_it():
    assert frozen(commit=None).warnings == ()


def test_an_unrelated_edit_keeps_all_that_was_resolved_though_the_world_has_moved():
    first = Revision.model_validate(frozen(**OPEN, nodes=[node(**{"rdma/ib": 8})]).to_json())
    edit = {**OPEN, "drainTimeout": "1m", "slo": {"itl": "8ms"}}
    assert carried_commits(deployment(**edit), first) == (COMMIT, None)
    for nodes in ([node("NVIDIA-B200", 4)], []):
        second = frozen(**edit, previous=first, commit=NEWER, site=UPGRADED, nodes=nodes)
        assert second.name != first.name
        assert second.resolved == first.resolved


def test_a_value_is_resolved_again_when_its_own_fields_change():
    first = frozen()
    weights = frozen(previous=first, commit=NEWER, site=UPGRADED, model={"revision": "v2"}).resolved
    assert (weights.model_commit, weights.engine_image) == (NEWER, first.resolved.engine_image)
    engine = frozen(previous=first, commit=NEWER, site=UPGRADED, engine={"name": "sglang"}).resolved
    assert (engine.model_commit, engine.engine_image) == (COMMIT, UPGRADED.images["sglang"])
    assert engine.router_image == first.resolved.router_image
    own = frozen(previous=first, engine={"image": "mine"})
    assert main(own)["image"] == "mine"
    assert main(frozen(previous=own))["image"] == DEFAULT_IMAGES["vllm"]


def test_the_refresh_annotation_resolves_everything_again_and_restart_nothing():
    first = frozen(**OPEN, nodes=[node(**{"rdma/ib": 8})])
    world = {"previous": first, "commit": NEWER, "site": UPGRADED, "nodes": [node("NVIDIA-B200")]}
    assert frozen(**OPEN, **world, annotations={keys.RESTART_ANNOTATION: "1"}).resolved == first.resolved
    fresh = frozen(**OPEN, **world, annotations=REFRESH).resolved
    assert (fresh.model_commit, fresh.fabric.transport, fresh.pools["decode"].gpu_type) == (NEWER, "TCP", "b200")
    assert (fresh.engine_image, fresh.router_image) == (UPGRADED.images["vllm"], UPGRADED.images["router"])


def test_a_refresh_without_nodes_keeps_what_the_nodes_last_were():
    assert "spec.gpu.type" in refusal(**OPEN, nodes=[])
    first = frozen(**OPEN, nodes=[node(**{"rdma/ib": 8})])
    assert frozen(**OPEN, previous=first, nodes=[], annotations=REFRESH).resolved == first.resolved


def test_a_config_that_cannot_be_read_stops_only_a_layout_that_is_left_open():
    assert warned(frozen(config={"model_type": "novel"}), "config.json")
    assert "config.json" in refusal(config={"model_type": "novel"}, decode={"parallelism": None})
