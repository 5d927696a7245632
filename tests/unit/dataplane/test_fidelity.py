"""The fidelity check against toy models, whose true divergence is known. Real engines are in tests/real_engine."""

import json
import math
import random
from dataclasses import dataclass, field
from functools import partial

import pytest
from aiohttp import web

from tandem.api.fidelity import Fidelity
from tandem.controller import fidelity as controller
from tandem.controller.fidelity import Side, check
from tandem.dataplane import fidelity, prompts
from tandem.dataplane.divergence import kl
from tests.unit.dataplane.pods import hang
from tests.unit.workers.building import frozen, on_main

OLD, RESTARTED, RETRAINED = frozen(), frozen(engine={"image": "example.com/vllm:2"}), frozen(commit="d" * 40)
WHOLE = len(prompts.BUILT_IN) * fidelity.TOKENS


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(fidelity, "_PAUSE", 0)
    monkeypatch.setattr(fidelity, "_QUICK", 0)


def distribution(seed, error=0.0, wobble=None, size=30):
    draw = random.Random(seed)
    logits = [draw.gauss(0, 3) for _ in range(size)]
    logits = [logit + (wobble or draw).gauss(0, error) for logit in logits]
    total = math.log(sum(map(math.exp, logits)))
    return {token: logit - total for token, logit in enumerate(logits)}


def top(logprobs, count):
    return dict(sorted(logprobs.items(), key=lambda item: -item[1])[:count])


@dataclass
class Model:
    """Answers as Dynamo's router does. The next token depends on the whole prefix."""

    error: float = 0.0
    jitter: float = 0.0
    """An error that differs from run to run."""
    tells_ids: bool = True
    chats: bool = True
    scores: bool = True
    context: int = 10**6
    vocabulary: int = 0
    fails: object = lambda body: False
    garbles: object = lambda body: False
    ends: object = lambda body: False
    hangs: object = lambda body: False
    bodies: list = field(default_factory=list)
    salts: list = field(default_factory=list)

    async def __call__(self, request):
        body = await request.json()
        self.bodies.append(body)
        if request.headers["x-tenant-id"] not in self.salts:
            self.salts.append(request.headers["x-tenant-id"])
        chat, run = "messages" in body, self.salts.index(request.headers["x-tenant-id"])
        text = json.dumps(body["messages"]) if chat else body["prompt"]
        prompt = body["nvext"].get("token_data") or [ord(word[0]) + self.vocabulary for word in text.split()]
        if (chat and not self.chats) or len(prompt) > self.context:
            return web.json_response({"message": "not for this model"}, status=400)
        if self.fails(body):
            return web.json_response({"message": "CUDA error"}, status=500)
        if self.hangs(body):
            await hang(request)
        ids, tops = [], []
        for _ in range(0 if self.ends(body) else body["max_tokens"]):
            seed = hash((*prompt, *ids))
            logprobs = distribution(seed, self.error or self.jitter, self.jitter and random.Random(seed + run + 1))
            tops.append(top(logprobs, 20 if chat else 5))
            ids.append(next(iter(tops[-1])))
        tokens = [f"token_id:{token}" for token in ids]
        tops = [{f"token_id:{token}": value for token, value in one.items()} for one in tops]
        tops = [dict.fromkeys(one) for one in tops] if self.garbles(body) else tops
        listed = [[{"token": token, "logprob": value} for token, value in one.items()] for one in tops]
        content = [{"token": token, "top_logprobs": one} for token, one in zip(tokens, listed, strict=True)]
        logprobs = {"content": content} if chat else {"tokens": tokens, "top_logprobs": tops}
        nvext = {"completion_token_ids": ids, "engine_data": {"prompt_token_ids": prompt} if self.tells_ids else None}
        choice = {"logprobs": logprobs if self.scores and "logprobs" in body else None}
        usage = {"prompt_tokens": len(prompt), "completion_tokens": max(1, len(ids))}
        return web.json_response({"choices": [choice], "usage": usage, "nvext": nvext})


@pytest.fixture
def compare(pods, http):
    async def of(new, old=None, revision=RESTARTED, config_map=None, **settings):
        async def read(name):
            return config_map

        routers = [await pods.start(8000, model) for model in (old or Model(), new)]
        sides = Side(OLD, routers[0].ip), Side(revision, routers[1].ip)
        return await check(http, read, Fidelity.model_validate(settings), *sides)

    return of


def test_the_estimate_never_overstates_the_divergence_and_is_close_to_it():
    # At 3 nats the two lists have little in common, and the bound is looser.
    for error, share in ((0.05, 0.8), (0.5, 0.8), (3, 0.5)):
        estimates, truths = [], []
        for seed in range(100):
            old, new = distribution(seed, size=300), distribution(seed, error, size=300)
            truths.append(sum(math.exp(old[token]) * (old[token] - new[token]) for token in old))
            estimates.append(kl(top(old, 20), top(new, 20)))
            assert estimates[-1] <= truths[-1] + 1e-9
        assert sum(estimates) > share * sum(truths)


def test_lists_with_no_token_in_common_are_far_apart():
    assert kl({"a": math.log(0.9), "b": math.log(0.05)}, {"c": math.log(0.9), "d": math.log(0.05)}) > 2
    assert kl({"a": 0.0, "b": -9999.0}, {"a": 0.0, "b": -9999.0}) == 0


async def test_an_equal_model_passes_and_every_run_computes_its_own_kv(compare):
    old, new = Model(), Model()
    report = await compare(new, old)
    assert (report.result, report.divergence, report.top_token_agreement, report.tokens) == ("Passed", 0, 1, WHOLE)
    assert len({*old.salts, *new.salts}) == 3
    assert any("tools" in body for body in new.bodies)


async def test_after_a_different_token_the_new_revision_is_put_back_on_the_old_reply(compare):
    report = await compare(Model(error=0.1))
    assert report.tokens > 0.9 * WHOLE and report.top_token_agreement < 1
    assert report.result == "Passed" and 0.001 < report.divergence < 0.005  # Unequal prefixes would give about 5.


async def test_without_token_ids_only_the_common_start_is_compared(compare):
    report = await compare(Model(error=0.1, tells_ids=False), Model(tells_ids=False))
    assert report.tokens < 0.9 * WHOLE and report.divergence < 0.005


@pytest.mark.parametrize(
    ("revision", "settings", "result"),
    [
        (RESTARTED, {}, "Failed"),
        (RESTARTED, {"maxDivergence": 1}, "Passed"),
        (RETRAINED, {}, "NotGated"),
        (RETRAINED, {"maxDivergence": 0.02}, "Failed"),
        (frozen(model={"quantization": "fp8"}), {}, "NotGated"),
        (frozen(kvCache={"dtype": "fp8"}), {}, "NotGated"),
        (frozen(engine={"extraArgs": ["--kv_cache_dtype=fp8"]}), {}, "NotGated"),
        (frozen(engine={"extraArgs": ["-q", "fp8"]}), {}, "NotGated"),
        (frozen(engine={"name": "trtllm"}, kvCache={"dtype": "fp8"}), {}, "NotGated"),
        (frozen(kvCache={"dtype": "auto"}), {}, "Failed"),
        (frozen(engine={"name": "sglang"}), {}, "Failed"),
        (frozen(model={"cache": {"claimName": "models"}}), {}, "Failed"),
    ],
)
async def test_a_change_of_answers_gates_unless_the_weights_explain_it(compare, revision, settings, result):
    report = await compare(Model(error=0.6), revision=revision, **settings)
    assert report.result == result and 0.05 < report.divergence < 0.3
    assert f"is {report.divergence:g} nats" in report.message
    assert ("maxDivergence" in report.message) == (result != "Passed")


def test_weights_on_a_volume_are_known_by_the_claim_and_the_folder():
    def claimed(name, folder, **changes):
        return frozen(model={"source": {"persistentVolumeClaim": {"claimName": name, "subPath": folder}}}, **changes)

    def mounted(folder):
        workers = on_main(volumeMounts=[{"name": "own", "mountPath": "/data"}])
        workers["podTemplate"]["spec"]["volumes"] = [{"name": "own", "hostPath": {"path": folder}}]
        return frozen(model={"name": "/data/qwen"}, workers=workers)

    same = partial(controller.same_weights, claimed("a", "v1"))
    assert same(claimed("a", "v1", engine={"name": "sglang"}))
    assert not any(map(same, (claimed("a", "v2"), claimed("b", "v1"), OLD)))
    assert controller.same_weights(mounted("/a"), mounted("/a"))
    assert not controller.same_weights(mounted("/a"), mounted("/b"))


async def test_an_engine_that_differs_from_itself_raises_the_default_limit(compare):
    report = await compare(Model(jitter=0.3), Model(jitter=0.3, salts=["earlier"]))
    assert report.result == "Passed" and min(report.divergence, report.noise_floor) > 0.02


@pytest.mark.parametrize(
    ("new", "revision", "why"),
    [
        (Model(), frozen(engine={"name": "mocker"}), "the mocker's tokens are random"),
        (Model(vocabulary=1), RETRAINED, "different tokenizers"),
        (Model(scores=False), RESTARTED, "the new revision gave no logprobs"),
        (Model(fails=lambda body: "logprobs" in body), RESTARTED, "no logprobs: HTTP 500: CUDA error"),
    ],
)
async def test_what_cannot_be_measured_says_why_and_fails_a_limit(compare, new, revision, why):
    for settings, result in (({}, "NotMeasured"), ({"maxDivergence": 5}, "Failed")):
        report = await compare(new, revision=revision, **settings)
        assert (report.result, report.divergence) == (result, None) and why in report.message


async def test_a_broken_or_silent_old_revision_does_not_hold_up_its_repair(compare, monkeypatch):
    assert (await compare(Model(), Model(fails=lambda _: True))).result == "NotMeasured"
    monkeypatch.setattr(controller, "DEADLINE", 0.05)
    assert "did not finish" in (await compare(Model(), hang)).message


async def test_a_prompt_that_only_the_new_revision_fails_is_a_failure_and_a_shorter_context_is_not(compare):
    report = await compare(Model(fails=lambda body: "harbour" in str(body)))
    assert report.result == "Failed" and "ledger-40" in report.message and "CUDA error" in report.message
    report = await compare(Model(context=100))
    assert report.result == "Passed" and "left out: ledger-40" in report.message


def on_the_ledger(body):
    return "harbour" in str(body)


@pytest.mark.parametrize(
    ("fault", "said", "with_new_weights"),
    [("garbles", "not a number", "Failed"), ("hangs", "no reply within", "Failed"), ("ends", "is empty", "NotGated")],
)
async def test_a_fault_on_one_prompt_is_not_taken_for_a_lack_of_measurement(
    compare, monkeypatch, fault, said, with_new_weights
):
    if fault == "hangs":
        monkeypatch.setattr(fidelity, "_PATIENCE", 2)
    for revision, result in ((RESTARTED, "Failed"), (RETRAINED, with_new_weights)):
        report = await compare(Model(**{fault: on_the_ledger}), revision=revision)
        assert report.result == result and "ledger-40" in report.message and said in report.message


async def test_a_revision_whose_every_reply_is_empty_fails(compare):
    assert (await compare(Model(ends=lambda _: True))).result == "Failed"


async def test_a_prompt_without_logprobs_does_not_hide_what_the_others_show(compare):
    report = await compare(Model(error=0.6, fails=lambda body: on_the_ledger(body) and "logprobs" in body))
    assert report.result == "Failed" and report.divergence > 0.05 and "left out: ledger-40" in report.message


async def test_a_base_model_is_compared_on_completions(compare):
    report = await compare(Model(error=0.6, chats=False), Model(chats=False))
    assert report.result == "Failed" and report.divergence > 0.05


async def test_a_quick_engine_also_gets_the_very_long_prompt(compare, monkeypatch):
    monkeypatch.setattr(fidelity, "_QUICK", math.inf)
    assert (await compare(Model())).tokens == WHOLE + fidelity.TOKENS
    assert "left out" not in (await compare(Model(context=2000), Model(context=2000))).message


async def test_the_users_prompts_replace_the_built_in_ones(compare):
    request = {"messages": [{"role": "user", "content": "Third"}], "tools": [{}], "stream": True, "model": "x"}
    data = {"a": "\ufeffFirst\r\n", "b.jsonl": '"Second"\r\n\r\n' + json.dumps(request), "c.json": '[{"prompt": "4"}]'}
    new = Model()
    report = await compare(new, config_map={"data": data}, promptsConfigMapRef={"name": "prompts"})
    assert report.tokens == 4 * fidelity.TOKENS
    assert sorted(body["messages"][0]["content"] for body in new.bodies) == ["4", "First", "Second", "Third"]
    assert {(body["model"], body.get("stream")) for body in new.bodies} == {(OLD.served_name, None)}


@pytest.mark.parametrize(
    ("config_map", "said"),
    [
        (None, "there is no ConfigMap prompts"),
        ({}, "it holds 0 prompts"),
        ({"binaryData": {"a.txt": "//4="}}, "a.txt is not UTF-8 text"),
        ({"data": {"a": " \n"}}, "a is empty"),
        ({"data": {"a.jsonl": '"fine"\n{'}}, "a.jsonl:2 is not JSON"),
        ({"data": {"a.json": '[{"messages": ["Hi"]}]'}}, "a.json[0] is no prompt"),
        ({"data": {"a.jsonl": '"Hi"\n' * 65}}, "it holds 65 prompts"),
    ],
)
async def test_prompts_that_cannot_be_read_fail_with_the_place(compare, config_map, said):
    report = await compare(Model(), config_map=config_map, promptsConfigMapRef={"name": "prompts"})
    assert report.result == "Failed" and said in report.message
