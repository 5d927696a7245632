"""Rollouts judged on live traffic, promotion and a missed SLO, through real routers.

Each scene spends most of its time waiting, so they are played side by side and the tests read what happened.
"""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from benchmarks.gates.cases import LONG, SLO, Scene, context, flags
from benchmarks.gates.load import Load, Shape
from benchmarks.gates.rollouts import Rollouts
from tandem.api import keys
from tandem.cli.main import cli
from tandem.sandbox.waiting import wait_until

PAIR = {"prefill": {}, "decode": {}}
_one_command = threading.Lock()


def promote(ns, *words):
    with _one_command:
        result = CliRunner().invoke(cli, ["promote", *words, "-n", ns.name, f"--kubeconfig={ns.sandbox.kubeconfig}"])
    return result.exit_code, result.output


def short(ns):
    rollouts = Rollouts(ns, "short", Scene("", PAIR | SLO, Shape(words=LONG)))
    with rollouts.serving() as load:
        results = [rollouts.roll(load, context(tokens), warm_up=10) for tokens in (16, 1024)]
        since = len(load.sent)
        wait_until(lambda: len(load.sent) > since + 15, "more requests")
    return *results, load.sent[since:], promote(ns, "short")


def slow(ns):
    rollouts = Rollouts(ns, "slow", Scene("", flags("decode", "--speedup-ratio", 3) | SLO, Shape()))
    with rollouts.serving() as load:
        return rollouts.roll(load, flags("decode", "--speedup-ratio", 0.1), warm_up=10)


def manual(ns):
    rollouts = Rollouts(ns, "manual", Scene("", {"decode": {}, "rollout": {"canary": {"manual": True}}}, Shape()))
    rollouts.apply({})
    ns.wait_for("manual", timeout=180)
    seen = {"early": promote(ns, "manual"), "misspelt": promote(ns, "manuel")}
    rollouts.apply({"engine": {"image": "second"}})
    seen["held"] = ns.wait_for("manual", status="False", reason="AwaitingPromotion", timeout=180)
    seen["other"] = promote(ns, "manual", "--revision=00000000")
    seen["promoted"] = promote(ns, "idep/manual")
    return seen | {"done": ns.wait_for("manual", timeout=180)}


def overload(ns):
    spec = flags("decode", "--max-num-seqs", 2, "--speedup-ratio", 0.25) | {"slo": {"ttft": "2s", "itl": "100ms"}}
    with Rollouts(ns, "overload", Scene("", spec, Shape(rate=6, tokens=100))).serving():
        missed = ns.wait_for("overload", "SLOMet", "False", timeout=180)
    with Load(ns.service_url("overload"), Shape(rate=1)):
        ns.wait_for("overload", "SLOMet", timeout=180)
    return {each["type"]: each for each in missed["status"]["conditions"]}


@pytest.fixture(scope="module")
def played(sandbox):
    if not sandbox.operator.running:
        sandbox.release_lease()
        sandbox.operator.start()
    ns = sandbox.namespace("live-traffic")
    with ThreadPoolExecutor(4) as pool:
        scenes = {scene.__name__: pool.submit(scene, ns) for scene in (short, slow, manual, overload)}
    ns.remove()
    return lambda name: scenes[name].result()


def test_a_context_too_short_for_the_probe_costs_no_live_request(played):
    tiny, *_ = played("short")
    assert (tiny.failure.reason, tiny.live_seconds, tiny.lost) == ("CanaryFailed", None, 0)


def test_a_context_too_short_for_live_prompts_is_rolled_back_in_the_hold(played):
    _, result, afterwards, (code, said) = played("short")
    assert result.failure.reason == "CanaryFailed" and result.lost and not result.past_hold
    assert re.match(r"\d+ of \d+ \(.*%\) live requests .* against 0 of \d+", result.failure.message)
    assert all(sent.whole for sent in afterwards)
    assert code == 1 and "has failed" in said and keys.RETRY_ANNOTATION in said


def test_a_revision_30_times_slower_is_rolled_back_with_the_numbers(played):
    result = played("slow")
    assert (result.failure.reason, result.past_hold) == ("CanaryFailed", False)
    assert re.search(r"between tokens .* ms, against .* ms .* spec.slo.itl is 40ms", result.failure.message)


def test_promote_lets_a_manual_canary_go_and_leaves_the_spec_alone(played):
    seen = played("manual")
    held, done = seen["held"], seen["done"]
    revision = held["status"]["updateRevision"]
    assert seen["promoted"] == (0, f"inferencedeployment.{keys.GROUP}/manual promoted to revision {revision}\n")
    assert done["status"]["currentRevision"] == revision != held["status"]["currentRevision"]
    assert (done["spec"], done["metadata"]["generation"]) == (held["spec"], held["metadata"]["generation"])


@pytest.mark.parametrize(
    ("when", "said"), [("early", "no canary"), ("misspelt", "did you mean manual?"), ("other", "not 00000000")]
)
def test_promote_refuses_with_the_cause(played, when, said):
    code, output = played("manual")[when]
    assert code == 1 and said in output


def test_overload_of_a_fixed_pool_shows_in_a_condition_until_it_is_over(played):
    conditions = played("overload")
    assert (conditions["SLOMet"]["reason"], conditions["Ready"]["status"]) == ("Queueing", "True")
    assert "wait for decode. Raise spec.decode.replicas" in conditions["SLOMet"]["message"]
