"""The activator's two ports: the OpenAI API for clients, and the demand for the operator."""

import asyncio
import time
from collections.abc import Sequence

from aiohttp import web
from aiohttp.typedefs import Handler

from tandem.activator.buffer import RequestBuffer
from tandem.activator.proxy import Proxy, error
from tandem.activator.routers import Routers
from tandem.api.keys import ACTIVATOR_ADMIN_PORT, HTTP_PORT
from tandem.dataplane.http import Http

INFERENCE_PATHS = (
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/responses/input_tokens",
    "/v1/messages",
    "/v1/messages/count_tokens",
    "/v1/embeddings",
    "/v1/classify",
    "/v1/pooling",
    "/v1/rerank",
)


@web.middleware
async def _one_request_per_connection(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A kept-alive client would stay with the activator after the Service has gone back to the routers."""
    try:
        response = await handler(request)
    except web.HTTPException as refusal:
        response = error(refusal.status, "unknown_route", f"{refusal.reason}. Try POST /v1/chat/completions.")
    response.force_close()
    return response


def _public(proxy: Proxy, served_name: str, buffer: RequestBuffer, adapters: Sequence[str]) -> web.Application:
    card = {"id": served_name, "object": "model", "created": int(time.time()), "owned_by": "tandem"}

    async def health(_: web.Request) -> web.Response:
        return web.json_response({"status": "sleeping"})

    async def metrics(_: web.Request) -> web.Response:
        name = "tandem_activator_requests"
        about = "Requests that are held or forwarded, or that went unserved moments ago."
        return web.Response(text=f"# HELP {name} {about}\n# TYPE {name} gauge\n{name} {buffer.demand()}\n")

    async def models(_: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [card | {"id": name} for name in (served_name, *adapters)]})

    async def model(request: web.Request) -> web.Response:
        if (name := request.match_info["name"]) in (served_name, *adapters):
            return web.json_response(card | {"id": name})
        if (name := name.removesuffix("/ready")) in (served_name, *adapters):
            # A load balancer that checks this must go on sending requests, or nothing would wake the model.
            return web.json_response({"model": name, "ready": True, "namespaces": {}})
        return error(404, "model_not_found", f"No such model. This endpoint serves {served_name}.")

    app = web.Application(middlewares=[_one_request_per_connection])
    app.add_routes([web.post(path, proxy.handle) for path in INFERENCE_PATHS])
    app.add_routes([web.get("/health", health), web.get("/live", health), web.get("/metrics", metrics)])
    app.add_routes([web.get("/v1/models", models), web.get("/v1/models/{name:.+}", model)])
    return app


def _admin(buffer: RequestBuffer) -> web.Application:
    async def demand(_: web.Request) -> web.Response:
        return web.json_response({"requests": buffer.demand()})

    app = web.Application()
    app.add_routes([web.get("/demand", demand)])
    return app


async def serve(
    host: str,
    served_name: str,
    http: Http,
    buffer: RequestBuffer,
    routers: Routers,
    stop: asyncio.Event,
    drain: float,
    adapters: Sequence[str] = (),
) -> None:
    """Runs until `stop`, and then for up to `drain` seconds while requests remain."""
    public = web.AppRunner(
        _public(Proxy(http, served_name, buffer, routers, adapters), served_name, buffer, adapters),
        access_log=None,
        auto_decompress=False,
        handler_cancellation=True,  # A client that leaves frees its slot and stops its generation.
        shutdown_timeout=0.5,
    )
    admin = web.AppRunner(_admin(buffer), access_log=None, shutdown_timeout=0.5)
    await public.setup()
    await admin.setup()
    try:
        await web.TCPSite(admin, host, ACTIVATOR_ADMIN_PORT).start()
        site = web.TCPSite(public, host, HTTP_PORT, backlog=buffer.limits.requests)
        await site.start()
        await stop.wait()
        await site.stop()
        await buffer.drain(drain)
    finally:
        await public.cleanup()
        await admin.cleanup()
