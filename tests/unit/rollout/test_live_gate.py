"""The statistics of the gate on live traffic: on a seeded queueing model, and on single readings."""

import math
from dataclasses import replace

import pytest

from benchmarks.gates import model
from tandem.api.spec import Slo, Spec
from tandem.api.traffic import Latency, LiveTraffic, Outcomes, Replies, Split
from tandem.plan.hold import has_enough
from tandem.rollout.live.judge import Rate, evidence, judge
from tandem.rollout.live.readings import Reading, RouterCounts, RouterReading, Side, WorkerCounts, WorkerReading
from tandem.rollout.live.tally import QUIET, Tally

SEEDS = range(4)
CAUGHT = {
    "Fails every request": ("failed", 50),
    "Fails 20%": ("failed", 100),
    "Fails 5%": ("failed", 400),
    "Refuses every request": ("refused", 50),
    "Loops on 10%": ("loop", 300),
    "Decode 3 times slower": ("between tokens", 400),
    "Decode twice as slow, past `slo`": ("spec.slo.itl is 25ms", 600),
    "A batch limit of 2": ("first token", 700),
}


def spec(**canary):
    return Spec.model_validate({"model": {"name": "org/model"}, "decode": {}, "rollout": {"canary": canary}})


@pytest.mark.parametrize("title", model.HEALTHY)
def test_a_healthy_revision_is_let_go_and_never_rolled_back(title):
    outcomes = [model.run(model.HEALTHY[title], seed) for seed in SEEDS]
    assert [outcome.proof for outcome in outcomes if outcome.proof] == []
    assert all(outcome.hold for outcome in outcomes)


@pytest.mark.parametrize("title", CAUGHT)
def test_a_bad_revision_is_caught_for_its_own_fault(title):
    said, most = CAUGHT[title]
    for seed in SEEDS:
        outcome = model.run(model.BAD[title], seed)
        assert outcome.proof and said in outcome.proof.message and outcome.requests <= most, (seed, outcome)


@pytest.mark.parametrize("title", ["Fails 20%", "Decode 3 times slower"])
def test_evidence_adds_up_across_restarts_that_no_single_run_would_outlast(title):
    assert model.run(model.BAD[title], 0, restarts=lambda second: second % 12 == 0).proof


def test_the_same_slowness_is_caught_once_no_cold_cache_explains_it():
    cold = model.Case({"hit": 0.0}, model.Build(hit=0.95, prefill=0.5), burst=1)
    slow = model.Case({"prefill": 10.0}, cold.old, burst=1)
    assert model.run(cold, 0).proof is None and "first token" in model.run(slow, 0).proof.message


def test_evidence_is_half_the_g_statistic_and_one_sided():
    by_hand = 10 * math.log(2) + 90 * math.log(0.9 / 0.95) + 100 * math.log(1 / 0.95)
    assert evidence(Rate(10, 100), Rate(0, 100)) == pytest.approx(by_hand)
    assert evidence(Rate(0, 100), Rate(10, 100)) == evidence(Rate(5, 10), Rate(0, 0)) == 0


FAILING = LiveTraffic(
    before=Outcomes(requests=5000, ended=5000),
    after=Outcomes(requests=1000, ended=1000, failed=50),
    due=500,
    worst_failed=(4, 3),
)


@pytest.mark.parametrize(("allowed", "fails"), [(0, True), (1, True), (5, True), (10, False), (100, False)])
def test_max_error_percentage_is_of_the_new_revisions_own_requests(allowed, fails):
    finding = judge(FAILING, spec(maxErrorPercentage=allowed))
    assert bool(finding and finding.proven) == fails
    assert not fails or ("50 of 1,000 (5.0%)" in finding.message and "about 10% of its share" in finding.message)


def test_one_accident_is_a_doubt_and_no_proof_even_among_the_usual_errors():
    failed = [at // 4 + 32 * (at > 20) for at in range(41)]
    readings = (reading(at, RouterCounts(25 * at, 25 * at, failed[at])) for at in range(41))
    usual = LiveTraffic(before=Outcomes(requests=5000, ended=5000, failed=50))
    assert not judge(tallied(*readings, stored=usual), spec()).proven


@pytest.mark.parametrize(("readings", "proven"), [(10, False), (40, True)])
def test_lasting_refusals_are_proof_where_a_queue_in_the_router_hides_who_took_the_requests(readings, proven):
    counts = (RouterCounts(20 * at, 20 * at, invalid=10 * at) for at in range(readings))
    queued = (
        replace(reading(at, each), routers={"router": RouterReading(each, 50, 9)}) for at, each in enumerate(counts)
    )
    traffic = tallied(*queued, stored=LiveTraffic(before=FAILING.before))
    assert not traffic.split.due and judge(traffic, spec()).proven == proven


def test_an_earlier_incident_does_not_excuse_the_new_revision():
    incident = Outcomes(requests=10_000, ended=10_000, failed=3000)
    assert judge(FAILING.model_copy(update={"earlier": incident}), spec()).proven


@pytest.mark.parametrize(("requests", "proven"), [(200, False), (450, True), (3600, True)])
def test_a_short_clean_past_does_not_keep_lasting_failures_a_doubt(requests, proven):
    after = Outcomes(requests=requests, ended=requests, failed=0.065 * requests)
    past = Outcomes(requests=74, ended=74)
    traffic = LiveTraffic(earlier=past, after=after, due=requests / 3, worst_failed=(2, 2))
    assert judge(traffic, spec()).proven == proven


def test_the_usual_errors_are_no_proof_against_a_past_that_was_too_short_to_show_them():
    after = Outcomes(requests=5000, ended=5000, failed=150)
    traffic = LiveTraffic(earlier=Outcomes(requests=74, ended=74), after=after, due=5000 / 3, worst_failed=(2, 2))
    assert not judge(traffic, spec()).proven


@pytest.mark.parametrize(("new", "old", "proven"), [(375, 1000, True), (458, 917, False)])
def test_requests_that_are_missing_from_the_new_revision_need_no_long_past(new, old, proven):
    after, split = Outcomes(requests=1500, ended=1500, refused=125), Split(new=new, old=old, due=(new + old) / 3)
    finding = judge(LiveTraffic(before=Outcomes(requests=11, ended=11), after=after, due=500, split=split), spec())
    assert bool(finding and finding.proven) == proven


def test_loops_are_compared_only_when_both_revisions_count_them():
    looping = LiveTraffic(new=Replies(finished=100, guarded=100, looped=40), old=Replies(finished=200))
    assert judge(looping, spec()) is None
    assert judge(looping.model_copy(update={"old": Replies(finished=200, guarded=200)}), spec()).proven


def reading(at, counts, *, old_answers=True, new_batch=4):
    done = WorkerCounts(finished=5 * at)
    new, old = (WorkerReading(frozenset([n]), done, batch, batch) for n, batch in ((1, new_batch), (2, 4)))
    routers = {"router": counts and RouterReading(counts)}
    return Reading(at, routers, Side(decode={"new": new}), Side(decode={"old": old if old_answers else None}))


def tallied(*readings, stored=None):
    tally = Tally(stored)
    return [tally.add(each, "Live", Slo()) for each in readings][-1]


def test_errors_while_an_old_worker_is_silent_are_not_the_new_revisions():
    counts = [RouterCounts(requests=10 * at, failed=5 * at) for at in range(6)]
    assert tallied(*(reading(at, counts[at]) for at in range(6))).after.failed == 25
    assert tallied(*(reading(at, counts[at], old_answers=at != 1) for at in range(6))).after.failed == 0


def test_an_old_worker_that_stays_silent_is_an_excuse_for_only_so_long():
    readings = [reading(at, RouterCounts(10 * at, 10 * at, 5 * at), old_answers=False) for at in range(90)]
    clean = LiveTraffic(before=FAILING.before)
    assert not has_enough(tallied(*readings[:50], stored=clean))
    assert judge(tallied(*readings, stored=clean), spec()).proven


def alone(failing):
    """A minute in which the old revision has no workers."""
    counts = (RouterCounts(10 * at, 10 * at, failing * at) for at in range(60))
    return (replace(reading(at, each), old=Side()) for at, each in enumerate(counts))


DOUBTED = LiveTraffic(
    before=FAILING.before,
    after=Outcomes(requests=200, ended=200, failed=3),
    due=50,
    worst_failed=(2, 1),
    old=Replies(finished=150),
)


def test_a_doubt_is_still_settled_after_the_last_old_worker_has_left():
    assert not judge(DOUBTED, spec()).proven
    assert judge(tallied(*alone(failing=9), stored=DOUBTED), spec()).proven
    assert judge(tallied(*alone(failing=0), stored=DOUBTED), spec()) is None


def test_a_doubt_about_latency_goes_with_the_last_old_worker():
    slow = LiveTraffic(itl=Latency(score=2, new=0.05, old=0.01), old=DOUBTED.old)
    assert judge(slow, spec()) and judge(tallied(*alone(failing=0), stored=slow), spec()) is None


def test_a_revision_that_never_served_beside_the_old_one_is_not_judged():
    assert judge(tallied(*alone(failing=9), stored=LiveTraffic(before=FAILING.before)), spec()) is None


def test_routers_that_cannot_be_read_leave_a_doubt_and_never_enough():
    traffic = tallied(*(reading(at, None) for at in range(30)))
    assert not has_enough(traffic) and "145 of its 145 live requests" in judge(traffic, spec()).message


@pytest.mark.parametrize(("batch", "counted"), [(4, 0), (1, 5)])
def test_shed_requests_count_only_against_a_revision_that_had_room(batch, counted):
    counts = RouterCounts(), RouterCounts(requests=10, shed=5)
    assert tallied(*(reading(at, counts[at], new_batch=batch) for at in (0, 1))).after.refused == counted


def test_a_router_that_restarts_or_misses_a_reading_is_not_counted_twice():
    counts = [RouterCounts(100), RouterCounts(110), None, RouterCounts(130), RouterCounts(2), RouterCounts(12)]
    assert tallied(*(reading(at, each) for at, each in enumerate(counts))).after.requests == 40


def test_only_a_deployment_that_was_seen_to_be_idle_is_idle():
    still, busier = RouterCounts(100), RouterCounts(101)
    assert tallied(reading(0, still), reading(1, still)).quiet
    assert not tallied(reading(0, still), reading(1, None)).quiet
    assert not tallied(reading(0, still), reading(1, still), stored=FAILING).quiet
    assert not tallied(reading(0, still), reading(1, busier), reading(QUIET, busier)).quiet
    assert tallied(reading(0, still), reading(1, busier), reading(1 + QUIET, busier)).quiet
