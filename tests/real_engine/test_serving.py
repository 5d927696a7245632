"""A worker takes long to start, so these tests share two deployments. Each leaves them serving."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest

from tandem.api import keys
from tandem.sandbox import models
from tandem.sandbox.cluster import Sandbox
from tandem.sandbox.waiting import WaitTimeout, wait_until
from tests.integration.serving import bound_claim, edit, load, reasons, status, workers
from tests.integration.stress import restarts
from tests.integration.watching import top
from tests.real_engine import hangs, variants
from tests.real_engine.deployments import (
    BATCH,
    MODEL,
    PATIENCE,
    PROMPTS,
    answers,
    assert_whole,
    deploy,
    greedy,
    metric,
    name_of,
    ready,
    settle,
    streams,
)
from tests.real_engine.rollouts import roll_out, rope

pytestmark = pytest.mark.timeout(3 * PATIENCE)
TOKENS_BY_SOURCE = "vllm:prompt_tokens_by_source_total"
LOOPS_STOPPED = "tandem_loop_guard_stopped_total"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["London", "Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("vllm"), engines=["vllm"], models=[models.look_up(MODEL)]) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def aggregated(sandbox):
    """Its weights come by the cache Job."""
    ns = sandbox.namespace("aggregated")
    bound_claim(ns, "models")
    model = {"name": MODEL, "cache": {"claimName": "models"}}
    deploy(ns, model=model, prefill=None, decode={"extraArgs": ["--max-num-seqs", "1"]})
    ready(ns)
    return ns


@pytest.fixture(scope="module")
def expected(aggregated):
    return answers(ready(aggregated))


@pytest.fixture(scope="module")
def pair(sandbox):
    """Its weights come by the download container. Without shared memory, its KV can only go by TCP."""
    ns = sandbox.namespace("pair")
    tcp_alone = {
        "spec": {"containers": [{"name": "main", "env": [{"name": "UCX_TLS", "value": "tcp"}, hangs.WATCHFUL]}]}
    }
    deploy(
        ns,
        model={"name": MODEL, "toolCallParser": "hermes"},
        workers={"podTemplate": tcp_alone},
        decode={"extraArgs": ["--max-num-seqs", str(BATCH)]},
        router={"replicas": 1, "anthropicAPI": True},
    )
    ready(ns)
    return ns


def only(ns, role):
    (pod,) = ns.pods("chat", role)
    return pod


def scale(ns, **counts):
    edit(ns, **{role: {"replicas": count} for role, count in counts.items()})
    settle(ns, **counts)


def remove_by_scaling(ns, role, pod):
    """Scales a pool of two down, by this pod."""
    cheapest = {"controller.kubernetes.io/pod-deletion-cost": "-1000"}
    ns.patch("pod", name_of(pod), {"metadata": {"annotations": cheapest}})
    edit(ns, **{role: {"replicas": 1}})
    wait_until(lambda: "deletionTimestamp" in ns.get("pod", name_of(pod))["metadata"], "the pod to begin leaving")


def busiest(ns, role, gauge):
    pod = max(ns.pods("chat", role), key=lambda pod: metric(ns, pod, gauge))
    return metric(ns, pod, gauge) and pod


def test_prefill_and_decode_give_the_aggregated_text_and_decode_computes_no_prompt(pair, expected):
    assert "Paris" in expected[0]
    assert answers(ready(pair)) == expected

    prefill, decode = only(pair, "prefill"), only(pair, "decode")
    assert metric(pair, decode, TOKENS_BY_SOURCE, source="local_compute") == 0
    assert metric(pair, decode, TOKENS_BY_SOURCE, source="external_kv_transfer") > 300
    assert metric(pair, prefill, TOKENS_BY_SOURCE, source="local_compute") > 300
    assert metric(pair, decode, "vllm:nixl_bytes_transferred_sum") > 300 * 20_000
    pair.wait_for("chat", "KVTransferHealthy")


def test_top_reads_the_kv_use_cache_hits_transfers_and_latency_of_real_vllm(pair):
    def read():
        seen = top(pair)
        figures = [seen[name] for name in ("ttftSeconds", "itlSeconds", "kvTransferSeconds")]
        assert all(figures) and seen["pools"]["decode"]["kvCacheRatio"] and (seen["cacheHitRatio"] or 0) > 0.5, seen
        return seen

    with load(ready(pair), clients=2, tokens=4, prompt=lambda _: PROMPTS[3], model=MODEL):
        seen = wait_until(read, "every figure")
    assert (seen["failedPerSecond"], seen["refusedPerSecond"]) == (0, 0), seen


def test_weights_come_by_the_download_container_or_once_by_the_cache_job(pair, aggregated):
    downloaded = f"files of {MODEL} at {models.look_up(MODEL).commit}"
    assert all(downloaded in pair.logs(pod, keys.DOWNLOAD) for pod in workers(pair))

    (log,) = aggregated.log_dir.glob("chat-download-*/main.log")
    assert downloaded in log.read_text()
    assert "initContainers" not in workers(aggregated)[0]["spec"]


def test_the_log_of_a_healthy_start_has_no_probe_noise_or_deprecated_setting(pair):
    for pod in workers(pair):
        log = pair.logs(pod, keys.CONTAINER)
        assert "NIXL" in log
        assert not [noise for noise in ("tower_http", "deprecated and no longer used") if noise in log]


def test_the_openai_client_gets_chat_streams_a_json_schema_and_a_tool_call(pair, expected):
    http = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{ready(pair)}/v1", api_key="none", max_retries=0, http_client=http) as client:

        def ask(**options):
            return client.chat.completions.create(model=MODEL, messages=QUESTION, temperature=0, **options)

        assert [model.id for model in client.models.list()] == [MODEL]
        assert ask().choices[0].message.content == expected[0]
        pieces = [chunk.choices[0].delta.content or "" for chunk in ask(stream=True) if chunk.choices]
        assert len(pieces) > 3 and "".join(pieces) == expected[0]

        schema = {"type": "json_schema", "json_schema": {"name": "answer", "schema": CITY, "strict": True}}
        assert json.loads(ask(response_format=schema, max_tokens=60).choices[0].message.content) == {"city": "Paris"}

        tool = {"type": "function", "function": {"name": "show_city", "parameters": CITY}}
        chosen = {"type": "function", "function": {"name": "show_city"}}
        (call,) = ask(tools=[tool], tool_choice=chosen, max_tokens=60).choices[0].message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == ("show_city", {"city": "Paris"})


def test_the_anthropic_client_works_only_where_its_api_is_on(pair, aggregated, expected):
    def client(ns):
        http = anthropic.DefaultHttpxClient(trust_env=False)
        return anthropic.Anthropic(base_url=ready(ns), api_key="none", max_retries=0, http_client=http)

    request = {"model": MODEL, "messages": QUESTION, "max_tokens": 24, "extra_body": {"temperature": 0}}
    with client(pair) as on, client(aggregated) as off:
        assert on.messages.create(**request).content[0].text == expected[0]
        with on.messages.stream(**request) as stream:
            assert "".join(stream.text_stream) == expected[0]
        with pytest.raises(anthropic.NotFoundError):
            off.messages.create(**request)


@pytest.mark.slow
def test_prompt_logprobs_are_no_fault_and_kv_that_expires_unread_is_reported(pair):
    url, prefill, decode = ready(pair), only(pair, "prefill"), only(pair, "decode")

    def post(prompt, **body):
        body |= {"model": MODEL, "messages": [{"role": "user", "content": prompt}], "max_tokens": 2}
        httpx.post(f"{url}/v1/chat/completions", json=body, trust_env=False, timeout=PATIENCE).raise_for_status()

    for number in range(12):
        post(f"{number} is a number. " * 8, prompt_logprobs=1, nvext={"extra_fields": ["prompt_logprobs"]})
    assert metric(pair, decode, TOKENS_BY_SOURCE, source="local_compute") > 0
    assert metric(pair, prefill, "vllm:nixl_num_kv_expired_reqs_total") == 0
    post(PROMPTS[3], n=2)

    def reported():
        condition = pair.condition("chat", "KVTransferHealthy")
        if condition["reason"] == "PromptsRecomputed":
            pytest.fail(condition["message"])
        return "n above 1" in condition["message"]

    wait_until(reported, "the expiry to be reported", 200)
    assert metric(pair, prefill, "vllm:nixl_num_kv_expired_reqs_total") >= 1
    assert metric(pair, prefill, "vllm:kv_cache_usage_perc") == 0, "KV that is never read would hold up a drain"


def test_a_prompt_that_is_too_long_gets_400_streamed_or_not(pair, aggregated):
    for code, text in (*hangs.too_long(ready(pair)), *hangs.too_long(ready(aggregated))):
        assert code == 400 and "8192" in text, text


def test_a_long_prefill_and_the_queue_behind_it_are_not_taken_for_a_hang(pair):
    url = ready(pair)
    for prompts in ((3500, 200, 200), (8000, 200, 200), (8000,) * 4, (8000,) * 16):  # Until it is long on this machine.
        with ThreadPoolExecutor(len(prompts)) as pool:
            replies = list(pool.map(hangs.long_prefill, [url] * len(prompts), prompts))
        assert all(reply.ok for reply in replies), replies
        if max(reply.first_token_seconds for reply in replies) > 1.2 * hangs.HANG_SECONDS:
            break
    else:
        pytest.fail("no prefill outlasted the watchdog")
    assert [restarts(pair, pod) for pod in workers(pair)] == [0, 0]


def test_the_autoscaler_grows_a_pool_on_the_engines_own_queue(aggregated):
    url, first = ready(aggregated), only(aggregated, "decode")
    edit(aggregated, decode={"autoscaling": {"maxReplicas": 2, "targetQueueDepth": 2}})
    with load(url, clients=6, tokens=8, model=MODEL, limit=PATIENCE) as replies:
        wait_until(lambda: metric(aggregated, first, "vllm:num_requests_waiting") > 2, "a queue in vLLM")
        wait_until(lambda: status(aggregated)["pools"]["decode"]["desiredReplicas"] == 2, "the pool to grow", 120)
        assert status(aggregated)["pools"]["decode"]["lastScale"]["reason"] == "QueueDepth"
        wait_until(lambda: len({reply.decode_worker for reply in replies}) == 2, "the new worker to serve", PATIENCE)
    assert len(list(aggregated.log_dir.glob("chat-download-*"))) == 1
    edit(aggregated, decode={"autoscaling": None})


def test_a_frozen_engine_core_and_a_decode_scale_down_lose_no_stream(pair):
    url, tokens = ready(pair), 150
    scale(pair, prefill=2, decode=2)
    with streams(url, 3, tokens) as running:
        victim = busiest(pair, "decode", "vllm:num_requests_running")
        hangs.signal_core(victim, signal.SIGSTOP)
        assert not any(stream.reply.done() for stream in running)
        assert_whole(running, tokens)
    assert restarts(pair, victim) == 1 and "EngineHungError" in hangs.last_words(pair, victim)

    settle(pair, prefill=2, decode=2)
    router = only(pair, "router")
    moved = metric(pair, router, "dynamo_frontend_model_migration_total", port=keys.HTTP_PORT)
    assert moved > 0
    began = time.monotonic()
    assert greedy(url, "Count.", 24, ignore_eos=True).ok
    tokens = max(100, round(24 * 20 / (time.monotonic() - began)))  # About 20 s, and Dynamo itself would wait 5.
    with streams(url, 3, tokens) as running:
        remove_by_scaling(pair, "decode", busiest(pair, "decode", "vllm:num_requests_running"))
        assert not any(stream.reply.done() for stream in running)
        assert_whole(running, tokens)
    assert metric(pair, router, "dynamo_frontend_model_migration_total", port=keys.HTTP_PORT) == moved
    settle(pair, prefill=2, decode=1)


def test_a_prefill_worker_that_is_scaled_down_keeps_kv_until_a_full_decode_worker_reads_it(pair, expected):
    url = ready(pair)
    scale(pair, prefill=2, decode=1)
    decode = only(pair, "decode")
    with ThreadPoolExecutor(1) as pool:
        with streams(url, BATCH, 4000):
            waiting = pool.submit(greedy, url, "Say yes. " * 30)
            wait_until(lambda: metric(pair, decode, "vllm:num_requests_waiting") == 1, "a backlog on decode")
            holder = wait_until(lambda: busiest(pair, "prefill", "vllm:kv_cache_usage_perc"), "KV on prefill")
            remove_by_scaling(pair, "prefill", holder)
            with pytest.raises(WaitTimeout):  # With nothing to hold, a worker has left by then.
                wait_until(lambda: not pair.get("pod", name_of(holder)), timeout=20)
            assert not waiting.done()
        assert waiting.result(PATIENCE).ok
    assert metric(pair, decode, "vllm:nixl_num_failed_transfers_total") == 0
    settle(pair, prefill=1, decode=1)
    assert answers(url) == expected


def live_traffic(ns):
    seen = status(ns).get("rollout", {}).get("traffic")
    return seen if seen and seen["ttft"]["new"] and seen["itl"]["new"] else None


def test_a_rollout_to_ngram_speculation_loses_no_stream_and_keeps_the_text(pair, expected):
    url = ready(pair)
    scale(pair, prefill=1, decode=1)
    before = status(pair)["currentRevision"]
    with load(url, clients=4, tokens=12, model=MODEL, limit=2 * PATIENCE) as replies:
        # The hold lasts for 30 of its requests. On a CPU, speculation may well be the slower.
        model = {"speculative": {"method": "ngram"}, "loopGuard": {"maxRepeatedTokens": 32}}
        edit(pair, model=model, slo={"ttft": "1m", "itl": "5s"})
        seen = wait_until(lambda: live_traffic(pair), "a round of live latencies on each revision", PATIENCE)
        assert min(seen["ttft"]["old"], seen["itl"]["old"], seen["split"]["new"], seen["new"]["finished"]) > 0
        ready(pair)
        revision = status(pair)["currentRevision"]
        wait_until(lambda: {pod["metadata"]["labels"][keys.REVISION_LABEL] for pod in workers(pair)} == {revision})
        served = len(replies)
        wait_until(lambda: len(replies) > served + 1, "the new revision to serve", PATIENCE)
    assert revision != before and "CanaryPassed" in reasons(pair)
    assert len({(reply.prefill_worker, reply.decode_worker) for reply in replies}) == 2

    assert answers(url) == expected
    assert metric(pair, only(pair, "decode"), "vllm:spec_decode_num_accepted_tokens_total") > 0
    found = status(pair)["fidelity"]
    assert (found["revision"], found["result"]) == (revision, "Passed") and found["tokens"] > 150, found
    assert metric(pair, only(pair, "decode"), TOKENS_BY_SOURCE, source="local_compute") == 0


def test_the_loop_guard_ends_a_loop_with_a_reason_and_lets_a_table_pass(pair):
    """The rollout above has turned it on."""
    url, decode = ready(pair), only(pair, "decode")

    def go_on(text, tokens):
        body = {"model": MODEL, "prompt": text * 30, "temperature": 0, "max_tokens": tokens}
        body["nvext"] = {"extra_fields": ["stop_reason"]}
        reply = httpx.post(f"{url}/v1/completions", json=body, trust_env=False, timeout=PATIENCE).json()
        (choice,) = reply["choices"]
        assert choice["text"].startswith(text * 7) and choice["finish_reason"] == "length", reply
        return reply["usage"]["completion_tokens"], reply.get("nvext", {}).get("stop_reason")

    stopped, written = (metric(pair, decode, name) for name in (LOOPS_STOPPED, "vllm:generation_tokens_total"))
    tokens, reason = go_on(" the cat sat.", 4000)
    assert reason == "repetition_detected" and 32 < tokens < 64
    assert go_on("| a | b |\n", 72) == (72, None)
    assert metric(pair, decode, LOOPS_STOPPED) == stopped + 1
    wait_until(lambda: metric(pair, decode, "vllm:num_requests_running") == 0, "the engine to drop the loop")
    assert metric(pair, decode, "vllm:generation_tokens_total") - written < 300


@pytest.mark.slow
def test_a_wrong_rope_base_passes_the_probe_and_is_rolled_back_having_served_nobody(pair, expected):
    outcome = roll_out(pair, {"spec": rope(10_000)})
    found = outcome.fidelity
    assert (found["result"], outcome.promoted, outcome.served_by_new) == ("Failed", False, 0), outcome
    assert found["divergence"] > 3 * found["limit"] and found["topTokenAgreement"] > 0.7
    assert f"{found['divergence']:g} nats" in pair.condition("chat", "Stalled")["message"]
    edit(pair, engine={"extraArgs": None})
    assert answers(ready(pair)) == expected


def test_both_clients_reach_a_short_and_a_long_variant_through_an_endpoint(pair):
    url = variants.deploy_beside(pair, "chat")
    variants.check_clients(pair, url, "chat")
    variants.check_caches(pair, url)
    variants.check_hang_up(pair, url)
    pair.delete("idep", "short")


@pytest.mark.slow
def test_stalled_quotes_the_engines_root_cause(sandbox):
    ns = sandbox.namespace("crashing")
    deploy(ns, prefill=None, decode={"extraArgs": ["--kv-cache-memory-bytes", "1000000"]})
    ns.wait_for("chat", "Stalled", reason="CrashLoopBackOff", timeout=PATIENCE)
    message = ns.condition("chat", "Stalled")["message"]
    ns.remove()
    assert "larger than the available KV cache memory" in message
    assert not [noise for noise in ("See root cause above", "\x1b", "503", "usage:") if noise in message]
