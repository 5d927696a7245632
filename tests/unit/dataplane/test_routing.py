import asyncio
import json
import subprocess
import sys
from urllib.parse import unquote

import pytest
from aiohttp import web

from tandem.dataplane.demand import held
from tandem.dataplane.http import MAX_BODY, url
from tandem.dataplane.routing import activating, routable, workers
from tandem.manifests import scripts
from tests.unit.dataplane.pods import address, drop


def readiness(name, namespaces, status=200):
    async def reply(request):
        asked = unquote(request.raw_path.removeprefix("/v1/models/")).removeprefix("/")
        if asked != f"{name}/ready":
            return web.json_response({"message": "Model not found"}, status=404)
        return web.json_response({"namespaces": namespaces}, status=status)

    return reply


@pytest.mark.parametrize("name", ["qwen", "Qwen/Qwen3-32B", "/models/qwen", 'a/../b%2F?c#"é}/'])
async def test_only_complete_revisions_are_routable_whatever_the_model_is_called(pods, http, name):
    router = await pods.start(8000, readiness(name, {"q-old": {"ready": True}, "q-new": {"ready": False}}))
    assert await routable(http, router.ip, name) == {"q-old"}


async def test_a_router_with_no_complete_revision_answers_with_none(pods, http):
    router = await pods.start(8000, readiness("qwen", {"q-new": {"ready": False}}, status=503))
    assert await routable(http, router.ip, "qwen") == frozenset()
    assert await routable(http, router.ip, "other") == frozenset()


@pytest.mark.parametrize("reply", ["<html>", "[]", '{"namespaces": 3}', b"\xff", drop])
async def test_a_garbled_reply_is_no_answer(pods, http, reply):
    assert await routable(http, (await pods.start(8000, reply)).ip, "qwen") is None
    assert await held(http, (await pods.start(8001, reply)).ip) is None


async def test_a_closed_port_and_a_huge_reply_are_no_answer(pods, http):
    router = await pods.start(8000, '{"namespaces": {}}' + " " * MAX_BODY)
    assert await routable(http, router.ip, "qwen") is None
    assert await routable(http, address(), "qwen") is None


async def test_neither_redirects_nor_proxies_are_followed(pods, http, monkeypatch):
    elsewhere = await pods.start(8000, '{"namespaces": {"q": {"ready": true}}}')
    monkeypatch.setenv("http_proxy", f"http://{elsewhere.ip}:8000")
    monkeypatch.setenv("no_proxy", "")

    async def redirect(request):
        return web.Response(status=307, headers={"Location": f"http://{elsewhere.ip}:8000/"})

    assert await routable(http, (await pods.start(8000, redirect)).ip, "qwen") is None
    assert not elsewhere.requests


def test_an_ipv6_pod_address_is_bracketed():
    made = url("fd00::7", 9090, "/metrics")
    assert (str(made), made.host, made.port) == ("http://[fd00::7]:9090/metrics", "fd00::7", 9090)


async def test_workers_are_counted_by_type_also_in_a_namespace_that_is_not_ready(pods, http):
    types = {"decode": {"workers": 2}, "encode": {"workers": 0}, "garbled": 3}
    router = await pods.start(8000, readiness("qwen", {"q-new": {"ready": False, "worker_types": types}}, status=503))
    assert await workers(http, router.ip, "qwen", "q-new") == {"decode": 2, "encode": 0}
    assert await workers(http, router.ip, "qwen", "q-old") == {}
    assert await workers(http, (await pods.start(8000, drop)).ip, "qwen", "q-new") is None


def starting(registered, asked=None):
    """A router that lists a pair, and has registered the workers with these ids."""
    pair = [("backend", 1), ("prefill", 2)]
    instances = [{"namespace": "q-new", "component": c, "endpoint": "generate", "instance_id": n} for c, n in pair]

    async def reply(request):
        if request.path != "/metrics":
            return web.Response(text=json.dumps({"data": ["qwen"], "instances": instances}))
        lines = [f'dynamo_component_router_worker_registered{{router_worker_id="{n}"}} 1\n' for n in registered]
        if asked is not None:
            asked.put_nowait(len(lines))
        return web.Response(text="".join(lines))

    return reply


@pytest.mark.parametrize(("registered", "expected"), [([1], True), ([1, 2], False), ([], False)])
async def test_a_kv_router_is_activating_until_it_has_registered_a_prefill_worker(pods, http, registered, expected):
    router = await pods.start(8000, starting(registered))
    assert await activating(http, router.ip, "q-new") == expected
    assert not await activating(http, router.ip, "q-other")


async def test_a_new_router_has_not_started_until_its_route_through_prefill_is_built(pods):
    registered, asked = [1], asyncio.Queue()
    router = await pods.start(8000, starting(registered, asked))
    argv = [sys.executable, *scripts.command("router_start", 8000, 60)[1:]]
    variables = {"DYN_HTTP_HOST": router.ip, "DYN_NAMESPACE_PREFIX": "q"}
    probe = asyncio.create_task(asyncio.to_thread(subprocess.run, argv, env=variables, check=True))
    async with asyncio.timeout(30):
        assert [await asked.get(), await asked.get()] == [1, 1]
        registered.append(2)
        await probe
