"""Wires the operator together, and runs it until SIGTERM or SIGINT."""

import asyncio
import contextlib
import gc
import logging
import signal
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Protocol

from tandem import __version__
from tandem.controller import health, metrics
from tandem.controller.cache import Cache
from tandem.controller.cluster import Cluster
from tandem.controller.endpoint_cache import PREFIX
from tandem.controller.endpoints import EndpointReconciler
from tandem.controller.events import Events
from tandem.controller.lease import Lease
from tandem.controller.metrics import count_request
from tandem.controller.options import Options
from tandem.controller.watches import Watches
from tandem.controller.workqueue import Result, WorkQueue
from tandem.kube.client import Api, ApiError
from tandem.kube.kinds import Key

log = logging.getLogger(__name__)


class Reconciling(Protocol):
    async def reconcile(self, key: Key) -> Result: ...
    async def run(self) -> None: ...
    async def aclose(self) -> None: ...


async def run(options: Options, reconciler: Callable[[Cluster, Options], Reconciling]) -> None:
    # Parsed JSON has no cycles, yet with the defaults it keeps the collector walking every module and the whole cache.
    gc.collect()
    gc.freeze()
    # A collection stops every pass, so the young ones are kept short and the full ones rare.
    gc.set_threshold(3000, 2, 2000)
    async with contextlib.aclosing(await Api.connect(options.kubeconfig, count_request)) as api:
        await Runtime(api, options, reconciler).run()


async def _race(*jobs: Coroutine[Any, Any, object]) -> None:
    """Runs until the first job ends, then cancels the others and waits for them."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class Runtime:
    def __init__(self, api: Api, options: Options, reconciler: Callable[[Cluster, Options], Reconciling]) -> None:
        self._api = api
        self._options = options
        self._reconciler = reconciler
        self._stop = asyncio.Event()
        self._queue = WorkQueue()
        self._cache = Cache(self._queue)
        self._events = Events(api, self._queue.edits_waiting)
        self._watches = Watches(api, self._cache, options, self._handle_signals)
        self._cluster = Cluster(api, self._cache, self._queue, self._events, self._watches.serves)
        self._endpoints = EndpointReconciler(api, self._cache, self._events, self._watches.serves, options.site)
        self._started = False

    async def run(self) -> None:
        self._handle_signals()
        log.info("Tandem %s serves %s", __version__, ", ".join(self._options.namespaces) or "all namespaces")
        serving = health.serving(self._options.listen, live=self._stalls, ready=self._unready)
        async with serving, contextlib.aclosing(self._endpoints):
            await _race(self._watches.run(), self._serve())

    def _handle_signals(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stop.set)

    def _stalls(self) -> list[str]:
        watches = [f"the watch of {name} has stalled" for name in self._watches.stalled()]
        return [*watches, *(["reconciling has stalled"] if self._queue.stalled() else [])]

    def _unready(self) -> list[str]:
        return [f"not in step with {name}" for name in self._watches.unsynced()]

    async def _serve(self) -> None:
        if not self._options.leader_elect:
            metrics.LEADER.set(1)
            await _race(self._stop.wait(), self._lead())
            return
        lease = Lease(self._api, self._options.site.operator_namespace, self._options.lease_duration)
        self._api.may_write = lease.held
        metrics.LEADER.set_function(lease.held)
        try:
            await _race(self._stop.wait(), self._campaign(lease))
        finally:
            await lease.release()

    async def _campaign(self, lease: Lease) -> None:
        while True:
            await self._watches.synced()
            log.info("Waiting for the Lease")
            await lease.acquire()
            await _race(lease.keep(), self._lead())
            log.warning("Lost the Lease; nothing more is written")

    async def _lead(self) -> None:
        if self._started:
            await self._catch_up()
        self._started = True
        await self._watches.synced()
        log.info("Reconciling")
        # A new one for each term: what it remembers is stale once another replica has led.
        async with contextlib.aclosing(self._reconciler(self._cluster, self._options)) as reconciler:
            self._cache.enqueue_all()
            passes = self._queue.run(partial(self._pass, reconciler), self._watches.synced)
            await _race(passes, reconciler.run(), self._events.run())

    async def _pass(self, reconciler: Reconciling, key: Key) -> Result:
        # The cache of a namespace that we may not watch is stale. Regaining it brings a pass.
        if self._watches.serves_namespace(key[0]):
            if key[1].startswith(PREFIX):
                return await self._endpoints.reconcile((key[0], key[1].removeprefix(PREFIX)))
            return await self._cluster.run_pass(reconciler.reconcile, key)
        return Result()

    async def _catch_up(self) -> None:
        """Whatever cost us the Lease may have held up the watches too."""
        while True:
            try:
                return await self._watches.relist()
            except ApiError as error:
                log.warning("Cannot list: %s", error)
                await asyncio.sleep(2)
