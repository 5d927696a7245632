"""`tandem status` and `tandem doctor`, against a real API server."""

import os
import pty
import re
import select
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from tandem.api import keys
from tandem.cli.main import cli
from tandem.sandbox.waiting import wait_until

BIN = Path(sys.executable).parent
MANIFEST = {
    "apiVersion": keys.API_VERSION,
    "kind": keys.KIND,
    "metadata": {"name": "chat"},
    "spec": {"model": {"name": "org/model"}, "engine": {"name": "mocker"}, "router": {"replicas": 1}, "decode": {}},
}
PAUSED = MANIFEST | {"spec": MANIFEST["spec"] | {"paused": True}}


def tandem(kubeconfig, *args):
    result = CliRunner().invoke(cli, args, env={"KUBECONFIG": str(kubeconfig)}, catch_exceptions=False)
    return result.exit_code, re.sub(" +", " ", result.output)


def environment(sandbox):
    return os.environ | {"KUBECONFIG": str(sandbox.kubeconfig), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}


@contextmanager
def watching(namespace, stdout, command, *flags):
    # A background job inherits an ignored SIGINT.
    argv = ["env", "--default-signal=INT", BIN / "tandem", command, "chat", "-n", namespace.name, *flags]
    env = environment(namespace.sandbox) | {"TERM": "xterm"}
    with subprocess.Popen(argv, env=env, stdout=stdout, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def check_redraws(namespace, shows, *command):
    """On a terminal it draws over its last frame, and Ctrl-C ends it quietly."""
    ours, theirs = pty.openpty()
    screen = bytearray()

    def redrawn():
        if select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return shows(screen) and b"\x1b[2K" in screen

    with watching(namespace, theirs, *command) as watch:
        wait_until(redrawn, "a second frame")
        watch.send_signal(signal.SIGINT)
        wait_until(lambda: redrawn() and watch.poll() is not None, "the watch to end")
        assert (watch.returncode, watch.stderr.read()) == (130, "")
    os.close(ours)
    os.close(theirs)


@pytest.fixture
def kubeconfig(sandbox, tmp_path):
    """Writes the admin's kubeconfig with some parts replaced."""

    def write(**parts):
        config = yaml.safe_load(sandbox.kubectl("config", "view", "--flatten").stdout)
        for part, change in parts.items():
            entry = config[f"{part}s"][0]
            entry[part] = change if part == "user" else entry[part] | change
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
        return tmp_path / "kubeconfig"

    return write


def test_status_follows_a_deployment_from_apply_to_deletion(ns, sandbox, tmp_path):
    ns.apply(MANIFEST)
    log = tmp_path / "watch.log"
    with log.open("w") as stdout, watching(ns, stdout, "status", "--watch") as watch:
        revision = ns.wait_for("chat")["status"]["currentRevision"]
        argv = [sandbox.state / "bin/kubectl", "tandem", "status", "idep/chat", "-n", ns.name]
        said = subprocess.run(argv, env=environment(sandbox), capture_output=True, text=True, check=True).stdout
        lines = [" ".join(line.split()) for line in said.splitlines()]
        assert {"State Ready", f"{revision} current decode 1/1", "- shared router 1/1"} <= set(lines), said
        assert {line.split(" ago")[0].rsplit(" ", 1)[0] for line in lines} >= {"Available True Serving"}, said

        wait_until(lambda: re.search(r"State +Ready", log.read_text()), "the watch to show Ready")
        ns.delete("idep", "chat")
        assert (watch.wait(60), watch.stderr.read()) == (0, "")
    assert log.read_text().endswith(f"{ns.name}/chat was deleted\n")


def test_a_watch_on_a_terminal_redraws_and_ends_quietly_on_interrupt(plain_ns):
    plain_ns.apply(PAUSED)
    check_redraws(plain_ns, lambda screen: screen.count(b"org/model") > 1, "status", "--watch")


def test_status_of_a_missing_deployment_points_to_the_right_one(plain_ns, sandbox):
    plain_ns.apply(PAUSED)
    assert tandem(sandbox.kubeconfig, "status", "chta", "-n", plain_ns.name) == (
        1,
        f"Error: no InferenceDeployment 'chta' in the namespace '{plain_ns.name}'; did you mean chat?\n",
    )
    assert f"-n {plain_ns.name}" in tandem(sandbox.kubeconfig, "status", "chat")[1]
    assert "is not a Kubernetes name" in tandem(sandbox.kubeconfig, "status", "a/b")[1]


def test_doctor_passes_with_warnings_and_fails_with_no_operator(ns, sandbox):
    def healthy():
        code, said = tandem(sandbox.kubeconfig, "doctor")
        assert (code, "ok DCGM" in said) == (0, True), said
        return said

    said = wait_until(healthy, "a leader and the exporters")
    assert [line for line in ("ok CRDs", "ok Operator", "2 with 8 h200", "warn RDMA") if line not in said] == []
    assert "needs the feature gate ImageVolume" in said
    code, said = tandem(sandbox.kubeconfig, "doctor", "--operator-namespace", ns.name)
    assert code == 1
    assert re.search(r"fail Operator none is running.*\n Remedy: install the chart", said)


def test_a_user_with_few_permissions_gets_what_can_be_seen(plain_ns, kubeconfig):
    plain_ns.apply(PAUSED)
    token = plain_ns.kubectl("create", "token", "default").stdout.strip()
    limited = kubeconfig(user={"token": token}, context={"namespace": plain_ns.name})
    code, said = tandem(limited, "doctor")
    assert (code, re.findall(r"^(ok|skip) ", said, re.M)) == (0, ["ok"] * 2 + ["skip"] * 5)
    code, said = tandem(limited, "status", "chat")
    assert (code, 'cannot get resource "inferencedeployments"' in said) == (1, True)

    plain_ns.kubectl("create", "role", "look", "--verb=get", f"--resource={keys.PLURAL}")
    plain_ns.kubectl("create", "rolebinding", "look", "--role=look", f"--serviceaccount={plain_ns.name}:default")
    wait_until(lambda: "you may not list them here" in tandem(limited, "status", "chat")[1], "the role to hold")


def test_a_kubeconfig_that_does_not_work_is_explained(sandbox, kubeconfig, tmp_path):
    def refusal(file, *flags):
        code, said = tandem(file, "doctor", *flags)
        assert (code, said.count("\n")) == (1, 1), said
        return said

    assert "no such kubeconfig" in refusal(sandbox.kubeconfig, "--kubeconfig", str(tmp_path / "gone"))
    assert "has no context 'prod'; choose one with --context" in refusal(sandbox.kubeconfig, "--context", "prod")
    assert "refused your credentials" in refusal(kubeconfig(user={"token": "expired"}))
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": str(tmp_path / "not-installed")}
    assert "the credential plugin failed" in refusal(kubeconfig(user={"exec": plugin}))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{closed.getsockname()[1]}"
        assert f"cannot reach the cluster at {server}" in refusal(kubeconfig(cluster={"server": server}))
    (tmp_path / "other").write_text("clusters: [")
    assert "it is not a kubeconfig" in refusal(tmp_path / "other")
