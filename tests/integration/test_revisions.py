"""`tandem diff`, `history` and `rollback`, against a real API server and real routers."""

import json

import pytest
import yaml
from click.testing import CliRunner

from tandem.api import keys
from tandem.cli import rollback
from tandem.cli.main import cli
from tandem.sandbox.waiting import wait_until
from tests.integration import parked
from tests.integration.serving import edit, load, manifest, reasons, status, uids, workers


def run(ns, *arguments, body=None, code=0, kubeconfig=None):
    flags = ["-n", ns.name, "--kubeconfig", str(kubeconfig or ns.sandbox.kubeconfig)]
    result = CliRunner().invoke(cli, [*arguments, *flags], body and json.dumps(body), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def report(ns, *arguments, **more):
    return json.loads(run(ns, *arguments, "-o", "json", **more))


def diff(ns, body, *flags, **more):
    [found] = report(ns, "diff", "-f", "-", *flags, body=body, **more)["deployments"]
    return found


def apply(ns, body, *flags):
    ns.kubectl("apply", "-f", "-", *flags, stdin=json.dumps(body))


def changed(found):
    return {change["path"]: change["to"] for change in found["changes"]}


def test_an_edit_is_foreseen_and_a_rollback_loses_no_stream_and_outlasts_gates_applies_and_the_operator(ns, sandbox):
    good = manifest()
    assert diff(ns, good)["action"] == "Create"
    apply(ns, good)
    first = ns.wait_for("chat")["status"]["currentRevision"]
    assert diff(ns, good)["action"] == "None"
    assert "no earlier revision" in run(ns, "rollback", "chat", code=1)

    bad, routers = manifest(prefill=None), uids(ns.pods("chat", keys.ROUTER))
    found = diff(ns, bad, "--fail-on-restart", code=3)
    assert (found["restartsWorkers"], found["restartsRouters"]) == (True, False)
    apply(ns, bad)
    pods = []
    wait_until(lambda: pods.append(len(workers(ns))) or status(ns)["currentRevision"] != first, "the rollout", 90)
    second = ns.wait_for("chat")["status"]["currentRevision"]
    assert (found["revision"], found["gpus"]["peak"]) == ({"from": first, "to": second}, max(pods))

    # The mocker's answers cannot be compared, so this limit fails every other rollout.
    bad["spec"]["rollout"] = {"canary": {"manual": True, "duration": "1h", "fidelity": {"maxDivergence": 0.01}}}
    assert not diff(ns, bad, "--fail-on-restart")["restartsWorkers"]
    apply(ns, bad)
    generation = ns.wait_for("chat")["metadata"]["generation"]
    assert f"revision {first} (dry run)" in run(ns, "rollback", "chat", "--dry-run")
    assert keys.ROLLBACK_ANNOTATION not in ns.get("idep", "chat")["metadata"]["annotations"]
    with load(ns.service_url("chat"), clients=3, tokens=120):
        assert f"rolling back to revision {first}" in run(ns, "rollback", "chat")
        held = ns.wait_for("chat", reason="RolledBack")
    assert (held["status"]["currentRevision"], held["metadata"]["generation"]) == (first, generation)
    assert f"revision {first} is held in place of the spec's {second}" in run(ns, "status", "chat")
    listed = report(ns, "history", "chat")["revisions"]
    assert [(each["revision"], each["summary"]) for each in listed] == [
        (first, "completed"),
        (second, "rolled back by hand"),
    ]
    assert changed(listed[1]) == {"spec.prefill": None, "resolved.prefill": None, "resolved.transport": None}
    assert "spec.prefill: {} -> (unset)" in run(ns, "history", "chat")

    wait_until(lambda: len(workers(ns)) == 2, "the last old worker to go")
    before = uids(workers(ns))
    sandbox.operator.stop()
    apply(ns, bad)
    apply(ns, bad, "--server-side")
    apply(ns, bad, "--server-side", "--field-manager=kustomize-controller", "--force-conflicts")
    bad["spec"]["slo"] = {"ttft": "10s"}
    assert "still holds" in diff(ns, bad)["notes"][0]
    apply(ns, bad)
    sandbox.operator.start()
    assert ns.wait_for("chat", reason="RolledBack")["status"]["updateRevision"] == first
    assert (uids(workers(ns)), uids(ns.pods("chat", keys.ROUTER))) == (before, routers)

    assert "is no longer held" in run(ns, "rollback", "chat", "--cancel")
    assert status(ns)["updateRevision"] == second
    wait_until(lambda: {"RollbackStarted", "RollbackEnded"} <= set(reasons(ns)), "the events")


@pytest.mark.parametrize("flags", [(), ("--server-side", "--field-manager=flux")], ids=["client-side", "server-side"])
def test_diff_knows_what_an_apply_leaves_and_whether_the_routers_are_replaced(ns, flags):
    apply(ns, parked.manifest("chat", idleTimeout="1h"), *flags)
    edit(ns, slo={"ttft": "1s"})
    ns.kubectl("annotate", "idep/chat", f"{keys.RESTART_ANNOTATION}=1")
    before = ns.wait_for("chat", "Reconciling")["spec"]
    wait_until(lambda: ns.get("deployment", "chat-router"), "the routers")
    template = ns.get("deployment", "chat-router")["spec"]["template"]

    body = parked.manifest("chat")
    body["spec"]["router"]["mode"] = "Random"
    found = diff(ns, body)
    assert changed(found) == {"spec.idleTimeout": None, "spec.router.mode": "Random"}
    assert (found["restartsWorkers"], found["restartsRouters"]) == (False, True)
    assert "spec.slo.ttft" in found["notes"][-1]
    assert ns.get("idep", "chat")["spec"] == before
    apply(ns, body, *flags)
    after = ns.wait_for("chat", "Reconciling")
    assert (after["spec"], after["status"]["updateRevision"]) == (
        body["spec"] | {"slo": {"ttft": "1s"}},
        found["revision"]["to"],
    )
    wait_until(lambda: ns.get("deployment", "chat-router")["spec"]["template"] != template, "new routers")

    def proxies():
        return (ns.get("deployment", "api-proxy") or {}).get("spec")

    spec = {"deployments": [{"name": "chat"}], "podTemplate": body["spec"]["router"]["podTemplate"]}
    endpoint = body | {"kind": keys.ENDPOINT_KIND, "metadata": {"name": "api"}, "spec": spec}
    apply(ns, endpoint, *flags)
    for key, value, restarts in (("replicas", 3, False), ("drainTimeout", "1m", True)):
        was, spec[key] = wait_until(proxies), value
        [found] = report(ns, "diff", "-f", "-", body=endpoint)["endpoints"]
        assert (changed(found), found["restartsProxies"]) == ({f"spec.{key}": value}, restarts)
        apply(ns, endpoint, *flags)
        wait_until(lambda was=was: proxies() != was, "the edit")
        assert (proxies()["template"] != was["template"]) == restarts


def test_a_missing_permission_and_an_absent_operator_are_named(ns, sandbox, tmp_path, monkeypatch):
    def allow(name, resources, verbs):
        ns.kubectl("create", "role", name, f"--resource={resources}", f"--verb={verbs}")
        ns.kubectl("create", "rolebinding", name, f"--role={name}", f"--serviceaccount={ns.name}:default")

    apply(ns, body := parked.manifest("chat"))
    first = wait_until(lambda: status(ns).get("updateRevision"), "a revision")
    edit(ns, drainTimeout="1m")
    wait_until(lambda: status(ns)["updateRevision"] != first, "another")
    config = yaml.safe_load(sandbox.kubectl("config", "view", "--flatten").stdout)
    config["users"][0]["user"] = {"token": ns.kubectl("create", "token", "default").stdout.strip()}
    (limited := tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))

    allow("own", f"{keys.PLURAL},{keys.SCALE_PLURAL}", "get,list")
    wait_until(lambda: "may not list controllerrevisions" in run(ns, "history", "chat", code=1, kubeconfig=limited))
    allow("view", "controllerrevisions,deployments,statefulsets,pods,services", "list")
    assert wait_until(lambda: diff(ns, body, kubeconfig=limited))["action"] == "None"
    assert "cannot patch" in run(ns, "rollback", "chat", "--to", first[:6], code=1, kubeconfig=limited)

    sandbox.operator.stop()
    monkeypatch.setattr(rollback, "PATIENCE", 0)
    assert "the operator has not taken it up" in run(ns, "rollback", "chat", "--to", first[:6], code=1)
