import json
import random
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from pydantic import ValidationError

from tandem.api.site import Site
from tandem.cli import plan, render
from tandem.manifests import buckets, scripts
from tandem.manifests.scripts import bucket
from tandem.plan import bucket_check
from tandem.revision.precision import same_weights
from tandem.sandbox.staging import stage
from tests.unit.workers.building import COMMIT, deployment, env, flag, frozen, main, on_main, pod, refusal

ROOT = Path(__file__).parents[3]
NAME = "s3://models/team/qwen"
STREAMED = {"name": NAME, "credentialsSecretRef": {"name": "bucket"}}
CACHED = STREAMED | {"cache": {"claimName": "weights"}}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/weights/*.yaml")), ids=lambda path: path.name)
def test_the_examples_plan_and_render(path):
    for command in (plan.command, render.command):
        result = CliRunner().invoke(command, ["-f", str(path)])
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    "name",
    ["s3://", "s3://key:secret@b/m", "s3://b/../m", "s3://b//m", "s3://b/m?versionId=1", "s3://b/$(A)", "az://b/m"],
)
def test_an_address_that_is_no_plain_folder_is_refused(name):
    with pytest.raises(ValidationError, match=r"model\.name"):
        deployment(model={"name": name})


@pytest.mark.parametrize(("engine", "option"), [("vllm", "--model"), ("sglang", "--model-path")])
def test_every_pool_streams_under_one_fingerprint(engine, option):
    revision = frozen(model=STREAMED, engine={"name": engine})
    for role in ("prefill", "decode"):
        assert flag(revision, option, role) == NAME
        assert main(revision, role)["command"][-5:] == ["serve", NAME, COMMIT, "-m", f"dynamo.{engine}"]
        assert "initContainers" not in pod(revision, role)
        assert "ephemeral-storage" not in main(revision, role)["resources"]["requests"]
    assert (revision.download, revision.resolved.model_commit) == (None, COMMIT)


def test_pools_with_different_homes_keep_vllms_copy_of_the_config_at_one_path():
    revision = frozen(model=STREAMED, prefill={"podTemplate": {"spec": {"securityContext": {"runAsUser": 7}}}})
    assert env(revision, "prefill")["VLLM_ASSETS_CACHE"] == env(revision)["VLLM_ASSETS_CACHE"] == "/models/bucket"


def test_the_loop_guard_runs_inside_the_streamer(monkeypatch):
    command = main(frozen(model=STREAMED | {"loopGuard": {}}))["command"]
    assert command[command.index(COMMIT) + 1 :] == [*scripts.command("loop_guard", 256)[1:], "-m", "dynamo.vllm"]
    monkeypatch.setattr(sys, "argv", ["-c", "serve"])
    with pytest.raises(SystemExit, match="__main__ 256 -m"):
        bucket.run("-c", "import sys; sys.exit(' '.join([__name__, *sys.argv[1:]]))", "256", "-m")


def test_the_fingerprint_outlasts_other_edits_until_a_refresh():
    first, newer = frozen(model=STREAMED), "b" * 40
    edited = frozen(model=STREAMED, engine={"extraArgs": ["--seed", "1"]}, commit=newer, previous=first)
    refreshed = frozen(model=STREAMED, annotations={"serving.tandem.dev/refresh": "1"}, commit=newer, previous=first)
    assert (same_weights(first, edited), same_weights(first, refreshed)) == (True, False)


@pytest.mark.parametrize(
    ("engine", "said"),
    [
        ({"name": "trtllm"}, "spec.model.cache: trtllm cannot stream"),
        ({"name": "mocker"}, "spec.model.cache: mocker cannot stream"),
        ({"extraArgs": ["--load_format=safetensors"]}, "spec.engine.extraArgs: --load-format safetensors cannot"),
    ],
)
def test_what_cannot_stream_is_refused_but_may_use_the_cache(engine, said):
    assert said in refusal(model=STREAMED, engine=engine)
    revision = frozen(model=CACHED, engine=engine)
    (job,) = revision.download["spec"]["containers"]
    folder = f"/models/hub/s3--models--team--qwen/{COMMIT}"
    assert job["command"][3:] == ["copy", NAME, COMMIT, "/dev/termination-log", folder]
    assert (main(revision)["args"][1], job["image"]) == (folder, Site().images["vllm"])


def test_the_cache_job_also_fetches_a_draft_from_the_hub():
    revision = frozen(model=CACHED | {"speculative": {"method": "eagle3", "draftModel": {"name": "org/draft"}}})
    (draft,) = revision.download["spec"]["initContainers"]
    assert "org/draft" in draft["args"]
    for body in (revision.download["spec"], pod(revision)):
        assert [volume["name"] for volume in body["volumes"]].count("tandem-weights") == 1


def test_the_check_has_the_workers_way_to_the_store_and_none_of_their_costs():
    trust = {"name": "AWS_CA_BUNDLE", "value": "/ca/ca.crt"}
    mounts = [{"name": "ca", "mountPath": "/ca"}, {"name": "data", "mountPath": "/data"}]
    workers = on_main(env=[trust], volumeMounts=mounts, resources={"requests": {"memory": "500Gi"}})
    ca = {"name": "ca", "configMap": {"name": "ca"}}
    workers["podTemplate"]["spec"]["volumes"] = [ca, {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    workers["podTemplate"]["metadata"] = {"annotations": {"role": "reader"}}
    spec = deployment(model=STREAMED, workers=workers | {"serviceAccountName": "reader"})
    check = buckets.build_check_template(spec, Site(), None)
    (container,) = check["spec"]["containers"]
    assert (check["spec"]["serviceAccountName"], check["metadata"]["annotations"]) == ("reader", {"role": "reader"})
    assert (check["spec"]["volumes"], container["volumeMounts"]) == ([ca], mounts[:1])
    assert (container["env"], container["envFrom"]) == ([trust], [{"secretRef": {"name": "bucket"}}])
    assert container["resources"]["requests"] == {"cpu": "100m", "memory": "256Mi"}


def test_the_configs_of_real_models_fit_a_termination_message():
    sizes = random.Random(0)
    shards = {f"model-{n:05}-of-00163.safetensors": sizes.randrange(4 * 10**9, 5 * 10**9) for n in range(163)}
    paths, lost = sorted(ROOT.glob("tests/data/models/*.json")), []
    for path in paths:
        report = bucket.report(COMMIT, path.read_bytes(), shards)
        assert len(report) <= 4096
        if bucket_check.read(report).config != json.loads(path.read_text()):
            lost.append(path.stem)
    assert (len(paths) > 40, lost) == (True, [])


def test_a_config_that_is_too_long_leaves_the_fingerprint():
    config = json.dumps({"noise": random.Random(0).randbytes(8000).hex()}).encode()
    assert bucket_check.read(bucket.report(COMMIT, config, {})) == bucket_check.Contents(fingerprint=COMMIT)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_is_read(encoding):
    assert bucket_check.read(bucket.report(COMMIT, '{"a": 1}\r\n'.encode(encoding), {})).config == {"a": 1}


def test_a_config_may_hold_infinity_as_those_of_mamba_models_do():
    assert bucket_check.read(bucket.report(COMMIT, b'{"limit": Infinity}', {})).config == {"limit": float("inf")}


@pytest.mark.parametrize(("largest", "buffer"), [(10**6, 4 << 30), (5 * 10**9, 5 * 10**9), (10**11, 40 * 10**9)])
def test_the_streamers_buffer_holds_a_file_and_no_more(largest, buffer):
    assert bucket.buffer_bytes({"config.json": (9, "", ""), "model.safetensors": (largest, "", "")}) == buffer


def test_pickled_weights_can_be_cached_but_not_streamed():
    bucket.check_weights(["config.json", "pytorch_model.bin"], streamed=False)
    with pytest.raises(bucket.BucketError, match="only safetensors"):
        bucket.check_weights(["config.json", "pytorch_model.bin"], streamed=True)


@pytest.mark.parametrize("other", ["consolidated", "model", "model-00001-of-00001"])
def test_two_copies_of_the_weights_can_be_cached_but_not_streamed(other):
    shards = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    bucket.check_weights([*shards, "mtp.safetensors", "model-00003-of-00003.safetensors"], streamed=True)
    bucket.check_weights([*shards, f"{other}.safetensors"], streamed=False)
    with pytest.raises(bucket.BucketError, match=r"twice, as model-\*-of-00002"):
        bucket.check_weights([*shards, f"{other}.safetensors"], streamed=True)


def test_the_demo_serves_a_bucket_models_name_from_the_mocker():
    staged = stage({"model": CACHED, "decode": {}})
    assert (staged.spec["model"]["servedName"], staged.spec["model"]["name"]) == (NAME, "/models/model")
    assert "spec.model.credentialsSecretRef" in staged.left_out
