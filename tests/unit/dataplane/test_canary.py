import json
import random

import pytest
from aiohttp import web

from tandem.dataplane import canary
from tandem.dataplane.collapse import repeated
from tests.unit.dataplane.pods import captured, drop, hang, in_turn, transfers

WORDS = [f" word{number}" for number in random.Random(1).choices(range(50_000), k=256)]


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(canary, "_PAUSE", 0.01)


def stream(pieces=WORDS[:20], finish="stop", key="content", ending=""):
    async def reply(request):
        chat = "messages" in await request.json()
        choices = [{"delta": {key: piece}} if chat else {"text": piece} for piece in pieces]
        choices += [{"delta": {}, "finish_reason": finish}] if finish else []
        events = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
        return web.Response(text=f": keep-alive\n\n{events}{ending}data: [DONE]\n\n")

    return reply


def status(code):
    async def reply(request):
        return web.Response(status=code, text="handshake failed " * 500)

    return reply


@pytest.fixture
def probe(pods, http):
    async def of(reply, workers=(), **options):
        router = await pods.start(8000, reply)
        return await canary.probe(http, router.ip, "org/m", workers, disaggregated=bool(workers), **options)

    return of


async def test_a_healthy_model_passes_on_prompts_that_no_cache_has_seen(probe):
    prompts = []

    async def reply(request):
        body = await request.json()
        prompts.append(body["messages"][0]["content"])
        assert (body["model"], body["stream"]) == ("org/m", True)
        return await stream()(request)

    for _ in range(2):
        verdict = await probe(reply)
        assert (verdict.passed, verdict.warning) == (True, None)
    assert len({prompt[:16] for prompt in prompts}) == 8


async def test_a_model_that_spends_all_its_tokens_reasoning_passes(probe):
    assert (await probe(stream(WORDS, "length", "reasoning_content"))).passed


async def test_a_model_with_no_chat_template_and_a_tiny_context_passes(probe):
    async def reply(request):
        prompt = (await request.json()).get("prompt")
        return await (status(404) if prompt is None else status(400) if len(prompt) > 200 else stream())(request)

    verdict = await probe(reply)
    assert verdict.passed
    assert "/v1/completions" in verdict.message


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (status(500), "HTTP 500 from /v1/chat/completions: handshake failed"),
        (status(404), "HTTP 404 from /v1/chat/completions"),
        (stream(finish=None), "ended before"),
        (stream(finish="error"), "finish_reason error"),
        (stream(finish=None, ending='data: {"error": {"message": "engine died"}}\n\n'), "engine died"),
        (stream(ending="data: [1,\n\n"), "no completion"),
        (stream(ending="x" * 2**21), "no sensible length"),
        (stream(WORDS * 20), "beyond max_tokens"),
        (drop, "broke twice"),
    ],
)
async def test_an_error_fails_with_its_cause(probe, reply, said):
    verdict = await probe(reply)
    assert (verdict.passed, verdict.reason) == (False, "RequestFailed")
    assert said in verdict.message
    assert len(verdict.message) < 400


@pytest.mark.parametrize(("fault", "passed"), [(drop, True), (status(500), False)])
async def test_a_connection_blip_is_retried_and_a_late_error_is_not(probe, fault, passed):
    assert (await probe(in_turn(stream(), fault, stream(), stream(), stream()))).passed is passed


async def test_a_model_that_never_answers_fails_at_the_deadline(probe):
    assert "within 0.1s" in (await probe(hang, deadline=0.1)).message


@pytest.mark.parametrize(
    "reply",
    [
        stream(["!"] * 256, "length"),
        stream(["!"] * 9000, None),
        stream([" the"] * 256, "length", "reasoning_content"),
        stream([], "length"),
        stream([]),
    ],
)
async def test_collapsed_output_fails(probe, reply):
    verdict = await probe(reply)
    assert (verdict.passed, verdict.reason) == (False, "OutputCollapsed")


async def test_a_long_run_that_ends_is_not_collapse(probe):
    assert (await probe(stream(["0"] * 200, "stop"))).passed


@pytest.mark.parametrize(
    "pieces",
    [
        WORDS[:150] + ["的"] * 106,
        ["!!!!"] * 64,
        ["\n"] * 256,
        ["-"] * 256,
        ["<|end", "|>"] * 128,
        ["ab", "aba", "b"] * 80,
    ],
    ids=["late", "several tokens a piece", "newlines", "endless rule", "split token", "uneven pieces"],
)
def test_one_token_without_end_is_collapse(pieces):
    assert repeated(pieces)


@pytest.mark.parametrize(
    "pieces",
    [
        WORDS,
        WORDS[:136] + ["-"] * 120,
        WORDS[:240] + ["=" * 16] * 16,
        WORDS[:196] + ["|", "---"] * 30,
        WORDS[:192] + [" "] * 64,
        ["|", " 0", " |", " 0", " |", "\n"] * 42,
        [" I", " am", " a", " bee", "."] * 51,
        ["x"],
    ],
    ids=["random", "rule", "wide rule", "table head", "indentation", "table rows", "phrase", "one piece"],
)
def test_rules_tables_and_indentation_are_not_collapse(pieces):
    assert repeated(pieces) is None


@pytest.mark.parametrize(
    ("after", "passed", "reason"),
    [
        (transfers(54, 2), True, "ProbePassed"),
        (transfers(53, 3), False, "TransfersFailing"),
        (transfers(50, 2, requests=54, computed=1000), False, "PromptsRecomputed"),
        # Beside the probe, live requests with prompt_logprobs.
        (transfers(54, 2, requests=90, computed=50_000), True, "ProbePassed"),
    ],
)
async def test_transfer_is_judged_by_what_the_probe_added_even_if_counters_lag(pods, probe, after, passed, reason):
    async def lagging(request):
        return web.Response(text=transfers(50, 2) if len(decode.requests) <= 2 else after)

    decode = await pods.start(9090, lagging)
    verdict = await probe(stream(), [decode.worker()])
    assert (verdict.passed, verdict.reason, verdict.warning) == (passed, reason, None)


@pytest.mark.parametrize(
    ("engine", "reply"), [("mocker", captured("decode-backlog")), ("vllm", drop)], ids=["mocker", "silent"]
)
async def test_no_evidence_of_transfer_passes_with_a_warning(pods, probe, engine, reply):
    verdict = await probe(stream(WORDS, "length"), [(await pods.start(9090, reply)).worker(engine=engine)])
    assert verdict.passed
    assert "no evidence" in verdict.warning
