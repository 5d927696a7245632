"""The gate's readings, from what a real router and mockers exported after nine requests.

Six were answered, prefill failed one, the router refused one, and one client left.
"""

import pytest

from tandem.dataplane.live_traffic import Pods, read
from tandem.rollout.live.readings import WorkerCounts
from tests.unit.dataplane.pods import captured, drop

ROUTER, PREFILL, DECODE = (captured(f"{part}-after-errors") for part in ("router", "prefill", "decode"))


async def look(pods, http, router=ROUTER, decode=DECODE):
    front, first, second = [await pods.start(*each) for each in ((8000, router), (9090, PREFILL), (9090, decode))]
    reading = await read(http, Pods({"router": front.ip}, [first.worker("prefill"), second.worker()], []), 0)
    return reading.routers["router"], reading.new.prefill[first.ip], reading.new.decode[second.ip]


async def test_errors_are_told_apart_and_latencies_find_their_workers(pods, http):
    router, prefill, decode = await look(pods, http)
    assert router.counts[:5] == (9, 9, 1, 1, 0)
    assert router.counts.cache_miss == pytest.approx(1 - 5440 / 6817)
    assert {worker for worker, _ in router.ttft} == prefill.ids and {worker for worker, _ in router.itl} == decode.ids
    assert decode.counts == WorkerCounts(answered=7, finished=7, abandoned=1)


async def test_requests_for_another_model_are_nobodys_errors(pods, http):
    stray = 'dynamo_frontend_requests_total{error_type="not_found",model="unknown_model",status="error"} 50\n'
    router, *_ = await look(pods, http, router=ROUTER + stray)
    assert (router.counts.ended, router.counts.failed) == (9, 1)


@pytest.mark.parametrize(
    "spoil", [lambda text: text.replace("} 1\n", "} NaN\n"), lambda text: "<html>", lambda text: drop]
)
async def test_a_garbled_pod_counts_as_silent(pods, http, spoil):
    router, _, decode = await look(pods, http, spoil(ROUTER), spoil(DECODE))
    assert router is None and decode is None
