"""A pool shrinks only on evidence, and what it has learned outlasts a restart and does not depend on start-up time."""

from itertools import pairwise

import pytest

from tandem.api.spec import Slo, Spec
from tandem.autoscaling import prior
from tandem.autoscaling.policy import Scaler
from tandem.autoscaling.signals import PERIOD
from tandem.sizing import catalog
from tandem.sizing.size import size
from tests.unit.autoscaling.scaling_rig import Pool, Rig

HOUR = 3600


def counts(pool):
    return [decision.replicas for decision in pool.changes]


def bursts(now):
    return 9 * (now % 240 < 20)


@pytest.mark.parametrize("guess", [(), (0.005,), (0.010,), (0.015,)], ids=str)
@pytest.mark.parametrize("aggregated", [True, False])
def test_under_constant_load_decode_shrinks_without_ever_missing_its_itl(guess, aggregated):
    pool = Pool(24, prior=guess)
    rig = Rig(slo={"itl": "20ms"}, decode=pool, **{} if aggregated else {"prefill": Pool(200, None)})
    worst = 0
    for _ in range(round(HOUR / PERIOD)):
        rig.run(PERIOD, 100)
        worst = max(worst, pool.itl)
    assert worst <= 0.020
    assert pool.desired <= 13  # Ten meet it exactly.


def test_a_step_down_adds_at_most_a_third_to_the_rate_that_a_replica_has_carried():
    rig = Rig(prefill=(pool := Pool(24)))
    rig.run(HOUR, 3)
    assert counts(pool) == [18, 14, 11, 9, 7, 6, 5, 4]


def test_a_pool_follows_a_fall_in_traffic_without_small_steps():
    rig = Rig(prefill=(pool := Pool(25)))
    rig.run(HOUR, 20)
    rig.run(600, 0)
    assert pool.desired == 1


def on_a_cliff(targets=None):
    """Below 8 replicas the ITL doubles, which nothing that was seen on more could foretell."""
    rig = Rig(slo={"itl": "20ms"}, decode=(pool := Pool(9, targets or {}, cliff=8)), prefill=Pool(200, None))
    rig.run(600, 50)
    return rig, pool


@pytest.mark.parametrize("targets", [{}, {"targetQueueDepth": 5}], ids=str)
def test_a_step_that_hurt_is_undone_and_another_operator_does_not_repeat_it(targets):
    rig, pool = on_a_cliff(targets)
    assert counts(pool)[:2] == [7, 9]
    assert pool.learned.overload_requests_per_second == pytest.approx(50 / 7, rel=0.01)
    rig.scaler, pool.changes = Scaler(), []
    rig.run(1400, 50)
    assert min(counts(pool)) == pool.desired == 8
    assert "were too many" in rig.decisions["decode"].message


def test_a_step_that_keeps_hurting_is_tried_ever_more_seldom():
    rig, pool = on_a_cliff()
    rig.run(8 * HOUR, 50)
    assert sum(before >= 8 > after for before, after in pairwise([9, *counts(pool)])) <= 5
    assert pool.learned.overload_backoff_seconds == 6 * HOUR


@pytest.mark.parametrize(("blips", "seconds", "within"), [(6, 5, 900), (1, 35, 3000)])
def test_a_miss_with_another_cause_holds_a_pool_up_for_half_an_hour_at_most(blips, seconds, within):
    rig = Rig(slo={"itl": "25ms"}, decode=(pool := Pool(24)), prefill=Pool(200, None))
    rig.run(310, 40)
    assert counts(pool) == [18]
    for _ in range(blips):
        rig.run(seconds, 40, itl_seconds=0.026)
        rig.run(PERIOD, 40)
    rig.run(within, 40)
    assert pool.desired <= 6


def test_a_step_that_hurt_does_not_hold_a_pool_up_when_traffic_falls():
    rig, pool = on_a_cliff()
    pool.cliff = 0
    rig.run(1400, 10)
    assert pool.desired == 2


def test_a_step_that_hurt_is_forgotten_under_another_slo():
    rig, pool = on_a_cliff()
    pool.cliff, rig.slo = 0, Slo(itl="100ms")
    rig.run(1400, 50)
    assert pool.desired < 8
    assert not (pool.learned and pool.learned.overload_time)


@pytest.mark.parametrize("aggregated", [True, False])
def test_an_itl_just_above_an_empty_replicas_is_met(aggregated):
    rig = Rig(slo={"itl": "12ms"}, decode=(pool := Pool(4)), **{} if aggregated else {"prefill": Pool(200, None)})
    rig.run(HOUR, 20)
    assert pool.itl <= 0.012
    assert pool.desired <= 12


@pytest.mark.parametrize("startup", [5, 120, 600])
@pytest.mark.parametrize("restart", [False, True])
def test_replicas_for_bursts_are_kept_through_lulls(startup, restart):
    rig = Rig(startup=startup, slo={"ttft": "2s"}, prefill=(pool := Pool(9)))
    rig.run(1800, bursts)
    if restart:
        rig.scaler = Scaler()
    rig.run(600, 0.1)
    assert min(counts(pool), default=9) >= 8


def test_prefill_does_not_shrink_if_prompts_already_wait_at_a_modest_utilization():
    even, uneven = (Rig(slo={"ttft": "4s"}, prefill=Pool(5, reports={"queue_depth": depth})) for depth in (0, 2))
    for rig in even, uneven:
        rig.run(HOUR, 3)
    assert (even.pools["prefill"].desired, uneven.pools["prefill"].desired) == (4, 5)


def test_what_status_holds_stops_changing_under_a_constant_load():
    rig = Rig(slo={"itl": "20ms"}, prefill=Pool(20), decode=Pool(8))
    rig.run(HOUR, 12)
    settled = [pool.learned for pool in rig.pools.values()]
    for _ in range(60):
        rig.run(60, 12)
        assert [pool.learned for pool in rig.pools.values()] == settled


@pytest.mark.parametrize("rate", [30, 100])
def test_an_overloaded_aggregated_pool_does_not_overshoot(rate):
    rig = Rig(slo={"itl": "20ms"}, decode=(pool := Pool(1)))
    rig.run(HOUR, rate)
    assert pool.itl <= 0.020
    assert max(counts(pool)) <= 1.5 * pool.desired <= 1.5 * (rate / 8 + 1)


def prior_of(model, **more):
    spec = Spec.model_validate({"model": {"name": model}, "gpu": {"type": "h200"}, "decode": {}} | more)
    facts = catalog.lookup(model)
    return prior.empty_itl(spec, facts, size(spec, facts, None).pools)


def test_the_prior_is_near_the_measured_step_and_grows_with_the_batch_only_for_experts():
    dense, sparse = prior_of("Qwen/Qwen3-32B", decode={"parallelism": {"tensor": 1}}), prior_of("Qwen/Qwen3-235B-A22B")
    assert dense == pytest.approx([0.021] * len(dense), rel=0.1)  # The simulator's tables give 21 ms.
    assert sparse[-1] > 1.5 * sparse[0]
    assert prior_of("Qwen/Qwen3-32B", engine={"name": "mocker"}) == ()
