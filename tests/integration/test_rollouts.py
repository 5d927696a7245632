"""Rollouts under load, through real routers. Every branch of the planner is in tests/unit/plan."""

from tandem.api import keys
from tandem.sandbox.waiting import wait_until
from tests.integration.serving import edit, load, reasons, serve, status, uids, workers

SLOW = ["--speedup-ratio", "0.7"]


def test_a_rollout_a_rollback_and_dropping_prefill_lose_no_stream(ns):
    url = serve(ns, engine={"name": "mocker", "extraArgs": SLOW})
    first = status(ns)["currentRevision"]
    with load(url, clients=4, tokens=120) as replies:
        edit(ns, engine={"image": "second"})
        second = ns.wait_for("chat")["status"]["currentRevision"]
        assert second != first
        wait_until(lambda: {pod["metadata"]["labels"][keys.REVISION_LABEL] for pod in workers(ns)} == {second})
        good = uids(workers(ns))

        edit(ns, decode={"extraArgs": ["--no-such-flag"]})
        ns.wait_for("chat", "Stalled", reason="CrashLoopBackOff")
        assert "--no-such-flag" in ns.condition("chat", "Stalled")["message"]
        wait_until(lambda: uids(workers(ns)) == good, "the bad revision to go")
        pairs = {(reply.prefill_worker, reply.decode_worker) for reply in replies}

        edit(ns, decode={"extraArgs": None}, prefill=None)
        ns.wait_for("chat")
        left = f"{keys.ROLE_LABEL} in (prefill,canary)"
        wait_until(lambda: not any(ns.list(kind, left) for kind in ("deployment", "pod", "pdb")), "prefill to go")

    assert len(pairs) == 2, "each prefill worker was paired with its own revision's decode worker only"
    assert {"CanaryPassed", "RolloutComplete", "CrashLoopBackOff"} <= set(reasons(ns))


def test_under_a_full_budget_no_replica_is_freed_for_pods_whose_claim_is_missing(ns):
    serve(ns, gpu={"budget": 2}, prefill=None, decode={"replicas": 2})
    before = uids(workers(ns))
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    edit(ns, workers={"podTemplate": {"spec": {"volumes": volumes}}})
    ns.wait_for("chat", "Stalled", reason="ClaimNotFound")
    assert uids(workers(ns)) == before

    wanted = {"accessModes": ["ReadOnlyMany"], "resources": {"requests": {"storage": "1Gi"}}}
    ns.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": wanted})
    wait_until(lambda: len(uids(workers(ns)) & before) == 1, "one old replica to be freed")
