"""What the operator makes, judged by a real API server. No pod needs to run."""

import json
import subprocess

import pytest

from tandem.api import keys
from tandem.api.router import Router
from tandem.manifests import names, router_flags
from tandem.sandbox import tools
from tandem.sandbox.chat import chat
from tandem.sandbox.waiting import wait_until
from tests.integration import parked
from tests.integration.serving import MODEL, serve
from tests.unit.workers.test_limits import terms

OWN_ACCOUNT = parked.manifest("")["spec"]["workers"] | {"serviceAccountName": "mine"}


def test_any_accepted_name_gives_valid_children_whose_references_resolve(ns):
    chosen = ["3.1-" + "x" * 59, "a" * 63, "a" * 62 + "b", "llama", "llama-discovery"]
    groups = {"gpu": {"perNode": 1}, "prefill": {"parallelism": {"tensor": 2}}, "networkPolicy": {}}
    for name in chosen:
        ns.apply(parked.manifest(name, **groups))
    for name in chosen:
        wait_until(lambda name=name: len(ns.pods(name)) == 4, f"the pods of {name}")
        service = ns.wait_for(name, "Stalled", "False")["status"]["url"].removeprefix("http://").partition(".")[0]
        selector = ",".join(f"{key}={value}" for key, value in ns.get("service", service)["spec"]["selector"].items())
        assert [pod["metadata"]["labels"][keys.DEPLOYMENT_LABEL] for pod in ns.list("pod", selector)] == [name]
        for pod in ns.pods(name):
            assert ns.get("serviceaccount", pod["spec"]["serviceAccountName"])
            assert ns.get("service", pod["spec"].get("subdomain", service))


def test_foreground_deletion_sees_no_write_from_the_operator(sandbox, ns):
    parked.create(ns, "chat", prefill={})
    wait_until(lambda: len(ns.pods("chat")) == 3, "the pods")
    before = len(ns.audit(sandbox.OPERATOR_USER, writes=True))
    ns.kubectl("delete", "idep/chat", "--cascade=foreground", "--timeout=60s")
    written = {event["objectRef"]["resource"] for event in ns.audit(sandbox.OPERATOR_USER, writes=True)[before:]}
    assert written <= {keys.PLURAL, "events"} and not parked.children(ns, "chat") and not ns.pods("chat")


def test_a_deleted_revision_comes_back_as_it_was(ns):
    name = names.revision("chat", parked.create(ns, "chat")["status"]["updateRevision"])
    frozen = ns.get("controllerrevision", name)
    ns.delete("controllerrevision", name)
    again = wait_until(lambda: ns.get("controllerrevision", name), "the revision")
    assert again["data"] == frozen["data"] and again["metadata"]["uid"] != frozen["metadata"]["uid"]


def test_the_workers_accounts_may_discover_and_nothing_else(ns):
    ns.kubectl("create", "serviceaccount", "mine")
    parked.create(ns, "chat", workers=OWN_ACCOUNT)

    def may(account, verb, resource):
        user = f"--as=system:serviceaccount:{ns.name}:{account}"
        return ns.kubectl("auth", "can-i", verb, resource, user, check=False).stdout.strip() == "yes"

    for account in ("mine", names.account("chat")):
        # The authorizer reads bindings from a cache.
        wait_until(lambda account=account: may(account, "create", "dynamoworkermetadatas.nvidia.com"), "the binding")
        assert may(account, "watch", "endpointslices") and may(account, "watch", "pods")
        assert not may(account, "get", "secrets") and not may(account, "patch", "pods")


def test_a_missing_account_stalls_until_it_is_made(ns):
    ns.apply(parked.manifest("chat", workers=OWN_ACCOUNT))
    ns.wait_for("chat", "Stalled", reason="PodsRejected")
    assert 'serviceaccount "mine" not found' in ns.condition("chat", "Stalled")["message"]
    ns.kubectl("create", "serviceaccount", "mine")
    ns.wait_for("chat", "Stalled", "False")
    assert ns.pods("chat", keys.DECODE)


def test_the_network_policy_admits_the_deployment_the_operator_and_named_scrapers(ns):
    scraper = {"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}
    parked.create(ns, "chat", networkPolicy={"from": [scraper]})
    (policy,) = ns.list("networkpolicy")
    inside, outside = policy["spec"]["ingress"]
    assert inside == {"from": [{"podSelector": {"matchLabels": {keys.DEPLOYMENT_LABEL: "chat"}}}]}
    assert [port["port"] for port in outside["ports"]] == [keys.SYSTEM_PORT] and outside["from"][1] == scraper
    assert outside["from"][0]["podSelector"]["matchLabels"] == {"app.kubernetes.io/name": "tandem"}
    ns.patch("idep", "chat", {"spec": {"networkPolicy": None}})
    wait_until(lambda: not ns.list("networkpolicy"), "the policy to be pruned")


def test_a_missing_gateway_api_is_a_condition_and_a_missing_gang_scheduler_stalls(ns):
    router = parked.manifest("")["spec"]["router"] | {"gateway": {"parentRefs": [{"name": "edge"}]}}
    parked.create(ns, "routed", router=router)
    ns.wait_for("routed", "GatewayRouteReady", "False", "MissingCRD")
    assert parked.pool(ns, "routed")

    wide = {"gpu": {"perNode": 1}, "decode": {"parallelism": {"tensor": 2}}}
    ns.apply(parked.manifest("ganged", **wide, scheduling={"gang": "Volcano"}))
    ns.wait_for("ganged", "Stalled", reason="MissingCRD")
    assert not ns.pods("ganged")


def test_no_worker_starts_for_routers_that_cannot(ns):
    ns.apply(parked.manifest("chat", router={"podTemplate": {"spec": {"securityContext": {"runAsUzer": 1}}}}))
    ns.wait_for("chat", "Stalled", reason="InvalidSpec")
    assert "spec.router.podTemplate" in ns.condition("chat", "Stalled")["message"] and not parked.children(ns, "chat")


def test_a_real_engine_is_checked_against_model_and_nodes_before_any_pod_exists(ns):
    real = {"model": {"name": "Qwen/Qwen3-32B"}, "engine": {"name": "vllm"}, "prefill": {}}
    ns.apply(parked.manifest("qwen", **real, decode={"parallelism": {"tensor": 3}}))
    ns.wait_for("qwen", "Stalled")
    assert "spec.decode.parallelism.tensor" in ns.condition("qwen", "Stalled")["message"] and not ns.pods("qwen")

    ns.patch("idep", "qwen", {"spec": {"decode": {"parallelism": {"tensor": 2}}}})
    status = ns.wait_for("qwen", "Reconciling")["status"]
    assert status["pools"]["decode"]["gpusPerReplica"] == 2 and status["resolved"]["transport"] == "TCP"
    assert any("not resolved to a commit" in warning for warning in status["warnings"])
    (pod,) = wait_until(lambda: ns.pods("qwen", keys.DECODE), "the decode pod")
    assert pod["status"]["qosClass"] != "BestEffort"
    assert pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "2"


FRONTEND_PARSER = """
import argparse, json, sys
from dynamo.frontend.frontend_args import FrontendArgGroup
from dynamo.frontend.main import parse_args

def accepts(arguments):
    sys.argv[1:] = arguments
    try:
        return bool(parse_args())
    except SystemExit:
        return False
    except ValueError:  # It was parsed, and needs another setting beside it.
        return True

FrontendArgGroup().add_arguments(parser := argparse.ArgumentParser())
print(json.dumps([list(parser._option_string_actions), [accepts(case) for case in json.load(sys.stdin)]]))
"""


def test_router_flags_are_judged_as_the_frontends_own_parser_judges_them():
    cases = [
        *([flag, "1"] for flag in ("--api-key", "--router-temp", "--router-t", "--router_temperature", "-x")),
        *(["--router-temperature=0.5"], ["--router-temperature 0.5"], ["--no-router-kv-events"], ["--no-tokenizer-x"]),
        *(["--model-name", "-a b"], ["--tokenizer", "default"], ["--dyn-chat-processor=dynamo", "--chat-template=x"]),
        *(["--router-kv-events", "false"], ["--router-kv-events=false"], ["router-temperature", "1"]),
        *([flag] for flag in sorted(router_flags.FRONTEND_FLAGS - {"--help", "--version"})),
        ["--dyn-chat-processor", "sglang", "--chat-template=x"],
    ]
    said = subprocess.check_output([tools.dynamo(), "-c", FRONTEND_PARSER], input=json.dumps(cases), text=True)
    flags, accepted = json.loads(said.splitlines()[-1])
    assert set(flags) == router_flags.FRONTEND_FLAGS | {"-h", "-i"}
    assert [not list(router_flags.unknown(Router(extraArgs=case))) for case in cases] == accepted


def test_a_spec_that_multiplies_stalls_and_holds_up_neither_its_workers_nor_another_namespace(sandbox, ns):
    parked.create(ns, "big")
    before = wait_until(lambda: ns.pods("big", keys.DECODE), "the worker")
    ns.patch("idep", "big", {"spec": {"workers": terms("a", 1000), "decode": terms("b", 1000)}})
    other = sandbox.namespace(f"{ns.name}-other")
    try:
        assert chat(serve(other, prefill=None), MODEL, "Hello").ok
    finally:
        other.remove()
    ns.wait_for("big", "Stalled", reason="InvalidSpec")
    message = ns.condition("big", "Stalled")["message"]
    assert message.startswith("spec.decode.podTemplate") and "the limit is 1,570,000" in message
    assert [pod["metadata"]["uid"] for pod in ns.pods("big", keys.DECODE)] == [before[0]["metadata"]["uid"]]


@pytest.mark.parametrize("levels", [400, 3000])
def test_a_spec_too_deep_to_parse_stalls_and_breaks_neither_the_watch_nor_a_restart(sandbox, ns, levels, tmp_path):
    written = json.dumps(parked.manifest("deep", workers={"podTemplate": "DEEP"}))
    (file := tmp_path / "deep.json").write_text(written.replace('"DEEP"', '{"a":' * levels + "1" + "}" * levels))
    ns.kubectl("create", "--raw", f"/apis/{keys.API_VERSION}/namespaces/{ns.name}/{keys.PLURAL}", "-f", file)
    try:
        stalled = 'jsonpath={.status.conditions[?(@.type=="Stalled")].message}'
        wait_until(lambda: "spec.workers.podTemplate" in ns.kubectl("get", "idep", "deep", "-o", stalled).stdout)
        parked.create(ns, "watched")
        sandbox.operator.stop()
        sandbox.operator.start()
        parked.create(ns, "listed")
        wait_until(lambda: ns.pods("watched") and ns.pods("listed"), "the others' pods")
    finally:
        ns.kubectl("delete", "idep", "deep")
