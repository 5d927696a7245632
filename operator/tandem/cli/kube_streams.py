"""Long replies from the user's cluster, many at a time, with the credentials of a `Kube`."""

import contextlib
import ssl
from collections.abc import AsyncIterator

import aiohttp

from tandem.cli import kube
from tandem.dataplane.http import allow_open_files

_FILES = 10_240
"""The most that macOS grants. Each stream is a connection, and a shell often allows only 256."""
_LONGEST_LINE = 4 << 20


class Streams:
    """An asynchronous context manager."""

    def __init__(self, cluster: kube.Kube) -> None:
        self._cluster = cluster
        self._settings = settings = cluster._client.configuration
        tls = ssl.create_default_context(cafile=settings.ssl_ca_cert, cadata=settings.ca_cert_data)
        if settings.cert_file:
            tls.load_cert_chain(settings.cert_file, settings.key_file)
        if not settings.verify_ssl:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            headers={"Accept-Encoding": "identity"},
            proxy=_proxy(settings.host, settings.proxy, settings.no_proxy),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        allow_open_files(_FILES)

    async def __aenter__(self) -> "Streams":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._session.close()

    @contextlib.asynccontextmanager
    async def request(
        self, method: str, path: str, query: dict[str, str], silence: float | None, body: bytes | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Raises Unreachable, also from the block, if the connection breaks or nothing comes for `silence` seconds."""
        headers = {each["key"]: each["value"] for each in self._settings.auth_settings().values() if each["value"]}
        try:
            async with self._session.request(
                method,
                self._cluster.server.rstrip("/") + path,
                params=query,
                data=body,
                headers=headers | ({"Content-Type": "application/json"} if body else {}),
                server_hostname=self._settings.tls_server_name,
                timeout=aiohttp.ClientTimeout(sock_connect=30, sock_read=silence),
                allow_redirects=False,
            ) as response:
                yield response
        except aiohttp.SocketTimeoutError:
            raise Silent(f"the cluster at {self._cluster.server} sent nothing for {silence:g} s") from None
        except aiohttp.ClientError as error:
            cause = "the reply broke off" if isinstance(error, aiohttp.ClientPayloadError) else error
            raise kube.Unreachable(f"lost the connection to the cluster at {self._cluster.server}: {cause}") from None

    async def check(self, response: aiohttp.ClientResponse) -> bool:
        """False where there is no such thing. Raises as `Kube.get` does."""
        if response.status != 200:
            self._cluster._decode(response.status, await response.read())
        return response.status == 200


class Silent(kube.Unreachable):
    """Either there was nothing to send, or the connection is dead."""


async def lines(response: aiohttp.ClientResponse) -> AsyncIterator[list[bytes]]:
    """As they arrive, and without their ends. A line that never ends is cut, so that it cannot fill the memory."""
    rest = b""
    async for chunk in response.content.iter_any():
        *whole, rest = (rest + chunk).split(b"\n")
        rest = rest[:_LONGEST_LINE]
        yield whole
    if rest:
        yield [rest]


def _proxy(server: str, proxy: str | None, exceptions: str | None) -> str | None:
    from kubernetes.client.rest import should_bypass_proxies

    return proxy if proxy and not should_bypass_proxies(server, exceptions or "") else None
