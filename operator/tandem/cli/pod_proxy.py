"""Reads pods' metrics through the API server, for a user who cannot reach their addresses."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy

import urllib3
from kubernetes.client import ApiClient, ApiException
from yarl import URL

from tandem.api.keys import HTTP_PORT
from tandem.cli import kube
from tandem.dataplane.http import MAX_BODY, TIMEOUT, Http

_AT_ONCE = 32
_ROUND = 10.0
"""Seconds, with the wait for a turn. Hundreds of pods that hang must not hold up the view for minutes."""


class PodProxy(Http):
    """Takes the place of the operator's client, so that the operator's readers work unchanged."""

    def __init__(self, cluster: kube.Kube) -> None:
        super().__init__(TIMEOUT)
        settings = copy(cluster._client.configuration)
        settings.connection_pool_maxsize = _AT_ONCE
        self._client = ApiClient(settings)
        self._threads = ThreadPoolExecutor(_AT_ONCE)
        self.pods: dict[str, tuple[str, str]] = {}
        """By address: a namespace and a name. Nothing else is ever asked."""
        self.forbidden: set[str] = set()
        """The namespaces in which the user lacks `get` on `pods/proxy`."""
        self.requests = 0
        self.router_replies: dict[str, bytes] = {}

    async def stream(self, address: URL | str) -> AsyncIterator[bytes]:
        address = URL(address)
        namespace, name = self.pods[address.raw_host or ""]
        path = f"/api/v1/namespaces/{namespace}/pods/{name}:{address.port}/proxy{address.raw_path}"
        self.requests += 1
        async with asyncio.timeout(_ROUND):
            status, body = await asyncio.get_running_loop().run_in_executor(self._threads, self._get, path)
        if status == 403:
            self.forbidden.add(namespace)
        if status != 200 or len(body) > MAX_BODY:
            raise OSError(f"no usable reply from {name}")
        if address.port == HTTP_PORT:
            self.router_replies[name] = body
        yield body

    def _get(self, path: str) -> tuple[int, bytes]:
        request = self._client.param_serialize("GET", path, auth_settings=["BearerToken"])
        try:
            reply = self._client.call_api(*request, _request_timeout=TIMEOUT)
            with reply.response as body:
                return reply.status, body.read(MAX_BODY + 1)
        except (urllib3.exceptions.HTTPError, ApiException) as error:
            raise OSError(str(error)) from None

    async def aclose(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
