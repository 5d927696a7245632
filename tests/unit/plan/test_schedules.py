from dataclasses import replace
from itertools import groupby

import pytest

from tandem.api import keys
from tandem.api.status import Status
from tandem.api.units import epoch
from tandem.autoscaling.signals import PoolSample, Sample
from tandem.controller.prober import Prober
from tandem.plan.reconcile_plan import plan
from tests.unit.plan.rolling import always_serves, never_dips, uids
from tests.unit.plan.test_scaling import something_always_answers
from tests.unit.plan.virtual import SPLITTABLE, VirtualCluster

START, END = epoch("2026-03-30T06:00:00Z"), epoch("2026-03-30T16:00:00Z")
"""The Monday after Paris has changed its clocks."""
DAY = {"start": "0 8 * * 1-5", "end": "0 18 * * 1-5", "timeZone": "Europe/Paris", "minReplicas": 4}


def pool(*schedules, **more):
    return {"autoscaling": {"maxReplicas": 8, "schedules": list(schedules), **more}}


def night_before(**spec):
    cluster = VirtualCluster(**{"decode": pool(DAY)} | spec)
    cluster.now = START - 6 * 3600
    return cluster.ready()


def skip_to(cluster, now):
    cluster.now = now
    cluster.reconcile()
    return {role: each.desired_replicas for role, each in cluster.status.pools.items()}


@pytest.mark.parametrize(("load", "lead"), [(20, 55), (595, 660)])
def test_replicas_are_ordered_a_start_up_early_and_are_ready_at_the_start(load, lead):
    cluster = night_before(load=load)
    assert skip_to(cluster, START - lead - 1) == {"decode": 1}
    assert plan(cluster.snapshot()).requeue_after() == pytest.approx(1)
    assert skip_to(cluster, START - lead) == {"decode": 4}
    message = "a schedule keeps at least 4 from Mon 2026-03-30 08:00 to 18:00 (Europe/Paris)"
    scale = cluster.status.pools["decode"].last_scale
    assert (scale.reason, scale.message) == ("Schedule", message)
    assert cluster.events[-1] == ("Normal", "ScaledUp", f"decode from 1 to 4 (Schedule): {message}")
    assert cluster.holds("Ready")
    cluster.run(lead)
    assert len(cluster.pods("decode", ready=True)) == 4


def test_the_load_may_ask_for_more_but_not_for_less_until_the_end():
    cluster = night_before()
    for advice, now, count, reason in [(6, START, 6, "QueueDepth"), (1, END - 7, 4, "Schedule")]:
        cluster.advise(decode=advice)
        assert skip_to(cluster, now) == {"decode": count}
        assert cluster.status.pools["decode"].last_scale.reason == reason
        cluster.run(0 if count == 4 else 60)
    assert plan(cluster.snapshot()).requeue_after() <= 7
    assert skip_to(cluster, END) == {"decode": 1} and cluster.status.pools["decode"].schedule is None
    assert skip_to(cluster, START + 5 * 86400) == {"decode": 1}, "a Saturday"


def test_a_start_that_is_quicker_than_the_last_does_not_take_the_floor_back():
    cluster = night_before(load=600)
    cluster.load = 20
    cluster.advise(decode=1)
    skip_to(cluster, START - 660)
    cluster.checks.append(lambda: cluster.asked(cluster.requested) == {"decode": 4} or pytest.fail("it shrank"))
    cluster.run(700)
    assert cluster.status.pools["decode"].startup_seconds < 60


@pytest.mark.parametrize(("cold", "lead"), [(395, 440), (895, 990)])
def test_each_schedule_learns_how_long_its_own_replicas_take(cold, lead):
    """The morning's replicas wait for new nodes. Those of the evening, and the one that stays, found warm ones."""
    evening = {"start": "0 15 * * *", "end": "0 16 * * *", "timeZone": "America/New_York", "minReplicas": 3}
    cluster = night_before(decode=pool(DAY, evening))
    cluster.advise(decode=1)
    for load, ordered, end in [(cold, START - 55, END), (20, START + 13 * 3600 - 55, START + 14 * 3600)]:
        cluster.load = load
        skip_to(cluster, ordered)
        cluster.run(load + 10)
        cluster.now = end - 600
        cluster.crash_pod(cluster.pods("decode")[-1].name)  # Its second start is no part of the order.
        cluster.run(700)
    taken = {"0 8 * * 1-5 Europe/Paris": cold + 5, "0 15 * * * America/New_York": 25}
    assert cluster.status.pools["decode"].scheduled_startup_seconds == taken

    cluster.load, tuesday = cold, START + 86400
    assert [skip_to(cluster, tuesday - early)["decode"] for early in (lead + 1, lead)] == [1, 4]
    cluster.run(lead)
    assert len(cluster.pods("decode", ready=True)) == 4
    cluster.edit(decode=pool(evening))
    cluster.run(60)
    assert list(cluster.status.pools["decode"].scheduled_startup_seconds) == ["0 15 * * * America/New_York"]


def test_an_order_is_timed_by_its_pods_so_an_operator_that_was_away_adds_nothing():
    cluster = night_before(load=100)
    skip_to(cluster, START - 135)
    for _ in range(200):
        cluster.tick()
    cluster.reconcile()
    assert list(cluster.status.pools["decode"].scheduled_startup_seconds.values()) == [105]


def test_a_restart_or_a_lost_status_changes_nothing():
    cluster = night_before()
    skip_to(cluster, START + 3600)
    cluster.run(60)
    pods, writes = uids(cluster), cluster.writes
    cluster.advise(decode=1)
    cluster.run(600)
    assert cluster.writes == writes
    cluster.status = Status()
    cluster.run(60)
    assert uids(cluster) == pods and len(pods) == 4


def test_of_overlapping_windows_the_highest_holds_also_over_midnight_and_a_weekend():
    weekend = DAY | {"start": "0 12 * * FRI", "end": "0 9 * * MON", "minReplicas": 2}
    lunch = {"start": "0 10 * * *", "end": "0 11 * * *", "minReplicas": 6}
    cluster = night_before(decode=pool(weekend, DAY, lunch))
    cluster.advise(decode=1)
    hours = {-5: 2, 0.5: 4, 4.5: 6, 5: 4, 10: 1, 4 * 24 + 11: 2, 5 * 24 + 4: 6, 5 * 24 + 20: 2}
    assert {hour: skip_to(cluster, START + 3600 * hour)["decode"] for hour in hours} == hours


def test_every_role_takes_a_schedule():
    one = {"parallelism": {"tensor": 1}}
    pools = {"encode": pool(DAY | {"minReplicas": 2}), "prefill": one | pool(DAY | {"minReplicas": 3})}
    cluster = night_before(**SPLITTABLE, **pools, decode=one | pool(DAY))
    assert skip_to(cluster, START) == {"encode": 2, "prefill": 3, "decode": 4}


def test_it_wakes_a_sleeping_deployment_in_time_for_its_slowest_pool_and_keeps_it_awake():
    cluster = night_before(prefill=pool(minReplicas=0), decode=pool(DAY, minReplicas=0))
    something_always_answers(cluster)
    cluster.idle = True
    cluster.until(lambda: not cluster.pods())
    slow = cluster.status.pools["prefill"].model_copy(update={"startup_seconds": 600})
    cluster.status = cluster.status.model_copy(update={"pools": cluster.status.pools | {"prefill": slow}})
    assert skip_to(cluster, START - 661) == {"prefill": 0, "decode": 0}
    assert skip_to(cluster, START - 660) == {"prefill": 1, "decode": 4}
    assert cluster.status.pools["decode"].last_scale.reason == "Schedule"
    cluster.run(60)
    pods = uids(cluster)
    cluster.run(900)
    skip_to(cluster, END - 1)
    assert cluster.status.sleep is None and uids(cluster) == pods
    cluster.until(lambda: cluster.status.sleep == "Asleep", 120)


def test_a_floor_of_one_only_keeps_the_deployment_awake():
    cluster = night_before(decode=pool(DAY | {"minReplicas": 1}, minReplicas=0))
    cluster.idle = True
    cluster.until(lambda: not cluster.pods())
    assert skip_to(cluster, START) == {"decode": 1}


def test_the_floor_comes_before_another_pools_wish_and_the_budget_before_both():
    cluster = night_before(prefill=pool(), gpu={"budget": 6, "type": "h200"})
    cluster.checks.append(lambda: cluster.gpus_held() <= cluster.body["spec"]["gpu"]["budget"] or pytest.fail("over"))
    cluster.advise(prefill=8, decode=1)
    cluster.run(60)
    assert skip_to(cluster, START) == {"prefill": 2, "decode": 4}
    cluster.run(60)
    assert len(cluster.pods("decode", ready=True)) == 4
    cluster.edit(decode=pool(DAY | {"minReplicas": 8}))
    cluster.run(60)
    scale = cluster.status.pools["decode"].last_scale
    assert (scale.to, scale.reason, "a schedule keeps at least 8" in scale.message) == (5, "BudgetLimited", True)


def test_an_external_pool_gets_the_floor_and_then_what_its_scale_asks_for():
    cluster = VirtualCluster(decode=pool(DAY, mode="External"))
    cluster.now = START
    cluster.ready()
    key = keys.SCALE_KIND, "chat-decode"
    assert (cluster.objects[key].wanted, cluster.asked(cluster.requested)) == (1, {"decode": 4})
    for wanted, now, count in [(6, START + 600, 6), (2, START + 700, 4), (2, END, 2)]:
        cluster.objects[key] = replace(cluster.objects[key], wanted=wanted)
        assert skip_to(cluster, now) == {"decode": count}


@pytest.mark.parametrize(("field", "count"), [("paused", 1), ("suspend", 0)])
def test_paused_and_suspend_come_first(field, count):
    cluster = night_before()
    cluster.edit(**{field: True})
    assert skip_to(cluster, START) == {"decode": count}
    cluster.edit(**{field: False})
    assert skip_to(cluster, START + 60) == {"decode": 4}


@pytest.mark.parametrize("image", ["v2", "crash"])
def test_a_window_that_opens_during_a_rollout_is_filled_whether_that_works_or_fails(image):
    cluster = night_before()
    always_serves(cluster)
    skip_to(cluster, START - 70)
    cluster.edit(engine={"image": image})
    cluster.run(900)
    assert (cluster.status.current_revision == cluster.requested) == (image == "v2")
    assert len(cluster.pods("decode", cluster.status.current_revision, ready=True)) == 4


def test_a_window_that_opens_while_a_canary_is_held_is_filled():
    cluster = night_before(rollout={"canary": {"manual": True}})
    cluster.edit(engine={"image": "v2"})
    cluster.run(300)
    skip_to(cluster, START - 55)
    cluster.run(55)
    assert cluster.status.rollout and len(cluster.pods("decode", ready=True)) >= 4


def test_a_rollout_within_a_window_keeps_the_floor():
    cluster = night_before()
    skip_to(cluster, START)
    cluster.run(60)
    never_dips(cluster, decode=4)
    cluster.edit(engine={"image": "v2"})
    assert len(cluster.ready().pods("decode", cluster.requested, ready=True)) == 4


def test_editing_schedules_restarts_no_worker():
    cluster = night_before(decode={"autoscaling": {"maxReplicas": 8}})
    revision, pods = cluster.requested, uids(cluster)
    for schedules in ([DAY], [DAY | {"timeZone": "Asia/Tokyo"}, DAY], []):
        cluster.edit(decode=pool(*schedules))
        assert cluster.ready().requested == revision and pods <= uids(cluster)


@pytest.mark.parametrize(
    ("typo", "field"),
    [({"end": "0 18 30 2 *"}, ".end"), ({"timeZone": "Europe//Paris"}, ""), ({"timeZone": "America/Newly_Made"}, "")],
)
def test_a_typo_stalls_but_keeps_the_open_window_the_autoscaler_and_rollouts(typo, field):
    """The API server has zones of its own, and takes a doubled slash."""
    cluster = night_before()
    cluster.advise(decode=1)
    skip_to(cluster, START)
    cluster.edit(decode=pool(DAY | typo))
    stalled = cluster.stalled()
    assert stalled.reason == "InvalidSpec" and f"spec.decode.autoscaling.schedules[0]{field}: " in stalled.message
    assert [skip_to(cluster, now)["decode"] for now in (END - 60, END - 1, END)] == [4, 4, 1]
    cluster.advise(decode=3)
    assert skip_to(cluster, END + 60) == {"decode": 3}
    cluster.edit(engine={"image": "v2"})
    cluster.until(lambda: cluster.status.current_revision == cluster.requested)


async def test_the_real_policy_rests_on_the_floor_and_leaves_it_after_its_cooldown(monkeypatch):
    cluster, passes = night_before(), []
    prober = Prober(None, None, lambda: cluster.now, lambda: passes.append(cluster.now))

    async def idle(targets, now):
        pools = {"decode": PoolSample(len(cluster.pods("decode", ready=True)), 0, 0, 0, 0, "DCGM", 0)}
        return Sample(now, pools, in_flight=0, requests_per_second=0)

    monkeypatch.setattr(prober._collector, "sample", idle)
    skip_to(cluster, END - 900)
    sizes = []
    while cluster.now < END + 300:
        result = plan(cluster.snapshot())
        prober.follow(result.snapshot, result.decisions, cluster.status)
        prober.stop()
        await prober._sample()
        cluster.recommendations = prober.results().recommendations
        cluster.run(5)
        sizes.append((cluster.status.pools["decode"].desired_replicas, cluster.now))
    (high, _), (low, left) = ((size, next(run)[1]) for size, run in groupby(sizes, lambda each: each[0]))
    assert (high, low) == (4, 1) and END + 50 <= left <= END + 70
    assert not [at for at in passes if END - 800 < at < END], "resting on a floor takes no pass"
