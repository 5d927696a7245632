"""Replicas of several ranks, and SGLang. Each deployment is removed before the next, as each takes gigabytes."""

import signal

import pytest

from tandem.sandbox import models
from tandem.sandbox.cluster import Sandbox
from tandem.sandbox.waiting import wait_until
from tests.real_engine import hangs
from tests.real_engine.deployments import MODEL, PATIENCE, PROMPTS, deploy, greedy, metric, ready

pytestmark = pytest.mark.timeout(3 * PATIENCE)


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("ranks"), engines=["vllm", "sglang"], models=[models.look_up(MODEL)]) as made:
        yield made


@pytest.fixture
def ns(sandbox, request):
    namespace = sandbox.namespace(request.node.name.split("_")[1])
    yield namespace
    namespace.remove()


def test_vllm_sends_kv_to_both_data_ranks_of_a_decode_replica(ns):
    deploy(ns, decode={"parallelism": {"tensor": 1, "data": 2}})
    url, (decode,) = ready(ns), ns.pods("chat", "decode")
    for rank in (0, 1):
        reply = greedy(url, PROMPTS[0], nvext={"dp_rank": rank, "decode_worker_id": greedy(url, "Hi", 1).decode_worker})
        assert "Paris" in reply.text, reply
        by_source = {"name": "vllm:prompt_tokens_by_source_total", "engine": str(rank)}
        assert metric(ns, decode, source="external_kv_transfer", **by_source) > 0
        assert metric(ns, decode, source="local_compute", **by_source) == 0


def test_sglang_answers_through_prefill_and_decode_and_is_ended_when_it_freezes(ns):
    watched = {"podTemplate": {"spec": {"containers": [{"name": "main", "env": [hangs.WATCHFUL]}]}}}
    deploy(ns, engine={"name": "sglang"}, workers=watched)
    reply = greedy(ready(ns), PROMPTS[0])
    assert "Paris" in reply.text, reply
    assert reply.prefill_worker not in (None, reply.decode_worker)
    ns.wait_for("chat", "KVTransferHealthy", reason="Transferring")
    assert [code for code, _ in hangs.too_long(ready(ns))] == [400] * 3

    (prefill,), (decode,) = ns.pods("chat", "prefill"), ns.pods("chat", "decode")
    for words in (300, 900, 2500):  # Decode holds the request all the while, and has nothing to show.
        reply = hangs.long_prefill(ready(ns), words)
        assert reply.ok, reply
        if reply.first_token_seconds > 1.2 * hangs.HANG_SECONDS:
            break
    assert not hangs.last_words(ns, prefill) + hangs.last_words(ns, decode)
    hangs.signal_core(decode, signal.SIGSTOP)
    wait_until(lambda: "EngineHungError" in hangs.last_words(ns, decode), "the frozen scheduler to be ended")
