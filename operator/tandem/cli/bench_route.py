"""How `tandem bench` reaches a deployment: through the API server's proxy for its Service, or at a given address."""

import contextlib
import os
import socket
import ssl
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

import aiohttp
import click
from aiohttp import web

from tandem.api import keys
from tandem.bench.errors import BenchError
from tandem.bench.records import refusal
from tandem.bench.results import RELAY
from tandem.cli import kube
from tandem.cli.kube_streams import Streams
from tandem.cli.target import Target
from tandem.manifests import names

KEY_VARIABLE = "TANDEM_API_KEY"
_COMPLETIONS = "/v1/completions"


def address(context: click.Context, option: click.Parameter, url: str | None) -> str | None:
    """With or without `/v1`, as OpenAI's clients take it."""
    if url is None:
        return None
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if "@" in parts.netloc:
            raise click.BadParameter(f"must not hold a password; put a key in ${KEY_VARIABLE}")
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not {*"?# "} & {*url}:
            return url.rstrip("/").removesuffix("/completions").removesuffix("/chat").removesuffix("/v1")
    raise click.BadParameter("must be an address such as http://127.0.0.1:8000 or https://llm.example.com/v1")


def key() -> str | None:
    found = os.environ.get(KEY_VARIABLE, "").strip()
    if not (found.isascii() and found.isprintable()):
        raise BenchError(f"${KEY_VARIABLE} must hold one key, on one line")
    return found or None


@contextlib.asynccontextmanager
async def relay(found: Target) -> AsyncIterator[str]:
    """An address on loopback that leads to the Service's completions and to nothing else.

    AIPerf cannot log in to a cluster. Unlike a port-forward, the proxy spreads requests over all routers.
    """
    path = f"/api/v1/namespaces/{found.namespace}/services/{names.service(found.name)}:{keys.HTTP_PORT}/proxy"

    async def carry(request: web.Request) -> web.StreamResponse:
        reply = web.StreamResponse()
        try:
            async with streams.request("POST", path + _COMPLETIONS, {}, None, await request.read()) as far:
                reply.set_status(far.status)
                reply.content_type = far.content_type
                await reply.prepare(request)
                async for chunk in far.content.iter_any():
                    await reply.write(chunk)
        except kube.Unreachable as error:
            if not reply.prepared:
                return web.json_response({"message": f"{RELAY} {error.message}"}, status=502)
            if request.transport:
                request.transport.abort()
        return reply

    application = web.Application(client_max_size=256 << 20)
    application.router.add_post(_COMPLETIONS, carry)
    runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=1)
    async with Streams(found.cluster) as streams:
        await runner.setup()
        try:
            listener = socket.create_server(("127.0.0.1", 0))
            await web.SockSite(runner, listener, backlog=4096).start()
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            await runner.cleanup()


async def try_one(url: str, model: str, key: str | None, timeout: float, *, direct: bool) -> None:
    """One token, so that a wrong address, key or permission is told at once."""
    body = {"model": model, "prompt": "Hello", "max_tokens": 1}
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    limits = aiohttp.ClientTimeout(total=timeout, sock_connect=15)
    try:
        async with (
            aiohttp.ClientSession(timeout=limits) as session,
            session.post(url + _COMPLETIONS, json=body, headers=headers, allow_redirects=False) as reply,
        ):
            status, text = reply.status, await reply.text(errors="replace")
    except (aiohttp.ClientError, TimeoutError) as error:
        remedy = "name its CA in $SSL_CERT_FILE" if isinstance(error, ssl.SSLError) else "check --url and --timeout"
        raise BenchError(f"a first request got no reply: {str(error) or 'it timed out'}; {remedy}") from None
    if status == 200 and '"choices"' in text:
        return
    if status in (401, 403):
        remedy = f"put a tenant's key in ${KEY_VARIABLE}" if direct else "it takes `create` on services/proxy, or --url"
    elif direct:
        remedy = f"check that --url serves {model}"
    else:
        remedy = "see `tandem status`. If a NetworkPolicy or a firewall keeps the API server from the pods, give --url"
    raise BenchError(f"a first request failed: {refusal(status, text)}; {remedy}")
