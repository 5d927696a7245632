from statistics import fmean

import pytest

from tandem.api.revision import Layout
from tandem.api.spec import Slo, Spec
from tandem.simulate import traffic
from tandem.simulate.errors import SimulationError
from tandem.simulate.job import Timings
from tandem.simulate.setup import Setup
from tandem.simulate.traces import Request
from tandem.tune import sample, screen
from tests.unit.tune.model import MODEL, SPEC


@pytest.mark.parametrize(("seconds", "prompt"), [(60, 1000), (3600, 1000), (7200, 30_000)])
def test_the_search_sees_at_most_half_of_a_trace_and_a_like_load(seconds, prompt):
    made = traffic.generate(traffic.Mix(prompt, 100), lambda second: 1 + 4 * second / seconds, seconds, 3)
    requests = [request._replace(hash_ids=[number]) for number, request in enumerate(made)]
    split = sample.of_trace(requests)
    seen = {request.hash_ids[0] for request in split.seen}
    assert seen == {request.hash_ids[0] for request in requests if not split.is_unseen(request.millisecond)}
    assert 0 < len(seen) < 0.55 * len(requests)
    assert split.seen == sorted(split.seen)
    assert 1000 * len(seen) / split.seen[-1].millisecond == pytest.approx(3, rel=0.15)


@pytest.mark.parametrize("requests", [[Request(at * 1000, 5, 5) for at in range(9)], [Request(0, 5, 5)] * 100])
def test_a_trace_that_cannot_be_split_is_refused(requests):
    with pytest.raises(SimulationError, match="too short to hold a part back"):
        sample.of_trace(requests)


def test_a_workload_is_searched_on_other_requests_than_simulate_makes():
    asked = {"inputTokens": 8000, "outputTokens": 200, "sharedPrefixPercentage": 50, "requestsPerSecond": 4}
    spec, setup = Spec.model_validate(SPEC | {"workload": asked}), Setup(None, MODEL, 120)
    split = sample.of_workload(setup, spec)
    assert split.whole == setup.made_up(spec)
    assert [each[1:3] for each in split.seen[:5]] != [each[1:3] for each in split.whole[:5]]
    assert all(split.is_unseen(request.millisecond) for request in split.whole)
    assert fmean(request.input_length for request in split.seen) == pytest.approx(8000, rel=0.02)
    assert split.workload == pytest.approx(asked, rel=0.12)


def test_a_layout_is_rated_by_the_largest_batch_that_fits_its_cache_and_the_slo():
    shape = screen.shape_of([Request(at * 100, 900, 100) for at in range(1, 101)])

    def rated(kv_tokens=10**6, itl="30ms", *, reads=False):
        timings = Timings(prompts=[0.1] * 10, steps={1: 0.01, 10: 0.02, 100: 0.05}, kv_tokens=kv_tokens)
        rating = screen.rate(Layout(), timings, shape, Slo(itl=itl), reads=reads, writes=True)
        return rating.in_time and round(rating.replicas, 2)

    assert [rated(), rated(itl="50ms"), rated(9000), rated(itl="5ms")] == [2, 0.5, 10, False]
    assert [rated(reads=True), rated(itl="25ms", reads=True)] == [3, 11]
