"""Pods on clusters that assign user ids, harden pods, or have only IPv6 or the host's network."""

import json
import shutil
from pathlib import Path

import pytest

from tandem.api.site import Site
from tandem.cli.render import render
from tandem.manifests import router
from tests.unit.workers.building import deployment, env, flag, frozen, main, on_main, pod, warned


def routers(site, **changes):
    made = deployment(**changes)
    return router.build_deployment(made.metadata, made.spec, site, "image", 1)["spec"]["template"]["spec"]


def test_no_pod_names_an_id_where_the_cluster_assigns_them():
    assigning, cached = Site(assigned_user_ids=True), {"cache": {"claimName": "weights"}}
    revision = frozen(site=assigning, model=cached)
    text = json.dumps([routers(assigning), revision.templates, revision.download])
    assert not any(field in text for field in ("runAsUser", "runAsGroup", "fsGroup"))
    assert routers(assigning)["securityContext"]["runAsNonRoot"]
    # Elsewhere the kubelet needs a number to check that against.
    assert routers(Site())["securityContext"]["runAsUser"] == 1000


def test_nics_need_more_than_such_a_cluster_grants():
    assert warned(frozen(site=Site(assigned_user_ids=True), kvTransfer={"transport": "RDMA"}), "an SCC")


def test_a_read_only_root_gets_somewhere_to_write():
    hardened = on_main(securityContext={"readOnlyRootFilesystem": True})
    for spec in (pod(frozen(workers=hardened)), routers(Site(), router=hardened)):
        container = spec["containers"][0]
        [name] = (mount["name"] for mount in container["volumeMounts"] if mount["mountPath"] == "/tmp")
        assert {"name": name, "emptyDir": {}} in spec["volumes"] and {"name": "HOME", "value": "/tmp"} in container[
            "env"
        ]


def test_the_users_own_scratch_space_stands():
    mounts = [{"name": "mine", "mountPath": path} for path in ("/tmp/", "/home/dynamo")]
    revision = frozen(workers=on_main(securityContext={"readOnlyRootFilesystem": True}, volumeMounts=mounts))
    assert "tandem-tmp" not in json.dumps(pod(revision)) and "HOME" not in env(revision)


def test_a_user_whom_the_image_does_not_know_gets_a_name_and_a_home():
    revision = frozen(workers={"podTemplate": {"spec": {"securityContext": {"runAsUser": 54321}}}})
    assert (env(revision)["USER"], env(revision)["HOME"]) == ("dynamo", "/tmp")
    assert {"name": "HOME", "value": "/tmp"} in pod(revision)["initContainers"][0]["env"]
    assert not {"USER", "HOME"} & env(frozen()).keys()


def test_sglang_listens_on_the_pods_address_of_either_family():
    revision = frozen(engine={"name": "sglang", "extraArgs": ["--tag", "$(DYN_SYSTEM_HOST)"]})
    assert flag(revision, "--host", "prefill") == "$(DYN_SYSTEM_HOST)"
    assert env(revision)["DYN_SYSTEM_HOST"] == {"fieldPath": "status.podIP"}
    assert flag(revision, "--tag") == "$$(DYN_SYSTEM_HOST)"


def test_the_hosts_network_is_warned_of_where_it_costs_something():
    on_host = {"podTemplate": {"spec": {"hostNetwork": True}}}
    whole = {"parallelism": {"tensor": 8}}
    assert warned(frozen(workers=on_host), "a node takes one worker, as their ports are fixed, so 2 of its 8")
    assert not warned(frozen(workers=on_host, prefill=whole, decode=whole), "hostNetwork")
    assert routers(Site(), router=on_host)["dnsPolicy"] == "ClusterFirstWithHostNet"

    def warnings(**changes):
        return " ".join(render(deployment(workers=on_host, **changes))[1])

    assert "does not close the workers' ports" in warnings(networkPolicy={})
    assert "does not close" not in warnings()


def test_on_efa_prefill_and_decode_keep_off_each_others_nodes():
    [term] = pod(frozen(kvTransfer={"transport": "EFA"}))["affinity"]["podAntiAffinity"][
        "preferredDuringSchedulingIgnoredDuringExecution"
    ]
    assert term["podAffinityTerm"]["labelSelector"]["matchExpressions"][0]["values"] == ["prefill"]
    assert "podAntiAffinity" not in pod(frozen())["affinity"]


@pytest.mark.parametrize("mode", ["KV", "RoundRobin"])
def test_blind_routing_matters_only_to_the_kv_router(mode):
    spec = deployment(router={"mode": mode}, engine={"extraArgs": ["--no-enable-prefix-caching"]})
    assert any("routing is blind" in warning for warning in render(spec)[1]) == (mode == "KV")


@pytest.mark.parametrize("tail", ["", "/", "/text"])
def test_a_snapshot_of_the_hubs_cache_is_mounted_with_its_blobs(tail):
    claim = {"claimName": "models", "subPath": f"hub/models--Qwen--Qwen3-32B/snapshots/abc{tail}"}
    revision = frozen(model={"source": {"persistentVolumeClaim": claim}})
    assert main(revision)["volumeMounts"][-1]["subPath"] == "hub/models--Qwen--Qwen3-32B"
    assert flag(revision, "--model") == f"/models/model/snapshots/abc{tail}".rstrip("/")


def test_a_snapshots_links_lead_to_their_blobs_inside_the_pod(tmp_path):
    repository = tmp_path / "claim/hub/models--Qwen--Qwen3-32B"
    (snapshot := repository / "snapshots/abc").mkdir(parents=True)
    (repository / "blobs").mkdir()
    (repository / "blobs/123").write_text("{}")
    (snapshot / "config.json").symlink_to("../../blobs/123")
    claim = {"claimName": "models", "subPath": str(snapshot.relative_to(tmp_path / "claim"))}
    revision = frozen(model={"source": {"persistentVolumeClaim": claim}})
    mount, root = main(revision)["volumeMounts"][-1], f"{tmp_path}/pod"
    shutil.copytree(tmp_path / "claim" / mount["subPath"], root + mount["mountPath"], symlinks=True)
    assert Path(root + flag(revision, "--model"), "config.json").read_text() == "{}"
