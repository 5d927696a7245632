"""The HTTP client for pods: no proxy from the environment, no redirects, and every reply bounded in time and size.

It is aiohttp, whose cost per request stays flat with hundreds of open connections.
"""

import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import aiohttp
import orjson
from yarl import URL

TIMEOUT = 3.0
MAX_BODY = 4 * 2**20
_OPEN_FILES = 65536
FAILURES = (aiohttp.ClientError, OSError, ValueError)
"""All that a dead, slow or garbled peer can raise. A timeout is an OSError."""


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes

    def json(self) -> dict[str, Any]:
        """The body as an object, or an empty one if it is anything else."""
        try:
            parsed = orjson.loads(self.body)
        except ValueError:
            return {}
        return parsed if isinstance(parsed, dict) else {}


class Http:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._session: aiohttp.ClientSession | None = None

    @property
    def session(self) -> aiohttp.ClientSession:
        """Made on first use, because it needs a running event loop."""
        if self._session is None:
            self._session = aiohttp.ClientSession(
                # No limit on connections: pods that hang must not keep the others waiting for one.
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(total=self._timeout),
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                skip_auto_headers=("Accept-Encoding",),
            )
        return self._session

    async def get(self, address: URL | str, params: Mapping[str, str] | None = None) -> Reply | None:
        """None if no whole reply came."""
        try:
            async with self.session.get(address, params=params, allow_redirects=False) as response:
                return Reply(response.status, b"".join([chunk async for chunk in chunks(response)]))
        except FAILURES:
            return None

    async def stream(self, address: URL | str) -> AsyncIterator[bytes]:
        """The body of a 200 reply, as it arrives. Anything else raises one of FAILURES."""
        async with self.session.get(address, allow_redirects=False) as response:
            if response.status != 200:
                raise aiohttp.ClientError(f"HTTP {response.status}")
            async for chunk in chunks(response):
                yield chunk

    async def aclose(self) -> None:
        if self._session is not None:
            await self._session.close()


def client(timeout: float = TIMEOUT) -> Http:
    # It keeps a connection to every pod, and some container runtimes start a process with room for 1,024.
    allow_open_files(_OPEN_FILES)
    return Http(timeout)


def allow_open_files(count: int) -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))


def url(ip: str, port: int, path: str) -> URL:
    """`path` is sent as it is, so it must be escaped already."""
    host = f"[{ip}]" if ":" in ip else ip
    return URL(f"http://{host}:{port}{path}", encoded=True)


async def chunks(response: aiohttp.ClientResponse, limit: int = MAX_BODY) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in response.content.iter_any():
        size += len(chunk)
        if size > limit:
            raise aiohttp.ClientPayloadError(f"the reply is larger than {limit} bytes")
        yield chunk
