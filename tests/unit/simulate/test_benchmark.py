"""The benchmarks' own logic: rivals must be searched fairly, and a miss must be reported as one."""

import pytest

from benchmarks.autoscaling import rivals
from benchmarks.autoscaling.cases import TRACES
from benchmarks.autoscaling.report import report
from benchmarks.autoscaling.results import Results, Run
from benchmarks.autoscaling.scenarios import FIRST, SECOND, UNSEEN
from benchmarks.tune import report as tune_report
from benchmarks.tune.tuned import FP8, LOSSLESS, Tuned, as_planned

CASE = TRACES[-1]


def run(policy, hours, attainment, *, setting=(), worst=9, itl=0.01, case=CASE):
    return Run(case.name, policy, setting, hours, attainment, 100 - attainment, itl, 5, worst)


@pytest.mark.parametrize("first", [(1, 1), (9, 1), (2, 8), (12, 12)])
def test_the_search_finds_the_smallest_fixed_size_from_any_start(first):
    def fixed(setting):
        prefill, decode = setting
        late = 10 * (max(5 - prefill, 0) + max(3 - decode, 0))
        return run("static", prefill + decode, 99 - late, setting=setting, itl=1 if decode < 3 else 0.01)

    assert rivals.search(CASE, [rivals.REPLICAS] * 2, first, fixed).setting == (5, 3)


def test_the_hpa_is_searched_as_far_as_the_highest_targets_that_hold():
    def hpa(targets):
        return run("hpa", 200 - sum(targets), 96 if targets[0] <= 80 and targets[1] <= 60 else 90, setting=targets)

    ladders = list(rivals.TARGETS.values())
    assert rivals.search(CASE, ladders, rivals.first_targets(CASE, (5, 2)), hpa).setting == (80, 60)


@pytest.mark.parametrize(
    ("ours", "worst", "met"),
    [((10, 95), 9, True), ((10.2, 99), 9, False), ((5, 94.9), 9, False), ((5, 99), 121, False)],
)
def test_too_little_attainment_too_long_a_wait_or_too_much_cost_is_a_miss(tmp_path, ours, worst, met):
    results = Results(tmp_path / "results")
    for each in run("tandem", *ours, worst=worst), run("static", 10, 96, setting=(5, 1)), run("planner", 2, 30):
        results.add(each)
    assert report(Results(tmp_path / "results"), [CASE]) == met


@pytest.mark.parametrize(("hours", "met"), [(6.4, True), (6.6, False)])
def test_tune_is_compared_with_the_cheapest_policy_on_the_planned_layout(tmp_path, hours, met):
    results, planned = Results(tmp_path / "results"), as_planned(CASE, (5, 1))
    assert planned.parallelism["decode"]["tensor"] == 2
    results.add(run("static", 9, 96, setting=(5, 1)))
    results.add(run("static", 20, 96, case=planned))
    results.add(run("tandem", 10, 96, case=planned))
    best = Tuned(CASE.name, FP8, 60, run("tune", hours, 96), 96, CASE.parallelism, {"kvCache.dtype": "fp8"}, (3, 1))
    assert best.for_rivals(CASE).spec().kv_cache.dtype == "fp8"
    assert tune_report.report(results, {(CASE.name, FP8): best, (CASE.name, LOSSLESS): best}, [CASE]) == met


@pytest.mark.parametrize("cases", [FIRST, SECOND, UNSEEN], ids=["first", "second", "unseen"])
def test_each_set_of_scenarios_spans_the_models_start_ups_and_modes(cases):
    assert len({case.name for case in cases}) == 20
    assert len({case.model for case in cases}) == 3
    assert {case.startup for case in cases} == {5, 30, 120, 300, 600}
    assert {case.spec().disaggregated for case in cases} == {bool(case.restart_at) for case in cases} == {True, False}
