from math import inf

import pytest

from tandem.tune.levers import LOSSLESS, LOSSY
from tests.unit.tune.model import Model, tuned

FIXED = {"parallelism": {"tensor": 2}, "replicas": 1}


def gains(verdict):
    return [(gain.levers, gain.gpus_before, gain.gpus_after) for gain in verdict.gains]


@pytest.mark.parametrize(("prefill", "decode"), [(2, 2), (16, 8), (7, 31), (90, 3)])
def test_counts_are_the_fewest_that_hold_and_take_few_replays(tmp_path, prefill, decode):
    model = Model({"prefill": prefill, "decode": decode})
    verdict, spec = tuned(tmp_path, model, [], prefill=FIXED, decode=FIXED)
    assert prefill <= 2 * spec.prefill.replicas <= 1.1 * prefill + 1
    assert decode <= 2 * spec.decode.replicas <= 1.1 * decode + 1
    assert verdict.gains == []
    assert len(model.jobs) < 30


def test_each_lever_is_credited_with_its_gain_and_useless_ones_are_left_out(tmp_path):
    verdict, spec = tuned(tmp_path, Model(gains={"queue-order": 0.75, ("decode", 1): 0.5}))
    assert gains(verdict) == [(["queue-order"], 24, 20), (["layout"], 20, 16)]
    assert (spec.router.queue.order, spec.decode.parallelism.tensor) == ("ShortestFirst", 1)
    assert (spec.router.cache_credit, spec.kv_cache.offload, spec.prefill.max_batch_tokens) == (None, None, None)


def test_small_gains_add_up_to_a_replica(tmp_path):
    model = Model(gains={"cache-credit": 0.93, "offload": 0.93})
    verdict, spec = tuned(tmp_path, model, ["cache-credit", "batch-size", "offload"])
    assert gains(verdict) == [(["cache-credit", "offload"], 24, 22)]
    assert spec.kv_cache.offload.cpu_memory == "256Gi"


def test_a_gain_that_frees_no_replica_is_not_written(tmp_path):
    _, spec = tuned(tmp_path, Model(gains={"fp8-kv": 0.97}), ["fp8-kv"])
    assert spec.kv_cache.dtype is None


@pytest.mark.parametrize("allowed", [(), *([lever] for lever in LOSSY)])
def test_it_quantizes_only_when_allowed(tmp_path, allowed):
    model = Model(gains=dict.fromkeys(LOSSY, 0.5))
    _, spec = tuned(tmp_path, model, [*LOSSLESS, *allowed])
    assert (spec.kv_cache.dtype == "fp8", spec.model.quantization == "fp8") == tuple(each in allowed for each in LOSSY)
    assert allowed or not any(job.spec.kv_cache.dtype or job.spec.model.quantization for job in model.jobs)


def test_the_mode_changes_in_either_direction(tmp_path):
    verdict, spec = tuned(tmp_path, Model({"prefill": 4, "decode": 4, "aggregated": 4}))
    assert not spec.disaggregated
    assert gains(verdict) == [(["mode"], 8, 4)]
    decode = {"parallelism": {"tensor": 2}, "podTemplate": {"spec": {"nodeSelector": {"pool": "a"}}}}
    _, spec = tuned(tmp_path, Model({"prefill": 2, "decode": 2, "aggregated": 12}), prefill=None, decode=decode)
    assert spec.prefill.pod_template == decode["podTemplate"]


@pytest.mark.parametrize("follows", ["disaggregated", "aggregated"])
def test_of_two_modes_of_about_one_size_the_one_that_autoscales_better_wins(tmp_path, follows):
    def autoscaled(job):
        return 0.7 if job.spec.disaggregated == (follows == "disaggregated") else 1, 0

    model = Model(needs={"prefill": 16, "decode": 8, "aggregated": 22}, autoscaled=autoscaled)
    verdict, spec = tuned(tmp_path, model)
    assert spec.disaggregated == (follows == "disaggregated")
    assert verdict.fixed.candidate.layouts == verdict.winner.candidate.layouts


def test_a_late_first_token_rejects_a_result_even_if_only_the_whole_trace_shows_it(tmp_path):
    def worst_wait(job):
        return 121 if job.trace.endswith("whole.jsonl") and job.spec.prefill.bounds[1] <= 6 else 1

    verdict, _ = tuned(tmp_path, Model(gains={"queue-order": 0.75}, worst_wait=worst_wait), ["queue-order"])
    assert verdict.fixed.candidate.replicas["prefill"] == 7
    assert "a first token later than 120 s" in [result.objection for result in verdict.results]


def test_a_fleet_that_fails_on_unseen_traffic_grows(tmp_path):
    verdict, _ = tuned(tmp_path, Model(misses_late=True), [])
    assert verdict.results[0].outcome.attainment > 95
    assert verdict.results[0].objection == "under 95% on unseen traffic"
    assert verdict.winner.unseen_attainment >= 95
    assert gains(verdict) == [([], 24, 28)]


def test_a_near_miss_wins_where_the_sample_was_harder_than_the_whole(tmp_path):
    verdict, _ = tuned(tmp_path, Model({"prefill": 14.5, "decode": 2}, whole_needs=0.9), [])
    assert (verdict.baseline.gpus, verdict.fixed.candidate.gpus) == (18, 16)


@pytest.mark.parametrize(
    ("autoscaled", "bounds"),
    [
        (lambda job: (1.01, 0), (1, 40)),
        (lambda job: (1, 10 * (job.spec.prefill.bounds[0] < 8)), (8, 40)),
        (lambda job: (1.2 if job.spec.prefill.bounds[1] > 8 else 0.8, 0), (1, 8)),
        (lambda job: (1.2, 0), (8, 8)),
    ],
)
def test_bounds_are_as_wide_as_cost_and_slo_allow(tmp_path, autoscaled, bounds):
    _, spec = tuned(tmp_path, Model(autoscaled=autoscaled), [])
    assert spec.prefill.bounds == bounds


def test_a_lever_that_the_simulator_or_the_users_flags_refuse_is_passed_over(tmp_path):
    model = Model(gains={"fp8-kv": 0.5, "batch-size": 0.5}, refuses=lambda job: job.spec.kv_cache.dtype)
    engine = {"extraArgs": ["--max-num-batched-tokens", "4096"]}
    verdict, _ = tuned(tmp_path, model, ["fp8-kv", "batch-size"], engine=engine)
    assert verdict.fixed.candidate.gpus == 24


def test_an_slo_out_of_reach_ends_the_search(tmp_path):
    model = Model(dict.fromkeys(("prefill", "decode", "aggregated"), inf))
    assert tuned(tmp_path, model)[0].winner is None
    assert len(model.jobs) < 40


def test_nothing_wins_over_the_budget(tmp_path):
    model = Model(autoscaled=lambda job: (0.5, 50))
    verdict, _ = tuned(tmp_path, model, [], gpu={"type": "h200", "budget": 20})
    assert (verdict.winner, verdict.fixed.candidate.gpus) == (None, 24)
