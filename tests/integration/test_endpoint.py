"""InferenceEndpoints under the operator, with the real proxy, Dynamo's routers and mockers."""

import json
import re
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tandem.api import crd, keys
from tandem.sandbox import pki
from tandem.sandbox.api import ApiError
from tandem.sandbox.cluster import Sandbox
from tandem.sandbox.waiting import wait_until
from tests.integration import endpoints, parked, serving
from tests.integration.endpoints import answered, proxies, secret, tenant
from tests.integration.test_demo import serving as demo_serving
from tests.integration.test_permissions import enforced
from tests.manual import ROOT


def ask(url, key, words=1, model="m", tokens=4, opening="", **options):
    body = {"model": model, "prompt": opening + "word " * words, "max_tokens": tokens, "ignore_eos": True}
    headers = {"Authorization": f"Bearer {key}"}
    return httpx.post(f"{url}/v1/completions", json=body, headers=headers, trust_env=False, timeout=90, **options)


def conditions(ns, name="api"):
    return {each["type"]: each for each in ns.get("iep", name)["status"].get("conditions", ())}


def test_an_endpoint_routes_guards_and_changes_without_losing_a_stream(ns, sandbox, tmp_path):
    short = {"name": "org/model", "servedName": "m", "maxContextLength": 1024}
    ns.apply(serving.manifest("short", model=short, prefill=None))
    ns.apply(serving.manifest("long", model=short | {"maxContextLength": 8192}, prefill=None))
    ns.apply(secret(a="secret-a"))
    tenants = [tenant("a"), tenant("late", "more")]
    ns.apply(endpoints.manifest("long", "short", "absent", tenants=tenants, networkPolicy={}))
    ns.wait_for("short"), ns.wait_for("long")
    url = ns.service_url("api")

    # What is missing is reported, and the rest serves.
    wait_until(lambda: conditions(ns)["Available"]["message"].startswith("2 of 3"), "both to be available")
    stalled = conditions(ns)["Stalled"]
    assert stalled["reason"] == "SecretNotFound" and "no InferenceDeployment absent" in stalled["message"]
    wait_until(lambda: ask(url, "secret-a", 2000).is_success, "the proxy to know it")
    assert ask(url, "secret-late").status_code == ask(url, "wrong").status_code == 401

    ns.apply(secret("more", late="secret-late"))
    ns.apply(endpoints.manifest("long", "short", tenants=tenants, networkPolicy={}))
    status = ns.wait_for("api", kind="iep")["status"]
    assert (status["url"], status["readyReplicas"]) == (f"http://api.{ns.name}:8000", 1)
    assert [(each["models"], each["contextLength"]) for each in status["deployments"]] == [(["m"], 8192), (["m"], 1024)]
    assert {each["metadata"]["name"] for each in ns.list("networkpolicy")} == {"api.short", "api.long"}
    assert [ask(url, "secret-late", words).status_code for words in (1, 1, 2000)] == [200] * 3
    assert [answered(ns, tenant="late", deployment=name) for name in ("short", "long")] == [2, 1]
    argv = [sys.executable, "-m", "tandem", "status", "api", "-n", ns.name, "--kubeconfig", sandbox.kubeconfig]
    shown = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    assert ["m", "1,024", "100", "short", "Serving"] in map(str.split, shown.splitlines())

    # A kept-alive client streams through a new key, a new weight and a new pod.
    (first,) = proxies(ns)
    with serving.load(url, model="m", keep_alive=True, headers={"x-api-key": "secret-a"}):
        ns.apply(secret("more", late="secret-rotated"))
        wait_until(lambda: ask(url, "secret-late").status_code == 401, "the old key to stop working", 120)
        assert ask(url, "secret-rotated").is_success
        ns.patch("iep", "api", {"spec": {"deployments": [{"name": "long"}, {"name": "short", "weight": 0}]}})
        wait_until(lambda: answered(ns, tenant="a", deployment="long") > 3, "the load to move")
        assert serving.uids(proxies(ns)) == serving.uids([first])
        ns.apply(secret("moved", a="secret-a"))
        ns.patch("iep", "api", {"spec": {"tenants": [tenant("a", "moved")], "networkPolicy": None}})
        wait_until(lambda: not ns.get("pod", first["metadata"]["name"]), "the old proxy to leave")
    assert not ns.list("networkpolicy")

    pki.write_pki(tmp_path, ["127.0.0.1"])
    ns.apply(secret("tls", **{f"tls.{end}": (tmp_path / f"server.{end}").read_text() for end in ("crt", "key")}))
    ns.patch("iep", "api", {"spec": {"tls": {"secretName": "tls"}}})
    assert ns.wait_for("api", kind="iep")["status"]["url"].startswith("https://")
    trust = ssl.create_default_context(cafile=tmp_path / "ca.crt")
    assert ask(url.replace("http", "https"), "secret-a", verify=trust).is_success
    wait_until(lambda: len(ns.list("configmap", keys.ENDPOINT_LABEL)) == 2, "the old configuration to go")

    written = json.dumps([ns.list(kind) for kind in ("configmap", "iep", "event", "pod", "deployment")])
    logs = "".join(file.read_text(errors="replace") for file in ns.log_dir.glob("*/*.log")) + sandbox.operator.logs()
    assert not re.search("secret-(a|late|rotated)", written + logs)
    asked = (event for event in ns.audit(Sandbox.OPERATOR_USER) if event["objectRef"]["resource"] == "secrets")
    assert {event["verb"] for event in asked} == {"get"}


def test_the_proxy_is_restricted_its_children_are_repaired_and_others_are_left_alone(ns):
    level = {"pod-security.kubernetes.io/enforce": "restricted"}
    ns.sandbox.api.patch("namespace", ns.name, {"metadata": {"labels": level}})
    ns.apply({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "api"}, "spec": {"ports": [{"port": 1}]}})
    gateway = {"parentRefs": [{"name": "public"}], "hostnames": ["llm.example.com"]}
    ns.apply(parked.manifest("chat", router={"gateway": gateway}))
    ns.apply(endpoints.manifest("chat", gateway=gateway, tenants=[tenant("a")]))
    ns.wait_for("api", "Stalled", reason="NameConflict", kind="iep")
    assert ns.get("service", "api")["spec"]["ports"][0]["port"] == 1
    wait_until(lambda: proxies(ns), "the pod to be admitted")

    def collisions():
        both = ns.get("iep", "api"), ns.get("idep", "chat")
        return ["collides" in str(each["status"].get("warnings")) for each in both]

    wait_until(lambda: collisions() == [True, True], "both to warn")
    ns.delete("service", "api")
    ns.kubectl("scale", "deployment", "api-proxy", "--replicas=0")
    ns.patch("iep", "api", {"spec": {"gateway": {"hostnames": ["other.example.com"]}}})
    ns.wait_for("api", "Stalled", reason="SecretNotFound", kind="iep")
    assert ns.get("service", "api")["spec"]["ports"][0]["port"] == 8000
    assert ns.get("deployment", "api-proxy")["spec"]["replicas"] == 1
    wait_until(lambda: collisions() == [False, False], "neither to warn")

    with pytest.raises(ApiError, match=r"[Dd]uplicate"):
        ns.apply(endpoints.manifest("chat", "chat"))
    ns.delete("iep", "api")
    wait_until(lambda: not ns.list("configmap", keys.ENDPOINT_LABEL) and not ns.get("service", "api"), "the clean-up")


def test_an_operator_works_without_the_crd_and_notices_when_it_comes(tmp_path):
    definition = crd.inference_endpoint()
    with Sandbox(tmp_path, operator=False, runner=False) as sandbox:
        ns = sandbox.namespace("team")
        sandbox.kubectl("delete", "crd", definition["metadata"]["name"])
        sandbox.start_operator("--watch-timeout=6s")
        ns.apply(parked.manifest("chat"))
        wait_until(lambda: ns.get("service", "chat"), "the deployment to be reconciled")
        sandbox.api.apply(definition)
        sandbox.kubectl("wait", "--for=condition=Established", "crd", definition["metadata"]["name"])
        ns.apply(endpoints.manifest("chat"))
        wait_until(lambda: ns.get("service", "api"), "the endpoint to be reconciled")


def test_the_networking_policy_covers_endpoints(plain_ns):
    ns = plain_ns
    ns.kubectl("create", "role", "author", "--verb=get,create,patch", f"--resource={keys.ENDPOINT_PLURAL}")
    ns.kubectl("create", "rolebinding", "author", "--role=author", "--user=author")

    def apply(*deployments, **spec):
        argv = "--as=author", "apply", "--server-side", "--force-conflicts", "--dry-run=server", "-f", "-"
        return ns.kubectl(*argv, stdin=json.dumps(endpoints.manifest(*deployments, **spec)), check=False).stderr

    ns.apply(endpoints.manifest("a", networkPolicy={}))
    with enforced(ns, "networking", lambda: "spec.service: only" in apply("a", service={"type": "NodePort"})):
        assert "spec.gateway: only" in apply("a", gateway={"parentRefs": [{"name": "public"}]})
        assert "spec.networkPolicy: only" in apply("a", "b")
        assert apply({"name": "a", "weight": 5}) == ""


def test_the_demo_serves_the_example_through_its_endpoint(tmp_path):
    with demo_serving(tmp_path, "-f", ROOT / "examples/endpoints/short-and-long.yaml") as (_, url, output):
        assert "Every model answered" in output and "replace-this" not in output
        assert ask(url, "wrong", model="qwen").status_code == 401
        assert ask(url, "replace-this-key", 9000, "qwen").json()["usage"]["prompt_tokens"] > 8192


def test_a_request_wakes_its_deployment_and_high_goes_first_in_the_queue(ns):
    slow = {"extraArgs": ["--max-num-seqs", "2", "--speedup-ratio", "0.1"]}
    router = {"replicas": 1, "queue": {"limit": 64}}
    decode = slow | {"autoscaling": {"minReplicas": 0, "maxReplicas": 1}}
    ns.apply(serving.manifest(prefill=None, decode=decode, router=router, idleTimeout="1s"))
    ns.apply(secret(normal="secret-normal", high="secret-high"))
    ns.apply(endpoints.manifest("chat", tenants=[tenant("normal"), tenant("high", priority="High")]))
    wait_until(lambda: serving.status(ns).get("sleep") == "Asleep", "the deployment to sleep", 180)
    assert ns.wait_for("api", kind="iep")["status"]["deployments"][0]["state"] == "Sleeping"
    serving.edit(ns, idleTimeout="1h")
    url, finished = ns.service_url("api"), []
    assert ask(url, "secret-normal", model=serving.MODEL).is_success
    ns.wait_for("chat", reason="Serving")

    def send(key, number):
        ask(url, key, 2000, serving.MODEL, 1, opening=str(number)).raise_for_status()
        finished.append(key)

    with ThreadPoolExecutor(17) as pool:
        sent = [pool.submit(send, "secret-normal", number) for number in range(16)]
        wait_until(lambda: finished, "the others to queue")
        sent.append(pool.submit(send, "secret-high", 16))
    assert [each.result() for each in sent] == [None] * 17
    assert finished.index("secret-high") < 12
