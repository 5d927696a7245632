"""What a rollout does with the verdicts on live traffic, and with a promotion."""

import pytest

from tandem.api import keys
from tandem.api.traffic import Latency, LiveTraffic, Outcomes, Replies
from tandem.plan import hold
from tests.unit.plan.rolling import always_serves, never_dips, serving, uids

PAIR = {"prefill": 1, "decode": 1}
CLEAN = Outcomes(requests=1000, ended=1000)
FAILING = {"after": Outcomes(requests=50, ended=50, failed=40), "due": 40, "worst_failed": (5, 5)}


def see(cluster, finished=100, **evidence):
    known = {"time": cluster.now, "before": CLEAN, "new": Replies(finished=finished)}
    cluster.traffic = LiveTraffic(**known | evidence)


def slow(score):
    return Latency(score=score, new=0.18, old=0.006)


def held(replicas=4, **rollout):
    """A canary that has taken traffic, but too little."""
    cluster = serving(replicas, replicas, rollout=rollout)
    always_serves(cluster)
    see(cluster, 3)
    cluster.edit(engine={"image": "v2"})
    cluster.until(lambda: cluster.status.rollout.admitted_time).run(30)
    return cluster


def test_with_traffic_the_first_pair_is_held_until_it_has_finished_enough():
    cluster = held(progressDeadline="1m")
    cluster.run(400)
    ready, available = cluster.condition("Ready"), cluster.condition("Available")
    assert (ready.status, ready.reason) == ("False", "Canary") and "30 live requests: 3 so far" in ready.message
    assert available.message == f"revisions {cluster.status.current_revision} and {cluster.requested} can answer"
    assert cluster.asked(cluster.requested) == PAIR and not cluster.holds("Stalled")
    see(cluster, 500, first_reply=cluster.now - 2)
    cluster.run(30)
    assert cluster.asked(cluster.requested) == PAIR, "two seconds say nothing of latency"
    see(cluster, hold.ENOUGH)
    assert cluster.ready().status.current_revision == cluster.requested


def test_thin_traffic_holds_it_for_no_longer_than_the_limit():
    cluster = held()
    cluster.until(lambda: cluster.holds("Ready"), seconds=hold.LONGEST + 300)


def test_a_restarted_operator_does_not_take_its_own_silence_for_idleness():
    cluster = held()
    see(cluster, 3, quiet=True)
    cluster.status = cluster.status.model_copy(
        update={"rollout": cluster.status.rollout.model_copy(update={"traffic": cluster.traffic})}
    )
    cluster.traffic = None
    cluster.run(60)
    assert cluster.asked(cluster.requested) == PAIR and cluster.status.rollout.traffic.new.finished == 3


@pytest.mark.parametrize("doubted", [False, True])
def test_a_pause_does_not_run_out_the_hold_or_a_doubt(doubted):
    cluster = held()
    evidence = {"finished": 100, "itl": slow(2)} if doubted else {"finished": 3}
    see(cluster, **evidence)
    cluster.run(15)
    cluster.edit(paused=True)
    cluster.traffic = None
    cluster.run(2 * hold.LONGEST)
    cluster.edit(paused=False)
    cluster.run(5)
    see(cluster, **evidence)
    cluster.run(hold.LONGEST - 30)
    assert cluster.asked(cluster.requested) == PAIR
    cluster.until(lambda: cluster.holds("Ready"), seconds=300)


def test_counts_reach_the_status_only_now_and_then_and_only_if_they_changed():
    cluster = held(canary={"manual": True})
    before = cluster.writes
    for finished in [*range(10, 22), *[21] * 12]:
        see(cluster, finished)
        cluster.run(5)
    assert 5 <= cluster.writes - before <= 7


def test_a_failure_in_the_hold_costs_no_old_pod_and_gives_the_numbers():
    cluster = held()
    old = uids(cluster, cluster.status.current_revision)
    see(cluster, **FAILING)
    stalled = cluster.stalled()
    assert stalled.reason == "CanaryFailed" and "40 of 50 (80.0%) live requests failed" in stalled.message
    assert "0 of 1,000" in stalled.message
    cluster.until(lambda: uids(cluster) == old)


def test_a_revision_that_answers_nothing_fails_when_the_hold_runs_out():
    cluster = held()
    see(cluster, 0, due=200, old=Replies(finished=800))
    assert "answered none of about 200" in cluster.stalled().message


def in_a_wave(**rollout):
    cluster = held(8, **rollout)
    old = cluster.status.current_revision
    see(cluster)
    return cluster.until(lambda: cluster.asked(old)["decode"] <= 5), old


def test_a_revision_found_slow_in_a_wave_serves_until_the_old_one_is_back():
    cluster, old = in_a_wave()
    never_dips(cluster, prefill=8, decode=8)
    see(cluster, itl=slow(4))
    stalled = cluster.stalled()
    assert stalled.reason == "Regressed" and "180 ms, against 6 ms" in stalled.message
    cluster.until(lambda: not cluster.pods(revision=cluster.requested))
    assert cluster.asked(old) == {"prefill": 8, "decode": 8}


def regressed(**rollout):
    """A revision is being rolled back from a wave, and a third has just been asked for."""
    cluster, old = in_a_wave(**rollout)
    see(cluster, itl=slow(4))
    cluster.stalled()
    failed = cluster.requested
    see(cluster)
    cluster.edit(engine={"image": "v3"})
    return cluster, old, failed


def test_the_next_revision_waits_for_a_rollback_and_is_compared_with_the_last_good_one():
    cluster, old, failed = regressed()
    never_dips(cluster, prefill=8, decode=8)
    cluster.run(5)
    assert f"waits for the rollback of {failed}" in cluster.condition("Ready").message
    cluster.until(lambda: cluster.status.rollout.admitted_time)
    assert failed not in cluster.routable() and cluster.asked(old) == {"prefill": 8, "decode": 8}
    assert cluster.ready().status.current_revision == cluster.requested


def test_a_rollback_that_cannot_finish_does_not_keep_the_repair_out():
    cluster, _, _ = regressed(progressDeadline="5m")
    cluster.load = 1e9
    cluster.run(280)
    assert not cluster.asked(cluster.requested)
    cluster.run(40)
    assert cluster.asked(cluster.requested)


@pytest.mark.parametrize(("evidence", "retried"), [({"itl": slow(4)}, True), (FAILING, False)])
def test_an_slo_retries_a_revision_that_was_too_slow_and_no_other(evidence, retried):
    cluster = held()
    see(cluster, **evidence)
    cluster.stalled()
    see(cluster)
    cluster.run(100)
    assert cluster.holds("Stalled")
    cluster.edit(slo={"itl": "200ms"})
    cluster.run(400)
    assert cluster.holds("Ready") == retried


def test_one_that_fails_most_requests_in_a_wave_leaves_routing_at_once():
    cluster, old = in_a_wave()
    see(cluster, **FAILING)
    cluster.run(5)
    assert cluster.condition("Stalled").reason == "CanaryFailed" and cluster.routable() == {old}


@pytest.mark.parametrize("settled", [True, False])
def test_a_doubt_pauses_the_waves_until_it_is_settled_or_too_old(settled):
    cluster, old = in_a_wave(progressDeadline="1m")
    see(cluster, itl=slow(2))
    kept = cluster.asked(old)
    cluster.run(400)
    assert cluster.asked(old) == kept and "doubt: its median time between tokens" in cluster.condition("Ready").message
    if settled:
        see(cluster)
    cluster.until(lambda: cluster.holds("Ready"), seconds=150 if settled else hold.LONGEST)
    assert any("left a doubt" in event.message for event in cluster.events) != settled


def test_a_revision_with_another_served_name_has_no_traffic_to_wait_for():
    cluster = serving()
    see(cluster, 0)
    cluster.edit(model={"servedName": "other"})
    cluster.until(lambda: cluster.holds("Ready"), seconds=200)


def test_a_manual_canary_waits_past_every_limit_and_growth_goes_to_the_old_revision():
    cluster = held(canary={"manual": True}, progressDeadline="1m")
    see(cluster, quiet=True)
    cluster.edit(decode={"replicas": 6})
    cluster.run(2 * hold.LONGEST)
    ready = cluster.condition("Ready")
    assert ready.reason == "AwaitingPromotion" and "tandem promote chat" in ready.message
    assert cluster.asked(cluster.requested) == PAIR and cluster.asked(cluster.status.current_revision)["decode"] == 6


@pytest.mark.parametrize("canary", [{"manual": True}, {"duration": "10h"}, {}])
@pytest.mark.parametrize("value", [hold.promotion, lambda record: record.revision])
def test_a_promotion_ends_any_hold(canary, value):
    cluster = held(canary=canary)
    cluster.annotate(keys.PROMOTE_ANNOTATION, value(cluster.status.rollout))
    cluster.until(lambda: cluster.holds("Ready"), seconds=200)


def test_turning_manual_off_lets_it_go_with_the_evidence_that_it_has():
    cluster = held(canary={"manual": True})
    see(cluster)
    admitted = cluster.status.rollout.admitted_time
    cluster.edit(rollout={"canary": {"manual": False}})
    cluster.run(5)
    assert cluster.status.rollout.admitted_time == admitted and cluster.status.rollout.hold_passed_time


def test_a_promotion_overrides_no_doubt_and_does_not_carry_over_to_a_retry():
    cluster = held(canary={"manual": True})
    see(cluster, itl=slow(2))
    cluster.annotate(keys.PROMOTE_ANNOTATION, hold.promotion(cluster.status.rollout))
    cluster.run(60)
    assert cluster.asked(cluster.requested) == PAIR
    see(cluster, itl=slow(4))
    cluster.stalled()
    see(cluster)
    cluster.annotate(keys.RETRY_ANNOTATION, "1")
    cluster.run(200)
    assert cluster.condition("Ready").reason == "AwaitingPromotion"


def test_a_first_pair_that_goes_down_in_a_long_hold_gets_a_whole_deadline():
    cluster = held(canary={"manual": True}, progressDeadline="2m")
    cluster.run(1000)
    cluster.load = 1e9
    cluster.crash_pod(cluster.pods("decode", cluster.requested)[0].name)
    cluster.run(100)
    assert not cluster.holds("Stalled")
    assert cluster.stalled().reason == "ProgressDeadlineExceeded"
