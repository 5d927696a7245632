"""Where a model and its draft come from."""

import json

from tandem.api.site import Site
from tests.unit.workers.building import COMMIT, env, flag, frozen, main, on_main, pod

DRAFT = {"method": "eagle3", "draftModel": {"name": "org/draft"}}


def claim(name, folder=""):
    return {"persistentVolumeClaim": {"claimName": name, "subPath": folder}}


def draft_path(revision):
    return json.loads(flag(revision, "--speculative-config"))["model"]


def test_without_a_cache_each_pod_downloads_both_commits_to_where_the_engine_looks():
    revision = frozen(model={"speculative": DRAFT})
    [downloader] = pod(revision)["initContainers"]
    wanted = ["Qwen/Qwen3-32B", COMMIT, flag(revision, "--model"), "org/draft", COMMIT, draft_path(revision)]
    assert downloader["args"][2:] == wanted
    assert revision.download is None


def test_a_cache_is_filled_by_a_job_that_holds_no_gpu_and_pulls_as_the_workers_do():
    shared = {"imagePullSecrets": [{"name": "registry"}], "securityContext": {"fsGroup": 1000}}
    cache = {"claimName": "models", "podTemplate": {"spec": {"nodeSelector": {"pool": "cpu"}}}}
    workers = {"podTemplate": {"spec": shared | {"nodeSelector": {"pool": "gpu"}}}}
    revision = frozen(model={"cache": cache, "speculative": DRAFT}, workers=workers)
    job = revision.download["spec"]
    assert (shared | {"nodeSelector": {"pool": "cpu"}}).items() <= job.items()
    assert "nvidia.com/gpu" not in json.dumps(job)
    assert {flag(revision, "--model"), draft_path(revision)} < set(job["containers"][0]["args"])
    assert job["volumes"][0] in pod(revision)["volumes"]
    assert "initContainers" not in pod(revision)


def test_the_job_can_write_to_a_claim_that_belongs_to_root():
    def context(workers=None, job=None):
        cache = {"claimName": "models", "podTemplate": {"spec": {"securityContext": job or {}}}}
        revision = frozen(model={"cache": cache}, workers={"podTemplate": {"spec": {"securityContext": workers or {}}}})
        return revision.download["spec"]["securityContext"]

    assert context() == {"fsGroup": 1000, "fsGroupChangePolicy": "OnRootMismatch"}
    assert context(workers={"runAsUser": 7}) == context() | {"runAsUser": 7}
    assert context(workers={"fsGroup": 7})["fsGroup"] == context(job={"fsGroup": 7})["fsGroup"] == 7
    assert "fsGroup" not in context(job={"fsGroup": None})


def test_a_pod_requests_room_for_the_weights_that_it_keeps_on_its_nodes_disk():
    def disk(**changes):
        return main(frozen(**changes))["resources"]["requests"].get("ephemeral-storage")

    def kept_in(**source):
        return {"podTemplate": {"spec": {"volumes": [{"name": "tandem-weights", **source}]}}}

    assert disk() == "63Gi"  # The checkpoint of Qwen3-32B is 61.03 GiB.
    assert disk(workers=on_main(resources={"requests": {"ephemeral-storage": "0"}})) == "0"
    for elsewhere in (
        {"model": {"cache": {"claimName": "models"}}},
        {"model": {"source": claim("weights"), "speculative": DRAFT}},
        {"engine": {"name": "mocker"}},
        {"workers": kept_in(hostPath={"path": "/nvme"})},
        {"workers": kept_in(emptyDir={"medium": "Memory"})},
        {"workers": on_main(resources={"limits": {"ephemeral-storage": "50Gi"}})},
    ):
        assert disk(**elsewhere) is None


def test_a_source_is_mounted_read_only_and_nothing_is_downloaded():
    draft = {"method": "eagle3", "draftModel": {"name": "/weights/draft", "source": claim("weights", "draft")}}
    revision = frozen(model={"source": claim("weights", "qwen"), "speculative": draft}, commit=None)
    mounts = {one["mountPath"]: (one.get("subPath"), one.get("readOnly")) for one in main(revision)["volumeMounts"]}
    assert (mounts[flag(revision, "--model")], mounts[draft_path(revision)]) == (("qwen", True), ("draft", True))
    assert json.dumps(pod(revision)["volumes"]).count('"weights"') == 1
    assert ("initContainers" in pod(revision), revision.download, revision.warnings) == (False, None, ())


def test_a_path_is_used_as_it_is():
    revision = frozen(model={"name": "/mnt/$(x)"})
    assert flag(revision, "--model") == "/mnt/$$(x)"
    assert ("initContainers" in pod(revision), revision.resolved.model_commit) == (False, None)


def test_the_mocker_uses_the_same_cache_and_source_as_real_engines():
    for model in ({"cache": {"claimName": "models"}}, {"source": claim("weights")}):
        real, mocker = frozen(model=model), frozen(model=model, engine={"name": "mocker"})
        assert flag(mocker, "--model-path") == flag(real, "--model")
        assert main(mocker)["volumeMounts"] == main(real)["volumeMounts"]
        assert (mocker.download is None) == (real.download is None)


def test_only_the_downloader_gets_the_proxy():
    site = Site(hub_endpoint="https://hub.example", hub_proxy="http://u:s3cret@proxy.example:3128", hub_ca="PEM")
    revision = frozen(site=site, model={"tokenSecretRef": {"name": "hf"}})
    downloader = {item["name"] for item in pod(revision)["initContainers"][0]["env"]}
    assert {"HF_ENDPOINT", "HF_TOKEN", "HTTPS_PROXY", "TANDEM_HUB_CA"} <= downloader
    assert "s3cret" not in revision.model_dump_json() and "http://proxy.example:3128" in revision.model_dump_json()
    assert downloader & set(env(revision)) == {"HF_ENDPOINT", "HF_TOKEN"}
    assert env(revision)["HF_TOKEN"] == {"name": "hf", "key": "token"}
