"""The runner treats pods as a kubelet does."""

import json
import signal
from pathlib import Path

import httpx
import pytest

from tandem.sandbox.namespace import is_ready
from tandem.sandbox.nodes import DCGM_NAMESPACE, DCGM_PORT, StandInNode
from tandem.sandbox.waiting import wait_until

IDLE = "import signal; signal.pause()"
# Answers with the pod's name; POST /<path> makes GET /<path> fail.
SERVER = """
import http.server, os
broken = set()
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(500 if self.path in broken else 200)
        self.end_headers()
        self.wfile.write(os.environ["HOSTNAME"].encode())
    def do_POST(self):
        broken.add(self.path)
        self.do_GET()
http.server.socketserver.TCPServer.allow_reuse_address = True
http.server.socketserver.TCPServer(("0.0.0.0", 8000), Handler).serve_forever()
"""
POD_IP = {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}


@pytest.fixture
def ns(plain_ns):
    return plain_ns


@pytest.fixture(scope="module")
def http():
    with httpx.Client(trust_env=False) as client:
        yield client


def python(source, *args):
    return ["python3", "-c", source, *args]


def container(source=IDLE, *args, **fields):
    return {"name": "main", "image": "python", "command": python(source, *args), **fields}


def pod(name, main, metadata=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, **(metadata or {})},
        "spec": {"containers": [main], **spec},
    }


def server(name, **fields):
    main = container(SERVER, ports=[{"name": "http", "containerPort": 8000}], **fields)
    return pod(name, main, {"labels": {"app": "web"}})


def probe(path):
    return {"httpGet": {"path": path, "port": "http"}, "periodSeconds": 1, "failureThreshold": 1}


def main_status(ns, name):
    return ns.get("pod", name)["status"].get("containerStatuses", [{"state": {}, "restartCount": 0}])[0]


def wait_ready(ns, name):
    return wait_until(lambda: is_ready(body := ns.get("pod", name)) and body, f"{name} to be ready")


def wait_phase(ns, name, phase):
    return wait_until(lambda: (body := ns.get("pod", name))["status"]["phase"] == phase and body, phase)


def wait_waiting(ns, name, reason):
    wait_until(lambda: main_status(ns, name)["state"].get("waiting", {}).get("reason") == reason, reason)
    return main_status(ns, name)


def test_environment_is_resolved_and_expanded(ns):
    ns.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"k": "$(IP)"}})
    env = [
        POD_IP,
        {"name": "SECRET", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}},
        {"name": "CONFIG", "valueFrom": {"configMapKeyRef": {"name": "c", "key": "k"}}},
        {"name": "ABSENT", "valueFrom": {"configMapKeyRef": {"name": "c", "key": "other", "optional": True}}},
        {"name": "LABEL", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['a']"}}},
        {"name": "JOINED", "value": "$(LABEL)-$(SECRET)"},
    ]
    words = ["$(IP)", "$(JOINED)", "$(CONFIG)", "$(ABSENT)", "$$(IP)", "a$$b$c"]
    main = container("import json, sys; print(json.dumps(sys.argv[1:]))", *words, env=env)
    ns.apply(pod("p", main, {"labels": {"a": "b"}}, restartPolicy="Never"))
    waiting = wait_waiting(ns, "p", "CreateContainerConfigError")["state"]["waiting"]
    assert waiting["message"] == 'secret "s" not found'

    ns.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"k": "hush"}})
    ip = wait_phase(ns, "p", "Succeeded")["status"]["podIP"]
    assert json.loads(ns.logs("p")) == [ip, "b-hush", "$(IP)", "$(ABSENT)", "$(IP)", "a$b$c"]


@pytest.mark.parametrize(
    ("module", "own", "expected"),
    [("dynamo.mocker", None, "1"), ("dynamo.mocker", "4", "4"), ("dynamo.frontend", None, "None")],
)
def test_only_the_mocker_gets_one_runtime_thread_unless_its_pod_says_otherwise(ns, module, own, expected):
    name = "DYN_RUNTIME_NUM_WORKER_THREADS"
    env = [{"name": name, "value": own}] if own else []
    ns.apply(pod("p", container(f"import os; print(os.getenv({name!r}))", module, env=env), restartPolicy="Never"))
    wait_phase(ns, "p", "Succeeded")
    assert ns.logs("p").strip() == expected


def test_a_crashing_container_backs_off_and_reports_its_last_words(ns):
    ns.apply(pod("p", container("print('no memory'); exit(3)", terminationMessagePolicy="FallbackToLogsOnError")))
    status = wait_waiting(ns, "p", "CrashLoopBackOff")
    assert status["restartCount"] >= 1
    ended = status["lastState"]["terminated"]
    assert (ended["exitCode"], ended["message"]) == (3, "no memory\n")


def test_init_containers_run_first_and_a_failed_one_fails_the_pod(ns):
    writes = container("open('note', 'w').write('prepared')", name="init")
    ns.apply(pod("good", container("print(open('note').read())"), initContainers=[writes], restartPolicy="Never"))
    fails = container("exit(1)", name="init")
    ns.apply(pod("bad", container("print('ran')"), initContainers=[fails], restartPolicy="Never"))
    wait_phase(ns, "good", "Succeeded")
    wait_phase(ns, "bad", "Failed")
    assert (ns.logs("good"), ns.logs("bad")) == ("prepared\n", "")


@pytest.mark.parametrize("place", ["/no-such-folder", "/usr/no/such-folder", "/tmp", "/root"])
def test_volumes_are_mounted_and_leave_no_trace_on_the_host(ns, place):
    mount, file = {"name": "data", "mountPath": place}, f"{place}/{ns.name}"
    writes = container(f"open('{file}', 'w').write('kept')", name="init", volumeMounts=[mount])
    copies = f"import shutil; shutil.copy('{file}', '/dev/termination-log'); open('{file}', 'w')"
    main = container(copies, volumeMounts=[mount | {"readOnly": True}])
    existed = Path(place).exists()
    ns.apply(pod("p", main, restartPolicy="Never", initContainers=[writes], volumes=[{"name": "data", "emptyDir": {}}]))
    wait_phase(ns, "p", "Failed")
    assert main_status(ns, "p")["state"]["terminated"]["message"] == "kept"
    assert "Read-only file system" in ns.logs("p")
    assert (Path(file).exists(), Path(place).exists()) == (False, existed)


@pytest.mark.parametrize(("code", "outcome"), [(0, "Complete"), (1, "Failed")])
def test_jobs_finish(ns, code, outcome):
    template = {"spec": {"restartPolicy": "Never", "containers": [container(f"exit({code})")]}}
    spec = {"backoffLimit": 0, "template": template}
    ns.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": spec})
    assert wait_until(lambda: outcome in [each["type"] for each in ns.get("job", "j")["status"].get("conditions", ())])


def test_a_service_is_balanced_over_its_ready_pods(ns, http):
    spec = {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": "http"}]}
    ns.apply({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec})
    url = ns.service_url("web")
    with pytest.raises(httpx.TransportError):
        http.get(url)

    def answering():
        try:
            return {http.get(url).text for _ in range(20)}
        except httpx.TransportError:
            return set()

    for name in "ab":
        ns.apply(server(name, readinessProbe=probe("/ready")))
    wait_until(lambda: answering() == {"a", "b"})
    http.post(f"{ns.pod_url('a', 8000)}/ready")
    wait_until(lambda: answering() == {"b"})
    assert not is_ready(ns.get("pod", "a"))


def test_a_failed_liveness_probe_or_a_kill_restarts_the_container(ns, http):
    ns.apply(server("p", startupProbe={**probe("/live"), "failureThreshold": 60}, livenessProbe=probe("/live")))
    wait_ready(ns, "p")
    http.post(f"{ns.pod_url('p', 8000)}/live")
    wait_until(lambda: main_status(ns, "p")["restartCount"] == 1)
    assert main_status(ns, "p")["lastState"]["terminated"]["exitCode"] == 128 + signal.SIGTERM
    ns.signal("p", signal.SIGKILL)
    wait_until(lambda: main_status(ns, "p")["restartCount"] == 2)
    assert main_status(ns, "p")["lastState"]["terminated"]["exitCode"] == 128 + signal.SIGKILL


def test_a_blocking_startup_probe_holds_back_readiness(ns):
    waits = "import os, time\nprint('probing')\nwhile not os.path.exists('go'): time.sleep(0.1)"
    startup = {"exec": {"command": python(waits)}, "timeoutSeconds": 600}
    main = (
        "import signal; signal.signal(signal.SIGUSR1, lambda *_: open('go', 'w')); print('up')\n"
        + "signal.pause();" * 2
    )
    ns.apply(pod("p", container(main, startupProbe=startup)))
    wait_until(lambda: "probing" in ns.logs("p") and "up" in ns.logs("p"))
    assert not is_ready(wait_phase(ns, "p", "Running"))
    ns.signal("p", signal.SIGUSR1)
    assert wait_ready(ns, "p")["status"]["containerStatuses"][0]["restartCount"] == 0


def test_deletion_runs_the_hook_then_sigterm_then_sigkill(ns):
    stubborn = (
        "import signal, time; signal.signal(signal.SIGTERM, lambda *_: print('SIGTERM after', open('note').read()));"
        "print('up'); time.sleep(600)"
    )
    hook = {"preStop": {"exec": {"command": python("open('note', 'w').write('the hook')")}}}
    ns.apply(pod("p", container(stubborn, lifecycle=hook), {"finalizers": ["example.com/keep"]}))
    wait_until(lambda: "up" in ns.logs("p"))
    ns.delete("pod", "p", grace=3)
    ended = wait_phase(ns, "p", "Failed")["status"]["containerStatuses"][0]["state"]["terminated"]
    assert ended["exitCode"] == 128 + signal.SIGKILL
    assert ns.logs("p") == "up\nSIGTERM after the hook\n"
    ns.patch("pod", "p", {"metadata": {"finalizers": None}})
    wait_until(lambda: ns.get("pod", "p") is None)


def test_a_pod_serves_during_its_sleep_hook_until_the_grace_period_is_cut(ns, http):
    body = server("p", readinessProbe=probe("/"), lifecycle={"preStop": {"sleep": {"seconds": 500}}})
    body["spec"]["terminationGracePeriodSeconds"] = 600
    ns.apply(body)
    wait_ready(ns, "p")
    ns.delete("pod", "p")
    probes = ns.logs("p").count("GET")
    wait_until(lambda: ns.logs("p").count("GET") > probes + 1)
    assert http.get(ns.pod_url("p", 8000)).text == "p"
    ns.delete("pod", "p", grace=1)
    wait_until(lambda: ns.get("pod", "p") is None)


def test_the_load_delay_postpones_the_command(ns):
    ns.apply(pod("slow", container("print('up')"), {"annotations": {"sandbox.tandem.dev/load-seconds": "600"}}))
    ns.apply(pod("quick", container("print('up')"), {"annotations": {"sandbox.tandem.dev/load-seconds": "0.5"}}))
    wait_until(lambda: ns.logs("quick"))
    assert "running" in main_status(ns, "slow")["state"]
    assert ns.logs("slow") == ""


@pytest.mark.parametrize(
    ("fields", "reason", "message"),
    [
        ({"image": "example/missing:1"}, "ImagePullBackOff", "example/missing:1"),
        ({"command": ["python3", "-m", "dynamo.vllm"]}, "SandboxUnsupported", "only the mocker"),
        ({"command": ["true"]}, "SandboxUnsupported", "only `python3`"),
    ],
)
def test_what_cannot_run_stays_pending_and_says_why(ns, fields, reason, message):
    ns.apply(pod("p", container(**fields)))
    assert message in wait_waiting(ns, "p", reason)["state"]["waiting"]["message"]
    assert ns.get("pod", "p")["status"]["phase"] == "Pending"


def test_a_pod_calls_the_api_as_its_own_account_and_is_audited(ns):
    ns.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "mine"}})
    calls = """
import os, ssl, urllib.request
folder = "/var/run/secrets/kubernetes.io/serviceaccount"
url = "https://{KUBERNETES_SERVICE_HOST}:{KUBERNETES_SERVICE_PORT}".format(**os.environ)
url += f"/api/v1/namespaces/{open(folder + '/namespace').read()}/secrets"
request = urllib.request.Request(url, headers={"Authorization": "Bearer " + open(folder + "/token").read()})
urllib.request.urlopen(request, context=ssl.create_default_context(cafile=folder + "/ca.crt"))
"""
    ns.apply(pod("p", container(calls), serviceAccountName="mine", restartPolicy="Never"))
    (event,) = wait_until(lambda: ns.audit(f"system:serviceaccount:{ns.name}:mine"))
    assert (event["verb"], event["responseStatus"]["code"]) == ("list", 403)


def test_members_find_each_other_by_name(ns):
    ns.apply(pod("leader", container(), hostname="leader", subdomain="members"))
    ip = wait_ready(ns, "leader")["status"]["podIP"]
    looks_up = container(
        "import socket, sys; print(socket.gethostbyname(sys.argv[1]))", f"leader.members.{ns.name}.svc"
    )
    ns.apply(pod("follower", looks_up, restartPolicy="Never"))
    wait_phase(ns, "follower", "Succeeded")
    assert ns.logs("follower").strip() == ip


def test_a_new_node_takes_a_pending_pod_and_reports_its_gpus(ns, sandbox, http):
    ns.apply(pod("p", container(resources={"limits": {"nvidia.com/gpu": 2, "rdma/ib": 1}})))
    wait_until(lambda: [c for c in ns.get("pod", "p")["status"].get("conditions", ()) if c["status"] == "False"])
    sandbox.add_node(StandInNode("fast", resources={"rdma/ib": 1}))
    assert wait_ready(ns, "p")["spec"]["nodeName"] == "fast"

    url = sandbox.namespace(DCGM_NAMESPACE).pod_url("dcgm-exporter-fast", DCGM_PORT)

    def utilization():
        lines = http.get(f"{url}/metrics").text.splitlines()
        return [line.split()[-1] for line in lines if line.startswith("DCGM_FI_DEV_GPU_UTIL") and 'pod="p"' in line]

    assert utilization() == ["0", "0"]
    ns.set_gpu_utilization(85)
    assert utilization() == ["85", "85"]
    sandbox.remove_node("fast")
    assert ns.get("pod", "p") is None


def test_pods_outlive_a_restart_of_the_api_server(ns, sandbox, http):
    ns.apply(server("old", readinessProbe=probe("/")))
    wait_ready(ns, "old")
    url = ns.pod_url("old", 8000)
    sandbox.stop_api_server()
    assert http.get(url).text == "old"
    sandbox.start_api_server()
    ns.apply(pod("new", container(), nodeName="cpu-1"))
    wait_ready(ns, "new")
    assert main_status(ns, "old")["restartCount"] == 0
