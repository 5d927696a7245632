"""The real proxy and its rendered configuration, on loopback before stand-in routers. No cluster is needed."""

import asyncio
import contextlib
import json
import os
import signal
import ssl
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tandem.endpoint import nginx
from tandem.endpoint.table import SLEEPING, UNAVAILABLE
from tandem.sandbox import pki
from tandem.sandbox.runner.projections import publish
from tests.proxy_rig import NOT_READY, TOO_LONG, Proxy, Router, replace_file

CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"


def question(text="Hello", model="m", **more):
    return {"model": model, "messages": [{"role": "user", "content": text}], **more}


class Rig:
    def __init__(self, stack, http, folder):
        self.stack, self.http, self.folder = stack, http, folder

    async def start(self, *routers, down=(), tls=False, **spec):
        for router in routers:
            if router not in down:
                await self.stack.enter_async_context(router.serving())
        self.proxy = Proxy(self.folder, tls=tls)
        self.proxy.configure(routers, **spec)
        self.stack.enter_context(self.proxy)
        return self.proxy

    async def send(self, body=None, key=None, path=CHAT, method="POST", headers=None, **options):
        headers = {**({"Authorization": f"Bearer {key}"} if key else {}), **(headers or {})}
        if method == "POST" and "data" not in options:
            options["json"] = body or question()
        return await self.http.request(method, self.proxy.url + path, headers=headers, **options)

    async def ask(self, *args, **options):
        """The status, and the body, which must be JSON and say so."""
        async with await self.send(*args, **options) as response:
            return response.status, await response.json()

    async def by(self, *args, **options):
        status, body = await self.ask(*args, **options)
        return body["by"] if status == 200 else status

    async def stream(self, key=None, **options):
        response = await self.send(question(stream=True), key, **options)
        assert await response.content.readuntil(b"\n\n") == b"data: first\n\n"
        return response

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.proxy.system("/metrics").text)
        samples = [each for family in families for each in family.samples if each.name == f"tandem_endpoint_{name}"]
        return sum(each.value for each in samples if labels.items() <= each.labels.items())


@pytest.fixture
async def rig():
    # Not tmp_path, which may be too long for a socket.
    with tempfile.TemporaryDirectory() as folder:
        async with contextlib.AsyncExitStack() as stack:
            http = await stack.enter_async_context(aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=60)))
            yield (rig := Rig(stack, http, Path(folder)))
        assert "js exception" not in (log := rig.proxy.log.read_text()) and "secret" not in log, log


async def eventually(check, wanted):
    async with asyncio.timeout(30):
        while (await found if asyncio.iscoroutine(found := check()) else found) != wanted:
            await asyncio.sleep(0.05)


async def test_the_model_is_read_from_the_json_and_all_are_listed(rig):
    odd = 'org/é"$x\\{y}'
    a = Router("a", models=("m", "sql"))
    await rig.start(a, Router("b", models=(odd,)), Router("c", models=("off",), weight=0))

    assert [await rig.by(question(model=name)) for name in ("m", "sql", odd, "off", "nope")] == [*"aab", 404, 404]
    decoy = {"metadata": {"model": odd}, **question(json.dumps({"model": odd}))}
    assert await rig.by(decoy) == "a"
    written = b'{"messages": [{"content": "x"}], "seed": 9007199254740993,\n "mod\\u0065l": "\\u006d"}'
    assert await rig.by(data=written) == "a"
    assert a.seen[-1][2] == written
    for bad in (b"", b"{", b"[]", b"null", b'{"model": 1}', b"[" * 5000):
        assert (await rig.ask(data=bad))[1]["error"]["code"] == "invalid_json"

    _, listed = await rig.ask(path="/v1/models", method="GET")
    assert [card["id"] for card in listed["data"]] == ["m", odd, "sql"]
    assert (await rig.ask(path="/v1/models/sql", method="GET"))[1]["id"] == "sql"
    assert (await rig.ask(path="/v1/models/m/ready", method="GET"))[0] == 404
    assert rig.metric("requests_total", model=odd, deployment="b", code="200") == 1
    assert rig.metric("requests_total", model="nope") == 0


@pytest.mark.parametrize("path", [CHAT, MESSAGES])
async def test_a_request_gets_the_shortest_context_that_holds_prompt_and_reply(rig, path):
    routers = [Router("long", 1000), Router("short", 10), Router("twin", 10, weight=1), Router("middle", 100)]
    await rig.start(*routers)

    async def by(prompt, reply):
        return await rig.by(question("x" * prompt, max_tokens=reply), path=path)

    assert await by(5, 5) in ("short", "twin")
    assert [await by(*sizes) for sizes in ((6, 5), (1, 99), (96, 5), (1, 500))] == ["middle"] * 2 + ["long"] * 2
    status, body = await rig.ask(question("x" * 1001), path=path)
    assert (status, body.get("details", TOO_LONG["details"])) == (400, TOO_LONG["details"])
    assert len(routers[1].seen) + len(routers[2].seen) == 4
    assert not list((rig.folder / "state/answers").iterdir())


async def test_an_image_skips_a_variant_that_takes_none_and_its_bytes_are_no_tokens(rig):
    routers = [Router("text", 10, ("m", "sql")), Router("short", 100, images=True), Router("long", images=True)]
    await rig.start(*routers)
    data = "A" * 2**22
    block = {"type": "image", "source": {"type": "base64", "data": data}}
    for part in ({"type": "image_url", "image_url": {"url": data}}, block, {"type": "tool_result", "content": [block]}):
        assert await rig.by(question([part])) == "short"
    assert await rig.by(question([{"type": "text", "text": "image"}, None])) == "text"
    assert await rig.by(question([block], "sql")) == "text"  # Its router is the one to refuse.


async def test_a_tenant_cannot_name_an_entry_of_the_media_cache(rig):
    router = Router("r")
    proxy = await rig.start(router, keys={"a": "secret"})
    image = {"type": "image_url", "image_url": {"url": "data:"}}
    named = [image | {"uuid": "1"}, {"type": "image_url", "uuid": "1"}, image | {"image_url": {"uuid": "1"}}]
    for part in named:
        status, body = await rig.ask(question([part]), "secret")
        assert (status, body["error"]["code"]) == (400, "forbidden_field")
    assert not router.seen
    assert await rig.by(question([image | {"uuid": None}, {"type": "text", "uuid": "1"}]), "secret") == "r"
    proxy.configure([router])
    await eventually(lambda: rig.by(question(named)), "r")


async def test_a_reply_length_that_is_no_number_is_left_to_the_router(rig):
    await rig.start(Router("short", 10, answer=(400, {"message": "not a number"})), Router("long"))
    for length in ("500", [500], {"valueOf": 1, "toString": 1}):
        assert await rig.ask(question(max_tokens=length)) == (400, {"message": "not a number"})


async def test_an_upload_that_fails_leaves_no_place_taken(rig):
    await rig.start(Router("r"), keys={"a": "secret"}, tenants={"a": {"maxConcurrent": 1}})
    for ending in (b"", b"not a size\r\n", b"4000000\r\n"):
        _, writer = await asyncio.open_connection("127.0.0.1", rig.proxy.layout.api_port)
        writer.write(
            f"POST {CHAT} HTTP/1.1\r\nHost: api\r\nX-Api-Key: secret\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
        )
        await eventually(lambda: rig.metric("running_requests"), 1)
        writer.write(ending)
        writer.close()
        await eventually(lambda: rig.metric("running_requests"), 0)
    assert await rig.by(key="secret") == "r"


async def test_with_more_contexts_than_attempts_the_last_attempt_is_the_longest(rig):
    proxy = await rig.start(*(Router(f"c{size}", size) for size in range(10, 80, 10)))
    Path(proxy.layout.state, "leaving").touch()  # It takes one more redirect.
    assert [await rig.by(question("x" * size)) for size in (25, 35, 70, 71)] == ["c30", "c70", "c70", 400]


async def test_equal_contexts_split_by_weight_and_a_new_weight_cuts_no_stream(rig):
    a, b = Router("a", weight=90), Router("b", weight=10)
    proxy = await rig.start(a, b)
    counts = Counter([await rig.by() for _ in range(600)])
    assert 20 <= counts["b"] <= 110 and counts["a"] + counts["b"] == 600  # Over five deviations each way.

    stream = await rig.stream()
    a.weight = 0
    proxy.configure([a, b])

    async def twenty():
        return {await rig.by() for _ in range(20)}

    await eventually(twenty, {"b"})
    a.finish.set(), b.finish.set()
    assert await stream.read() == b"data: [DONE]\n\n"


@pytest.mark.parametrize(
    "fault",
    [{"state": UNAVAILABLE}, {"answer": (503, NOT_READY)}, {"answer": (404, {"message": "Model not found"})}, {}],
)
async def test_an_unavailable_deployment_is_passed_over(rig, fault):
    broken = Router("broken", 10, **fault)
    await rig.start(broken, Router("long", 2**21), down=[] if fault else [broken])
    assert [await rig.by(question("x" * size)) for size in (1, 2**20)] == ["long"] * 2


async def test_a_request_that_only_an_unavailable_deployment_could_hold_is_told_to_retry(rig):
    await rig.start(Router("short", 10), Router("long", state=UNAVAILABLE))
    assert await rig.by() == "short"
    response = await rig.send(question("x" * 50))
    assert (response.status, response.headers["Retry-After"]) == (503, "5")


@pytest.mark.parametrize(
    ("answer", "status"),
    [((0, None), 502), *(((code, {"message": "from the worker"}), code) for code in (400, 429, 500, 503, 529))],
)
async def test_what_a_worker_may_have_begun_is_not_sent_again(rig, answer, status):
    first, second = Router("first", 10, answer=answer), Router("second", state=SLEEPING)
    await rig.start(first, second)
    response = await rig.send()
    assert (response.status, len(first.seen), len(second.seen)) == (status, 1, 0)
    body = await response.json()
    assert body == answer[1] if answer[0] else body["error"]["code"] == "bad_gateway"
    assert ("Retry-After" in response.headers) == (status in (429, 503, 529))


@pytest.mark.parametrize("variants", [1, 2])
async def test_a_stream_that_breaks_does_not_pass_for_whole_and_is_not_sent_again(rig, variants):
    routers = [Router("short", 100, breaks=True), Router("long")][:variants]
    await rig.start(*routers)
    stream = await rig.stream()
    routers[0].finish.set()
    with pytest.raises(aiohttp.ClientPayloadError):
        await stream.read()
    assert sum(len(router.seen) for router in routers) == 1


async def test_a_sleeping_deployment_gets_only_its_own_requests(rig):
    short, long = Router("short", 100, state=SLEEPING), Router("long", 10_000)
    await rig.start(short, long)
    await rig.ask(path="/v1/models", method="GET")
    assert await rig.by(path=f"{MESSAGES}/count_tokens") == "long"
    assert await rig.by(question("word " * 101)) == await rig.by(question(max_tokens=100)) == "long"
    assert await rig.by(question(prompt=list(range(101)))) == "long"
    assert not short.seen
    assert await rig.by(question("a" + " " * 90 + "b", max_tokens=8)) == "short"


@pytest.mark.parametrize("variants", [1, 2])
async def test_a_stream_is_not_buffered_and_a_hang_up_reaches_the_router_and_frees_the_place(rig, variants):
    routers = [Router("short", 100), Router("long")][:variants]
    await rig.start(*routers, keys={"a": "secret-a"}, tenants={"a": {"maxConcurrent": 1}})
    stream = await rig.stream("secret-a")
    assert await rig.by(key="secret-a") == 429
    stream.close()
    await eventually(lambda: routers[0].cancelled, 1)
    assert await rig.by(key="secret-a") == "short"


async def test_a_million_tokens_pass_and_a_body_over_the_limit_is_refused_unread(rig):
    short, long = Router("short", 32_768), Router("long", None)
    await rig.start(short, long)
    body = json.dumps(question("wörd, " * 1_000_000), ensure_ascii=False).encode()

    async def chunks():
        for start in range(0, len(body), 2**16):
            yield body[start : start + 2**16]

    assert await rig.by(data=chunks()) == await rig.by(question("x" * (nginx.BODY_MIB * 2**20 - 100))) == "long"
    assert long.seen[0][2] == body

    reader, writer = await asyncio.open_connection("127.0.0.1", rig.proxy.layout.api_port)
    writer.write(f"POST {MESSAGES} HTTP/1.1\r\nHost: api\r\nContent-Length: {2**25 + 1}\r\n\r\n".encode())
    head, answer = await reader.readuntil(b"\r\n\r\n"), json.loads(await reader.readuntil(b"}}"))
    writer.close()
    assert b" 413 " in head and answer["error"]["type"] == "request_too_large"
    assert f"{nginx.BODY_MIB} MiB" in answer["error"]["message"]


async def test_keys_work_as_both_clients_send_them_and_anything_unclear_is_refused(rig):
    router = Router("a")
    keys = {"a": "\ufeffsecret-a\r\nsecret-next\n", "gone": None, "empty": "\n", "x": "secret-2", "y": "secret-2"}
    await rig.start(router, keys=keys)
    assert await rig.by(key="secret-a") == await rig.by(headers={"x-api-key": "secret-next"}) == "a"
    for key in (None, " ", "secret", "SECRET-A", "secret-2", "undefined"):
        status, body = await rig.ask(key=key)
        assert (status, body["error"]["code"]) == (401, "invalid_api_key")
    assert (await rig.ask(path="/v1/models", method="GET"))[0] == 401
    _, body = await rig.ask(path=MESSAGES, headers={"x-api-key": ""})
    assert (body["type"], body["error"]["type"]) == ("error", "authentication_error")
    assert len(router.seen) == 2 and "secret" not in str(router.seen)
    assert not any(b"secret" in file.read_bytes() for file in (rig.folder / "state").rglob("*") if file.is_file())


async def test_a_key_that_is_a_folder_stops_one_tenant_and_a_fault_in_admission_lets_nobody_in(rig):
    router = Router("r")
    (rig.folder / "secrets/keys/odd").mkdir(parents=True)
    proxy = await rig.start(
        router, keys={"a": "secret"}, tenants={"a": {"keySecretRef": {"name": "keys", "key": "odd"}}}
    )
    assert await rig.by(key="secret") == 401
    proxy.configure([router], {"a": "secret"}, tenants={"a": {"requestsPerMinute": 1}})
    Path(proxy.layout.state, "due").rmdir()
    await eventually(lambda: rig.by(key="secret"), 500)
    assert not router.seen
    proxy.log.write_text("")


async def test_a_tenant_that_moves_to_a_secret_which_this_pod_lacks_keeps_its_key_for_a_while(rig):
    router = Router("r")
    proxy = await rig.start(router, keys={"a": "secret"})
    assert await rig.by(key="secret") == "r"
    router.models = ("renamed",)
    proxy.configure([router], {"a": "secret"}, tenants={"a": {"keySecretRef": {"name": "elsewhere"}}})
    await eventually(lambda: rig.by(question(model="renamed"), "secret"), "r")
    long_ago = [{"tenant": "a", "file": "keys/a", "seen": 0}]
    replace_file(Path(proxy.layout.state, "key-files"), json.dumps(long_ago))
    await eventually(lambda: rig.by(question(model="renamed"), "secret"), 401)


async def test_a_revoked_key_stops_working_and_its_stream_goes_on(rig):
    router = Router("a")
    proxy = await rig.start(router, keys={"a": "secret-old"})
    stream = await rig.stream("secret-old")
    proxy.set_key("a", "secret-new")
    await eventually(lambda: rig.by(key="secret-old"), 401)
    assert await rig.by(key="secret-new") == "a"
    router.finish.set()
    assert await stream.read() == b"data: [DONE]\n\n"


async def test_limits_are_each_tenants_own_and_are_divided_among_replicas(rig):
    router = Router("r")
    limits = {"few": {"maxConcurrent": 3}, "slow": {"requestsPerMinute": 2}}
    await rig.start(
        router, keys={name: f"secret-{name}" for name in ("few", "slow", "free")}, tenants=limits, replicas=2
    )
    streams = [await rig.stream("secret-few") for _ in range(2)]
    refused = await rig.send(key="secret-few")
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    assert (await refused.json())["error"]["code"] == "concurrency_limit_exceeded"
    assert rig.metric("running_requests", tenant="few") == 2

    assert await rig.by(key="secret-slow") == await rig.by(key="secret-free") == "r"
    refused = await rig.send(key="secret-slow", path=MESSAGES)
    assert (refused.status, (await refused.json())["error"]["type"]) == (429, "rate_limit_error")
    assert 30 < int(refused.headers["Retry-After"]) <= 60

    router.finish.set()
    await asyncio.gather(*(stream.read() for stream in streams))
    assert await rig.by(key="secret-few") == "r"
    assert [rig.metric("requests_total", tenant="few", code=code) for code in ("200", "429")] == [3, 1]
    for name in ("first_byte", "request_duration"):
        assert rig.metric(f"{name}_seconds_bucket", tenant="few", model="m", le="+Inf") == 3
    assert rig.metric("first_byte_seconds_sum", tenant="few") < rig.metric("request_duration_seconds_sum", tenant="few")


async def test_a_client_that_waits_as_long_as_it_is_told_gets_in(rig):
    await rig.start(Router("r"), keys={"a": "secret"}, tenants={"a": {"requestsPerMinute": 60}})
    answers = await asyncio.gather(*(rig.send(key="secret") for _ in range(60)))
    assert 10 <= sum(each.status == 200 for each in answers) < 30
    await asyncio.sleep(max(int(each.headers.get("Retry-After", 0)) for each in answers))
    assert await rig.by(key="secret") == "r"


async def test_a_crashed_worker_leaves_no_place_taken(rig):
    proxy = await rig.start(Router("r"), keys={"a": "secret"}, tenants={"a": {"maxConcurrent": 1}})
    stream = await rig.stream("secret")
    os.kill(int(Path(proxy.layout.state, "index").read_text().split()[0]), signal.SIGKILL)
    with pytest.raises(aiohttp.ClientPayloadError):
        await stream.read()
    assert await rig.by(key="secret") == "r"


@pytest.mark.parametrize("variants", [1, 2])
async def test_clients_cannot_choose_tenant_priority_or_worker(rig, variants):
    routers = [Router("short", 100), Router("long")][:variants]
    tenants = {"low": {"priority": "Low"}, "high": {"priority": "High"}}
    await rig.start(*routers, keys={"low": "secret-low", "high": "secret-high"}, tenants=tenants)
    names = """x-tenant-id x-dynamo-request-priority x-dynamo-request-strict-priority x-dynamo-worker-instance-id
        x-worker-instance-id x-prefill-instance-id x-dp-rank x-data-parallel-rank x-dynamo-meta-policy-class
        x-dynamo-session-id x-session-id tandem-request"""
    forged = dict.fromkeys(names.split(), "777777777777") | {"tandem-router": f"127.0.0.1:{routers[-1].port}"}
    for key in ("secret-low", "secret-high"):
        assert await rig.by(question(nvext={"extra_fields": ["timing"]}), key, f"{CHAT}?a=1", headers=forged) == "short"
    sent = [
        (path, *(headers.getall(name) for name in names.split()[:3]), "777777777777" in str(headers))
        for path, headers, _ in routers[0].seen
    ]
    assert sent == [(CHAT, ["api.low"], ["-1"], ["0"], False), (CHAT, ["api.high"], ["1"], ["2"], False)]

    fields = """backend_instance_id prefill_worker_id decode_worker_id dp_rank prefill_dp_rank agent_hints cache_salt
        routing_constraints router annotations metadata_upload one_that_comes_later"""
    for name in fields.split():
        status, body = await rig.ask(question(nvext={name: 0}), "secret-low")
        assert (status, body["error"]["code"]) == (400, "forbidden_field")
    assert len(routers[0].seen) == 2


async def test_only_the_apis_paths_pass_and_every_error_is_json(rig):
    router = Router("r")
    await rig.start(router)
    for path in ("/", "/health", "/metrics", "/busy_threshold", "/v1/loras", f"{CHAT}/", "/.error", "/.closing"):
        status, body = await rig.ask(path=path)
        assert status == 404 and body["error"]["message"], path
    assert (await rig.ask(method="GET"))[0] == (await rig.ask(method="TRACE"))[0] == 405
    assert (await rig.ask(headers={"Accept": "x" * 20_000}))[1]["error"]["code"] == "bad_request"
    for line in (b"POST /v1/../metrics HTTP/1.1", b"POST /v1/models/%2e%2e/%2e%2e/health HTTP/1.1", b"GET /% HTTP/1.1"):
        reader, writer = await asyncio.open_connection("127.0.0.1", rig.proxy.layout.api_port)
        writer.write(line + b"\r\nHost: api\r\nConnection: close\r\n\r\n")
        assert json.loads((await reader.read()).partition(b"\r\n\r\n")[2])["error"]["message"]
        writer.close()
    assert not router.seen


async def test_a_new_certificate_is_served_and_cuts_no_stream(rig):
    def install(name):
        pki.write_pki(folder := rig.folder / name, ["127.0.0.1"])
        for ending in ("crt", "key"):
            replace_file(rig.folder / f"tls/tls.{ending}", (folder / f"server.{ending}").read_text())
        return ssl.create_default_context(cafile=folder / "ca.crt")

    router = Router("r")
    proxy = await rig.start(router, tls=True)
    assert proxy.system("/ready").status_code == 503
    stream = await rig.stream(ssl=install("old"))
    assert proxy.system("/ready").status_code == 200
    assert await rig.by(ssl=install("new")) == "r"
    router.finish.set()
    assert await stream.read() == b"data: [DONE]\n\n"
    async with rig.http.post(proxy.url.replace("https", "http") + CHAT, json=question()) as plain:
        assert plain.status == 400 and "HTTPS" in (await plain.json())["error"]["message"]


async def test_no_handshake_gets_one_certificate_with_anothers_key(rig):
    pairs = []
    for name in "ab":
        pki.write_pki(folder := rig.folder / name, ["127.0.0.1"])
        pairs.append({f"tls.{end}": (folder / f"server.{end}").read_bytes() for end in ("crt", "key")})
    publish(rig.folder / "tls", pairs[1])
    await rig.start(Router("r"), tls=True)

    async def handshakes():
        return {await rig.by(ssl=False, headers={"Connection": "close"}) for _ in range(15)}

    clients = asyncio.gather(*(handshakes() for _ in range(10)))
    for number in range(10_000):
        if clients.done():
            break
        publish(rig.folder / "tls", pairs[number % 2])
        await asyncio.sleep(0.02)
    assert await clients == [{"r"}] * 10


async def test_a_leaving_proxy_waits_for_its_streams_and_sends_kept_alive_clients_away(rig):
    router = Router("r")
    proxy = await rig.start(router)
    stream = await rig.stream()
    with subprocess.Popen(nginx.drain_command(proxy.layout, quiet_seconds=1)) as drain:
        try:

            async def connection():
                async with await rig.send() as response:
                    return response.status, response.headers["Connection"]

            await eventually(connection, (200, "close"))
            await asyncio.sleep(1.5)
            assert drain.poll() is None
            router.finish.set()
            assert await stream.read() == b"data: [DONE]\n\n"
            await eventually(drain.poll, 0)
        finally:
            drain.kill()
