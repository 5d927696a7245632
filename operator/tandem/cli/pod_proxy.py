"""Reads pods' metrics through the API server, for a user who cannot reach their addresses."""

import asyncio
from collections.abc import AsyncIterator
from functools import cached_property

from yarl import URL

from tandem.api.keys import HTTP_PORT
from tandem.cli import kube
from tandem.cli.kube_streams import Streams
from tandem.dataplane.http import TIMEOUT, Http, chunks

_AT_ONCE = 32
_ROUND = 10.0
"""Seconds, with the wait for a turn. Hundreds of pods that hang must not hold up the view for minutes."""


class PodProxy(Http):
    """Takes the place of the operator's client, so that the operator's readers work unchanged."""

    def __init__(self, cluster: kube.Kube) -> None:
        super().__init__(TIMEOUT)
        self._cluster, self._turns = cluster, asyncio.Semaphore(_AT_ONCE)
        self.pods: dict[str, tuple[str, str]] = {}
        """By address: a namespace and a name. Nothing else is ever asked."""
        self.forbidden: set[str] = set()
        """The namespaces in which the user lacks `get` on `pods/proxy`."""
        self.requests = 0
        self.router_replies: dict[str, bytes] = {}

    @cached_property
    def _streams(self) -> Streams:
        """Made on first use, because it needs a running event loop."""
        return Streams(self._cluster)

    async def stream(self, address: URL | str) -> AsyncIterator[bytes]:
        address = URL(address)
        namespace, name = self.pods[address.raw_host or ""]
        path = f"/api/v1/namespaces/{namespace}/pods/{name}:{address.port}/proxy{address.raw_path}"
        self.requests += 1
        try:
            async with asyncio.timeout(_ROUND), self._turns, self._streams.request("GET", path, {}, TIMEOUT) as reply:
                body = b"".join([chunk async for chunk in chunks(reply)])
        except kube.Unreachable as error:
            raise OSError(error.message) from None
        if reply.status == 403:
            self.forbidden.add(namespace)
        if reply.status != 200:
            raise OSError(f"{name} answered {reply.status}")
        if address.port == HTTP_PORT:
            self.router_replies[name] = body
        yield body

    async def aclose(self) -> None:
        await self._streams.close()
