"""The scenarios of `stress.py`, all at once. Each waits no longer than the manual promises."""

from concurrent.futures import ThreadPoolExecutor
from statistics import median

import pytest

from tests.integration import stress


@pytest.fixture(scope="module")
def seen(sandbox, request):
    """Only what the selected tests name is run."""
    if not sandbox.operator.running:
        sandbox.release_lease()
        sandbox.operator.start()
    ours = [item for item in request.session.items if item.module is request.module]
    names = {item.callspec.params["scenario"] for item in ours}
    with ThreadPoolExecutor(len(names)) as pool:
        yield {name: pool.submit(stress.run, sandbox, name, stress.SCENARIOS[name]) for name in names}


@pytest.fixture
def outcome(seen, scenario):
    return seen[scenario].result()


@pytest.mark.parametrize("scenario", ["frozen-decode", "dead-node"])
def test_a_worker_that_falls_silent_is_replaced_and_its_streams_move_and_finish(outcome):
    assert [(reply.ok, reply.tokens) for reply in outcome.replies] == [(True, stress.TOKENS)] * 6, outcome.replies
    assert outcome.moved


@pytest.mark.parametrize("scenario", ["frozen-router"])
def test_a_frozen_router_leaves_the_service_and_is_then_restarted(outcome):
    assert outcome.out_of_routing < outcome.replaced


def assert_shed(replies, held):
    served = [took for reply, took in replies if reply.ok]
    refused = [took for reply, took in replies if reply.status == 429]
    assert len(served) + len(refused) == len(replies), [reply for reply, _ in replies if not reply.ok]
    assert held <= len(served) < len(refused)
    assert max(refused) < max(served), "a refusal must not wait for its turn"
    return len(refused)


@pytest.mark.parametrize("scenario", ["overload"])
def test_what_decode_cannot_hold_gets_429_and_makes_the_pool_grow(outcome):
    replies, counted = outcome
    assert assert_shed(replies, held=2 + 4) == counted


@pytest.mark.parametrize("scenario", ["order"])
def test_on_two_routers_short_prompts_overtake_long_ones_and_starve_none(outcome):
    overtaking, starving, *_ = outcome
    assert all(reply.ok for reply, _ in (*overtaking, *starving))
    long, short = ([took for _, took in part] for part in (overtaking[:8], overtaking[8:]))
    assert max(short) < sorted(long)[-3]
    assert starving[0][1] < median(took for _, took in starving[1:])


@pytest.mark.parametrize("scenario", ["order"])
def test_a_limit_added_later_refuses_the_excess_and_restarts_no_worker(outcome):
    *_, limited, same_workers = outcome
    assert_shed(limited, held=4)
    assert same_workers
