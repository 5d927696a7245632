"""The line that names the bottleneck."""

import re
from dataclasses import replace

import pytest

from tandem.api.spec import Spec
from tandem.api.status import ResolvedStatus, ScheduledFloor
from tandem.autoscaling.signals import PoolSample, Sample, Tally
from tandem.dataplane.targets import to_sample
from tandem.plan import figures
from tandem.plan.bottleneck import judge
from tandem.plan.conditions import ConditionState
from tandem.plan.reconcile_plan import plan
from tests.unit.plan.virtual import VirtualCluster

SCHEMA = Spec.model_json_schema()
SLO = {"ttft": "2s", "itl": "40ms"}
QUEUE = {"queue_depth": 30, "in_flight": 32}
SHARING = {"inputTokens": 8000, "outputTokens": 100, "sharedPrefixPercentage": 80}
SOME_SHARING = SHARING | {"sharedPrefixPercentage": 30}
UNCACHED = {"routed_cached": 0}
TWO = {"replicas": 2}
HOT = {"queue_depth": 28, "in_flight": 31, "replicas": {"a": 30, "b": 1}}


def cluster_of(**spec):
    return VirtualCluster(**{"prefill": {}, "slo": SLO} | spec).ready()


def verdict(cluster, *, ttft=0.5, itl=0.02, means=None, late=0, **seen):
    spec, status = Spec.model_validate(cluster.body["spec"]), cluster.status
    troubles = to_sample(cluster.snapshot(), status).troubles
    pools = {
        role: PoolSample(
            pool.ready_replicas,
            trouble=troubles.get(role, ""),
            **{"queue_depth": 0, "in_flight": 1} | seen.pop(role, {}),
        )
        for role, pool in status.pools.items()
    }
    tallies = {name: Tally(mean, 1) for name, mean in (means or {}).items()}
    sample = Sample(cluster.now, pools, ttft_seconds=ttft, itl_seconds=itl, tallies=tallies, requests_per_second=4)
    found = judge(spec, status, figures.of([replace(sample, **seen)], spec.engine.name), cluster.now, late)
    assert not re.search(r"\d", re.sub("fp8|8000|9090|5s", "", found.remedy.advice)), "a label must not hold a figure"
    assert found.remedy.field in found.remedy.advice
    for path in re.findall(r"spec\.([\w.]*\w)", found.remedy.advice):
        assert is_field(path), path
    return found


def is_field(path):
    root = schema = SCHEMA
    for name in path.split("."):
        schema = schema["properties"].get(name)
        if schema is None:
            return False
        reference = schema.get("$ref") or schema.get("anyOf", [{}])[0].get("$ref")
        schema = root["$defs"][reference.rpartition("/")[2]] if reference else {"properties": {}}
    return True


def brief(found):
    return f"{found.reason} {found.role} {found.remedy.field.removeprefix('spec.')}".split()


CASES = [
    ({}, {}, "Healthy"),
    ({}, {"prefill": QUEUE}, "Healthy"),
    ({"slo": {}}, {"ttft": 9}, "Healthy slo"),
    ({"workload": SOME_SHARING}, {"ttft": 9, "prefill": QUEUE, "means": UNCACHED}, "Queueing prefill prefill.replicas"),
    ({"workload": SOME_SHARING}, {"ttft": 9, "means": UNCACHED}, "SlowPrefill prefill prefill.parallelism"),
    ({"workload": SOME_SHARING}, {"ttft": 2.5, "means": UNCACHED}, "LowCacheHits prefill kvCache.offload.cpuMemory"),
    ({}, {"late": 0.2, "decode": QUEUE}, "Queueing decode decode.replicas"),
    ({}, {"late": 0.04}, "Healthy"),
    ({}, {"late": 0.2}, "SlowTail prefill.parallelism"),
    ({"prefill": TWO}, {"late": 0.2, "prefill": HOT | {"queue_depth": 0}}, "HotWorker prefill"),
    ({}, {"ttft": 9, "prompt_tokens": 100, "input_tokens_per_second": 600, "in_flight": 1}, "Queueing"),
    (
        {"prefill": None},
        {"ttft": 3, "prompt_tokens": 100, "input_tokens_per_second": 400, "in_flight": 40},
        "SlowPrefill decode decode.replicas",
    ),
    ({}, {"ttft": 9, "prompt_tokens": 100, "input_tokens_per_second": 20}, "SlowPrefill prefill prefill.parallelism"),
    ({}, {"requests_per_second": 0, "ttft": None, "itl": None}, "NoTraffic"),
    ({}, {"requests_per_second": None}, "MissingData router"),
    ({}, {"ttft": None, "itl": None, "in_flight": 3, "output_tokens_per_second": 0}, "NoTokens"),
    ({}, {"means": {"failed": 1}}, "RequestsFailing"),
    ({}, {"ttft": 9, "prefill": QUEUE}, "Queueing prefill prefill.replicas"),
    ({"slo": {}}, {"prefill": QUEUE}, "Queueing prefill prefill.replicas"),
    ({}, {"ttft": None, "requests_per_second": 0, "in_flight": 32, "decode": QUEUE}, "Queueing decode decode.replicas"),
    ({"prefill": None}, {"ttft": 9, "decode": QUEUE}, "Queueing decode decode.replicas"),
    (
        {"prefill": {"autoscaling": {"maxReplicas": 1}}},
        {"ttft": 9, "prefill": QUEUE},
        "Queueing prefill prefill.autoscaling.maxReplicas",
    ),
    (
        {"prefill": {"autoscaling": {"maxReplicas": 4}}},
        {"ttft": 9, "prefill": QUEUE},
        "Queueing prefill prefill.autoscaling.minReplicas",
    ),
    ({}, {"ttft": 9, "prefill": QUEUE, "decode": {"kv_utilization": 0.95}}, "Queueing prefill prefill.replicas"),
    ({}, {"ttft": 9, "decode": QUEUE | {"kv_utilization": 0.95}}, "KVCacheFull decode decode.replicas"),
    ({"slo": {}}, {"decode": {"kv_utilization": 0.95}}, "KVCacheFull decode decode.replicas"),
    ({}, {"refused_per_second": 2, "prefill": QUEUE}, "Shedding prefill prefill.replicas"),
    ({}, {"ttft": 3}, "SlowPrefill prefill prefill.parallelism"),
    ({"prefill": None}, {"ttft": 3}, "SlowPrefill decode decode.parallelism"),
    (
        {},
        {"ttft": 3, "requests_per_second": 200, "prefill": {"queue_depth": 1}},
        "SlowPrefill prefill prefill.parallelism",
    ),
    ({}, {"ttft": 3, "prefill": {"in_flight": 6}}, "SlowPrefill prefill prefill.replicas"),
    ({}, {"ttft": 3, "prefill": {"queue_depth": None}}, "MissingData prefill"),
    ({"slo": {}}, {"decode": {"queue_depth": None}}, "MissingData decode"),
    ({}, {"itl": 0.1}, "SlowDecode decode decode.parallelism"),
    ({}, {"itl": 0.1, "decode": {"in_flight": 64}}, "SlowDecode decode decode.replicas"),
    ({}, {"itl": 0.1, "decode": {"in_flight": None}}, "MissingData decode"),
    ({}, {"itl": 0.1, "means": {"router_delay": 0.06}}, "RouterBusy router router.replicas"),
    ({}, {"ttft": 3, "means": {"router_delay": 0.06}}, "SlowPrefill prefill prefill.parallelism"),
    ({}, {"ttft": 3, "means": {"tokenizing": 2}}, "RouterBusy router router.podTemplate"),
    ({"workload": SHARING}, {"ttft": 3, "means": {"routed_cached": 0.7}}, "SlowPrefill prefill prefill.parallelism"),
    ({"workload": SHARING}, {"ttft": 3}, "SlowPrefill prefill prefill.parallelism"),
    (
        {"workload": SHARING},
        {"ttft": 9, "prefill": QUEUE, "means": {"routed_cached": 0.1}},
        "LowCacheHits prefill kvCache.offload.cpuMemory",
    ),
    (
        {"workload": SHARING},
        {"ttft": 9, "decode": QUEUE, "means": {"routed_cached": 0.1}},
        "Queueing decode decode.replicas",
    ),
    (
        {"workload": SHARING, "prefill": TWO, "router": {"mode": "RoundRobin"}},
        {"ttft": 3, "prompt_tokens": 8000, "means": {"reported_cached": 800}},
        "LowCacheHits prefill router.mode",
    ),
    (
        {"workload": SHARING, "prefill": TWO, "router": {"cacheCredit": 0}},
        {"ttft": 3, "means": {"routed_cached": 0}},
        "LowCacheHits prefill router.cacheCredit",
    ),
    ({"prefill": TWO}, {"ttft": 9, "prefill": HOT}, "HotWorker prefill"),
    (
        {"prefill": TWO},
        {"ttft": 9, "prefill": HOT, "means": {"routed_cached": 0.9}},
        "HotWorker prefill router.cacheCredit",
    ),
    ({"decode": TWO, "router": {"mode": "Random"}}, {"itl": 0.1, "decode": HOT}, "HotWorker decode router.mode"),
    ({"prefill": TWO}, {"ttft": 99, "prefill": HOT | {"queue_depth": 400}}, "Queueing prefill prefill.replicas"),
]


@pytest.mark.parametrize(("spec", "seen", "expected"), CASES)
def test_the_cause_and_the_field_that_is_named(spec, seen, expected):
    assert brief(verdict(cluster_of(**spec), **seen)) == expected.split()


def test_the_line_has_the_symptom_the_cause_and_the_change():
    assert str(verdict(cluster_of(), ttft=9, prefill=QUEUE)) == (
        "Queueing (prefill): the mean time to first token is 9.0 s, and spec.slo.ttft is 2s: 30 requests wait for "
        "prefill. Raise spec.prefill.replicas, or set spec.prefill.autoscaling"
    )


def test_a_queue_that_is_put_down_to_the_cache_still_says_how_to_grow():
    found = verdict(cluster_of(workload=SHARING), ttft=9, prefill=QUEUE, means=UNCACHED)
    assert found.reason == "LowCacheHits" and ". Or else: Raise spec.prefill.replicas" in found.remedy.advice


def test_a_slow_transfer_is_put_down_to_tcp_only_where_that_is_used():
    cluster, fields = cluster_of(), []
    for transport in ("TCP", "RDMA"):
        cluster.status = cluster.status.model_copy(update={"resolved": ResolvedStatus(transport=transport)})
        fields.append(brief(verdict(cluster, ttft=3, means={"transfer": 2, "handover": 2})))
    assert fields == [["SlowKVTransfer", "decode", f"kvTransfer.{name}"] for name in ("transport", "topologyKey")]


@pytest.mark.parametrize(("fault", "reason"), [("PromptsRecomputed", "KVTransferFailing"), ("KVExpiring", "Queueing")])
def test_a_broken_transfer_comes_first_but_expired_kv_does_not_hide_a_backlog(fault, reason):
    cluster = cluster_of()
    snapshot = cluster.snapshot()
    probes = replace(snapshot.probes, transfer=ConditionState("False", fault, "Worker w is at fault. Look"))
    cluster.status = plan(replace(snapshot, probes=probes)).status()
    assert verdict(cluster, ttft=9, decode=QUEUE).reason == reason


def test_on_sglang_a_prefill_queue_behind_a_decode_queue_is_decodes():
    cluster = cluster_of()
    cluster.body["spec"]["engine"] = {"name": "sglang"}
    assert verdict(cluster, ttft=9, prefill=QUEUE, decode={"queue_depth": 12}).role == "decode"


def test_a_pool_that_cannot_grow_names_what_stops_it():
    scaling = {"autoscaling": {"maxReplicas": 4}}

    def after_growing(seconds, **cluster):
        cluster = cluster_of(prefill=scaling, **cluster)
        cluster.advise(prefill=3)
        cluster.run(seconds)
        return str(verdict(cluster, ttft=9, prefill=QUEUE))

    assert "only 1 of its 3 replicas are ready. The others are starting" in after_growing(5)
    assert after_growing(60, gpu={"budget": 2}).endswith("it wants 3 replicas. Raise spec.gpu.budget")
    assert "are ready (Unschedulable). No node has room" in after_growing(60, nodes=(2,))
    full = verdict(cluster_of(gpu={"budget": 2}), ttft=9, prefill=QUEUE)
    assert "Raise spec.prefill.replicas and spec.gpu.budget" in full.remedy.advice


@pytest.mark.parametrize(
    ("floor", "desired", "advice"),
    [
        (3, 3, "to be ready sooner, move start forward in spec.prefill.autoscaling.schedules"),
        (2, 3, "to be ready sooner, raise the minReplicas of the open window in spec.prefill.autoscaling.schedules"),
        (2, 2, "if it does not, raise the minReplicas of the open window in spec.prefill.autoscaling.schedules"),
        (1, 2, "if it does not, raise spec.prefill.autoscaling.minReplicas"),
        (4, 4, "Raise spec.prefill.autoscaling.maxReplicas"),
    ],
)
def test_under_a_scheduled_floor_the_advice_is_for_the_schedule(floor, desired, advice):
    cluster, time = cluster_of(prefill={"autoscaling": {"maxReplicas": 4}}), "2026-01-01T00:00:00Z"
    schedule = ScheduledFloor(min_replicas=floor, start_time=time, end_time=time)
    counts = {"desired_replicas": desired, "ready_replicas": 1 if desired == 3 else desired}
    pools = cluster.status.pools
    pools["prefill"] = pools["prefill"].model_copy(update={"schedule": schedule, **counts})
    assert verdict(cluster, ttft=9, prefill=QUEUE).remedy.advice.endswith(advice)


def test_an_old_replica_beside_a_new_one_is_not_yet_hot():
    cluster = cluster_of()
    cluster.edit(prefill=TWO)
    cluster.run(40)
    assert verdict(cluster, ttft=9, prefill=HOT).reason == "Queueing"
    cluster.run(120)
    assert verdict(cluster, ttft=9, prefill=HOT).reason == "HotWorker"


def test_a_deployment_that_is_not_read_says_why():
    def unread(cluster):
        return judge(Spec.model_validate(cluster.body["spec"]), cluster.status, None, cluster.now)

    assert unread(VirtualCluster()).reason == "NotServing"
    assert brief(unread(cluster_of(slo={}))) == ["NotMeasured", "slo"]
    crowded = VirtualCluster(prefill={}, nodes=(1,))
    crowded.run(60)
    assert unread(crowded).reason == "NotServing" and "/1" in unread(crowded).evidence
    cluster = cluster_of()
    for phase, reason in (("Asleep", "Sleeping"), ("Waking", "Waking")):
        cluster.status = cluster.status.model_copy(update={"sleep": phase})
        assert verdict(cluster).reason == reason
    cluster.edit(suspend=True)
    assert brief(verdict(cluster)) == ["Suspended", "suspend"]


def test_means_weigh_each_request_alike_and_pass_over_what_is_missing():
    def sample(at, prompts, ttft, **loads):
        pool = PoolSample(2, in_flight=sum(filter(None, loads.values())), queue_depth=0, replicas=loads)
        seen = {"ttft_seconds": ttft, "prompt_tokens": 100, "input_tokens_per_second": 100 * prompts} if prompts else {}
        return Sample(at, {"decode": pool}, requests_per_second=prompts, **seen)

    samples = []
    for each in (sample(0, 50, 99, a=0), sample(25, 9, 1, a=0, b=0), sample(30, None, None, a=0, b=None)):
        samples = figures.recent(samples, each)
    seen = figures.of(figures.recent(samples, sample(35, 1, 11, a=18, c=2)), "vllm")
    assert (seen.seconds, seen.requests_per_second, seen.ttft_seconds, seen.itl_seconds) == (10, 5, 2, None)
    assert (seen.cache_hits, seen.failed_per_second, seen.pool("decode").kv_utilization) == (None, None, None)
    assert (seen.pool("decode").replicas, seen.pool("decode").batch) == ({"a": 6}, 10)
