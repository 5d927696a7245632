from urllib.parse import unquote

import pytest
from aiohttp import web

from tandem.dataplane.demand import held
from tandem.dataplane.http import MAX_BODY, url
from tandem.dataplane.routing import routable, workers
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
