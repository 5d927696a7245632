import pickle

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tandem.api.pool import Autoscaling
from tandem.api.spec import Slo
from tandem.autoscaling.policy import PoolState, Scaler
from tandem.autoscaling.signals import PERIOD, PoolSample, Sample
from tests.unit.autoscaling.scaling_rig import Pool, Rig

GPU, QUEUE, KV = "targetGPUUtilizationPercentage", "targetQueueDepth", "targetKVCacheUtilizationPercentage"
HOUR = 3600
EVERY_TARGET = pytest.mark.parametrize("targets", [{}, {GPU: 80}, {QUEUE: 4}, {KV: 70}], ids=str)


def counts(pool):
    return [decision.replicas for decision in pool.changes]


@pytest.mark.parametrize("start", [1, 20])
def test_a_utilization_target_is_held_on_prefill(start):
    rig = Rig(prefill=(pool := Pool(start, {GPU: 60})))
    rig.run(HOUR, 5.5)
    assert pool.desired in (9, 10)
    assert pool.seen.gpu_utilization == pytest.approx(0.6, abs=0.06)


@pytest.mark.parametrize("start", [2, 20])
def test_a_kv_target_is_held_on_decode(start):
    rig = Rig(decode=(pool := Pool(start, {KV: 40})))
    rig.run(HOUR, 50)
    settled = counts(pool)
    rig.run(HOUR, 50)
    assert 0.3 < pool.seen.kv_utilization <= 0.42
    assert counts(pool) == settled


@pytest.mark.parametrize("start", [1, 20])
def test_a_queue_target_is_held_without_flapping_on_an_empty_queue(start):
    rig = Rig(prefill=(pool := Pool(start, {QUEUE: 4})))
    rig.run(HOUR, 5.5)
    settled = counts(pool)
    rig.run(HOUR, 5.5)
    assert pool.desired in (6, 7)
    assert pool.queue <= 4 * pool.desired
    assert counts(pool) == settled


def test_a_queue_within_its_target_adds_nothing():
    rig = Rig(prefill=(pool := Pool(2, {QUEUE: 50}, reports={"queue_depth": 60})))
    rig.run(HOUR, 1.9)
    assert counts(pool) == []


def test_the_target_that_asks_for_most_wins():
    rig = Rig(prefill=(pool := Pool(4, {GPU: 30, QUEUE: 4, KV: 70})))
    rig.run(HOUR, 2.9)
    assert pool.desired == 10
    assert pool.changes[0].reason == "GPUUtilization"
    assert "against a target of 30%" in pool.changes[0].message


def test_a_tighter_itl_buys_more_decode_replicas_and_is_met():
    sizes = []
    for limit in 25, 14:
        rig = Rig(slo={"itl": f"{limit}ms"}, prefill=Pool(100, None), decode=(pool := Pool(4)))
        rig.run(HOUR, 50)
        assert pool.itl <= limit / 1000
        sizes.append(pool.desired)
    assert sizes[0] == 5
    assert sizes[1] == 12  # The mean is held under 92% of the limit, which takes 11.2.


@pytest.mark.parametrize(("prior", "most"), [((0.010,), 2), ((), 8)], ids=str)
def test_an_itl_that_no_replica_can_meet_does_not_take_every_gpu(prior, most):
    rig = Rig(slo={"itl": "5ms"}, decode=(pool := Pool(1, prior=prior)))
    rig.run(HOUR, 5)
    assert max(counts(pool)) <= most


def test_bursts_get_more_spare_replicas_than_the_same_traffic_spread_evenly():
    even, bursty = Rig(slo={"ttft": "2s"}, prefill=Pool(4)), Rig(slo={"ttft": "2s"}, prefill=Pool(4))
    even.run(HOUR, 1.5)
    bursty.run(HOUR, lambda now: 9 * (now % 120 < 20))
    assert even.pools["prefill"].desired == 2
    assert 8 <= bursty.pools["prefill"].desired <= 11


def test_a_steady_rise_is_soon_met_ahead_of_time():
    rig = Rig(slo={"ttft": "2s"}, prefill=(pool := Pool(6)))
    rig.run(600, 4)
    waits = []
    for _ in range(240):
        rig.run(PERIOD, lambda now: 4 + (now - 600) / 120)
        waits.append(pool.wait)
    assert max(waits[120:]) < 0.1
    assert pool.desired <= 18  # for a load of 14


@pytest.mark.parametrize("targets", [{}, {GPU: 70}], ids=str)
@pytest.mark.parametrize("aggregated", [True, False])
def test_busy_decode_gpus_with_no_queue_and_little_kv_do_not_grow_and_can_shrink(targets, aggregated):
    pool = Pool(4, targets, reports={"gpu_utilization": 0.95})
    rig = Rig(decode=pool) if aggregated else Rig(prefill=Pool(4, None), decode=pool)
    rig.run(HOUR, 2)
    assert counts(pool) == [3, 2, 1]


@pytest.mark.parametrize("utilization", [0.2, 0.56])
def test_decode_gpus_that_look_idle_under_a_full_batch_do_not_shrink_the_pool_into_a_queue(utilization):
    rig = Rig(decode=(pool := Pool(9, {GPU: 70}, reports={"gpu_utilization": utilization})))
    rig.run(HOUR, 73)  # 5.5 replicas' worth
    assert (min(counts(pool)), pool.desired, pool.queue) == (6, 6, 0)


@pytest.mark.parametrize(
    ("role", "rate", "targets", "enough", "most"),
    [("prefill", 5.5, {GPU: 60}, 10, 11), ("prefill", 5.5, {GPU: 30}, 19, 21), ("decode", 73, {KV: 20}, 13, 15)],
    ids=str,
)
def test_replicas_that_are_full_of_a_backlog_do_not_chase_a_target(role, rate, targets, enough, most):
    rig = Rig(**{role: (pool := Pool(1, targets))})
    rig.run(HOUR, rate)
    assert max(counts(pool)) <= most
    assert pool.desired in (enough - 1, enough)


def test_busy_decode_gpus_grow_the_pool_when_kv_use_agrees():
    rig = Rig(decode=(pool := Pool(2, {GPU: 70})))
    rig.run(600, 26)
    assert counts(pool) == [3]


@EVERY_TARGET
@pytest.mark.parametrize("role", ["prefill", "decode"])
@pytest.mark.parametrize("rate", [0, 2])
def test_a_deep_queue_grows_a_pool_whose_gpus_look_idle(role, targets, rate):
    pool = Pool(4, targets, reports={"gpu_utilization": 0.2, "queue_depth": 740})
    Rig(**{role: pool}).run(90, rate)
    assert pool.desired > 4


@EVERY_TARGET
@pytest.mark.parametrize(("role", "unit"), [("prefill", 1), ("decode", 13.3)])
@pytest.mark.parametrize("overload", [1.5, 3])
def test_a_steady_overload_with_slow_starts_is_met_in_one_step(role, unit, targets, overload):
    rig = Rig(startup=300, **{role: (pool := Pool(2, targets))})
    rig.run(900, 1.3 * unit)
    rig.run(1500, 2 * overload * unit)
    first, *later = counts(pool)
    assert 2 * overload < first <= 2 * overload * 1.75
    assert all(count < first for count in later)
    assert pool.queue == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("targets", [{GPU: 80}, {QUEUE: 4}, {KV: 70}], ids=str)
def test_with_quick_starts_and_a_target_a_deep_queue_acts_in_seconds_and_the_pools_shrink_in_a_minute(targets):
    rig = Rig(startup=5, prefill=(prefill := Pool(1, targets)), decode=(decode := Pool(1, targets)))
    rig.run(30, 0)
    rig.run(30, 20)
    assert prefill.desired > 1
    rig.run(120, 20)
    peaks = prefill.desired, decode.desired
    assert min(peaks) > 1
    rig.run(65, 0)
    assert prefill.desired < peaks[0]
    assert decode.desired < peaks[1]
    rig.run(180, 0)
    assert (prefill.desired, decode.desired) == (1, 1)


@EVERY_TARGET
@pytest.mark.parametrize(("role", "rate"), [("prefill", 5.5), ("decode", 70)])
def test_refused_requests_are_demand_though_a_limit_keeps_the_queue_short(role, rate, targets):
    rig = Rig(**{role: (pool := Pool(2, targets, queue_limit=1))})
    rig.run(300, rate)
    assert pool.refused == 0 and 6 <= pool.desired <= 10


@pytest.mark.parametrize(("lull", "grows"), [(5, True), (10, True), (120, False)])
def test_a_short_lull_does_not_hide_an_overload_that_is_refused(lull, grows):
    rig = Rig(decode=(pool := Pool(1, {QUEUE: 50}, queue_limit=1)))
    for _ in range(10):
        rig.run(10, 70)
        rig.run(lull, 0)
    assert (pool.desired > 1) == grows


def test_refusals_grow_only_the_pool_whose_queue_is_full():
    rig = Rig(prefill=Pool(2, {QUEUE: 50}, queue_limit=1), decode=Pool(1, {QUEUE: 50}))
    rig.run(300, 5.5)
    assert rig.pools["prefill"].desired >= 6 and rig.pools["decode"].desired == 1


def test_high_utilization_alone_grows_prefill():
    rig = Rig(startup=5, prefill=(pool := Pool(1, {GPU: 60}, reports={"gpu_utilization": 0.95})))
    rig.run(10, 0)
    assert [(decision.replicas, decision.reason) for decision in pool.changes] == [(2, "GPUUtilization")]


@pytest.mark.parametrize(
    ("role", "targets", "signal"),
    [
        ("prefill", {}, "gpu_utilization"),
        ("prefill", {}, "queue_depth"),
        ("prefill", {GPU: 80}, "gpu_utilization"),
        ("decode", {}, "kv_utilization"),
        ("decode", {KV: 70}, "kv_utilization"),
        ("decode", {QUEUE: 4}, "queue_depth"),
    ],
    ids=str,
)
def test_a_missing_signal_never_shrinks_a_pool(role, targets, signal):
    rig = Rig(**{role: (pool := Pool(6, targets))})
    rig.run(60, 0)
    pool.reports = {signal: None}
    rig.run(HOUR, 0)
    assert (pool.desired, rig.decisions[role].reason) == (6, "MissingMetrics")
    pool.reports = {}
    rig.run(600, 0)
    assert pool.desired == 1


@pytest.mark.parametrize("outage", [{"sampled": False}, {"requests_per_second": None}, {"pools": {}}], ids=str)
def test_silence_is_not_taken_for_idleness(outage):
    rig = Rig(prefill=(pool := Pool(6)))
    rig.run(600, 5)
    rig.run(HOUR, 0, **outage)
    assert counts(pool) == []


def test_what_signals_remain_can_still_grow_a_pool():
    rig = Rig(prefill=(pool := Pool(2, {GPU: 80}, reports={"gpu_utilization": None})))
    rig.run(120, 4, requests_per_second=None)
    assert pool.desired > 2


def test_an_engine_that_never_reports_kv_use_is_sized_by_its_itl():
    rig = Rig(slo={"itl": "20ms"}, decode=(pool := Pool(12, reports={"kv_utilization": None})))
    rig.run(HOUR, 45)
    assert pool.desired in (5, 6)


def test_a_restart_keeps_the_count_under_load():
    rig = Rig(prefill=(pool := Pool(2)))
    rig.run(HOUR, 5)
    before = counts(pool)
    for _ in range(4):
        rig.scaler = Scaler()
        rig.run(400, 5)
    assert counts(pool) == before


def test_a_restart_does_not_order_loading_replicas_again():
    rig = Rig(startup=300, prefill=(pool := Pool(2)))
    rig.run(100, 5)
    rig.scaler = Scaler()
    rig.run(600, 5)
    assert max(counts(pool)) == counts(pool)[0]


def test_the_cooldown_in_status_outlasts_a_restart():
    rig = Rig(prefill=(pool := Pool(6)))
    rig.run(290, 0)
    pool.scaled_at = rig.now  # only status says so
    rig.run(55, 0)
    assert (pool.desired, rig.decisions["prefill"].reason) == (6, "Cooldown")
    rig.scaler = Scaler()
    rig.run(55, 0)
    assert pool.desired == 6
    rig.run(250, 0)
    assert pool.desired == 1


def test_replicas_with_no_node_neither_freeze_the_pool_nor_wait_out_the_cooldown():
    rig = Rig(prefill=(pool := Pool(8, nodes=3)))
    rig.run(290, 0)
    pool.scaled_at = rig.now
    rig.run(30, 0)
    assert counts(pool) == [3]
    rig.run(150, 0)
    assert counts(pool) == [3, 1]


def test_a_pool_held_down_by_the_budget_keeps_asking_and_still_shrinks():
    rig = Rig(prefill=(pool := Pool(2, budget=3)))
    rig.run(120, 4)
    for _ in range(60):
        rig.run(PERIOD, 4)
        assert rig.decisions["prefill"].replicas > pool.desired == 3
    rig.run(HOUR, 0.5)
    assert pool.desired == 1


def test_a_pool_that_got_part_of_what_it_asked_for_keeps_asking_while_that_loads():
    rig = Rig(startup=300, prefill=(pool := Pool(5, {GPU: 70}, budget=5)))
    rig.run(900, 4.8)
    pool.budget = 6
    for _ in range(60):
        rig.run(PERIOD, 4.8)
        assert (rig.decisions["prefill"].replicas, pool.desired) == (7, 6)


def test_a_pool_at_its_maximum_says_what_it_wanted():
    rig = Rig(prefill=Pool(2, {"maxReplicas": 3}))
    rig.run(300, 6)
    assert "but maxReplicas is 3" in rig.decisions["prefill"].message


@pytest.mark.parametrize("other", [None, {"mode": "External"}], ids=str)
def test_only_builtin_pools_are_decided(other):
    rig = Rig(prefill=(pool := Pool(1)), decode=Pool(1, other))
    rig.run(HOUR, 3)
    assert list(rig.decisions) == ["prefill"]
    assert pool.desired == 4


def test_busy_time_from_the_engines_serves_in_place_of_dcgm():
    rig = Rig(prefill=(pool := Pool(10, {GPU: 50}, reports={"utilization_source": "EngineBusyTime"})))
    for tick in range(360):  # an instant's count of busy replicas swings widely
        pool.reports["gpu_utilization"] = (1, 4)[tick % 2] / pool.desired
        rig.run(PERIOD, 2.5)
    assert pool.desired in (5, 6)


def test_what_a_scaler_remembers_stays_small():
    rig = Rig(startup=600, prefill=Pool(2), decode=Pool(2))
    rig.run(2 * HOUR, lambda now: now % 7)
    assert len(pickle.dumps(rig.scaler)) < 20_000


def signal(most):
    return st.none() | st.sampled_from([0, most]) | st.floats(0, most)


pool_samples = st.builds(
    PoolSample, st.integers(0, 9), st.integers(0, 9), signal(1e6), signal(1e6), signal(1), st.just("DCGM"), signal(1)
)
readings = st.tuples(st.fixed_dictionaries({"prefill": pool_samples, "decode": pool_samples}), *[signal(1e5)] * 7)


@settings(derandomize=True, deadline=None, max_examples=150, database=None, phases=[Phase.generate])
@given(
    st.lists(st.tuples(readings, st.integers(1, 8)), max_size=8),
    st.sampled_from([{}, {GPU: 1, QUEUE: 1, KV: 100}]),
    st.sampled_from([None, 0, 5, 1e5]),
    st.integers(0, 12),
)
def test_any_signals_give_a_count_within_bounds(stretches, targets, startup, desired):
    scaler, now = Scaler(), 0
    state = PoolState(Autoscaling.model_validate({"minReplicas": 0, "maxReplicas": 8} | targets), desired, 0, startup)
    for reading, length in stretches:
        for _ in range(length):
            now += PERIOD
            scaler.observe(Sample(now, *reading))
            decisions = scaler.decide({"prefill": state, "decode": state}, Slo(ttft="1s", itl="20ms"), now)
            assert all(1 <= each.replicas <= 8 and each.reason and each.message for each in decisions.values())
