"""The canary's image, and what is read from encoders."""

import pytest

from tandem.dataplane import canary, live_traffic
from tests.unit.dataplane.test_canary import status, stream
from tests.unit.dataplane.test_collector import IN_FLIGHT, router_text, sampler


def encoder(requests, in_flight=0):
    return f'{IN_FLIGHT} {in_flight}\ndynamo_component_requests_total{{dynamo_endpoint="generate"}} {requests}\n'


@pytest.fixture
def probe(pods, http):
    async def of(on_image, image):
        async def reply(request):
            content = (await request.json())["messages"][0]["content"]
            if isinstance(content, str):
                return await stream()(request)
            of.shown.append(content[0]["image_url"]["url"])
            return await on_image(request)

        router = await pods.start(8000, reply)
        return await canary.probe(http, router.ip, "org/m", (), disaggregated=False, image=image)

    of.shown = []
    return of


async def test_a_new_image_is_sent_only_to_a_revision_that_takes_images(probe):
    for image in (None, "Tried", "Required"):
        verdict = await probe(stream(), image)
        assert (verdict.passed, verdict.warning) == (True, None)
    assert len(set(probe.shown)) == 2


@pytest.mark.parametrize("broken", [status(400), status(500), stream(["!"] * 64, "length")])
async def test_a_failed_image_fails_the_canary_if_images_were_asked_for_and_else_warns(probe, broken):
    required, tried = await probe(broken, "Required"), await probe(broken, "Tried")
    assert not required.passed and "with an image" in required.message
    assert tried.passed and "with an image" in tried.warning


async def test_encoders_report_their_own_rate_and_queue(pods, http):
    sample, router = sampler(http), await pods.start(8000, router_text())
    encoders = [await pods.start(9090, encoder(100)) for _ in range(2)]
    workers = [each.worker("encode") for each in encoders]

    async def read(now, *replies):
        for each, reply in zip(encoders, replies, strict=True):
            each.reply = reply
        return (await sample([router], workers, now)).pools["encode"]

    assert (await read(0, encoder(100), encoder(100))).requests_per_second is None
    busy = await read(5, encoder(110, 4), encoder(105))
    assert (busy.requests_per_second, busy.queue_depth, busy.gpu_utilization) == (3, 3, 0.5)
    assert (await read(10, encoder(2), encoder(105))).requests_per_second is None  # One has restarted.
    assert (await read(15, encoder(2), encoder(105))).requests_per_second == 0


async def test_the_gate_on_live_traffic_does_not_count_an_encoder_as_prefill(pods, http):
    worker = (await pods.start(9090, encoder(5))).worker("encode")
    reading = await live_traffic.read(http, live_traffic.Pods({}, [worker], []), 0)
    assert (reading.new.prefill, reading.new.decode) == ({}, {})
