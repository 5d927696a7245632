"""Adapters through real prefill and decode workers. The tests share one pair, and each edits its list."""

import signal

import httpx
import pytest

from tandem.sandbox import models
from tandem.sandbox.chat import chat
from tandem.sandbox.cluster import Sandbox
from tandem.sandbox.waiting import wait_until
from tests import lora
from tests.integration.serving import bound_claim, edit, load, status, uids, workers
from tests.lora import on_claim
from tests.object_store import object_store
from tests.real_engine.deployments import MODEL, PATIENCE, deploy, metric, ready

pytestmark = pytest.mark.timeout(3 * PATIENCE)
COMMIT = "a" * 40
FROM_HUB = {"name": "org/pirate", "repository": "org/pirate-lora"}
PROMPT = "A ferry leaves the harbour at nine and returns at five. " * 4 + "Describe the trip."
"""Several blocks long, so that most of its KV is cached."""


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    adapter = lora.on_hub(FROM_HUB["repository"], lora.write(tmp_path_factory.mktemp("hub"), seed=1), COMMIT)
    with Sandbox(tmp_path_factory.mktemp("lora"), engines=["vllm"], models=[models.look_up(MODEL), adapter]) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def store(sandbox, tmp_path_factory):
    with object_store(tmp_path_factory.mktemp("s3"), sandbox) as store:
        yield store


@pytest.fixture(scope="module")
def pair(sandbox, store):
    ns = sandbox.namespace("adapters")
    bound_claim(ns, "adapters")
    ns.apply(store.secret("bucket"))
    for seed in (1, 2, 3):
        lora.write(claim(ns) / f"seed-{seed}", seed)
    settings = {"maxRank": 8, "slots": 2, "claimNames": ["adapters"]}
    model = {"adapters": [FROM_HUB], "adapterSettings": settings, "credentialsSecretRef": {"name": "bucket"}}
    deploy(ns, model={"name": MODEL, **model})
    ready(ns)
    before = uids(workers(ns))
    yield ns
    assert uids(workers(ns)) == before


def claim(ns):
    return ns.log_dir / "_claims/adapters"


def serve(ns, *adapters):
    """Each adapter's status, once it is Ready or Failed."""
    edit(ns, model={"adapters": [FROM_HUB, *adapters]})
    return {each["name"]: each for each in ns.wait_for("chat", timeout=PATIENCE)["status"]["adapters"]}


def ask(ns, model, **options):
    return chat(ns.service_url("chat"), model, PROMPT, 8, temperature=0, timeout=PATIENCE, **options)


def answer(ns, model, **options):
    reply = ask(ns, model, **options)
    assert reply.ok, reply
    return reply.text


def transferred(ns):
    (decode,) = ns.pods("chat", "decode")
    return metric(ns, decode, "vllm:prompt_tokens_by_source_total", source="external_kv_transfer")


def test_an_adapter_from_the_hub_is_pinned_and_changes_the_answer_in_both_pools(pair):
    (found,) = status(pair)["adapters"]
    assert (found["state"], found["commit"], found["workers"]) == ("Ready", COMMIT, 2)
    base = answer(pair, MODEL)
    wait_until(lambda: transferred(pair), "the base model's transfer to be counted")
    before = transferred(pair)
    tuned = answer(pair, FROM_HUB["name"])
    assert tuned != base == answer(pair, MODEL)
    wait_until(lambda: transferred(pair) > before + 40, "the adapter's transfer to be counted")
    # Asked for the prompt's log-probabilities, decode computes the prompt itself.
    assert answer(pair, FROM_HUB["name"], prompt_logprobs=1) == tuned


def test_unfit_adapters_are_named_while_those_from_a_claim_and_a_bucket_serve(pair, store):
    unfit = {
        "wide": ({"rank": 16}, "RankTooHigh", "its rank is 16"),
        "narrow": ({"hidden": 512, "base": ""}, "WrongBaseModel", "hidden size is 512"),
        "cousin": ({"base": "org/other"}, "WrongBaseModel", "trained on org/other"),
        "odd": ({"module": "no_such_proj"}, "LoadFailed", "expected target modules"),
    }
    for name, (shape, _, _) in unfit.items():
        lora.write(claim(pair) / name, 4, **shape)
    from_bucket = {"name": "bucket", "repository": store.upload("loras/two", claim(pair) / "seed-2")}
    missing = {"name": "missing", "repository": "org/missing"}
    found = serve(pair, *map(on_claim, ("seed-1", "seed-2", *unfit)), from_bucket, missing)

    for name, (_, reason, message) in (unfit | {"missing": ({}, "AdapterNotFound", "org/missing")}).items():
        assert (found[name]["state"], found[name]["reason"]) == ("Failed", reason), found[name]
        assert message in found[name]["message"]
        assert f"{name}: " in pair.condition("chat", "AdaptersReady")["message"]
        assert ask(pair, name).status == 404
    assert answer(pair, "seed-1") == answer(pair, FROM_HUB["name"]) != answer(pair, "seed-2") == answer(pair, "bucket")


def test_a_changed_adapter_loses_no_request_and_keeps_nothing_of_its_old_weights(pair):
    others = [on_claim("seed-2"), on_claim("seed-3")]
    serve(pair, on_claim("sql", "seed-2"), *others)
    old, new, url = answer(pair, "seed-2"), answer(pair, "seed-3"), pair.service_url("chat")
    assert answer(pair, "sql") == old != new
    with load(url, model="sql", tokens=12):
        serve(pair, on_claim("sql", "seed-3"), *others)
        assert answer(pair, "sql") == new

    serve(pair, *others)
    wait_until(lambda: "sql" not in httpx.get(f"{url}/v1/models", trust_env=False).text, "the router to drop it")
    assert ask(pair, "sql").status == 404


def test_a_crashed_worker_gets_its_adapters_without_the_operator_and_mixes_no_weights(sandbox, pair):
    lora.write(claim(pair) / "latest", 2)
    serve(pair, on_claim("latest"), on_claim("seed-3"))
    expected = answer(pair, "seed-3")
    lora.write(claim(pair) / "latest", 3)  # Overwritten, so only the worker that starts again has it.
    sandbox.operator.stop()
    (decode,) = pair.pods("chat", "decode")
    pair.signal(decode, signal.SIGKILL)
    wait_until(lambda: not pair.pods("chat", "decode", ready=True), "the crash to show")
    wait_until(lambda: ask(pair, "seed-3").ok, "the worker to be back", PATIENCE)
    assert answer(pair, "seed-3") == answer(pair, "latest") == expected

    sandbox.operator.start()
    pair.wait_for("chat", "AdaptersReady", "False", "FilesChanged")
    found = serve(pair, on_claim("latest", revision="2"))
    assert [each["state"] for each in found.values()] == ["Ready", "Ready"]
