"""From pods' replies to the figures that explain slowness, directly and through an API server's proxy."""

import asyncio
import json
from contextlib import aclosing

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tandem.cli import pod_proxy
from tandem.cli.kube import Kube
from tandem.dataplane.workers import Worker
from tandem.plan import figures
from tests.unit.dataplane.pods import drop, hang
from tests.unit.dataplane.test_collector import router_text, sampler, vllm


def router(requests):
    ended = 'dynamo_frontend_requests_total{{model="{}",status="error",error_type="{}"}} {}\n'
    kinds = (("m", "internal"), ("m", "overload"), ("m", "validation"), ("m", "cancelled"), ("unknown_model", "x"))
    routed = "".join(
        f'dynamo_component_router_input_sequence_tokens_sum{{phase="{phase}"}} {1000 * requests}\n'
        f'dynamo_component_router_kv_selected_cached_prefix_tokens_total{{phase="{phase}"}} {cached * requests}\n'
        for phase, cached in (("prefill", 750), ("decode", 0))
    )
    return router_text(requests) + routed + "".join(ended.format(*kind, requests / 10) for kind in kinds)


async def test_only_the_deployments_own_failures_and_the_first_routing_count(pods, http):
    sample, pod = sampler(http), await pods.start(8000, router(1000))
    await sample([pod], now=0)
    pod.reply = router(1050)
    seen = figures.of([await sample([pod], now=5)], "vllm")
    assert (seen.requests_per_second, seen.failed_per_second, seen.refused_per_second) == (10, 1, 1)
    assert (seen.cache_hits, seen.router_delay_seconds) == (0.75, None)


@pytest.mark.parametrize("reply", [drop, router(10), router(float("nan"))], ids=["silent", "restarted", "garbled"])
async def test_without_one_router_rates_are_missing_and_means_are_the_others(pods, http, reply):
    sample, (a, b) = sampler(http), [await pods.start(8000, router(1000)) for _ in range(2)]
    await sample([a, b], now=0)
    a.reply, b.reply = router(1050), reply
    seen = figures.of([await sample([a, b], now=5)], "vllm")
    assert (seen.requests_per_second, seen.failed_per_second, seen.cache_hits) == (None, None, 0.75)


@pytest.mark.parametrize(
    ("engine", "name", "each"),
    [
        ("vllm", "vllm:nixl_xfer_time_seconds", 0.25),
        ("sglang", "sglang:kv_transfer_latency_ms", 250),
        ("trtllm", "trtllm_kv_transfer_latency_seconds", 0.25),
    ],
)
async def test_each_engines_transfer_time_is_read_from_its_first_transfer(pods, http, engine, name, each):
    sample, pod = sampler(http), await pods.start(9090, vllm(1))
    first = await sample(workers=[pod.worker(engine=engine)], now=0)
    pod.reply += f"{name}_sum {4 * each}\n{name}_count 4\n"
    second = await sample(workers=[pod.worker(engine=engine)], now=5)
    assert figures.of([first], engine).transfer_seconds is None
    assert figures.of([first, second], engine).transfer_seconds == pytest.approx(0.25)


async def test_hundreds_of_pods_are_read_through_the_api_server_though_some_hang(tmp_path, monkeypatch):
    monkeypatch.setattr(pod_proxy, "TIMEOUT", 2)
    monkeypatch.setattr(pod_proxy, "_ROUND", 60)
    odd = {"w0": hang, "w1": drop, "w2": lambda _: asyncio.sleep(0, web.Response(status=503))}

    async def proxy(request):
        name = request.path.removeprefix("/api/v1/namespaces/ns/pods/").removesuffix(":9090/proxy/metrics")
        assert request.headers["Authorization"] == "Bearer secret"
        return await odd[name](request) if name in odd else web.Response(text=vllm(3, 1, 0.5))

    app = web.Application()
    app.router.add_get("/{path:.*}", proxy)
    server = TestServer(app, host="127.0.0.1")
    await server.start_server(shutdown_timeout=0.01)
    parts = {
        "cluster": {"server": f"http://127.0.0.1:{server.port}"},
        "user": {"token": "secret"},
        "context": {"cluster": "it", "user": "it"},
    }
    config = {f"{part}s": [{"name": "it", part: value}] for part, value in parts.items()}
    (tmp_path / "config").write_text(json.dumps(config | {"current-context": "it"}))
    workers = [Worker(f"w{n}", f"fd00::{n + 1:x}", "node", "decode", "", True, True, "vllm") for n in range(300)]
    async with server, aclosing(pod_proxy.PodProxy(Kube(str(tmp_path / "config"), None))) as http:
        http.pods = {worker.ip: ("ns", worker.pod) for worker in workers}
        seen = figures.of([await sampler(http)(workers=workers)], "vllm").pool("decode")
    assert (seen.ready, seen.in_flight, seen.waiting, seen.kv_utilization) == (300, 900, 300, 0.5)
    assert not seen.replicas.keys() & odd.keys() and 3 <= seen.silent < 75 and http.requests == 300
