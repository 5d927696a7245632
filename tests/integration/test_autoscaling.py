"""The autoscaler on real Dynamo's metrics."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import httpx

from tandem.api import keys
from tandem.sandbox.chat import chat
from tandem.sandbox.waiting import wait_until
from tests.integration import parked
from tests.integration.serving import MODEL, edit, load, manifest, reasons, serve, status, workers
from tests.integration.watching import top


def pool(ns, role, name="chat"):
    return status(ns, name)["pools"][role]


def grown(ns, role, name="chat"):
    return wait_until(lambda: pool(ns, role, name)["desiredReplicas"] == 2 and pool(ns, role, name), f"{role} to grow")


def test_a_deep_queue_or_busy_gpus_grow_the_pools_and_they_shrink_without_a_failed_stream(sandbox, ns):
    by_queue = {"autoscaling": {"maxReplicas": 2, "targetQueueDepth": 2}, "extraArgs": ["--max-num-seqs", "1"]}
    by_gpu = {"autoscaling": {"maxReplicas": 2, "targetGPUUtilizationPercentage": 60}}
    slow = {"engine": {"name": "mocker", "extraArgs": ["--speedup-ratio", "0.1"]}, "gpu": {"type": "h200"}}
    ns.set_gpu_utilization(5)
    ns.apply(manifest("busy", prefill=by_gpu, **slow))
    url = serve(ns, prefill=by_queue, decode=by_queue, **slow)
    ns.wait_for("busy")

    with load(url, clients=12, tokens=2, prompt=lambda number: f"{number} " * 40):
        assert grown(ns, "prefill")["lastScale"]["reason"] == "QueueDepth"
    ns.set_gpu_utilization(98, "prefill")
    with load(url, clients=12, tokens=12), load(ns.service_url("busy"), clients=1, tokens=12):
        assert grown(ns, "decode")["lastScale"]["reason"] == "QueueDepth"
        busy = grown(ns, "prefill", "busy")
        assert (busy["lastScale"]["reason"], busy["utilizationSource"]) == ("GPUUtilization", "DCGM")
        ns.apply(manifest("busy", prefill=by_gpu, **slow))
        wait_until(lambda: pool(ns, "decode")["readyReplicas"] == 2, "the new decode worker")
        assert pool(ns, "prefill", "busy")["desiredReplicas"] == 2
    ns.set_gpu_utilization(5, "prefill")
    ns.set_gpu_utilization(5)

    with load(url, clients=1, tokens=30):
        wait_until(lambda: len(workers(ns)) == len(workers(ns, "busy")) == 2, "every pool to shrink", 200)
    assert {body["metadata"]["generation"] for body in ns.list("idep")} == {1}
    assert {"ScaledUp", "ScaledDown"} <= set(reasons(ns))
    assert parked.metric(sandbox.operator, "tandem_scale_decisions_total", namespace=ns.name, direction="down") >= 3


def test_a_sleeping_deployment_ignores_health_checks_and_answers_its_first_request(ns):
    sleepy = {"autoscaling": {"minReplicas": 0, "maxReplicas": 2}}
    url = serve(ns, prefill=sleepy, decode=sleepy, idleTimeout="1s")
    ns.wait_for("chat", reason="Sleeping")
    wait_until(lambda: status(ns).get("sleep") == "Asleep", "sleep")
    for path in ("/health", "/metrics", "/v1/models"):
        assert httpx.get(url + path, trust_env=False).status_code == 200
    wait_until(lambda: not workers(ns), "the workers to go")
    assert top(ns)["bottleneck"]["reason"] == "Sleeping"
    assert "Waking" not in reasons(ns)

    ns.patch("idep", "chat", {"spec": {"idleTimeout": "1h"}})
    reply = chat(url, MODEL, max_tokens=8)
    assert reply.ok and reply.tokens == 8 and reply.prefill_worker != reply.decode_worker
    ns.wait_for("chat", reason="Serving")
    wait_until(lambda: not ns.pods("chat", keys.ACTIVATOR), "the activator to leave the path")
    assert chat(url, MODEL).ok


def test_a_schedule_raises_a_pool_ahead_of_its_window_on_the_same_revision(ns):
    """A pool that has never been ready is taken to start in 120 s."""
    parked.create(ns, "chat", decode={"autoscaling": {"maxReplicas": 3}})
    revision, now = status(ns)["updateRevision"], datetime.now(ZoneInfo("Asia/Kathmandu"))
    start, end = (f"{now + timedelta(minutes=minutes):%M %H} * * *" for minutes in (2, 30))
    schedule = {"start": start, "end": end, "timeZone": "Asia/Kathmandu", "minReplicas": 3}
    edit(ns, decode={"autoscaling": {"schedules": [schedule]}})
    parked.wait_for_replicas(ns, "chat", 3)
    assert (pool(ns, "decode")["lastScale"]["reason"], pool(ns, "decode")["schedule"]["minReplicas"]) == ("Schedule", 3)
    assert status(ns)["updateRevision"] == revision
    wait_until(lambda: "ScaledUp" in reasons(ns), "the event")


def test_kubectl_scale_drives_an_external_pool_within_its_bounds(ns):
    parked.create(ns, "chat", decode={"autoscaling": {"mode": "External", "maxReplicas": 3}})
    for wanted, granted in [(2, 2), (7, 3)]:
        ns.kubectl("scale", "inferencepoolscale/chat-decode", f"--replicas={wanted}")
        parked.wait_for_replicas(ns, "chat", granted)
    path = f"/apis/{keys.API_VERSION}/namespaces/{ns.name}/{keys.SCALE_PLURAL}/chat-decode/scale"
    wait_until(lambda: ns.sandbox.api.request("GET", path)["status"]["replicas"] == 3, "the granted count")
    scale = ns.sandbox.api.request("GET", path)
    wait_until(lambda: len(ns.list("pod", scale["status"]["selector"])) == 3, "the selector to find the pods")
    assert scale["spec"]["replicas"] == 7 and ns.get("idep", "chat")["metadata"]["generation"] == 1
