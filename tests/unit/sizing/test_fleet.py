import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tandem.api.problems import Refusal
from tandem.sizing import catalog, fleet
from tandem.sizing.size import size
from tests.unit.sizing.specs import DEEPSEEK, LLAMA, QWEN_MOE, SMALL, planned, spec_of, warned
from tests.unit.sizing.test_plan_command import run

QWEN = "Qwen/Qwen3-32B"
SLO = {"ttft": "2s", "itl": "30ms"}
AGENTS = {"inputTokens": 30000, "outputTokens": 500, "sharedPrefixPercentage": 80, "requestsPerSecond": 20}
TP4 = {"prefill": {"tensor": 2}, "decode": {"tensor": 4}}


def sized(name=QWEN, traffic=None, **more):
    spec, facts = spec_of(name, **{"slo": SLO, "workload": AGENTS | (traffic or {})} | more), catalog.lookup(name)
    return spec, facts, size(spec, facts, None).pools


def needed(*args, **more):
    return fleet.needed(*sized(*args, **more))


def plan(traffic=AGENTS, *arguments, **more):
    result = run({"model": {"name": QWEN}, "slo": SLO, "workload": traffic} | more, *arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_prefix_hits_save_prefill_replicas_and_no_decode_replicas():
    cached, cold = (needed(traffic={"sharedPrefixPercentage": each}, slo={"itl": "25ms"}, **TP4) for each in (80, 0))
    assert cold.replicas["prefill"] > 3 * cached.replicas["prefill"]
    assert abs(cold.replicas["decode"] - cached.replicas["decode"]) <= 1


def test_longer_replies_take_decode_replicas():
    short, long = (needed(traffic={"outputTokens": each}, **TP4).replicas for each in (500, 2000))
    assert long["decode"] > 3.5 * short["decode"] and long["prefill"] <= short["prefill"] + 1


def test_the_first_token_waits_for_the_kv_transfer():
    def result(transport):
        return planned(QWEN, **TP4, slo={"ttft": "500ms"}, kvTransfer={"transport": transport})

    rdma, tcp = result("RDMA"), result("TCP")
    later = tcp.options["prefill"][0].estimate.latency - rdma.options["prefill"][0].estimate.latency
    assert later == pytest.approx(0.69, abs=0.01)  # 4,000 tokens of 256 KiB at 1.5 GB/s, less RDMA's time
    assert warned(tcp, "spec.slo.ttft") and not warned(rdma, "spec.slo")


def test_tcp_links_bound_the_rate_even_with_no_slo():
    counts = needed(slo={}, kvTransfer={"transport": "TCP"}, **TP4).replicas
    assert min(counts.values()) > 20 * 30000 * 256 * 1024 / 1.5e9


def test_a_small_rate_gets_small_replicas_and_a_large_one_those_that_serve_most():
    chat = {"inputTokens": 1000, "outputTokens": 500, "sharedPrefixPercentage": 0}
    quiet, busy = (needed(traffic=chat | {"requestsPerSecond": each}, gpu="h200") for each in (0.2, 200))
    assert (quiet.gpus, quiet.meets_slo) == (1, True)
    assert busy.pools["decode"].layout.gpus > 1


def test_writing_down_the_counts_that_it_names_keeps_the_layouts():
    first = needed(prefill={})
    again = needed(pools={role: {"replicas": count} for role, count in first.replicas.items()})
    assert (again.pools, again.replicas) == (first.pools, first.replicas)


def test_a_low_bound_on_replicas_makes_them_larger():
    first = needed(prefill={})
    bounded = needed(pools={"prefill": {"autoscaling": {"maxReplicas": first.replicas["prefill"] - 2}}})
    assert bounded.pools["prefill"].layout.gpus > first.pools["prefill"].layout.gpus


def test_a_replica_carries_more_in_a_larger_pool_and_the_counts_follow_from_that():
    arguments = sized(**TP4)
    alone, usual = fleet.capacities(*arguments, {"prefill": 1, "decode": 1}), fleet.capacities(*arguments)
    for role, count in fleet.needed(*arguments).replicas.items():
        assert alone[role].requests_per_second < usual[role].requests_per_second
        assert abs(20 / usual[role].requests_per_second - count) <= 1


def test_candidates_are_cheapest_first_and_hold_the_choice():
    spec, facts, pools = sized(prefill={})
    found = [each for each in fleet.candidates(spec, facts) if each.meets_slo]
    assert [each.gpus for each in found] == sorted(each.gpus for each in found)
    assert len(found) > 3 and pools in [each.pools for each in found]


def test_facts_come_back_from_a_revision_whole_or_not_at_all():
    for name in (SMALL, DEEPSEEK, "Qwen/Qwen3.5-27B", "openai/gpt-oss-120b"):
        assert catalog.restore(json.loads(json.dumps(catalog.store(catalog.lookup(name))))) == catalog.lookup(name)
    assert catalog.restore({"family": "from the future"}) is None


def test_plan_names_the_gpus_and_says_whether_disaggregating_pays():
    apart, together = (json.loads(plan(AGENTS, "-o", "json", **more))["workload"] for more in ({"prefill": {}}, {}))
    assert apart["gpus"] == together["otherMode"]["gpus"] < together["gpus"] == apart["otherMode"]["gpus"]
    assert "would pay: add spec.prefill" in plan()
    assert "does not pay: remove spec.prefill" in plan(prefill={}, kvTransfer={"transport": "TCP"})


@pytest.mark.parametrize(
    ("more", "warning"),
    [
        ({}, "spec.decode.replicas: 20 requests a second (spec.workload) need about"),
        ({"decode": {"autoscaling": {"maxReplicas": 2}}}, "spec.decode.autoscaling.maxReplicas: 20 requests"),
        ({"gpu": {"type": "h100", "budget": 16}}, "spec.gpu.budget: 20 requests"),
        ({"model": {"name": QWEN, "maxContextLength": 8192}}, "30500 tokens in and out do not fit the context of 8192"),
        ({"gpu": {"type": "t4"}, "decode": {"parallelism": {"tensor": 8}}}, "spec.workload: not used"),
        ({"slo": {"itl": "1ms"}}, "no number of them meets slo"),
    ],
)
def test_plan_says_what_keeps_the_workload_from_being_served(more, warning):
    assert warning in plan(**more)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    name=st.sampled_from([SMALL, LLAMA, DEEPSEEK, QWEN_MOE, "Qwen/Qwen3.5-27B"]),
    gpu=st.sampled_from(["l40s", "h100", "gb200"]),
    prefill=st.sampled_from([None, {}]),
    slo=st.sampled_from([{}, SLO, {"ttft": "1ms"}, {"itl": "1ms"}, {"ttft": "9999h", "itl": "9999h"}]),
    transport=st.sampled_from(["Auto", "TCP"]),
    traffic=st.fixed_dictionaries(
        {
            "inputTokens": st.sampled_from([1, 300, 30000, 10_000_000]),
            "outputTokens": st.sampled_from([1, 500, 10_000_000]),
            "sharedPrefixPercentage": st.sampled_from([0, 50, 99]),
            "requestsPerSecond": st.sampled_from([0.001, 3, 100_000]),
        }
    ),
)
def test_any_workload_gets_counts_that_hold_what_is_in_reach_and_grow_with_the_rate(transport, **case):
    try:
        spec, facts, pools = sized(**case, kvTransfer={"transport": transport})
    except Refusal:
        return
    found, service, rate = (
        fleet.needed(spec, facts, pools),
        fleet.service_of(spec, facts, pools),
        spec.workload.requests_per_second,
    )
    assert service.misses(rate, found.replicas) <= 0.05
    assert 1 <= found.gpus <= service.gpus(service.replicas(10 * rate)) < 2**39
    assert math.isfinite(found.ttft + found.itl)
    if case["slo"] == SLO and found.meets_slo:
        assert found.ttft <= 2 and found.itl <= 0.03
    assert all(each.requests_per_second > 0 for each in fleet.capacities(spec, facts, pools).values())
