from tandem.api.units import timestamp
from tandem.cli.status_view import view
from tandem.cli.terminal import as_text
from tandem.plan.observed import Diagnosis, Pod, Workload

NOW = 1_000_000


def shown(status, children=(), generation=1, now=NOW):
    body = {
        "metadata": {"name": "q", "namespace": "ml", "generation": generation},
        "spec": {"model": {"name": "a/b"}, "decode": {"autoscaling": {"maxReplicas": 8}}},
        "status": {"observedGeneration": 1} | status,
    }
    return [" ".join(line.split()) for line in as_text(view(body, children, now)).splitlines()]


def condition(kind, status, reason, message=""):
    return {"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": timestamp(NOW)}


def test_a_pool_shows_its_layout_bounds_and_why_it_last_scaled():
    scale = {"time": timestamp(NOW - 300), "from": 2, "to": 4, "reason": "Queue", "message": "9 waiting"}
    pool = {"desiredReplicas": 4, "readyReplicas": 2, "updatedReplicas": 4, "gpusPerReplica": 16, "nodesPerReplica": 2}
    pool |= {"parallelism": {"tensor": 2, "data": 8}, "wantedReplicas": 6, "lastScale": scale}
    lines = shown({"pools": {"decode": pool}, "warnings": ["TCP is slow"]})
    assert "decode 2/4 4 16 tensor 2, data 8, 2 nodes Builtin 1-8, wants 6, held by gpu.budget" in lines
    assert "decode 2 -> 4 Queue 5m ago 9 waiting" in lines
    assert lines[-2:] == ["WARNINGS", "TCP is slow"]


def test_a_multi_node_replica_counts_only_when_whole():
    def group(name, revision, *ready):
        common = {"role": "decode", "revision": revision}
        yield Workload(kind="StatefulSet", name=name, replicas=len(ready), **common)
        for rank, state in enumerate(ready):
            diagnosis = None if state else Diagnosis("Unschedulable", "no GPU")
            yield Pod(kind="Pod", name=f"{name}-{rank}", group=name, ready=state, diagnosis=diagnosis, **common)

    leaving = Pod(kind="Pod", name="x", role="decode", revision="gone", ready=True, terminating=True)
    children = [
        *group("a", "old", True, True),
        *group("b", "new", True, True),
        *group("c", "new", True, False),
        leaving,
    ]
    lines = shown({"currentRevision": "old", "updateRevision": "new"}, children)
    at = lines.index("REVISION STATE READY REPLICAS") + 1
    assert lines[at : at + 3] == ["new rolling out decode 1/2", "old current decode 1/1", "gone old pods draining: 1"]
    assert lines[-1] == "c-1 Unschedulable: no GPU"


def test_a_failed_rollout_shows_its_cause_as_plain_text():
    failure = {"reason": "Crash", "message": "[bold]\x1b[31mOOM\x07[/]"}
    status = {"updateRevision": "new", "rollout": {"revision": "new", "failure": failure}}
    lines = shown(status | {"conditions": [condition("Stalled", "True", "RolledBack")]})
    assert {"State Stalled (RolledBack)", "Rollout new failed (Crash): [bold]OOM[/]", "new failed -"} <= set(lines)


def test_ready_is_not_claimed_for_a_spec_that_the_operator_has_not_seen():
    status = {"conditions": [condition("Ready", "True", "Sleeping")]}
    assert "State Ready (Sleeping)" in shown(status)
    assert "has not seen the latest spec" in shown(status, generation=2)[1]


def test_a_crash_loop_that_has_lapsed_is_not_shown():
    pod = Pod(kind="Pod", name="p", node="a", diagnosis=Diagnosis("CrashLoopBackOff", "exit code 1", until=NOW))
    assert "p CrashLoopBackOff: exit code 1" in shown({}, [pod], now=NOW - 1)
    assert "p starting on a" in shown({}, [pod], now=NOW + 1)
