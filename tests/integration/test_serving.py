"""The main job, on a real API server with real Dynamo."""

import random

import httpx

from tandem.api import keys
from tandem.sandbox.chat import chat
from tandem.sandbox.waiting import wait_until
from tests.integration.serving import MODEL, edit, manifest, reasons, serve, status, uids, workers

SHORT = f"""\
apiVersion: serving.tandem.dev/v1alpha1
kind: InferenceDeployment
metadata: {{name: chat}}
spec:
  model: {{name: {MODEL}}}
  engine: {{name: mocker}}
  prefill: {{replicas: 1}}
  decode: {{replicas: 1}}
"""


def worker_ids(url, requests=12):
    replies = [chat(url, MODEL, f"Question {number}", 4) for number in range(requests)]
    assert all(reply.ok for reply in replies), replies
    return {worker for reply in replies for worker in (reply.prefill_worker, reply.decode_worker)}


def test_a_short_manifest_streams_through_its_own_prefill_and_decode_workers(sandbox, ns):
    assert len(SHORT.splitlines()) <= 10
    ns.kubectl("apply", "--filename=-", stdin=SHORT)
    # The same model, under a name that begins as the first one's Dynamo namespace does.
    ns.apply(manifest("chat-tandem"))
    ns.kubectl("wait", "idep/chat", "--for=condition=Ready", "--timeout=90s")

    for router in ns.pods("chat", keys.ROUTER):
        reply = chat(ns.pod_url(router, keys.HTTP_PORT), MODEL, max_tokens=20)
        assert reply.ok and reply.tokens == 20
        assert None not in (reply.prefill_worker, reply.decode_worker) and reply.prefill_worker != reply.decode_worker
    found = status(ns)
    assert found["url"] == f"http://chat.{ns.name}:8000" and found["currentRevision"] == found["updateRevision"]
    assert [pool["readyReplicas"] for pool in found["pools"].values()] == [1, 1]
    wait_until(lambda: {"RolloutStarted", "Ready"} <= set(reasons(ns)), "the Events")

    ns.wait_for("chat-tandem")
    mine, theirs = worker_ids(ns.service_url("chat")), worker_ids(ns.service_url("chat-tandem"))
    assert len(mine) == len(theirs) == 2 and not mine & theirs

    # A pass over a serving deployment writes nothing. An edit of the other one marks when the passes are over.
    wait_until(lambda: ns.condition("chat", "KVTransferHealthy")["message"], "the first look at KV transfer")
    before = len(ns.audit(sandbox.OPERATOR_USER, writes=True))
    ns.patch("idep", "chat", {"metadata": {"annotations": {"example.com/note": "a"}}})
    edit(ns, "chat-tandem", paused=True)
    ns.wait_for("chat-tandem")
    written = {event["objectRef"].get("name") for event in ns.audit(sandbox.OPERATOR_USER, writes=True)[before:]}
    assert written == {"chat-tandem"}


def returning_share(url, seed):
    """The share of follow-up turns that go to the prefill worker of the turn before."""
    words, same = random.Random(seed), []
    conversations = [
        [{"role": "user", "content": " ".join(str(words.randrange(10**4)) for _ in range(400))}] for _ in range(10)
    ]
    last = {}
    for _ in range(5):
        for index in words.sample(range(len(conversations)), len(conversations)):
            reply = chat(url, MODEL, conversations[index], 2)
            assert reply.ok and reply.prefill_worker, reply
            if index in last:
                same.append(reply.prefill_worker == last[index])
            last[index] = reply.prefill_worker
            conversations[index] += [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Go on."}]
    return sum(same) / len(same)


def test_follow_up_turns_return_to_their_prefill_worker_under_kv_routing_only(ns):
    url = serve(ns, prefill={"replicas": 4}, router={"replicas": 2})
    before = uids(workers(ns))
    kv = returning_share(url, 1)
    edit(ns, router={"mode": "RoundRobin"})
    ns.wait_for("chat")
    round_robin = returning_share(url, 2)
    print(f"follow-up turns on their prefill worker: KV {kv:.0%}, RoundRobin {round_robin:.0%}")
    assert kv >= 0.8 and round_robin <= 0.5
    assert uids(workers(ns)) == before


def test_what_only_the_operator_can_see_stalls_while_the_old_revision_serves(ns):
    url = serve(ns, prefill=None)
    before = uids(workers(ns))
    bad_pod = {"spec": {"containers": [{"name": "main", "resources": {"limits": {"memory": "lots"}}}]}}
    mistakes = [
        ({"model": {"tokenSecretRef": {"name": "hf"}}}, "there is no Secret hf"),
        ({"decode": {"podTemplate": bad_pod}}, "spec.decode.podTemplate: the API server refuses"),
        ({"router": {"podTemplate": bad_pod}}, "refused Deployment chat-router"),
        ({"router": {"extraArgs": ["--http-port=80"]}}, "spec.router.extraArgs[0]"),
    ]
    for patch, said in mistakes:
        edit(ns, **patch)
        ns.wait_for("chat", "Stalled")
        assert said in ns.condition("chat", "Stalled")["message"]
        assert ns.condition("chat", "Available")["status"] == "True" and chat(url, MODEL).ok
        edit(ns, **{part: dict.fromkeys(fields) for part, fields in patch.items()})
        ns.wait_for("chat")
    assert uids(workers(ns)) == before

    edit(ns, paused=True, suspend=True)
    ns.wait_for("chat", "Available")
    assert uids(ns.pods("chat", keys.DECODE, ready=True)) == before
    edit(ns, paused=None)
    wait_until(lambda: not workers(ns), "the workers to stop")
    ns.wait_for("chat", "Ready", "False", "Suspended")
    edit(ns, suspend=None)
    ns.wait_for("chat")
    assert chat(url, MODEL).ok


def messages(url, **more):
    body = {"model": MODEL, "max_tokens": 8, "messages": [{"role": "user", "content": "Hello"}], **more}
    headers = {"anthropic-version": "2023-06-01"}
    return httpx.post(f"{url}/v1/messages", json=body, headers=headers, timeout=90, trust_env=False)


def test_the_anthropic_api_is_opt_in_and_wakes_a_sleeping_deployment(ns):
    sleepy = {"autoscaling": {"minReplicas": 0, "maxReplicas": 1}}
    url = serve(ns, prefill=None, decode=sleepy)
    before = uids(workers(ns))
    assert messages(url).status_code == 404
    edit(ns, router={"anthropicAPI": True})
    ns.wait_for("chat")
    assert messages(url).json()["type"] == "message" and uids(workers(ns)) == before

    edit(ns, idleTimeout="1s", router={"extraArgs": ["--enable-anthropic-api"]})
    wait_until(lambda: status(ns).get("sleep") == "Asleep", "sleep", 120)
    edit(ns, idleTimeout="1h")
    stream = messages(url, stream=True)
    assert stream.status_code == 200 and "event: message_stop" in stream.text


def test_the_routers_admin_route_is_closed_until_a_pod_template_opens_it(ns):
    url = serve(ns, prefill=None)

    def set_threshold():
        body = {"model": MODEL, "active_decode_blocks_threshold": 0.9}
        return httpx.post(f"{url}/busy_threshold", json=body, timeout=30, trust_env=False).status_code

    assert set_threshold() == 404 and chat(url, MODEL).ok
    opened = {"name": "main", "env": [{"name": "DYN_DISABLE_FRONTEND_ADMIN_API", "value": "false"}]}
    edit(ns, router={"podTemplate": {"spec": {"containers": [opened]}}})
    ns.wait_for("chat")
    assert set_threshold() == 200
