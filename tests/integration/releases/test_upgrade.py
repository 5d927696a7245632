"""The second promise: a release's operator deploys, today's takes over, and no worker notices.

The sandbox has no images, so the release's activator pod runs today's code, with the release's arguments.
"""

import re
from dataclasses import dataclass

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tandem.api import crd, keys
from tandem.api.revision import Revision
from tandem.api.site import DEFAULT_IMAGES
from tandem.api.status import Status
from tandem.sandbox import accounts
from tandem.sandbox.addresses import HOST_IP
from tandem.sandbox.chat import chat
from tandem.sandbox.cluster import Sandbox
from tandem.sandbox.namespace import is_ready
from tandem.sandbox.process import Operator
from tandem.sandbox.waiting import wait_until
from tests.engines import hub
from tests.integration import parked
from tests.integration.releases.installed import documents
from tests.integration.serving import MODEL, bound_claim, edit, load, manifest, status, uids, workers
from tests.integration.test_revisions import report, run

SERVING = {
    "chat": {
        "engine": {"name": "mocker", "extraArgs": ["--speedup-ratio", "0.7"]},
        "prefill": {"autoscaling": {"maxReplicas": 1}},
    },
    "wide": {"prefill": None, "gpu": {"perNode": 1}, "decode": {"parallelism": {"tensor": 2}}},
    "sleepy": {"prefill": None, "decode": {"autoscaling": {"minReplicas": 0, "maxReplicas": 1}}, "idleTimeout": "1s"},
    "failed": {"prefill": None},
}
BAD_EDIT = {"decode": {"extraArgs": ["--no-such-flag"]}}
OF_WORKERS = (
    f"{keys.DEPLOYMENT_LABEL},{keys.ROLE_LABEL} notin ({keys.ROUTER},{keys.CANARY},{keys.PLACEHOLDER},{keys.ACTIVATOR})"
)


@dataclass
class Seen:
    """The cluster at rest under one operator."""

    statuses: dict
    revisions: dict
    workloads: dict
    pods: dict
    metrics: set

    @classmethod
    def of(cls, ns, operator):
        def by_name(kinds, read, selector=OF_WORKERS):
            return {each["metadata"]["name"]: read(each) for kind in kinds for each in ns.list(kind, selector)}

        def workload(body):
            return {"uid": body["metadata"]["uid"], "generation": body["metadata"]["generation"], "spec": body["spec"]}

        def pod(body):
            restarts = sum(each["restartCount"] for each in body["status"].get("containerStatuses", ()))
            return body["metadata"]["uid"], body["metadata"].get("deletionTimestamp"), restarts, is_ready(body)

        return cls(
            by_name(["idep"], lambda body: body["status"], ""),
            by_name(["controllerrevision"], lambda body: (body["metadata"]["uid"], body["data"]), keys.REVISION_LABEL),
            by_name(["deployment", "statefulset", "job"], workload),
            by_name(["pod"], pod),
            exported(operator),
        )


@dataclass
class Upgrade:
    before: Seen
    after: Seen
    operator: Operator
    lost_streams: AssertionError | None


def families(operator):
    found = text_string_to_metric_families(parked.probe(operator, "/metrics").text)
    return [family for family in found if family.name.startswith("tandem_")]


def exported(operator):
    found = families(operator)
    labels = {(sample.name, label) for family in found for sample in family.samples for label in sample.labels}
    return labels | {(family.name, family.type) for family in found}


def start_release(sandbox, release, *flags):
    for body in (*release.documents("crds/*.yaml"), *release.ask("operator_account")):
        sandbox.api.apply(body)
    port, log = 18079, sandbox.state / "logs/released-operator.log"
    argv = [*release.python, "-m", "tandem", "operator", f"--listen={HOST_IP}:{port}", *flags]
    argv.append(f"--kubeconfig={sandbox.operator_kubeconfig}")
    operator = Operator(sandbox.channel, log.stem, argv, {"HOME": str(sandbox.state / "home")}, log)
    operator.url = sandbox.url(HOST_IP, port)
    sandbox.operators.append(operator)
    operator.start()
    return operator


def apply_examples(ns, release):
    """Real engines, whose pods stay Pending here."""
    ns.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hf"}, "stringData": {"token": "secret"}})
    bound_claim(ns, "models")
    examples = release.documents("examples/*.yaml")
    for body in examples:
        body["spec"]["model"]["tokenSecretRef"] = {"name": "hf"}
        body["spec"].setdefault("kvTransfer", {"transport": "TCP"})  # Auto needs a node with the example's GPU.
        body["spec"]["router"] = parked.manifest("any")["spec"]["router"]  # They would only cost time.
        # There is no gang scheduler here. Without a download to wait for, these get their StatefulSets.
        if body["spec"].pop("scheduling", None):
            body["spec"]["model"].pop("cache", None)
        ns.apply(body)
    return [body["metadata"]["name"] for body in examples]


def deploy(ns, release):
    for name, spec in SERVING.items():
        ns.apply(manifest(name, **spec))
    examples = apply_examples(ns, release)
    parked.create(ns, "scaled", decode={"autoscaling": {"mode": "External", "maxReplicas": 3}})
    wait_until(lambda: ns.get(keys.SCALE_KIND, "scaled-decode"), "the scale target")
    ns.kubectl("scale", "inferencepoolscale/scaled-decode", "--replicas=2")
    ns.wait_for("failed")
    good = uids(workers(ns, "failed"))
    edit(ns, "failed", **BAD_EDIT)
    ns.wait_for("failed", "Stalled", reason="CrashLoopBackOff")
    wait_until(lambda: uids(workers(ns, "failed")) == good, "the bad revision to go")
    for name in ("chat", "wide"):
        ns.wait_for(name)
    wait_until(lambda: status(ns, "sleepy").get("sleep") == "Asleep" and not workers(ns, "sleepy"), "sleep")
    parked.wait_for_replicas(ns, "scaled", 2)
    for name in examples:
        assert status(ns, name).get("resolved", {}).get("modelCommit") == hub.NEWER, status(ns, name)


def wait_for_rest(ns, operator):
    """Until the operator has passed over every deployment, and the routers and activators that it wants are in."""

    def passed():
        found = (sample for family in families(operator) for sample in family.samples)
        return {sample.labels["deployment"] for sample in found if sample.name == "tandem_deployment_condition"}

    def replaced():
        selector = f"{keys.DEPLOYMENT_LABEL} in ({','.join(SERVING)}),{keys.ROLE_LABEL} in (router,activator)"
        wanted = ns.list("deployment", selector)
        for body in wanted:
            assert body["status"].get("observedGeneration") == body["metadata"]["generation"], body["metadata"]["name"]
            assert body["status"].get("updatedReplicas", 0) == body["spec"]["replicas"], body["metadata"]["name"]
        pods = ns.list("pod", selector)
        return len(pods) == sum(body["spec"]["replicas"] for body in wanted) and all(map(is_ready, pods))

    names = {body["metadata"]["name"] for body in ns.list("idep")}
    wait_until(lambda: passed() == names, "a pass over every deployment")
    parked.wait_for_passes(operator, 3)
    wait_until(replaced, "the routers and activators to be replaced", 90)
    for name in ("chat", "wide"):
        ns.wait_for(name)


@pytest.fixture(scope="module")
def ns(release, tmp_path_factory):
    """In a sandbox of its own, since the CRDs and the operator's permissions change."""
    with Sandbox(tmp_path_factory.mktemp("upgrade"), operator=False) as sandbox:
        yield sandbox.namespace("models")


@pytest.fixture(scope="module")
def upgrade(ns, release):
    sandbox = ns.sandbox
    with hub.serving(sandbox.listen()) as server:
        old = start_release(sandbox, release, f"--hub-endpoint={server.url}")
        deploy(ns, release)
        after = lost_streams = None
        try:
            with load(ns.service_url("chat"), clients=3, tokens=120):
                wait_for_rest(ns, old)
                before = Seen.of(ns, old)
                # As Helm does it: CRDs and permissions, then a standby with new default images, then SIGTERM.
                for body in (*crd.definitions(), *accounts.operator_account()):
                    sandbox.api.apply(body)
                images = [f"--image={name}={image}-next" for name, image in DEFAULT_IMAGES.items()]
                new = sandbox.start_operator(f"--hub-endpoint={server.url}", *images)
                assert (parked.metric(old, "tandem_leader"), parked.metric(new, "tandem_leader")) == (1, 0)
                assert old.stop() == 0
                wait_for_rest(ns, new)
                after = Seen.of(ns, new)
        except AssertionError as error:
            if after is None:
                raise
            lost_streams = error
        yield Upgrade(before, after, new, lost_streams)


def test_no_worker_restarts_or_is_replaced(ns, upgrade):
    before, after = upgrade.before, upgrade.after
    assert sum(ready for *_, ready in before.pods.values()) == 5
    assert after.pods == before.pods
    assert after.workloads == before.workloads


def test_no_stream_is_lost(ns, upgrade):
    assert upgrade.lost_streams is None


def lost(stored, opened, path=""):
    """The paths at which `opened` lacks or has changed what was stored."""
    if isinstance(stored, dict) and isinstance(opened, dict):
        return [each for key in stored for each in lost(stored[key], opened.get(key), f"{path}.{key}")]
    if isinstance(stored, list) and isinstance(opened, list) and len(stored) == len(opened):
        return lost(dict(enumerate(stored)), dict(enumerate(opened)), path)
    return [] if stored == opened else [f"{path}: {stored!r} became {opened!r}"]


def test_frozen_revisions_are_untouched_and_open_whole(ns, upgrade):
    frozen = [data for _, data in upgrade.before.revisions.values() if "engine" in data]
    assert {data["engine"] for data in frozen} == {"mocker", "vllm", "sglang", "trtllm"}
    assert upgrade.after.revisions == upgrade.before.revisions
    for data in frozen:
        assert lost(data, Revision.model_validate(data).to_json()) == []


def test_status_opens_whole_and_its_decisions_stand(ns, upgrade):
    def decisions(found):
        kept = {key: found.get(key) for key in ("url", "currentRevision", "updateRevision", "resolved", "sleep")}
        rollout = {key: found.get("rollout", {}).get(key) for key in ("revision", "attempt", "failure")}
        return kept | rollout | {role: pool["desiredReplicas"] for role, pool in found["pools"].items()}

    assert upgrade.before.statuses["failed"]["rollout"]["failure"]
    for name, stored in upgrade.before.statuses.items():
        assert lost(stored, Status.model_validate(stored).to_json()) == [], name
        assert lost(decisions(stored), decisions(upgrade.after.statuses[name])) == [], name
    assert parked.metric(upgrade.operator, "tandem_reconcile_total", result="error") == 0


def test_its_metrics_are_exported_with_their_labels(ns, upgrade):
    assert ("tandem_pool_ready_replicas", "role") in upgrade.before.metrics

    def all_exported():
        missing = upgrade.before.metrics - exported(upgrade.operator)
        assert not missing, missing
        return True

    # Some have no sample until there is traffic, or a pool has been scaled.
    ns.kubectl("scale", "inferencepoolscale/scaled-decode", "--replicas=3")
    with load(ns.service_url("chat")) as replies:
        wait_until(lambda: all_exported() and replies, "the release's metrics", 30)


def test_what_it_put_to_sleep_wakes(ns, upgrade):
    url = ns.service_url("sleepy")
    assert httpx.get(f"{url}/v1/models", trust_env=False).status_code == 200
    edit(ns, "sleepy", idleTimeout="1h")
    assert chat(url, MODEL).ok
    assert revisions(ns, "sleepy") == {upgrade.before.statuses["sleepy"]["currentRevision"]}


def revisions(ns, name):
    return {pod["metadata"]["labels"][keys.REVISION_LABEL] for pod in workers(ns, name)}


def test_its_revisions_scale_are_rolled_back_to_and_are_rolled_out_from_and_to(ns, upgrade):
    released = {name: upgrade.before.statuses[name]["currentRevision"] for name in ("chat", "wide")}
    first = uids(workers(ns)) | uids(workers(ns, "wide"))
    with load(ns.service_url("chat"), clients=3, tokens=120), load(ns.service_url("wide"), clients=1):
        for name in released:
            edit(ns, name, decode={"replicas": 2})
        for name, pods in (("chat", 3), ("wide", 4)):
            wait_until(lambda name=name, pods=pods: sum(map(is_ready, workers(ns, name))) == pods, f"{name} to grow")
            assert revisions(ns, name) == {released[name]}
        assert first < uids(workers(ns)) | uids(workers(ns, "wide"))

        good = uids(workers(ns))
        edit(ns, **BAD_EDIT)
        edit(ns, "wide", engine={"image": "second"}, decode={"replicas": 1})
        stalled = ns.wait_for("chat", "Stalled", reason="CrashLoopBackOff")
        assert stalled["status"]["currentRevision"] == released["chat"]
        wait_until(lambda: uids(workers(ns)) == good, "the bad revision to go")

        edit(ns, decode={"extraArgs": ["--max-num-seqs", "64"], "replicas": 1})
        current = {name: ns.wait_for(name)["status"]["currentRevision"] for name in released}
        assert not current.items() & released.items()
        wait_until(lambda: all(revisions(ns, name) == {current[name]} for name in current), "the old workers to go")
    # The edit was not about images, so the operator's new defaults are not taken.
    assert lost(upgrade.before.statuses["chat"]["resolved"], status(ns)["resolved"]) == []

    edit(ns, decode={"extraArgs": None})
    with load(ns.service_url("wide"), clients=1):
        assert f"rolling back to revision {released['wide']}" in run(ns, "rollback", "wide")
        assert ns.wait_for("wide", reason="RolledBack")["status"]["currentRevision"] == released["wide"]
    assert [each["summary"] for each in report(ns, "history", "wide")["revisions"]] == [
        "completed",
        "rolled back by hand",
    ]
    _, failed = report(ns, "history", "failed")["revisions"]
    assert failed["summary"] == "rolled back (CrashLoopBackOff)"
    assert [change["to"][-1] for change in failed["changes"]] == ["--no-such-flag"]
    assert ns.wait_for("chat")["status"]["currentRevision"] == released["chat"]
    assert chat(ns.service_url("chat"), MODEL).ok


def test_the_upgraded_crd_takes_its_examples_whole(ns, upgrade, examples):
    empty = ns.sandbox.namespace("examples")
    path = ns.sandbox.api.path(keys.KIND, namespace=empty.name)
    for file in examples:
        [body] = [each for each in documents(file.read_text()) if each["kind"] == keys.KIND]
        body["metadata"]["namespace"] = empty.name
        assert ns.sandbox.api.request("POST", f"{path}?dryRun=All&fieldValidation=Strict", body)["spec"] == body["spec"]


def test_the_tests_in_its_docs_pass(ns, upgrade, release):
    pages = "".join(file.read_text() for file in release.source.glob("docs/**/*.md"))
    scope = {}
    for snippet in re.findall(r"```python\n(.*?)```", pages, re.DOTALL):
        exec(snippet, scope)
    tests = [value for name, value in scope.items() if name.startswith("test_")]
    assert tests
    for number, test in enumerate(tests):
        test(ns.sandbox.namespace(f"docs-{number}"))
