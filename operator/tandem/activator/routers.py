"""Waits for a router that can route the model. Nothing is asked of anybody while nobody waits."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable

import orjson
from kubernetes.aio import client, config

from tandem.api.base import Json
from tandem.dataplane.http import TIMEOUT, Http
from tandem.dataplane.routing import routable

log = logging.getLogger(__name__)

PERIOD = 0.25
_PERIODS_PER_LIST = 8


async def connect() -> client.ApiClient:
    configuration = client.Configuration()
    if path := os.environ.get("KUBECONFIG"):
        await config.load_kube_config(path, client_configuration=configuration, persist_config=False)
    else:
        config.load_incluster_config(configuration)
    return client.ApiClient(configuration)


async def addresses(api: client.ApiClient, namespace: str, service: str) -> list[str]:
    """The routers in the discovery Service. Workers are in it too, but have no port named `http`."""
    # Untyped, because the client's models refuse the `endpoints: null` of an empty slice.
    response = await client.DiscoveryV1Api(api).list_namespaced_endpoint_slice_without_preload_content(
        namespace, label_selector=f"kubernetes.io/service-name={service}", _request_timeout=TIMEOUT
    )
    async with response:
        response.raise_for_status()
        slices: list[Json] = orjson.loads(await response.read())["items"]
    return [
        endpoint["addresses"][0]
        for found in slices
        if any(port.get("name") == "http" for port in found.get("ports") or ())
        for endpoint in found.get("endpoints") or ()
        if not endpoint.get("conditions", {}).get("terminating")
    ]


class Routers:
    def __init__(
        self, http: Http, served_name: str, listing: Callable[[], Awaitable[list[str]]], period: float = PERIOD
    ) -> None:
        self._http = http
        self._served_name = served_name
        self._listing = listing
        self.period = period
        self._known: list[str] = []
        self._list_again_at = 0.0
        self._problem = ""
        self._search: asyncio.Task[list[str]] | None = None
        self._waiting = 0

    async def ready(self) -> list[str]:
        """Returns once some router can route. All who wait share one search."""
        if self._search is None or self._search.done():
            self._search = asyncio.create_task(self._look())
        self._waiting += 1
        try:
            return await asyncio.shield(self._search)
        finally:
            self._waiting -= 1
            if not self._waiting:
                self._search.cancel()
                self._search = None

    async def _look(self) -> list[str]:
        while True:
            await self._refresh()
            answers = await asyncio.gather(*(routable(self._http, ip, self._served_name) for ip in self._known))
            if able := [ip for ip, namespaces in zip(self._known, answers, strict=True) if namespaces]:
                return able
            await asyncio.sleep(self.period)

    async def _refresh(self) -> None:
        if time.monotonic() < self._list_again_at:
            return
        self._list_again_at = time.monotonic() + self.period * _PERIODS_PER_LIST
        try:
            self._known, self._problem = await self._listing(), ""
        except Exception as error:  # No failure of the API server may cost a held request.
            problem = f"{type(error).__name__}: {error}"
            if problem != self._problem:
                log.warning("Cannot list the routers' EndpointSlices, so the last known routers are asked: %s", problem)
            self._problem = problem
