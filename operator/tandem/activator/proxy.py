"""One inference request: read it, hold it until a router can take it, and stream the answer back."""

import asyncio
import io
import random
from collections.abc import Sequence

import aiohttp
import orjson
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from tandem.activator.buffer import RequestBuffer, Slot, Unavailable
from tandem.activator.routers import Routers
from tandem.api.keys import HTTP_PORT
from tandem.dataplane.http import FAILURES, Http, url

RETRY_AFTER = 10
_ATTEMPTS = 20
"""A router may refuse for a few seconds after it first calls the model ready."""
_MAX_PARSED = 2**20
"""Parsed JSON can take twenty times its size, so a larger body is left to the router."""
_HOP_BY_HOP = (
    "connection",
    "expect",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
)


def error(status: int, code: str, message: str) -> web.Response:
    """As OpenAI's API writes errors."""
    kind = "invalid_request_error" if status < 500 else "server_error"
    body = {"error": {"message": message, "type": kind, "param": None, "code": code}}
    return web.json_response(body, status=status, headers={"Retry-After": str(RETRY_AFTER)} if status == 503 else None)


class Proxy:
    def __init__(
        self, http: Http, served_name: str, buffer: RequestBuffer, routers: Routers, adapters: Sequence[str] = ()
    ) -> None:
        self._adapters = adapters
        self._http = http
        self._served_name = served_name
        self._buffer = buffer
        self._routers = routers

    async def handle(self, request: web.Request) -> web.StreamResponse:
        try:
            with self._buffer.slot() as slot:
                try:
                    body = await self._read(request, slot)
                except (TimeoutError, web.RequestPayloadError):
                    return error(400, "incomplete_body", "The request's body did not arrive whole and in time.")
                if (refusal := self._check(body)) is not None:
                    return refusal
                slot.wanted = True
                async with await self._send(request, body) as upstream:
                    self._buffer.serve(slot)
                    return await _relay(request, upstream)
        except Unavailable as reason:
            return error(503, "model_starting", f"The model is starting, and {reason}. Retry shortly.")

    async def _read(self, request: web.Request, slot: Slot) -> bytes:
        parts = []
        async with asyncio.timeout(self._buffer.limits.upload):
            async for part in request.content.iter_any():
                self._buffer.reserve(slot, len(part))
                parts.append(part)
        return b"".join(parts)

    def _check(self, body: bytes) -> web.Response | None:
        """What no router would serve must not start GPUs."""
        if len(body) > _MAX_PARSED:
            return None
        try:
            parsed = orjson.loads(body)
        except ValueError:
            parsed = None
        if not isinstance(parsed, dict):
            return error(400, "invalid_json", "The request's body must be a JSON object.")
        if parsed.get("model") not in (
            self._served_name,
            *self._adapters,
            None,
            "",
        ):  # A router may be given a default model.
            return error(404, "model_not_found", f"No such model. This endpoint serves {self._served_name}.")
        return None

    async def _send(self, request: web.Request, body: bytes) -> aiohttp.ClientResponse:
        until = asyncio.get_running_loop().time() + self._buffer.limits.wait
        headers = _end_to_end(request.headers)
        headers["Connection"] = "close"
        for attempts_left in reversed(range(_ATTEMPTS)):
            ip = random.choice(await self._buffer.wait(until, self._routers.ready))
            try:
                response = await self._http.session.post(
                    url(ip, HTTP_PORT, request.rel_url.raw_path_qs),
                    data=io.BytesIO(body),
                    headers=headers,
                    timeout=aiohttp.ClientTimeout(sock_connect=3),
                    allow_redirects=False,
                )
            except FAILURES:
                pass  # The client has been sent nothing yet, so another router can still answer.
            else:
                if response.status not in (404, 503) or not attempts_left:
                    return response
                response.close()
            await asyncio.sleep(self._routers.period)
        raise Unavailable("its routers keep dropping the connection")


async def _relay(request: web.Request, upstream: aiohttp.ClientResponse) -> web.StreamResponse:
    response = web.StreamResponse(status=upstream.status, headers=_end_to_end(upstream.headers))
    response.force_close()
    try:
        await response.prepare(request)
        async for chunk in upstream.content.iter_any():
            await response.write(chunk)
        await response.write_eof()
    except FAILURES:
        if request.transport:  # Ending the body in good order would pass a cut stream off as whole.
            request.transport.close()
    return response


def _end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    dropped = {*_HOP_BY_HOP, *(name.strip().lower() for name in headers.get("Connection", "").split(","))}
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in dropped)
