"""An InferenceEndpoint's children, table and status, and the commands that read one from a file."""

import json

import pytest
import yaml
from click.testing import CliRunner

from tandem.api import keys
from tandem.api.endpoint import EndpointStatus, InferenceEndpoint
from tandem.api.router import Router
from tandem.api.site import Site
from tandem.cli import plan as plan_command
from tandem.cli import render
from tandem.endpoint import children, plan, status, table
from tandem.manifests.collisions import Owner, Routes
from tandem.plan.observed import Pod, Workload
from tests.integration.endpoints import manifest, secret, tenant
from tests.manual import ROOT

EXAMPLE = ROOT / "examples/endpoints/short-and-long.yaml"
UP = table.Variant(table.SERVING, ("m",), 100, "10.96.0.7", Router())
RUNNING = [Workload(kind="Deployment", name="p", replicas=1, complete=True), Pod(kind="Pod", name="p", ready=True)]


def observed(variants=None, site=None, **spec):
    variants = variants or {"a": UP}
    return plan.Observed(InferenceEndpoint.model_validate(manifest(*variants, **spec)), variants, site or Site())


def objects(seen):
    return {(each["kind"], each["metadata"]["name"]): each for each in plan.plan(seen).objects}


def states(seen, found=RUNNING, behind=False):
    built = status.build(seen, EndpointStatus(), found, [], behind=behind, now=0)
    return {each.type: each.reason for each in built.conditions if each.status == "True"}


def deployment(called, **model):
    spec = {"model": {"name": "Qwen/Qwen3.5-27B", "servedName": "m", **model}, "gpu": {"type": "h200"}, "decode": {}}
    return {"apiVersion": keys.API_VERSION, "kind": keys.KIND, "metadata": {"name": called}, "spec": spec}


def run(command, text, *flags):
    return CliRunner().invoke(command.command, ["-f", "-", *flags], text)


def test_only_a_new_secret_or_tls_replaces_the_pods():
    def pod(*args, **spec):
        return objects(observed(*args, **spec))["Deployment", "api-proxy"]["spec"]["template"]

    first = pod(tenants=[tenant("a")])
    assert (
        pod({"b": UP, "c": table.Variant()}, tenants=[tenant("b", maxConcurrent=1), tenant("c")], replicas=5) == first
    )
    assert pod(tenants=[tenant("a", "other")]) != first != pod(tenants=[tenant("a")], tls={"secretName": "tls"})
    assert all(volume["secret"]["optional"] for volume in first["spec"]["volumes"] if "secret" in volume)
    assert "runAsUser" not in pod(site=Site(assigned_user_ids=True))["spec"]["securityContext"]


def test_a_bad_pod_template_does_not_hold_up_the_table():
    result = plan.plan(observed(podTemplate={"containers": []}, tenants=[tenant("a")]))
    assert [refusal.problems[0].path for refusal in result.refusals] == ["spec.podTemplate.containers"]
    assert json.loads(result.objects[0]["data"]["table.json"])["tenants"][0]["name"] == "a"


def test_the_table_has_no_address_for_what_cannot_answer():
    variants = {
        "v6": table.Variant(table.SLEEPING, ("m",), None, "fd00::1"),
        "down": table.Variant(table.UNAVAILABLE, ("m",), 10, "10.96.0.8"),
        "gone": table.Variant(),
    }
    (model,) = table.build(observed(variants).endpoint, variants)["models"]
    assert [(each["address"], each["asleep"]) for each in model["variants"]] == [("[fd00::1]:8000", True), ("", False)]


@pytest.mark.parametrize(
    ("more", "context"),
    [
        ({"engine": {"name": "mocker"}}, "unknown"),
        ({}, "40,960"),
        ({"engine": {"extraArgs": ["--max-model-len=900"]}}, "900"),
    ],
)
def test_without_a_field_the_context_is_the_flags_or_the_models(more, context):
    spec = {"model": {"name": "Qwen/Qwen3-32B"}, "gpu": {"type": "h200"}, "decode": {}, **more}
    deployment = {"apiVersion": keys.API_VERSION, "kind": keys.KIND, "metadata": {"name": "a"}, "spec": spec}
    shown = run(plan_command, yaml.safe_dump_all([deployment, manifest("a")])).output
    assert ["Qwen/Qwen3-32B", context, "100", "a"] in map(str.split, shown.splitlines()), shown


def test_an_adapter_is_a_model_of_each_deployment_that_lists_it():
    adapters = "servedName: qwen, adapters: [{name: sql, repository: org/sql}],"
    text = EXAMPLE.read_text().replace("servedName: qwen,", adapters)
    (routes,) = (
        each for each in yaml.safe_load_all(run(render, text).stdout) if each["metadata"]["name"] == "api-routes"
    )
    models = json.loads(routes["data"]["table.json"])["models"]
    found = {model["name"]: [each["name"] for each in model["variants"]] for model in models}
    assert found == {"qwen": ["qwen-short", "qwen-long"], "sql": ["qwen-short"]}


def test_the_table_says_which_variants_take_images():
    models = {"sees": {}, "text": {"multimodal": False}, "blind": {"name": "Qwen/Qwen3-32B"}}
    text = yaml.safe_dump_all([*(deployment(name, **model) for name, model in models.items()), manifest(*models)])
    (routes,) = (each for each in yaml.safe_load_all(run(render, text).stdout) if "table.json" in each.get("data", ()))
    (model,) = json.loads(routes["data"]["table.json"])["models"]
    assert [each["name"] for each in model["variants"] if each["images"]] == ["sees"]


def test_the_network_policy_lets_only_this_endpoint_and_the_peers_reach_the_api_port():
    peer = {"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}
    made = objects(observed(networkPolicy={"from": [peer]}))
    policy = made["NetworkPolicy", "api.a"]["spec"]
    assert policy["podSelector"]["matchLabels"] == {keys.DEPLOYMENT_LABEL: "a"}
    assert {keys.ROUTER, keys.ACTIVATOR} <= set(policy["podSelector"]["matchExpressions"][0]["values"])
    proxies, others = policy["ingress"][1]["from"]
    labels = made["Deployment", "api-proxy"]["spec"]["template"]["metadata"]["labels"]
    assert proxies["podSelector"]["matchLabels"].items() <= labels.items() and others == peer
    assert keys.DEPLOYMENT_LABEL not in labels


def test_the_route_leads_to_the_endpoints_service():
    seen = observed(gateway={"parentRefs": [{"name": "public"}]})
    (rule,) = children.build_http_route(seen.endpoint)["spec"]["rules"]
    assert rule["backendRefs"] == [{"name": "api", "port": 8000}] and rule["timeouts"]["request"] == "0s"


def test_conditions_tell_starting_from_stalled_and_partly_serving():
    def beside(state):
        return states(observed({"a": UP, "b": table.Variant(state)}))

    assert beside(table.SLEEPING) == beside(table.SUSPENDED) == {"Ready": "Serving", "Available": "Serving"}
    assert beside(table.UNAVAILABLE) == {"Available": "Serving", "Reconciling": "DeploymentUnavailable"}
    assert beside(table.MISSING) == {"Available": "Serving", "Stalled": "DeploymentNotFound"}
    assert states(observed(), []) == {"Reconciling": "ProxiesNotReady"}
    assert states(observed(), behind=True) == {"Available": "Serving", "Reconciling": "ProxiesNotReady"}


def test_what_is_wrong_with_secrets_is_told_without_their_values():
    tenants = [tenant("a"), tenant("b"), tenant("blank"), tenant("lost", "absent"), tenant("fine")]
    endpoint = observed(tenants=tenants, tls={"secretName": "keys"}).endpoint
    secrets = {"keys": secret(a="hush\nmine", b="\ufeffhush\r\n", blank=" \n", fine="own\nown"), "absent": None}
    found = list(plan.secret_problems(endpoint, secrets))
    assert [(each.reason, each.problems[0].path) for each in found] == [
        ("InvalidSecret", "spec.tls.secretName"),
        ("InvalidSecret", "spec.tenants[2].keySecretRef"),
        ("SecretNotFound", "spec.tenants[3].keySecretRef"),
        ("InvalidSecret", "spec.tenants"),
    ]
    assert "a and b have the same key" in str(found[-1]) and "hush" not in str([*map(str, found)])


def test_warnings_name_what_would_not_work_as_meant():
    def warnings(*args, **spec):
        return " ".join(plan.warnings(observed(*args, **spec)))

    published = {"a": table.Variant(router=Router.model_validate({"service": {"type": "NodePort"}}))}
    assert warnings() == warnings(published) == warnings(published, tenants=[tenant("a")], networkPolicy={}) == ""
    assert "where no key is needed" in warnings(published, tenants=[tenant("a")])
    assert "spec.router.queue.limit" in warnings(tenants=[tenant("a"), tenant("b", priority="High")])
    assert "there are none" in warnings(service={"type": "LoadBalancer"})


def test_plan_warns_of_weights_names_and_keys_that_defeat_the_endpoint():
    def warnings(*weights, adapter="sql", **spec):
        tuned = deployment(
            "b", name="Qwen/Qwen3-32B", servedName="q", adapters=[{"name": adapter, "repository": "o/r"}]
        )
        endpoint = manifest("a", "b", **spec)
        for backend, weight in zip(endpoint["spec"]["deployments"], weights, strict=True):
            backend["weight"] = weight
        shown = run(plan_command, yaml.safe_dump_all([deployment("a"), tuned, endpoint]), "-o", "json")
        assert shown.exit_code == 0, shown.output
        return " ".join(json.loads(shown.stdout)["endpoints"][0]["warnings"])

    assert warnings(1, 1, tenants=[tenant("a"), tenant("b")]) == warnings(0, 1, adapter="m") == ""
    assert "every deployment of m, q, sql has weight 0" in warnings(0, 0)
    assert "m is the model of a and an adapter of b" in warnings(1, 1, adapter="m")
    assert "a and b read a of Secret keys" in warnings(1, 1, tenants=[tenant("a"), tenant("a") | {"name": "b"}])


@pytest.mark.parametrize(
    ("namespace", "parent", "hostnames", "collides"),
    [
        ("a", {}, ["llm.test"], True),
        ("a", {"port": 443}, ["other.test", "llm.test"], True),
        ("b", {"namespace": "a"}, ["llm.test"], True),
        ("b", {}, ["llm.test"], False),
        ("a", {"sectionName": "other"}, ["llm.test"], False),
        ("a", {}, ["*.test"], False),
        ("a", {}, [], False),
    ],
)
def test_routes_collide_on_one_listener_and_host_name(namespace, parent, hostnames, collides):
    routes, first, second = Routes(), Owner(keys.ENDPOINT_KIND, "a", "api"), Owner(keys.KIND, namespace, "chat")
    routes.put(first, {"gateway": {"parentRefs": [{"name": "g", "sectionName": "web"}], "hostnames": ["llm.test"]}})
    routes.put(second, {"router": {"gateway": {"parentRefs": [{"name": "g", **parent}], "hostnames": hostnames}}})
    assert [bool(routes.warnings(each)) for each in (first, second)] == [collides] * 2
    assert ("chat" in str(routes.warnings(first))) == (collides and namespace == "a")
    assert first in routes.put(second, {}) or not collides
    assert not routes.warnings(first)


def test_the_example_plans_and_renders_without_its_keys():
    found = json.loads(run(plan_command, EXAMPLE.read_text(), "-o", "json").stdout)
    (endpoint,) = found["endpoints"]
    assert [(each["models"], each["contextLength"]) for each in endpoint["deployments"]] == [
        (["qwen"], 8192),
        (["qwen"], 131072),
    ]
    assert len(found["deployments"]) == 2 and not endpoint["warnings"]
    rendered = run(render, EXAMPLE.read_text()).stdout
    assert "api-proxy" in {each["metadata"]["name"] for each in yaml.safe_load_all(rendered)}
    assert "replace-this" not in rendered


def test_an_endpoint_alone_renders_with_a_warning():
    result = run(render, yaml.safe_dump(manifest("elsewhere")))
    assert result.exit_code == 0 and "elsewhere is not in this file" in result.stderr


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("- {name: qwen-long}", "- {name: qwen-short}", "spec.deployments: lists qwen-short twice"),
        ("maxConcurrent", "maxConcurent", "maxConcurrent"),
        ("priority: High", "priority: high", "spec.tenants[0].priority"),
        ("kind: InferenceEndpoint", "kind: InferenceEndPoint", "kind: must be InferenceEndpoint"),
        ("{name: api}", "{name: qwen-long}", "metadata.name: an InferenceDeployment has this name too"),
    ],
)
def test_a_mistake_in_an_endpoint_is_named_with_its_line(old, new, said):
    result = run(render, EXAMPLE.read_text().replace(old, new))
    assert result.exit_code == 1 and said in result.stderr and "<stdin>:" in result.stderr
