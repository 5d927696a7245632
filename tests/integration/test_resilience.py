"""The operator behind a proxy that breaks its watches and requests, and beside a second replica."""

import json
import signal
from itertools import pairwise

import pytest

from tandem.api import keys, rbac
from tandem.kube import kinds
from tandem.sandbox import accounts
from tandem.sandbox.waiting import wait_until
from tests.integration import parked
from tests.integration.api_proxy import ApiProxy


@pytest.fixture
def ns(sandbox, plain_ns):
    """Served only by the operators that the test starts."""
    sandbox.operator.stop()
    sandbox.release_lease()
    return plain_ns


@pytest.fixture
def proxy(sandbox, tmp_path):
    with ApiProxy(sandbox, tmp_path / "kubeconfig") as proxy:
        yield proxy


@pytest.fixture
def start(sandbox, ns, proxy):
    def start(*flags, leader_elect=False):
        election = "--leader-elect" if leader_elect else "--no-leader-elect"
        return sandbox.start_operator(f"--kubeconfig={proxy.kubeconfig}", f"--namespace={ns.name}", election, *flags)

    return start


def new_token(sandbox, account=accounts.OPERATOR_ACCOUNT, namespace=accounts.OPERATOR_NAMESPACE):
    path = sandbox.api.path("serviceaccount", account, namespace)
    return sandbox.api.request("POST", f"{path}/token", {"spec": {}})["status"]["token"]


def leads(operator):
    return parked.metric(operator, "tandem_leader") == 1


def has_status(operator, name):
    return parked.metric(operator, "tandem_pool_desired_replicas", deployment=name) > 0


def settle(ns, operator, name):
    """Until the scheduler's verdict on the pods has reached the status, after which nothing changes."""
    wait_until(lambda: [pod["status"].get("conditions") is not None for pod in ns.pods(name)] == [True, True])
    wait_until(lambda: all(d["status"].get("replicas") for d in ns.list("deployment")))
    parked.wait_for_passes(operator, 2)


def test_silent_watches_are_replaced(ns, proxy, start):
    start("--watch-timeout=4s")
    parked.create(ns, "m")
    proxy.silence_open_watches()
    parked.scale(ns, "m", 2)
    parked.wait_for_replicas(ns, "m", 2)
    proxy.silence_open_watches()
    ns.delete("service", "m")
    wait_until(lambda: ns.get("service", "m"), "the Service to come back")


def test_what_was_deleted_during_a_gap_is_noticed_after_410(ns, proxy, start):
    operator = start()
    parked.create(ns, "m")
    parked.create(ns, "gone")
    wait_until(lambda: has_status(operator, "gone"))
    proxy.drop = lambda event: event["type"] == "DELETED"
    ns.delete("service", "m")
    ns.delete("idep", "gone")
    wait_until(lambda: not parked.children(ns, "gone"))
    mark = len(proxy.requests)
    proxy.expire_watches()
    wait_until(lambda: ns.get("service", "m"), "the Service to come back")
    wait_until(lambda: not has_status(operator, "gone"), "the deleted deployment to be forgotten")
    assert not [seen for seen in proxy.writes(mark) if "/gone" in seen.path]


def test_dropped_events_are_repaired_by_the_periodic_list(ns, proxy, start):
    start("--resync-period=2s")
    parked.create(ns, "m")
    proxy.drop = lambda event: True
    ns.delete("service", "m")
    parked.scale(ns, "m", 2)
    parked.wait_for_replicas(ns, "m", 2)
    wait_until(lambda: ns.get("service", "m"), "the Service to come back")


def test_nothing_is_recreated_when_a_childs_deletion_overtakes_the_owners(ns, proxy, start):
    operator = start()
    parked.create(ns, "m")
    proxy.drop = lambda event: event["object"].get("kind") == keys.KIND
    mark = len(proxy.requests)
    ns.kubectl("delete", "idep", "m", "--cascade=foreground")
    wait_until(lambda: not has_status(operator, "m"), "the operator to find out")
    assert not [seen for seen in proxy.writes(mark) if not seen.path.endswith(("/status", "/events"))]
    assert not parked.children(ns, "m")


def test_a_rotated_token_is_read_again_and_never_logged(sandbox, ns, proxy, start):
    operator = start("--watch-timeout=4s", "--log-level=debug")
    parked.create(ns, "m")
    old = proxy.token
    proxy.refuse = lambda seen: (401, {}) if seen.token == old else None
    wait_until(lambda: len(parked.probe(operator, "/readyz").text.splitlines()) > 10, "every watch to be refused")
    assert parked.probe(operator, "/readyz").status_code == 503

    proxy.use_token(new_token(sandbox))
    wait_until(lambda: parked.probe(operator, "/readyz").is_success)
    parked.scale(ns, "m", 2)
    parked.wait_for_replicas(ns, "m", 2)
    assert old not in operator.logs()
    assert proxy.token not in operator.logs()
    assert all({"time", "level", "message"} <= json.loads(line).keys() for line in operator.logs().splitlines())


def test_a_throttled_request_waits_as_long_as_the_server_asks(ns, proxy, start):
    operator = start()

    def attempts():
        return [seen for seen in proxy.writes() if seen.path.endswith("/services/m")]

    proxy.refuse = lambda seen: (429, {"Retry-After": "2"}) if attempts() == [seen] else None
    parked.create(ns, "m")
    first, second = attempts()
    assert second.at - first.at >= 2
    assert parked.metric(operator, "tandem_api_requests_total", code="429") == 1
    assert parked.metric(operator, "tandem_reconcile_total", result="error") == 0


def test_one_failing_deployment_backs_off_alone(ns, proxy, start):
    operator = start()

    def attempts():
        return [seen.at for seen in proxy.writes() if seen.path.endswith("/services/bad")]

    proxy.refuse = lambda seen: (500, {}) if seen.path.endswith("/services/bad") else None
    ns.apply(parked.manifest("bad"))
    parked.create(ns, "good")
    times = wait_until(lambda: len(attempts()) >= 5 and attempts()[:5], "five attempts")
    assert all(later - earlier >= 0.2 * 2**n for n, (earlier, later) in enumerate(pairwise(times)))
    parked.scale(ns, "good", 2)
    parked.wait_for_replicas(ns, "good", 2)
    assert parked.metric(operator, "tandem_reconcile_total", result="error") >= 4

    proxy.refuse = lambda seen: None
    ns.wait_for("bad", "Reconciling")


def test_idle_passes_and_a_restart_write_nothing(ns, proxy, start):
    operator = start("--resync-period=2s")
    parked.create(ns, "m", networkPolicy={})
    settle(ns, operator, "m")
    wait_until(lambda: (mark := len(proxy.requests), parked.wait_for_passes(operator, 1)) and not proxy.writes(mark))
    mark = len(proxy.requests)
    parked.wait_for_passes(operator, 2)
    operator.stop()
    operator.start()
    parked.wait_for_passes(operator, 1)
    assert proxy.writes(mark) == []


def test_one_namespace_needs_only_its_role_and_children_are_listed_by_label(sandbox, ns, proxy, start):
    ns.apply(accounts.service_account("narrow", ns.name))
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "narrow"}}
    for kind, rules in (("Role", rbac.NAMESPACED_RULES), ("ClusterRole", rbac.CLUSTER_RULES)):
        ns.apply({**head, "kind": kind, "rules": rules})
        subjects = [{"kind": "ServiceAccount", "name": "narrow", "namespace": ns.name}]
        ns.apply({**head, "kind": f"{kind}Binding", "roleRef": {"kind": kind, "name": "narrow"}, "subjects": subjects})
    proxy.use_token(new_token(sandbox, "narrow", ns.name))
    operator = start("--dcgm-namespace=")
    parked.create(ns, "m")

    assert parked.metric(operator, "tandem_api_requests_total", code="403") == 0
    for kind in kinds.CHILDREN:
        reads = [seen.query for seen in proxy.requests if seen.path == kind.path(ns.name)]
        assert reads
        assert all(query["labelSelector"] == "app.kubernetes.io/managed-by=tandem" for query in reads)
        assert all("watch" in query or "limit" in query for query in reads)


def test_a_listed_namespace_that_is_closed_to_us_holds_up_no_other(sandbox, ns, proxy, start):
    other = sandbox.namespace("closed")
    operator = start("--namespace=closed", "--watch-timeout=2s")
    parked.create(ns, "m")
    parked.create(other, "m")
    proxy.refuse = lambda seen: (403, {}) if "/namespaces/closed/" in seen.path else None
    wait_until(
        lambda: parked.metric(operator, "tandem_api_requests_total", code="403") > 40, "every watch to be refused"
    )
    parked.scale(ns, "m", 2)
    parked.scale(other, "m", 2)
    parked.wait_for_replicas(ns, "m", 2)
    wait_until(lambda: parked.probe(operator, "/readyz").is_success and parked.probe(operator, "/healthz").is_success)

    proxy.refuse = lambda seen: None
    parked.wait_for_replicas(other, "m", 2)
    other.remove()


def test_liveness_fails_only_while_watches_stall_against_a_healthy_server(ns, proxy, start):
    operator = start("--watch-timeout=2s")
    proxy.silence_new_watches = True
    wait_until(lambda: "InferenceDeployment" in parked.probe(operator, "/healthz").text, "kopf's watch to be blamed")
    assert parked.probe(operator, "/healthz").status_code == 503

    proxy.refuse = lambda seen: (503, {})
    wait_until(lambda: parked.probe(operator, "/healthz").is_success, "the outage to excuse the watches")
    assert parked.probe(operator, "/readyz").status_code == 503


def test_a_restart_of_the_api_server_is_ridden_out(sandbox, ns):
    operator = sandbox.start_operator("--lease-duration=4s")
    parked.create(ns, "m")
    sandbox.stop_api_server()
    wait_until(lambda: not leads(operator), "the Lease to run out")
    assert parked.probe(operator, "/healthz").is_success
    sandbox.start_api_server()
    ns.delete("service", "m")
    parked.scale(ns, "m", 2)
    parked.wait_for_replicas(ns, "m", 2)
    wait_until(lambda: ns.get("service", "m"), "the Service to come back")
    assert operator.running


def test_only_the_lease_holder_writes_through_a_freeze_a_shutdown_and_a_crash(sandbox, ns, proxy, start):
    first = start("--lease-duration=6s", leader_elect=True)
    parked.create(ns, "m")
    second = sandbox.start_operator("--lease-duration=60s")
    assert (leads(first), leads(second)) == (True, False)

    # Frozen in mid-pass: the request that it retries on waking must not be sent.
    proxy.refuse = lambda seen: (429, {"Retry-After": "2"}) if "/deployments/" in seen.path else None
    mark = len(proxy.requests)
    parked.scale(ns, "m", 2)
    wait_until(lambda: any("/deployments/" in seen.path for seen in proxy.writes(mark)))
    first.signal(signal.SIGSTOP)
    proxy.refuse = lambda seen: None
    wait_until(lambda: leads(second), "the standby to take over")
    parked.scale(ns, "m", 3)
    parked.wait_for_replicas(ns, "m", 3)
    mark = len(proxy.requests)
    first.signal(signal.SIGCONT)
    wait_until(lambda: sum("/leases" in seen.path for seen in proxy.requests[mark:]) >= 3, "it to stand by")
    assert proxy.writes(mark) == []
    assert not leads(first)

    assert second.stop() == 0
    wait_until(lambda: leads(first), "a handover that does not wait for the Lease's 60 s", timeout=30)
    second.start()
    first.kill()
    parked.scale(ns, "m", 1)
    parked.wait_for_replicas(ns, "m", 1)
