"""Waits for a router that can route the model. Nothing is asked of anybody while nobody waits."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable

from tandem.api.base import Json
from tandem.dataplane.http import TIMEOUT, Http
from tandem.dataplane.routing import routable
from tandem.kube.client import Api, CredentialsError
from tandem.kube.kinds import ENDPOINT_SLICE

log = logging.getLogger(__name__)

PERIOD = 0.25
_PERIODS_PER_LIST = 8


async def connect() -> Api:
    """As the pod's service account, or with KUBECONFIG. Never with a kubeconfig that merely lies in the home folder."""
    kubeconfig = os.environ.get("KUBECONFIG") or None
    if kubeconfig is None and "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise CredentialsError("this is not a pod")
    return await Api.connect(kubeconfig)


async def addresses(api: Api, namespace: str, service: str) -> list[str]:
    """The routers in the discovery Service. Workers are in it too, but have no port named `http`."""
    selector = {"labelSelector": f"kubernetes.io/service-name={service}"}
    # One short try: held requests wait meanwhile, and the caller asks again.
    async with asyncio.timeout(TIMEOUT):
        listed = await api.request("GET", ENDPOINT_SLICE.path(namespace), params=selector, attempts=1)
    slices: list[Json] = listed["items"]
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
