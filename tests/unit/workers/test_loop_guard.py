"""What the loop guard takes for a loop. Its hook is pinned in tests/engines, and runs in tests/real_engine."""

import random
from types import SimpleNamespace

import pytest
from prometheus_client import Counter

from tandem.manifests.packing import unpack
from tandem.manifests.scripts.loop_guard import CHECK_EVERY, REASON, Reply, guarded
from tandem.revision.freeze import revision_name
from tests.unit.workers.building import deployment, frozen, main, refusal

PROSE = "".join(random.Random(1).choices("abcdefghij klmnop.", k=3000))
GUARD = {"loopGuard": {}}


def decode(tokens, **_):
    return bytes(tokens).decode(errors="replace").replace("\0", "")


def cut_at(text, limit=256):
    """With a token for each byte, which no real tokenizer exceeds."""
    reply = Reply(limit, decode)
    return next((count for count, token in enumerate(text.encode(), 1) if reply.loops_after([token])), None)


@pytest.mark.parametrize("unit", ["!", " the", "\0", "好", "Wait, let me check that again. ", PROSE[:60]])
def test_a_loop_is_ended_soon_after_the_limit(unit):
    repeated = cut_at(PROSE + unit * 2000) - len(PROSE) - len(unit.encode())
    assert 256 <= repeated < 256 + CHECK_EVERY


def test_a_paragraph_must_come_five_times():
    assert cut_at(PROSE[:500] * 4 + PROSE[500:]) is None
    assert cut_at(PROSE[:500] * 9) < 2500 + CHECK_EVERY


@pytest.mark.parametrize(
    "layout",
    [
        "-" * 400,
        "─" * 300,
        " " * 600,
        "|" + "---|" * 100,
        "| n/a | n/a | n/a |\n" * 40,
        "+---+---+---+\n|   |   |   |\n" * 20,
        "[0, 0, 0, 0, 0, 0, 0, 0],\n" * 30,
        "".join(f"| {row} | yes | no |\n" for row in range(900)),
        "".join(f"{' ' * 4 * depth}if a:\n" for depth in range(120)),
    ],
)
def test_rules_tables_and_indentation_pass(layout):
    assert cut_at(PROSE + layout + PROSE) is None


@pytest.mark.parametrize("unit", ["\n", "-", "| a | b |\n"])
def test_layout_without_end_is_a_loop_too(unit):
    assert 1024 < cut_at(unit * 5000) <= 1024 + CHECK_EVERY + len(unit)


async def run(texts, min_tokens=0):
    counters, left = [Counter(name, "", registry=None) for name in ("replies", "stopped")], []

    async def generate(self, prompt, sampling_params):
        try:
            for at in range(0, 2000, 4):
                for index, text in enumerate(texts):
                    finish = {"finish_reason": "stop"} if at == 1996 else {}
                    yield {"index": index, "token_ids": list(text[at : at + 4].encode()), **finish}
        finally:
            left.append(at)

    handler = SimpleNamespace(engine_client=SimpleNamespace(tokenizer=SimpleNamespace(decode=decode)))
    sampling = SimpleNamespace(n=len(texts), min_tokens=min_tokens)
    chunks = [chunk async for chunk in guarded(generate, 64, *counters)(handler, "", sampling)]
    last = {chunk["index"]: (chunk.get("finish_reason"), chunk.get("stop_reason")) for chunk in chunks}
    return list(last.values()), left, [counter.collect()[0].samples[0].value for counter in counters]


async def test_the_engine_is_let_go_once_every_choice_has_ended():
    assert await run(["a" * 2000]) == ([("length", REASON)], [76], [1, 1])
    assert await run(["a" * 2000, PROSE]) == ([("length", REASON), ("stop", None)], [1996], [2, 1])
    assert await run(["a" * 2000], min_tokens=2000) == ([("stop", None)], [1996], [1, 0])


def test_only_workers_that_write_replies_are_guarded():
    def guards(revision, role):
        return "loop_guard" in dict(unpack(" ".join(main(revision, role)["command"])))

    revision = frozen(model={"loopGuard": {"maxRepeatedTokens": 99}})
    assert main(revision)["command"][-3:] == ["99", "-m", "dynamo.vllm"]
    assert (guards(revision, "decode"), guards(revision, "prefill"), guards(frozen(), "decode")) == (True, False, False)
    assert guards(frozen(model=GUARD, prefill=None), "decode")


def test_the_empty_field_names_a_new_revision():
    spelled = deployment(model={"loopGuard": {"maxRepeatedTokens": 256}})
    assert revision_name(deployment()) != revision_name(deployment(model=GUARD)) == revision_name(spelled)


@pytest.mark.parametrize(
    "engine", [{"name": "sglang"}, {"name": "trtllm"}, {"name": "mocker"}, {"extraArgs": ["--use-vllm-tokenizer"]}]
)
def test_it_is_refused_where_it_would_do_nothing(engine):
    assert refusal(model=GUARD, engine=engine).startswith("spec.model.loopGuard: ")
