from statistics import fmean

import pytest

from tandem.simulate import traces
from tandem.simulate.traffic import Mix, generate


def test_a_seed_fixes_the_traffic():
    first, again, other = (generate(Mix(1000, 100), 5, 60, seed) for seed in (1, 1, 2))
    assert first == again != other


def test_rates_and_lengths_have_the_means_asked_for():
    requests = generate(Mix(3000, 200, 50, spread=0.8), lambda second: 40 * (second >= 100), 300, 1)
    assert 100_000 <= requests[0].millisecond < requests[-1].millisecond < 300_000
    assert len(requests) == pytest.approx(8000, rel=0.03)
    assert fmean(request.input_length for request in requests) == pytest.approx(3000, rel=0.03)
    assert fmean(request.output_length for request in requests) == pytest.approx(200, rel=0.03)


def test_prompts_share_their_prefix_and_nothing_after_it(tmp_path):
    traces.write(generate(Mix(30_000, 500, 80, prefixes=3), 2, 60, 1), tmp_path / "trace")
    blocks = [tuple(request.hash_ids) for request in traces.read(tmp_path / "trace")]
    assert len({each[:47] for each in blocks}) == 3
    assert len({each[47] for each in blocks}) == len(blocks)


@pytest.mark.parametrize("mix", [Mix(4000, 4000, 100, context=4096), Mix(1, 9000, context=4096)], ids=str)
def test_no_request_is_empty_or_longer_than_the_context(mix):
    for request in generate(mix, 10, 30, 1):
        assert 0 < request.output_length < request.input_length + request.output_length <= 4096
