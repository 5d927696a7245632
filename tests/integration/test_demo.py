"""`tandem demo`, run as a user runs it. Each run that gets far enough starts a sandbox of its own."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tandem.sandbox.chat import chat
from tandem.sandbox.waiting import wait_until

DEMO = [sys.executable, "-m", "tandem", "demo"]
HEAD = "apiVersion: serving.tandem.dev/v1alpha1\nkind: InferenceDeployment\nmetadata: {name: big, namespace: team}\n"
FOR_A_REAL_CLUSTER = """spec:
  model: {name: Qwen/Qwen3-32B, servedName: qwen, cache: {claimName: models}}
  engine: {name: vllm, extraArgs: [--enforce-eager]}
  gpu: {type: h100, perNode: 4}
  router: {replicas: 1}
  decode: {parallelism: {tensor: 8}, podTemplate: {spec: {nodeSelector: {pool: gpu}}}}
"""


def run(*argv, **options):
    return subprocess.run(argv, capture_output=True, text=True, check=False, timeout=300, **options)


def descendants(pid):
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    family = {pid}
    while born := {child for child, parent in parents.items() if parent in family} - family:
        family |= born
    return family


def command_line(pid):
    """Empty once the process has ended, even if nobody has reaped it."""
    try:
        return Path(f"/proc/{pid}/cmdline").read_text()
    except OSError:
        return ""


def addresses_on_the_host(pids):
    """The local addresses of these processes' sockets in the host's network, in /proc's notation."""
    held = set()
    for pid in pids:
        for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
            with contextlib.suppress(OSError):
                held.add(str(descriptor.readlink()))
    tables = [table for name in ("tcp", "tcp6", "udp", "udp6") if (table := Path("/proc/net", name)).exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if f"socket:[{row[9]}]" in held}


@contextlib.contextmanager
def serving(tmp_path, *flags):
    output = tmp_path / "output"
    with output.open("w") as file, subprocess.Popen([*DEMO, "--port=0", *flags], stdout=file, stderr=file) as demo:

        def address():
            if demo.poll() is not None:
                pytest.fail(output.read_text())
            return re.search(r"Serving at (http://127\.0\.0\.1:\d+)", output.read_text())

        try:
            yield demo, wait_until(address, "the demo to serve", 300)[1], output.read_text()
        finally:
            demo.kill()


def test_the_mocker_serves_the_example():
    done = run(*DEMO, "--once", "--port=0", "--engine=mocker")
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(re.findall(r"16 tokens; prefill on demo-prefill-\S+, decode on demo-decode-", done.stdout)) == 3


def test_a_model_that_the_cpu_cannot_run_is_refused_before_anything_large_is_downloaded(tmp_path):
    (manifest := tmp_path / "big.yaml").write_text(
        HEAD + "spec:\n  decode: {}\n  model: {name: openai-community/gpt2, quantization: fp8}"
    )
    done = run(*DEMO, "--engine=vllm", "-f", manifest, env=os.environ | {"TANDEM_CACHE": str(tmp_path / "cache")})
    assert done.returncode == 1
    assert "big.yaml:6: spec.model.quantization: the CPU has no kernels for fp8" in done.stderr
    assert 0 < sum(file.stat().st_size for file in (tmp_path / "cache").rglob("*")) < 100_000


def test_a_real_manifest_is_served_on_loopback_and_nothing_outlives_sigkill(tmp_path):
    manifest, state = tmp_path / "big.yaml", tmp_path / "my state"
    manifest.write_text(HEAD + FOR_A_REAL_CLUSTER)
    with serving(tmp_path, "-f", manifest, "--state-dir", state) as (demo, url, output):
        assert "spec.model.cache" in output
        assert chat(url, "qwen").tokens == 16
        pods = run(state / "bin/kubectl", "-n", "team", "get", "pods", "-o", "name").stdout
        assert pods.count("big-decode-") == 2

        rival = run(*DEMO, "--engine=mocker", "--port=0", "--state-dir", state)
        assert rival.returncode == 1
        assert "Another sandbox is using" in rival.stderr

        family = descendants(demo.pid)
        commands = " ".join(map(command_line, family))
        assert all(part in commands for part in ("etcd", "kube-apiserver", "operator", "dynamo.mocker"))
        assert addresses_on_the_host(family) == {"0100007F"}
        demo.send_signal(signal.SIGKILL)
        wait_until(lambda: not any(map(command_line, family)), "every process to end")

    manifest.write_text(HEAD + "spec: {model: {name: a/b}, decode: {}, router: {extraArgs: [--http-port=1]}}")
    stalled = run(*DEMO, "--once", "--port", url.rpartition(":")[2], "-f", manifest, "--state-dir", state)
    assert stalled.returncode == 1
    assert re.search(r"big is Stalled .*spec\.router\.extraArgs", stalled.stderr), stalled.stderr


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run(*DEMO, "--engine=mocker", f"--port={port}")
    assert done.returncode == 1
    assert f"127.0.0.1:{port}: Address already in use. Choose another --port" in done.stderr


def test_a_folder_with_the_users_own_files_is_left_alone(tmp_path):
    (tmp_path / "kubeconfig").write_text("mine")
    done = run(*DEMO, "--engine=mocker", "--port=0", "--state-dir", tmp_path)
    assert done.returncode == 1
    assert "which no sandbox made" in done.stderr
    assert (tmp_path / "kubeconfig").read_text() == "mine"


def test_forbidden_namespaces_are_explained():
    # A user who has no mapping in a user namespace may not make another.
    done = run("unshare", "--user", *DEMO, "--engine=mocker", "--port=0")
    assert done.returncode == 1
    assert "Allow unprivileged user namespaces" in done.stderr
    assert "Traceback" not in done.stderr
