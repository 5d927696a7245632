import asyncio
from contextlib import aclosing

import pytest
from aiohttp import web

from tandem.dataplane.collector import Collector, Targets
from tandem.dataplane.dcgm import GpuSource
from tandem.dataplane.http import MAX_BODY, client
from tests.unit.dataplane.pods import captured, drop, hang

IN_FLIGHT = 'dynamo_component_inflight_requests{dynamo_endpoint="generate"}'


def vllm(in_flight, waiting=0, kv=0.0):
    return f"{IN_FLIGHT} {in_flight}\nvllm:num_requests_waiting {waiting}\nvllm:kv_cache_usage_perc {kv}\n"


def router_text(requests=0, in_flight=0):
    series = {
        "inflight_requests": in_flight,
        "requests_started_total": requests,
        "input_sequence_tokens_sum": requests * 1000,
        "input_sequence_tokens_count": requests,
        "output_tokens_total": requests * 100,
        "time_to_first_token_seconds_sum": requests * 0.5,
        "time_to_first_token_seconds_count": requests,
        "inter_token_latency_seconds_sum": requests * 2,
        "inter_token_latency_seconds_count": requests * 100,
    }
    return "".join(f'dynamo_frontend_{name}{{model="m"}} {value}\n' for name, value in series.items())


def sampler(http):
    async def no_exporters():
        return {}

    collector = Collector(http, GpuSource(http, "", no_exporters))

    def sample(routers=(), workers=(), now=0, starting=None):
        return collector.sample(Targets("ns", {pod.ip: pod.ip for pod in routers}, workers, starting or {}), now)

    return sample


@pytest.fixture
def sample(http):
    return sampler(http)


@pytest.fixture
def pool(pods, sample):
    async def of(*replies, engine="vllm", role="decode", router=None):
        workers = [(await pods.start(9090, reply)).worker(role, engine) for reply in replies]
        return (await sample([await pods.start(8000, router or router_text())], workers)).pools[role]

    return of


async def test_real_overload_shows_in_the_queue_of_the_pool_that_has_it(pods, sample):
    router = await pods.start(8000, captured("router-prefill-backlog"))
    prefill = await pods.start(9090, captured("prefill-backlog"))
    decode = await pods.start(9090, captured("decode-fresh"))
    workers = [prefill.worker("prefill", "mocker"), decode.worker("decode", "mocker")]
    first = await sample([router], workers, now=0)
    assert (first.in_flight, first.pools["prefill"].queue_depth, first.pools["decode"].queue_depth) == (17, 16, 0)
    assert first.pools["prefill"].kv_utilization is None

    router.reply, prefill.reply, decode.reply = (
        captured(name) for name in ("router-decode-backlog", "decode-fresh", "decode-backlog")
    )
    second = await sample([router], workers, now=4)
    assert (second.in_flight, second.pools["prefill"].queue_depth, second.pools["decode"].queue_depth) == (12, 0, 8)
    assert second.pools["decode"].kv_utilization == pytest.approx(0.002, abs=1e-4)
    assert second.requests_per_second == 3


async def test_a_real_router_that_has_had_no_request_is_idle_not_missing(pods, sample):
    seen = await sample([await pods.start(8000, captured("router-fresh"))])
    assert (seen.in_flight, seen.requests_per_second, seen.ttft_seconds) == (0, 0, None)


async def test_rates_and_latencies_cover_all_routers_since_the_last_sample(pods, sample):
    a, b = [await pods.start(8000, router_text(requests)) for requests in (100, 7000)]
    assert (await sample([a, b], now=0)).requests_per_second is None
    a.reply, b.reply = router_text(110, 3), router_text(7040, 4)
    seen = await sample([a, b], now=5)
    assert (seen.in_flight, seen.requests_per_second, seen.prompt_tokens) == (7, 10, 1000)
    assert (seen.input_tokens_per_second, seen.output_tokens_per_second) == (10_000, 1000)
    assert (seen.ttft_seconds, seen.itl_seconds) == pytest.approx((0.5, 0.02))


async def test_requests_for_another_model_do_not_keep_a_deployment_awake(pods, sample):
    router = await pods.start(8000, router_text(5))
    await sample([router], now=0)
    router.reply += 'dynamo_frontend_requests_started_total{model="unknown_model"} 50\n'
    assert (await sample([router], now=5)).requests_per_second == 0


@pytest.mark.parametrize("reply", [drop, "<html>busy</html>", b"\xff\xfe\x00", "", router_text(float("nan"), "NaN")])
async def test_one_missed_router_never_reads_as_idle(pods, sample, reply):
    a, b = [await pods.start(8000, router_text(10)) for _ in range(2)]
    await sample([a, b], now=0)
    b.reply = reply
    seen = await sample([a, b], now=5)
    assert (seen.in_flight, seen.requests_per_second) == (None, None)


async def test_requests_during_a_missed_scrape_are_counted_afterwards(pods, sample):
    router = await pods.start(8000, router_text(10))
    rates = []
    for now, router.reply in ((0, router_text(10)), (5, drop), (10, router_text(30))):
        rates.append((await sample([router], now=now)).requests_per_second)
    assert rates == [None, None, 2]


async def test_a_restart_a_departure_or_a_long_gap_costs_one_sample(pods, sample):
    a, b, fresh = [await pods.start(8000, router_text(requests)) for requests in (500, 500, 0)]
    await sample([a, b], now=0)
    a.reply = router_text(1)
    steps = [([a, b], 5), ([a, b], 10), ([a], 15), ([a], 20), ([a, fresh], 25), ([a, fresh], 900), ([], 905)]
    rates = [(await sample(routers, now=now)).requests_per_second for routers, now in steps]
    assert rates == [None, 0, None, 0, 0, None, None]


@pytest.mark.parametrize(
    ("after", "expected"),
    [(90_020, [None, None, None, 2]), (10, [None, None, 2, 2])],
    ids=["cut off", "restarted"],
)
async def test_counters_that_vanish_for_one_reply_are_no_burst_when_they_return(pods, sample, after, expected):
    router, rates = await pods.start(8000, ""), []
    replies = [router_text(90_000), captured("router-fresh"), router_text(after), router_text(after + 10)]
    for index, router.reply in enumerate(replies):
        rates.append((await sample([router], now=5 * index)).requests_per_second)
    assert rates == expected


@pytest.mark.parametrize(
    ("engine", "text"),
    [
        (
            "vllm",
            'vllm:num_requests_waiting{engine="0"} 9\nvllm:num_requests_waiting{engine="1"} 4\n'
            'vllm:num_requests_waiting_by_reason{engine="0",reason="capacity"} 2\n'
            'vllm:num_requests_waiting_by_reason{engine="0",reason="deferred"} 7\n'
            'vllm:num_requests_waiting_by_reason{engine="1",reason="capacity"} 4\n'
            'dynamo_component_gpu_cache_usage_percent{dp_rank="0"} 0.25\n'
            'dynamo_component_gpu_cache_usage_percent{dp_rank="1"} 7.5e-01',
        ),
        (
            "sglang",
            'sglang:num_queue_reqs{pp_rank="0",priority=""} 4\nsglang:num_queue_reqs{pp_rank="0",priority="1"} 3\n'
            'sglang:num_queue_reqs{pp_rank="1",priority=""} 4\nsglang:num_decode_prealloc_queue_reqs 2\n'
            "sglang:num_decode_transfer_queue_reqs 5\nsglang:token_usage 0.5\n",
        ),
        ("trtllm", "trtllm_num_requests_waiting 6 1700000000000\r\ntrtllm_kv_cache_utilization 0.5\r\n"),
        ("mocker", 'trtllm:num_requests_waiting{model_name="a} 1 \\"é"} 6\ntrtllm:kv_cache_usage_perc 0.5\n'),
    ],
    ids=lambda value: value[:6],
)
async def test_every_engine_gives_its_queue_and_kv_use(pool, engine, text):
    other = 'dynamo_component_inflight_requests{dynamo_endpoint="clear_kv_blocks"} 1'
    seen = await pool(f"{IN_FLIGHT} 20\n{other}\n{text}", engine=engine)
    assert (seen.in_flight, seen.queue_depth, seen.kv_utilization) == (20, 6, 0.5)


async def test_the_routers_own_queue_adds_to_its_pool(pool):
    pending = "dynamo_frontend_router_queue_pending_requests"
    text = router_text(in_flight=40) + f'{pending}{{worker_type="prefill"}} 21\n{pending}{{worker_type="decode"}} 5\n'
    assert (await pool(vllm(4, 3), role="prefill", router=text)).queue_depth == 24


async def test_gauges_that_an_idle_pod_left_behind_are_no_load(pool):
    stale = router_text() + 'dynamo_frontend_router_queue_pending_requests{worker_type="decode"} 5\n'
    seen = await pool(vllm(0, 9, 0.9), router=stale)
    assert (seen.queue_depth, seen.kv_utilization, seen.gpu_utilization) == (0, 0, 0)


@pytest.mark.parametrize("value", ["NaN", "+Inf", "-1", "oops", "", "1e300"])
async def test_an_unreadable_number_is_missing_not_zero(pool, value):
    seen = await pool(vllm(5, value, value))
    assert (seen.in_flight, seen.queue_depth, seen.kv_utilization) == (5, None, None)


async def test_a_silent_worker_counts_as_the_busiest(pool):
    seen = await pool(vllm(0), vllm(2, 0, 0.2), vllm(10, 4, 0.9), drop)
    assert (seen.ready, seen.in_flight, seen.queue_depth, seen.gpu_utilization) == (4, 22, 8, 0.75)
    assert seen.kv_utilization == pytest.approx(0.5)


async def test_too_few_answers_give_nothing_but_a_backlog(pool):
    calm = await pool(vllm(0), drop)
    assert (calm.queue_depth, calm.in_flight, calm.kv_utilization) == (None, None, None)
    assert (calm.gpu_utilization, calm.utilization_source) == (None, None)
    assert (await pool(vllm(9, 6), drop)).queue_depth == 12
    assert (await pool(vllm(0), router=drop)).queue_depth is None
    assert (await pool(vllm(9, 6), router=drop)).queue_depth == 6


async def test_a_huge_reply_is_missing(pool):
    assert (await pool(vllm(1) + "# padding\n" * (MAX_BODY // 10))).in_flight is None


async def test_a_pod_that_hangs_does_not_hold_up_the_sample(pods):
    async with aclosing(client(timeout=0.1)) as impatient:
        seen = await sampler(impatient)([await pods.start(8000, hang)], [(await pods.start(9090, hang)).worker()])
    assert (seen.in_flight, seen.pools["decode"].in_flight) == (None, None)


async def test_a_reply_may_break_anywhere_into_chunks(pool):
    async def dribble(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for character in vllm(123, 45, 0.5):
            await response.write(character.encode())
            await asyncio.sleep(0)
        return response

    seen = await pool(dribble)
    assert (seen.in_flight, seen.queue_depth, seen.kv_utilization) == (123, 45, 0.5)


async def test_only_whole_replicas_count_and_vllms_followers_are_not_asked(pods, sample):
    leader, rank, follower, partial = [await pods.start(9090, vllm(4, 1, 0.5)) for _ in range(4)]
    workers = [
        leader.worker(replica="a"),
        rank.worker(replica="a"),
        follower.worker(replica="a", serves=False),
        partial.worker(replica="b"),
        partial.worker(replica="b", pod="loading", ready=False),
    ]
    pools = (await sample([], workers, starting={"decode": 1, "prefill": 2})).pools
    assert (pools["decode"].ready, pools["decode"].starting, pools["decode"].in_flight) == (1, 1, 8)
    assert (pools["prefill"].ready, pools["prefill"].starting, pools["prefill"].in_flight) == (0, 2, None)
    assert not follower.requests + partial.requests


async def test_tensorrt_llms_empty_inbox_does_not_hide_a_prefill_backlog(pool):
    seen = await pool(f"{IN_FLIGHT} 20\ntrtllm_num_requests_waiting 0\n", engine="trtllm", role="prefill")
    assert seen.queue_depth == 19


def sglang_ranks(waiting, stage=0):
    """Dynamo gives every pod a KV gauge for rank 0, which stays at 0 on a follower."""
    queues = (f'sglang:num_queue_reqs{{dp_rank="{rank}",pp_rank="{stage}"}} {n}\n' for rank, n in waiting.items())
    return "".join(queues) + 'dynamo_component_gpu_cache_usage_percent{dp_rank="0"} 0\n'


@pytest.mark.parametrize(
    ("in_flight", "on_leader", "follower", "expected"),
    [
        (40, 3, sglang_ranks({2: 5, 3: 7}), 15),
        (40, 0, sglang_ranks({2: 1}) + 'sglang:num_decode_prealloc_queue_reqs{dp_rank="2"} 4\n', 5),
        (40, 3, sglang_ranks({0: 3, 1: 0}, stage=1), 3),
        (40, 0, sglang_ranks({}), 0),
        (4, 3, sglang_ranks({2: 9}), 4),
        (40, 3, drop, 3),
        (40, 0, drop, None),
        (0, 0, drop, 0),
    ],
    ids=[
        "data ranks",
        "no KV room",
        "pipeline stage",
        "tensor only",
        "stale",
        "silent",
        "silent, calm",
        "silent, idle",
    ],
)
async def test_sglangs_queue_is_added_up_over_a_replicas_pods(pods, sample, in_flight, on_leader, follower, expected):
    leader = await pods.start(9090, f"{IN_FLIGHT} {in_flight}\n" + sglang_ranks({0: on_leader, 1: 0}))
    workers = [
        (await pods.start(9090, follower)).worker(engine="sglang", replica="a", serves=False),
        leader.worker(engine="sglang", replica="a"),
    ]
    seen = (await sample([await pods.start(8000, router_text())], workers)).pools["decode"]
    assert (seen.queue_depth, seen.in_flight) == (expected, in_flight)
