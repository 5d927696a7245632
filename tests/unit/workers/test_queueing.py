"""What `router.queue` and `router.cacheCredit` render. Real routers run them in tests/integration/test_stress.py."""

import json

import pytest

from tandem.api.problems import Refusal
from tandem.api.site import Site
from tandem.manifests import queueing, router
from tests.unit.workers.building import deployment, env, frozen


def router_env(**changes):
    made = deployment(**changes)
    pod = router.build_deployment(made.metadata, made.spec, Site(), "image", 1)["spec"]["template"]["spec"]
    return {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}


def limited(limit, **more):
    return {"router": {"queue": {"limit": limit}, **more}}


def test_nothing_is_held_back_or_refused_by_default():
    assert not queueing.router_env(deployment().spec)
    assert "DYN_ENGINE_REQUEST_LIMIT" not in env(frozen())


@pytest.mark.parametrize(("replicas", "each"), [(1, 16), (2, 8), (3, 6), (32, 1)])
def test_the_routers_share_the_limit(replicas, each):
    (only,) = json.loads(router_env(**limited(16, replicas=replicas))["TANDEM_ROUTER_POLICY"])["policy_classes"]
    assert only["request_queue_limit_per_worker"] == each


@pytest.mark.parametrize(
    ("engine", "decode", "held"),
    [
        ("vllm", {"extraArgs": ["--max_num_seqs=8"]}, 8 + 4),
        ("vllm", {"extraArgs": ["--max-num-seqs", "8"], "parallelism": {"data": 2}}, 2 * (8 + 4)),
        ("vllm", {}, 1024 + 4),
        ("trtllm", {"extraArgs": ["--max-batch-size", "64"]}, 64 + 4),
        ("sglang", {"extraArgs": ["--max-running-requests", "8"]}, 0),
    ],
)
def test_a_decode_worker_holds_its_batch_and_the_limit_for_each_rank(engine, decode, held):
    revision = frozen(engine={"name": engine}, decode=decode, **limited(4))
    names = ("DYN_ENGINE_REQUEST_LIMIT", "DYN_DYNAMO_REQUEST_QUEUE_LIMIT")
    assert sum(int(env(revision).get(name, 0)) for name in names) == held
    assert not set(names) & set(env(revision, "prefill"))


def test_an_edit_of_the_limit_restarts_no_worker_and_says_what_it_does_not_reach():
    plain, capped = frozen(), frozen(**limited(4))
    assert plain.name == capped.name
    assert not queueing.warnings(deployment().spec, plain) + queueing.warnings(deployment(**limited(4)).spec, capped)
    assert "without a limit" in queueing.warnings(deployment(**limited(4)).spec, plain)[0]
    assert "the limit of 4" in queueing.warnings(deployment().spec, capped)[0]
    assert not queueing.warnings(deployment(prefill=None, **limited(4)).spec, frozen(prefill=None))


def test_a_cache_credit_of_zero_is_rendered():
    assert float(router_env(router={"cacheCredit": 0})["DYN_ROUTER_KV_OVERLAP_SCORE_CREDIT"]) == 0


@pytest.mark.parametrize(
    ("field", "flag"),
    [({"queue": {"limit": 1}}, "--router-policy-conf=/x"), ({"cacheCredit": 2}, "--router-kv-overlap-score-credit=1")],
)
def test_a_flag_that_would_override_a_field_is_refused_only_beside_it(field, flag):
    router_env(router={"extraArgs": [flag]})
    with pytest.raises(Refusal, match=f"would override spec.router.{next(iter(field))}"):
        router_env(router={"extraArgs": [flag], **field})
