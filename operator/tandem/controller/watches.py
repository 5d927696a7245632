"""All watches together: kopf for InferenceDeployments, informers for children and nodes."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Callable
from typing import Any, cast

import aiohttp
import kopf

from tandem.api import keys
from tandem.controller.cache import Cache
from tandem.controller.informer import Informer
from tandem.controller.options import Options
from tandem.kube import kinds
from tandem.kube.client import PAGE, Api, ApiError, server_timeout
from tandem.kube.kinds import Kind
from tandem.kube.nesting import ShallowBody

log = logging.getLogger(__name__)


class KopfInformer(Informer):
    """Takes its events from kopf, which says neither when its list is complete nor what was deleted in a gap.

    So whenever kopf is seen to list, we list too, before its watch may start.
    """

    restore_signals: Callable[[], None]

    async def follow(self) -> None:
        # kopf looks for the CRD only once.
        await self._api.request("GET", self.kind.path(self.namespace), params={"limit": "1"})
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(self._login)
        kopf.on.event(keys.GROUP, keys.VERSION, keys.PLURAL, registry=registry)(self._event)
        async with contextlib.AsyncExitStack() as self._sessions:
            tasks = await kopf.spawn_tasks(
                registry=registry,
                settings=self._settings(),
                standalone=True,
                clusterwide=not self.namespace,
                namespaces=[self.namespace] if self.namespace else [],
                stop_flag=asyncio.Event(),
            )
            self.restore_signals()
            try:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for task in tasks:
                    task.cancel()
                endings = await asyncio.gather(*tasks, return_exceptions=True)
        raise ApiError(0, f"kopf stopped: {next((e for e in endings if isinstance(e, Exception)), 'no error')}")

    def _settings(self) -> kopf.OperatorSettings:
        settings = kopf.OperatorSettings()
        settings.posting.enabled = False
        settings.scanning.disabled = True  # It would need to list CRDs and namespaces.
        settings.process.ultimate_exiting_timeout = None
        settings.watching.chunk_size = PAGE
        settings.watching.server_timeout = server_timeout(self.timeout)
        settings.watching.client_timeout = self.timeout
        settings.networking.connect_timeout = 5
        settings.networking.request_timeout = 30
        settings.networking.error_backoffs = itertools.repeat(2)
        settings.queueing.idle_timeout = 0.5
        return settings

    async def _login(self, **_: Any) -> kopf.AiohttpSession:
        session = await self._sessions.enter_async_context(self._api.session(self._observe, reuse=False))
        return kopf.AiohttpSession(server=self._api.server, aiohttp_session=session)

    async def _event(self, event: kopf.RawEvent, **_: Any) -> None:
        body = dict(event["object"])
        if event["type"] == "DELETED":
            self.store.remove(body)
        else:
            self.store.put(body)

    async def _observe(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        watching = "watch" in request.url.query
        if not watching:
            self.mark(synced=False)
        try:
            if watching and not self.synced:
                await self.relist()
            response = await send(request)
            if response.status == 401:  # Fresh credentials were tried already; kopf would log in again without pause.
                response.close()
                raise ApiError(401, "Unauthorized")
        except (ApiError, aiohttp.ClientError, TimeoutError) as error:
            self.mark(synced=False, error=error)
            raise aiohttp.ClientConnectionError(str(error)) from None
        if watching:
            self.mark(synced=response.status == 200, served=True)
            if self.synced:
                response.content.on_eof(self._proven)
        response.content = cast("aiohttp.StreamReader", ShallowBody(response.content))
        return response

    def _proven(self) -> None:
        self.proven_at = time.monotonic()


class Watches:
    def __init__(self, api: Api, cache: Cache, options: Options, restore_signals: Callable[[], None]) -> None:
        self._api = api
        self._cache = cache
        self._options = options
        self._synced = asyncio.Event()
        self._served: set[Kind] = set()
        self._denied: set[str] = set()
        self._outage_at = 0.0
        self._informers: list[Informer] = []
        for kind, store in cache.stores.items():
            for namespace in ("",) if kind in kinds.CLUSTER_WIDE else options.namespaces or ("",):
                make = KopfInformer if kind == kinds.DEPLOYMENT else Informer
                informer = make(api, store, kind, namespace, options.watch_timeout, self._review)
                if isinstance(informer, KopfInformer):
                    informer.restore_signals = restore_signals
                self._informers.append(informer)

    def serves(self, kind: Kind) -> bool:
        return kind in self._served

    async def synced(self) -> None:
        while not self._synced.is_set():
            await self._synced.wait()

    def serves_namespace(self, namespace: str) -> bool:
        return namespace not in self._denied

    def denied(self) -> set[str]:
        return {informer.namespace for informer in self._informers if informer.denied}

    def _needed(self) -> list[Informer]:
        denied = self.denied()
        return [informer for informer in self._informers if informer.namespace not in denied]

    def unsynced(self) -> list[str]:
        nothing_left = self._options.namespaces and self.denied() >= set(self._options.namespaces)
        return [str(each) for each in (self._informers if nothing_left else self._needed()) if not each.synced]

    def stalled(self) -> list[str]:
        """Watches that have not worked for long, although the API server was well all that time."""
        limit = time.monotonic() - self._options.stall_timeout
        return [str(informer) for informer in self._needed() if max(informer.proven_at, self._outage_at) < limit]

    async def relist(self) -> None:
        for informer in self._needed():
            if informer.served:
                await informer.relist()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers:
                tasks.create_task(informer.run())
            tasks.create_task(self._resync())
            tasks.create_task(self._notice_outages())

    def _review(self) -> None:
        served = {informer.kind for informer in self._informers if informer.served}
        if (served, self.denied()) != (self._served, self._denied):
            self._served, self._denied = served, self.denied()
            self._cache.enqueue_all()
        if all(informer.synced for informer in self._needed()):
            self._synced.set()
        else:
            self._synced.clear()

    async def _resync(self) -> None:
        while True:
            await asyncio.sleep(self._options.resync_period)
            try:
                await self.relist()
            except ApiError as error:
                log.warning("The periodic list failed: %s", error)
            self._cache.enqueue_all()

    async def _notice_outages(self) -> None:
        while True:
            await asyncio.sleep(self._options.watch_timeout / 4)
            try:
                # Served from etcd, and open to every account that the operator can run under.
                await self._api.request("GET", kinds.NODE.path(), params={"limit": "1"}, attempts=1)
            except ApiError as error:
                if error.status in (0, 429) or error.status >= 500:
                    self._outage_at = time.monotonic()
