"""Missing data never shrinks a pool: not while it is missing, and not just after."""

import pytest

from tests.unit.autoscaling.scaling_rig import Pool, Rig

HOUR = 3600


@pytest.mark.parametrize(("slo", "reports"), [({}, {}), ({"itl": "20ms"}, {"itl_seconds": None})], ids=str)
def test_a_busy_decode_pool_with_neither_kv_use_nor_itl_to_go_by_keeps_its_size_until_idle(slo, reports):
    rig = Rig(slo=slo, decode=(pool := Pool(7, reports={"kv_utilization": None})))
    rig.run(HOUR, 60, **reports)
    assert pool.changes == []
    assert rig.decisions["decode"].message.startswith("will not shrink without KV cache use")
    rig.run(600, 0)
    assert pool.desired == 1


@pytest.mark.parametrize("slo", [{}, {"itl": "100ms"}], ids=str)
@pytest.mark.parametrize("startup", [30, 120])
def test_the_end_of_an_outage_does_not_shrink_a_pool(slo, startup):
    rig = Rig(startup=startup, slo=slo, decode=(pool := Pool(6)))
    rig.run(1800, 73)
    pool.reports = {"kv_utilization": None}
    rig.run(1800, 73)
    pool.reports = {}
    rig.run(HOUR, 73)
    assert all(change.replicas >= 6 for change in pool.changes)


def test_a_short_queue_on_the_few_workers_that_answer_is_no_reason_to_shrink():
    rig = Rig(prefill=(pool := Pool(10, reports={"in_flight": None, "queue_depth": 1})))
    rig.run(HOUR, 1)
    assert (pool.desired, rig.decisions["prefill"].reason) == (10, "MissingMetrics")


def test_a_pool_that_the_budget_cut_asks_for_no_less_while_a_signal_is_missing():
    rig = Rig(prefill=(pool := Pool(6, budget=4, reports={"gpu_utilization": None})))
    rig.run(HOUR, 1)
    assert (rig.decisions["prefill"].replicas, pool.desired) == (6, 4)
    pool.reports = {}
    rig.run(HOUR, 1)
    assert pool.desired == 2


def test_a_pool_that_was_stopped_does_not_ask_for_its_old_size():
    rig = Rig(prefill=(pool := Pool(6)))
    rig.run(200, 0)
    rig.now += 120
    pool.desired = 1
    rig.run(10, 0, requests_per_second=None)
    assert pool.desired == 1


@pytest.mark.parametrize(("tokens", "shrinks"), [(None, False), (25_000, False), (100, True)])
def test_decode_does_not_shrink_blind_to_its_itl_unless_replies_have_one_token(tokens, shrinks):
    rig = Rig(slo={"itl": "16ms"}, decode=(pool := Pool(20)))
    rig.run(900, 100, itl_seconds=None, output_tokens_per_second=tokens)
    assert (pool.desired < 20) == shrinks
