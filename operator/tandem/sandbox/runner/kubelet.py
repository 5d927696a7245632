"""The sandbox's one kubelet endpoint: `containerLogs`, which the API server calls for `kubectl logs`."""

import asyncio
import contextlib
import ssl
import sys
import time
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from aiohttp import web

from tandem.api.units import epoch, timestamp
from tandem.sandbox.addresses import HOST_IP, KUBELET_PORT
from tandem.sandbox.runner.pods import Pod
from tandem.sandbox.runner.run_log import PERIOD_SECONDS, RunLog


async def serve(pods: Mapping[str, Pod], pki: Path) -> None:
    """For all nodes at once."""

    async def logs(request: web.Request) -> web.StreamResponse:
        run = _find(pods, previous=request.query.get("previous") == "true", **request.match_info)
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        left = int(request.query.get("limitBytes", sys.maxsize))
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            async for text in _text(run, request.query):
                await response.write(text[:left])
                if (left := left - len(text)) <= 0:
                    break
        return response

    application = web.Application()
    application.router.add_get("/containerLogs/{namespace}/{pod}/{container}", logs)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(pki / "server.crt", pki / "server.key")
    runner = web.AppRunner(application, access_log=None, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, HOST_IP, KUBELET_PORT, ssl_context=tls, backlog=1024).start()


def _find(pods: Mapping[str, Pod], namespace: str, pod: str, container: str, *, previous: bool) -> RunLog:
    """Chooses the run, and refuses, as a kubelet does."""
    for each in pods.values():
        metadata = each.context.body["metadata"]
        if (metadata["namespace"], metadata["name"]) == (namespace, pod):
            found = next(one for one in each.all_containers if one.spec["name"] == container)
            if run := found.previous_run if previous else found.latest_run:
                return run
            subject = f'container "{container}" in pod "{pod}"'
            if previous:
                raise web.HTTPBadRequest(text=f"previous terminated {subject} not found")
            raise web.HTTPBadRequest(text=f"{subject} is waiting to start: {found.state['waiting']['reason']}")
    raise web.HTTPNotFound(text=f'pod "{pod}" does not exist')


async def _text(run: RunLog, query: Mapping[str, str]) -> AsyncIterator[bytes]:
    since = epoch(query["sinceTime"]) if "sinceTime" in query else 0
    if "sinceSeconds" in query:
        since = time.time() - int(query["sinceSeconds"])
    stamp = _stamp if query.get("timestamps") == "true" else lambda _: b""
    ended, (lines, offset) = run.ended, run.read(run.start)
    if "tailLines" in query:
        lines = lines[max(0, len(lines) - int(query["tailLines"])) :]
    while True:
        yield b"".join(stamp(when) + text for when, text in lines if when >= since * 1e9)
        if ended or query.get("follow") != "true":
            return
        await asyncio.sleep(PERIOD_SECONDS)
        ended, (lines, offset) = run.ended, run.read(offset)


def _stamp(nanoseconds: int) -> bytes:
    second, fraction = divmod(nanoseconds, 10**9)
    return f"{timestamp(second).removesuffix('Z')}.{fraction:09d}Z ".encode()
