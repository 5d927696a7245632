import asyncio
import io
import json

import aiohttp
import pytest
from aiohttp import web

from tandem.activator import server
from tandem.activator.buffer import Limits, RequestBuffer
from tandem.activator.routers import Routers
from tandem.dataplane.demand import held
from tandem.dataplane.http import url
from tests.unit.dataplane.pods import address, drop, in_turn, until

MODEL = "org/m"
CHAT = "/v1/chat/completions"


async def echo(request):
    return web.Response(body=await request.read(), headers={"X-Request-Id": "7"})


class Rig:
    """An activator in front of one router, which can route once `awake` is set."""

    def __init__(self, pods, http):
        self.pods, self.http, self.ip = pods, http, address()
        self.awake, self.answer, self.now, self.listings, self.api_down = False, echo, 0, 0, False
        self.stop = asyncio.Event()

    async def start(self, drain=30, wait=30, adapters=(), **limits):
        self.router = await self.pods.start(8000, self._route)
        routers = Routers(self.http, MODEL, self._list, period=0.01)
        buffer = RequestBuffer(Limits(wait=wait, **limits), lambda: self.now)
        self.serving = asyncio.create_task(
            server.serve(self.ip, MODEL, self.http, buffer, routers, self.stop, drain, adapters)
        )
        await until(lambda: self.get("/health"))

    async def _list(self):
        self.listings += 1
        if self.api_down:
            raise ConnectionError("the API server is down")
        return [address(), self.router.ip]

    async def _route(self, request):
        if request.method == "POST":
            return await self.answer(request)
        return web.json_response({"namespaces": {"q": {"ready": self.awake}}}, status=200 if self.awake else 503)

    def get(self, path):
        return self.http.get(url(self.ip, 8000, path))

    def post(self, path=CHAT, data=None, headers=None, **body):
        data = json.dumps({"model": MODEL} | body) if data is None else data
        return asyncio.ensure_future(self.http.session.post(url(self.ip, 8000, path), data=data, headers=headers))

    async def holds(self, count):
        async def check():
            return await held(self.http, self.ip) == count

        await until(check)


@pytest.fixture
async def rig(pods, http):
    made = Rig(pods, http)
    yield made
    made.serving.cancel()
    await asyncio.wait([made.serving])


async def assert_told_to_retry(response):
    assert (response.status, response.headers["Retry-After"]) == (503, "10")
    assert (await response.json())["error"]["code"] == "model_starting"


async def test_requests_are_held_until_a_router_can_route_and_then_answered(rig):
    await rig.start()
    headers = {"Authorization": "Bearer k", "Connection": "X-Hop", "X-Hop": "1"}
    calls = [rig.post(f"{CHAT}?a=%2F", headers=headers, number=number) for number in range(40)]
    await rig.holds(40)
    assert not any(call.done() for call in calls)
    rig.awake = True
    for number, response in enumerate(await asyncio.gather(*calls)):
        assert json.loads(await response.read()) == {"model": MODEL, "number": number}
        assert (response.headers["Connection"], response.headers["X-Request-Id"]) == ("close", "7")
    await rig.holds(0)
    sent = [request for request in rig.router.requests if request.method == "POST"]
    assert len(sent) == 40
    assert (sent[0].query["a"], sent[0].headers["Authorization"], "X-Hop" in sent[0].headers) == (
        "/",
        "Bearer k",
        False,
    )


async def test_an_adapter_is_listed_and_a_request_for_it_is_held(rig):
    await rig.start(adapters=["org/sql"])
    assert [card["id"] for card in (await rig.get("/v1/models")).json()["data"]] == [MODEL, "org/sql"]
    assert (await rig.get("/v1/models/org/sql/ready")).json()["ready"]
    asked = rig.post(model="org/sql")
    await rig.holds(1)
    rig.awake = True
    assert (await asked).status == 200


async def test_what_is_not_inference_is_answered_on_the_spot_and_wakes_nothing(rig):
    await rig.start()
    fine = ["/health", "/live", "/metrics", "/v1/models", f"/v1/models/{MODEL}", "/v1/models/org%2Fm/ready"]
    assert {(await rig.get(path)).status for path in fine} == {200}
    assert (await rig.get("/v1/models")).json()["data"][0]["id"] == MODEL
    assert [(await rig.get(path)).status for path in ("/junk", "/demand", "/v1/models/x", CHAT)] == [404, 404, 404, 405]
    refused = await asyncio.gather(rig.post("/junk"), rig.post(model="other"), rig.post(data="{"), rig.post(data="[]"))
    assert [response.status for response in refused] == [404, 404, 400, 400]
    for response in refused:
        assert response.headers["Connection"] == "close"
        assert (await response.json())["error"]["message"]
    assert (await held(rig.http, rig.ip), rig.listings, rig.router.requests) == (0, 0, [])


@pytest.fixture
async def streaming(rig):
    """A response that has sent one event, and what the router is to do next."""
    orders, ended = asyncio.Queue(), asyncio.Event()

    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        try:
            await response.write(b"data: 1\n")
            if await orders.get() == "die":
                return await drop(request)
            await response.write(b"data: 2\n")
            return response
        finally:
            ended.set()

    await rig.start()
    rig.awake, rig.answer = True, answer
    response = await rig.post()
    assert await response.content.readline() == b"data: 1\n"
    yield response, orders.put_nowait, ended
    response.close()


async def test_a_stream_is_passed_on_unbuffered_and_outlives_the_signal_to_stop(rig, streaming):
    response, order, _ = streaming
    rig.stop.set()

    async def closed():
        return await rig.get("/health") is None

    await until(closed)
    assert await held(rig.http, rig.ip) == 1
    order("finish")
    assert await response.content.read() == b"data: 2\n"
    await rig.serving


async def test_a_stream_that_the_router_cuts_does_not_look_whole(streaming):
    response, order, _ = streaming
    order("die")
    with pytest.raises(aiohttp.ClientPayloadError):
        await response.content.read()


async def test_a_client_that_leaves_stops_its_generation(rig, streaming):
    response, _, ended = streaming
    response.close()
    await asyncio.wait_for(ended.wait(), 30)
    await rig.holds(0)


async def test_a_client_that_gave_up_is_demand_for_a_while_but_nobody_looks_for_routers(rig):
    await rig.start(requests=1)
    call = rig.post()
    await rig.holds(1)
    call.cancel()

    async def place_is_free():
        return (await rig.post(data="{")).status == 400

    await until(place_is_free)
    listings = rig.listings
    rig.now = 29
    assert await held(rig.http, rig.ip) == 1
    rig.now = 31
    assert (await held(rig.http, rig.ip), rig.listings) == (0, listings)


async def test_past_the_wait_a_client_is_told_to_retry_and_its_demand_stands_until_one_is_served(rig):
    await rig.start(wait=0.05)
    await assert_told_to_retry(await rig.post())
    assert await held(rig.http, rig.ip) == 1
    rig.awake = True

    async def served():
        return (await rig.post()).status == 200

    await until(served)
    await rig.holds(0)


@pytest.mark.parametrize("limits", [{"requests": 1}, {"body_bytes": 1500}, {"total_bytes": 2500}])
async def test_past_a_limit_a_client_is_told_to_retry_and_those_held_are_kept(rig, limits):
    await rig.start(**limits)
    first = rig.post(prompt="x" * 1000)
    await rig.holds(1)
    await assert_told_to_retry(await rig.post(prompt="x" * 2000))
    rig.awake = True
    assert (await first).status == 200
    await rig.holds(0)
    assert (await rig.post(prompt="x" * 1400)).status == 200


async def test_a_large_body_arrives_whole(rig):
    await rig.start()
    rig.awake = True

    async def measure(request):
        return web.Response(text=str(len(await request.content.read())))

    rig.answer = measure
    assert await (await rig.post(data=io.BytesIO(b"x" * 5_000_000))).text() == "5000000"


async def test_a_body_that_never_arrives_is_refused_and_is_no_demand(rig):
    async def stalled():
        yield b"{"
        await asyncio.Event().wait()

    await rig.start(upload=0.05)
    assert (await rig.post(data=stalled())).status == 400
    assert await held(rig.http, rig.ip) == 0


def refuse(status):
    async def reply(request):
        return web.Response(status=status)

    return reply


async def test_a_router_that_is_not_quite_ready_is_tried_again(rig):
    await rig.start()
    rig.awake, rig.answer = True, in_turn(refuse(404), drop, refuse(503), echo)
    assert (await rig.post()).status == 200


@pytest.mark.parametrize(("answer", "status"), [(refuse(400), 400), (refuse(404), 404), (drop, 503)])
async def test_a_lasting_refusal_reaches_the_client(rig, answer, status):
    await rig.start()
    rig.awake, rig.answer = True, answer
    assert (await rig.post()).status == status


async def test_a_held_request_outlasts_an_api_outage(rig):
    await rig.start()
    rig.awake = rig.api_down = True
    call = rig.post()

    async def asked_again():
        return rig.listings > 1

    await until(asked_again)
    rig.api_down = False
    assert (await call).status == 200


async def test_whoever_still_waits_when_the_drain_ends_is_told_to_retry(rig):
    await rig.start(drain=0.05)
    call = rig.post()
    await rig.holds(1)
    rig.stop.set()
    await assert_told_to_retry(await call)
    await rig.serving
