"""`kubectl logs` and `tandem logs` in the sandbox, on small pods that say what they are told to."""

import json
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tandem.api import keys
from tandem.sandbox.waiting import wait_until
from tests.integration import endpoints
from tests.integration.test_commands import BIN, PAUSED, environment, tandem
from tests.integration.test_sandbox_runner import container, pod, wait_ready

# Its count of runs is kept in the pod's home. SIGUSR1 makes it crash.
TALKER = """
import os, pathlib, signal, sys
runs = pathlib.Path(os.environ["HOME"], "runs")
runs.open("a").write("x")
run = len(runs.read_text())
signal.signal(signal.SIGUSR1, lambda *_: sys.exit(f"{sys.argv[1]} crashes"))
signal.signal(signal.SIGTERM, lambda *_: sys.exit(f"{sys.argv[1]} leaves"))
print(f"{sys.argv[1]} run {run}\\nsame\\nsame")
signal.pause()
"""


def member(name, word, revision="aaaaaaaa", **spec):
    """The role is one that the deployment lacks, so that a running operator adds no pod to those chosen."""
    labels = {keys.DEPLOYMENT_LABEL: "chat", keys.ROLE_LABEL: keys.ENCODE, keys.REVISION_LABEL: revision}
    return pod(name, container(TALKER, word), {"labels": labels}, **spec)


@pytest.fixture
def ns(plain_ns):
    plain_ns.apply(PAUSED)
    return plain_ns


def logs(ns, *flags, kubeconfig=None):
    return tandem(kubeconfig or ns.sandbox.kubeconfig, "logs", "chat", "-n", ns.name, "--role=encode", *flags)


def start(ns, name, word, **more):
    ns.apply(member(name, word, **more))
    wait_ready(ns, name)
    wait_until(lambda: ns.kubectl("logs", name).stdout.endswith("same\nsame\n"), f"{name} to speak")


@contextmanager
def following(ns, file, *flags):
    argv = ["env", "--default-signal=INT", BIN / "tandem", "logs", "chat", "-n", ns.name, "--role=encode", "-f", *flags]
    with file.open("w") as out, subprocess.Popen(argv, env=environment(ns.sandbox), stdout=out) as process:
        try:
            yield process
        finally:
            process.kill()


def test_following_goes_through_a_restart_a_new_pod_and_a_namesake_with_no_line_twice(ns, tmp_path):
    file = tmp_path / "out"

    def said(name):
        return [line.split(" ", 1)[1] for line in file.read_text().splitlines() if line.startswith(f"[{name}] ")]

    start(ns, "a", "first")
    with following(ns, file, "--tail=1") as process:
        wait_until(lambda: said("a"), "the last line")
        ns.signal("a", signal.SIGUSR1)
        start(ns, "b", "second", revision="bbbbbbbb")
        wait_until(lambda: len(said("a")) >= 5 and len(said("b")) >= 3, "the restart and the new pod")

        wait_until(lambda: ns.get("pod", "a")["status"]["containerStatuses"][0]["restartCount"], "the count")
        assert logs(ns, "-p") == (0, "[a] first run 1\n[a] same\n[a] same\n[a] first crashes\n")
        assert logs(ns, "--revision=bbbbbbbb", "--tail=1", "--since=1h") == (0, "[b] same\n")
        stamped = ns.kubectl("logs", "b", "--timestamps").stdout.splitlines()
        assert logs(ns, "--revision=bbbbbbbb", "--timestamps")[1].splitlines() == [f"[b] {each}" for each in stamped]
        assert ns.kubectl("logs", "b", "--limit-bytes=6").stdout == "second"
        assert "previous terminated container" in ns.kubectl("logs", "b", "-p", check=False).stderr

        ns.delete("pod", "b", grace=0)
        start(ns, "b", "third")
        wait_until(lambda: said("b").count("same") >= 4, "the namesake")
        assert logs(ns, "--revision=bbbbbbbb")[1].startswith(f"Error: no pod of {ns.name}/chat matches")
        wait_until(lambda: logs(ns, "--since=1ms") == (0, ""), "the lines to be old")
        ns.delete("idep", "chat")
        ns.delete("pod", "", grace=5)
        assert process.wait(60) == 0
    assert said("a") == ["same", "first crashes", "first run 2", "same", "same", "first leaves"]
    killed = [line for line in said("b") if line != "second leaves"]  # It may have had the time.
    assert killed == ["second run 1", "same", "same", "third run 1", "same", "same", "third leaves"]


def test_the_init_container_that_holds_a_pod_up_is_shown_and_cannot_drive_the_terminal(ns):
    done = container("print('fine')") | {"name": "check"}
    failing = container(r"exit('\x1b]0;title\x07\x1b[31mno\tsuch\rmodel')") | {"name": "download"}
    ns.apply(member("a", "never", initContainers=[done, failing], restartPolicy="Never"))
    wait_until(lambda: ns.get("pod", "a")["status"]["phase"] == "Failed", "the download to fail")
    assert logs(ns) == (0, "a has not started: PodInitializing\n[a/download] ]0;titleno such\n[a/download] model\n")
    assert logs(ns, "-c", "check") == (0, "[a/check] fine\n")
    assert logs(ns, "-c", "chek")[1].endswith("they have check, download, main\n")
    assert "is waiting to start: PodInitializing" in ns.kubectl("logs", "a", "-c", "main", check=False).stderr

    config = json.loads(ns.sandbox.kubectl("config", "view", "--flatten", "-o", "json").stdout)
    config["users"][0]["user"] = {"token": ns.kubectl("create", "token", "default").stdout.strip()}
    (limited := ns.sandbox.state / f"home/{ns.name}").write_text(json.dumps(config))
    ns.kubectl("create", "role", "look", "--verb=get,list,watch", f"--resource={keys.PLURAL},pods")
    ns.kubectl("create", "rolebinding", "look", "--role=look", f"--serviceaccount={ns.name}:default")
    wait_until(lambda: 'cannot get resource "pods/log"' in logs(ns, kubeconfig=limited)[1], "the role to hold")
    code, said = logs(ns, "-f", kubeconfig=limited)
    assert (code, 'cannot get resource "pods/log"' in said) == (1, True), said
    assert "Endpoints are not shown" in tandem(limited, "status", "-n", ns.name)[1]
    assert "at the cluster scope" in tandem(limited, "status", "-A")[1]


def test_status_with_no_name_lists_deployments_and_endpoints(ns, sandbox):
    ns.apply(endpoints.manifest("chat"))
    code, said = tandem(sandbox.kubeconfig, "status", "-n", ns.name)
    assert (code, [line.split(" ")[0] for line in said.splitlines()]) == (
        0,
        ["DEPLOYMENT", "chat", "", "ENDPOINT", "api"],
    )
    assert f"\n{ns.name} chat org/model " in tandem(sandbox.kubeconfig, "status", "-A")[1]
    assert "no deployments in the namespace 'empty'" in tandem(sandbox.kubeconfig, "status", "-n", "empty")[1]
    assert json.loads(tandem(sandbox.kubeconfig, "status", "api", "-n", ns.name, "-ojson")[1])["name"] == "api"

    argv = [BIN / "tandem", "status", "-n", ns.name, "--watch", "-o", "json"]
    with subprocess.Popen(argv, env=environment(sandbox), stdout=subprocess.PIPE) as watch:
        try:
            looks = map(json.loads, watch.stdout)
            assert [each["name"] for each in next(looks)["endpoints"]] == ["api"]
            ns.delete("iep", "api")
            assert next(look for look in looks if not look["endpoints"])["deployments"][0]["model"] == "org/model"
        finally:
            watch.kill()
