from itertools import accumulate, groupby

import pytest

from tandem.dataplane.prefill import WINDOW
from tandem.dataplane.transfer import TransferWatch
from tests.unit.dataplane.pods import captured, drop, prefilled, transfers, without_nixl


@pytest.fixture
def watch(pods, http):
    async def over(*replies, engine="vllm"):
        pod, watch = await pods.start(9090, ""), TransferWatch(http)
        found = []
        for pod.reply in replies:
            found.append(await watch.check([pod.worker(engine=engine)]))
        return found

    return over


def reasons(found):
    return [health.reason for health in found]


async def test_health_is_unknown_until_a_transfer_and_then_never_changes_while_all_is_well(watch):
    unknown, *later = await watch(transfers(), transfers(1), transfers(1), drop, "<html>", transfers(900), transfers(2))
    assert unknown.status == "Unknown"
    assert [health.status for health in set(later)] == ["True"]


async def test_the_mocker_gives_no_evidence(watch):
    assert reasons(await watch(captured("decode-backlog"), engine="mocker")) == ["NoEvidence"]


async def test_a_failure_stands_unchanged_until_clean_transfers_clear_it(watch):
    failing = [transfers(500, 1), transfers(500, 1), transfers(502, 7), drop, transfers(505, 7)]
    found = await watch(transfers(500), *failing, transfers(520, 7))
    assert [health.status for health in found] == ["True", "False", "False", "False", "False", "False", "True"]
    assert len(set(found[1:-1])) == 1
    assert "spec.kvTransfer" in found[1].message


async def test_a_flaky_link_settles_on_false(watch):
    found = await watch(*(transfers(step * 20, step // 5) for step in range(100)))
    assert [health.status for health, _ in groupby(found)] == ["Unknown"] + ["True", "False"] * 3
    assert {health.status for health in found[20:]} == {"False"}


async def test_a_new_operator_forgives_rare_old_failures_but_not_frequent_ones(watch):
    assert reasons(await watch(transfers(100_000, 3))) == ["Transferring"]
    assert reasons(await watch(transfers(10, 3))) == ["TransfersFailing"]


async def test_recomputing_is_noticed_at_one_request_a_check_and_recovers(watch):
    steps = [transfers(requests=count, computed=count * 500) for count in range(5)]
    found = await watch(*steps, transfers(20, requests=24, computed=2000))
    assert reasons(found) == ["NoEvidence"] * 3 + ["PromptsRecomputed"] * 2 + ["Transferring"]


@pytest.mark.parametrize(
    "later",
    [
        transfers(10, requests=5000, computed=4990, cached=9_000_000),
        transfers(10, requests=5000, computed=5000 * 20),
        transfers(10, requests=11, computed=8000),
    ],
    ids=["local prefix hits", "short prompts", "one migrated request"],
)
async def test_what_a_healthy_worker_computes_is_not_recomputing(watch, later):
    assert reasons(await watch(transfers(10), later)) == ["Transferring"] * 2


async def test_blocks_from_cpu_offload_do_not_pass_for_transfers(watch):
    assert reasons(await watch(transfers(requests=9, received=90_000, computed=9000))) == ["PromptsRecomputed"]


async def test_sglang_failures_count_unless_clients_left(watch):
    def sglang(failed, cancelled):
        return (
            'sglang:per_stage_req_latency_seconds_count{stage="decode_transferred"} 9\n'
            f"sglang:num_transfer_failed_reqs_total {failed}\n"
            f'dynamo_component_cancellation_total{{dynamo_endpoint="generate"}} {cancelled}\n'
        )

    found = await watch(sglang(0, 0), sglang(4, 4), sglang(5, 4), engine="sglang")
    assert reasons(found) == ["Transferring", "Transferring", "TransfersFailing"]


async def test_tensorrt_llm_reports_only_successes(watch):
    found = await watch(*(f"trtllm_kv_transfer_success_total {count}" for count in (0, 1, "NaN")), engine="trtllm")
    assert reasons(found) == ["NoEvidence", "Transferring", "Transferring"]


async def test_one_broken_worker_is_named_until_it_is_gone(pods, http):
    good = (await pods.start(9090, transfers(9000))).worker()
    bad = (await pods.start(9090, transfers(requests=5, computed=5000))).worker(pod="decode-bad")
    watch = TransferWatch(http)
    assert "decode-bad" in (await watch.check([good, bad])).message
    assert (await watch.check([good])).status == "True"
    assert (await watch.check([])).status == "Unknown"


@pytest.fixture
def pair(pods, http):
    async def over(*steps):
        prefill, decode, watch = await pods.start(9090, ""), await pods.start(9090, ""), TransferWatch(http)
        workers, found = [prefill.worker("prefill", pod="prefill-a"), decode.worker()], []
        for prefill.reply, decode.reply in steps:
            found.append(await watch.check(workers))
        return found

    return over


def served(requests, expired=0):
    return prefilled(requests, expired), transfers(requests)


def computed(requests):
    return transfers(10, requests=10 + requests, computed=requests * 500)


@pytest.mark.parametrize("later", [served(12, 2), served(1000, 30)], ids=["two", "a small share"])
async def test_stray_expiries_are_mentioned_for_a_while_and_are_no_fault(pair, later):
    first, *noted, last = await pair(served(10), *[later] * (WINDOW + 1))
    assert {health.status for health in noted} == {"True"} and last == first
    assert all("expired unread" in health.message for health in noted) and "expired" not in first.message


async def test_kv_that_keeps_expiring_is_a_fault_with_its_likely_causes_until_it_stops(pair):
    first, *faulty, last = await pair(served(10), served(16, 3), (drop, transfers(16)), *[served(16, 3)] * WINDOW)
    (fault,) = set(faulty)
    assert (fault.status, fault.reason) == ("False", "KVExpiring") and last == first
    assert all(words in fault.message for words in ("prefill-a", "n above 1", "backlog"))


async def test_a_share_of_expiries_around_the_limit_does_not_flap(pair):
    expired = [0, *accumulate(([7] * WINDOW + [3] * WINDOW) * 3)]
    found = await pair(*(served(100 * (step + 1), count) for step, count in enumerate(expired)))
    assert [status for status, _ in groupby(health.status for health in found)] == ["True", "False"]


@pytest.mark.parametrize("later", [prefilled(5006, 23), prefilled(6, 3)], ids=["running", "restarted"])
async def test_a_long_healthy_past_does_not_hide_new_expiries_from_a_new_operator(pair, later):
    assert reasons(await pair(served(5000, 20), (later, transfers(5006)))) == ["Transferring", "KVExpiring"]


async def test_prompts_that_ask_for_logprobs_are_computed_by_decode_and_are_no_fault(pair):
    steps = [(prefilled(10 + count), computed(count)) for count in range(0, 200, 10)]
    steps[5] = drop, computed(50)
    assert set(reasons(await pair(*steps))) == {"Transferring"}
    assert reasons(await pair((prefilled(5), computed(9000)))) == ["Transferring"]


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda n: (prefilled(10 + n), without_nixl(computed(n))), "PromptsRecomputed"),
        (lambda n: (without_nixl(prefilled(10 + n)), computed(n)), "PromptsRecomputed"),
        (lambda n: (prefilled(10), computed(n)), "PromptsRecomputed"),
        (lambda n: (prefilled(10 + n, max(0, n - 10)), computed(n)), "KVExpiring"),
    ],
    ids=["no connector on decode", "no connector on prefill", "prefill is bypassed", "decode ignores the offer"],
)
async def test_a_decode_pool_that_really_gets_no_kv_is_a_fault(pair, step, reason):
    assert reasons(await pair(*map(step, range(0, 40, 10))))[-1] == reason
