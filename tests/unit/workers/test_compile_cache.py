"""The compile cache: its place in the pod, and its script on real files and processes."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tandem.api.site import Site
from tandem.manifests.scripts import compile_cache as script
from tests.unit.workers.building import REAL_ENGINES, env, frozen, main, pod, warned, with_env

CACHE = {"compileCache": {"claimName": "kernels"}}
WORKER = """
import os, resource, sys, time
from pathlib import Path
from tandem.manifests.scripts import compile_cache as script
script.image = lambda starts: "sha256:1"
script.ready = Path(sys.argv[2], "ready").exists
script.SAVE_AFTER = (0,)
{}
script.main()
"""
ENGINE = """
import os, pathlib, sys
own = pathlib.Path(os.environ["OWN"])
print("warm" if (own / "live/kernel").exists() else "cold")
(own / "live").mkdir(exist_ok=True)
(own / "live/kernel").write_bytes(b"code")
(own / "ready").touch()
"""


def claims(revision):
    return [
        one["persistentVolumeClaim"]["claimName"] for one in pod(revision)["volumes"] if "persistentVolumeClaim" in one
    ]


@pytest.mark.parametrize("engine", REAL_ENGINES)
def test_every_compiler_writes_to_the_pods_own_disk(engine):
    plain, cached = frozen(engine={"name": engine}), frozen(engine={"name": engine, **CACHE})
    _, _, _, shared, own, *command = main(cached)["command"]
    added = {name: value for name, value in env(cached).items() if name not in env(plain)}
    assert "TRITON_CACHE_DIR" in added and all(value.startswith(f"{own}/live/") for value in added.values())
    assert command == main(plain)["command"] and claims(cached) == ["kernels"] and cached.name != plain.name
    assert any(shared.startswith(f"{mount['mountPath']}/") for mount in main(cached)["volumeMounts"])


def test_a_users_own_folder_wins():
    assert env(frozen(engine=CACHE, workers=with_env("VLLM_CACHE_ROOT", "/mine")))["VLLM_CACHE_ROOT"] == "/mine"


def test_the_weights_claim_may_hold_the_kernels_too():
    assert claims(frozen(engine=CACHE, model={"cache": {"claimName": "kernels"}})) == ["kernels"]
    read_only = frozen(engine=CACHE, model={"source": {"persistentVolumeClaim": {"claimName": "kernels"}}})
    assert claims(read_only) == ["kernels"] and warned(read_only, "cannot save kernels")


def test_the_claim_is_made_writable_unless_that_would_touch_other_files():
    assert pod(frozen(engine=CACHE))["securityContext"]["fsGroup"] == 1000
    theirs = {"podTemplate": {"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "d"}}]}}}
    grouped = {"cache": {"claimName": "w", "podTemplate": {"spec": {"securityContext": {"fsGroup": 7}}}}}
    for changes in ({"workers": theirs}, {"model": grouped}, {"site": Site(assigned_user_ids=True)}):
        assert "securityContext" not in pod(frozen(engine=CACHE, **changes))


def test_the_key_follows_what_shapes_kernels_and_nothing_that_names_a_pod(tmp_path, monkeypatch):
    gpus, model = tmp_path / "nvidia-smi", tmp_path / "model"
    model.mkdir()
    (model / "config.json").write_text(json.dumps({"hidden_size": 8}))
    gpus.write_text("#!/bin/sh\necho H200, 580.1")
    gpus.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    def key(digest="sha256:1", tensor="1", address="10.0.0.1"):
        for name in ("DYN_SYSTEM_HOST", "VLLM_HOST_IP", "DYN_NAMESPACE_WORKER_SUFFIX", "CUDA_VISIBLE_DEVICES"):
            monkeypatch.setenv(name, address)
        return script.key(digest, ["--model", str(model), "--tensor-parallel-size", tensor, "--host", address])

    assert key() == key(address="10.0.0.2")
    seen = [key(), key(digest="sha256:2"), key(tensor="2")]
    for change in (
        lambda: gpus.write_text("#!/bin/sh\necho H200, 580.2"),
        lambda: (model / "config.json").write_text(json.dumps({"hidden_size": 9})),
        lambda: (model / "model.safetensors").write_text("weights"),
        lambda: monkeypatch.setenv("VLLM_USE_DEEP_GEMM", "1"),
        lambda: monkeypatch.setenv("TANDEM_RANK", "1"),
    ):
        change()
        seen.append(key())
    assert len(set(seen)) == len(seen)


@pytest.fixture
def start(tmp_path):
    """Runs a worker until its helper has ended. Gives what the engine found, and what the cache said."""

    def run(name, before=""):
        (own := tmp_path / name).mkdir(exist_ok=True)
        (own / "ready").unlink(missing_ok=True)
        command = [sys.executable, "-c", WORKER.format(before), tmp_path / "shared", own, sys.executable, "-c", ENGINE]
        variables = os.environ | {"OWN": str(own), "DYN_SYSTEM_HOST": "127.0.0.1"}
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120, check=True)
        return done.stdout.strip(), done.stderr

    return run


def test_of_many_writers_one_whole_entry_is_left(start, tmp_path):
    with ThreadPoolExecutor() as pool:
        assert "cold" in {found for found, _ in pool.map(start, "abcd")}
    assert [file.suffix for file in (tmp_path / "shared").iterdir()] == [".zip"]
    found, said = start("e")
    assert found == "warm" and "saved" not in said


def test_a_killed_writer_leaves_no_entry_and_holds_up_others_for_a_minute_at_most(start, tmp_path):
    start("a", f"script.shutil.copyfileobj = lambda *_: os.kill(os.getpid(), {signal.SIGKILL:d})")
    (part,) = (tmp_path / "shared").iterdir()
    assert part.suffix == ".part"
    os.utime(part, (time.time() - 61,) * 2)
    found, said = start("b")
    assert found == "cold" and "saved 1 files" in said


def test_a_damaged_entry_and_one_that_an_engine_died_of_are_replaced(start, tmp_path):
    start("a")
    (entry,) = (tmp_path / "shared").iterdir()
    entry.write_bytes(entry.read_bytes()[:-30])
    found, said = start("b")
    assert found == "cold" and "cannot be read" in said and "saved" in said
    assert start("c", "script.ready = lambda: os._exit(0)")[0] == "warm"
    found, said = start("c")
    assert found == "cold" and "did not become ready" in said and "saved" in said


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        (f"resource.setrlimit({resource.RLIMIT_FSIZE}, (20, 20))", "not saved"),
        ("sys.argv[1] = '/proc/nowhere'", "not saved"),
        ("script.PATIENCE = 0.1; script.version = lambda entry: time.sleep(60)", "no answer"),
        ("script.image = lambda starts: {}['digest']", "not used"),
    ],
    ids=["full", "unwritable", "hung", "unknown image"],
)
def test_no_fault_of_the_volume_stops_the_engine(start, tmp_path, fault, told):
    found, said = start("a", fault)
    assert found == "cold" and told in said and not list(tmp_path.glob("shared/*"))


def test_an_entry_keeps_exact_times_and_leaves_out_locks_and_what_is_of_one_node(tmp_path):
    live, entry = tmp_path / "live", tmp_path / "shared" / f"{'a' * 32}.zip"
    for name in ("build/a.so", "build/lock", "build/a.lock", "vllm/gpu_p2p_access_cache_for_0.json", "sglang/ple/t"):
        (live / name).parent.mkdir(parents=True, exist_ok=True)
        (live / name).write_text(name)
    files = script.listing(live)
    assert list(files) == ["build/a.so"] and script.save(entry, live, files)
    script.restore(entry, tmp_path / "again")
    assert script.listing(tmp_path / "again") == files

    whole = entry.read_bytes()
    (live / "build/a.so").write_text("still being written")
    assert not script.save(entry, live, files) and entry.read_bytes() == whole


def test_only_the_caches_own_unused_files_are_cleaned_up(tmp_path):
    ages = {f"{'a' * 32}.zip": 31, f"{'b' * 32}.zip": 29, f"{'b' * 32}.{'c' * 32}.part": 1, "yours.zip": 400}
    for name, days in ages.items():
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time.time() - days * 86400,) * 2)
    script.sweep(tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == {f"{'b' * 32}.zip", "yours.zip"}
