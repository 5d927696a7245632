"""Keeps a store in step with one kind in one namespace: list, watch, and list again after a gap."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Callable
from typing import Any

from tandem.controller.store import Store, version_of
from tandem.kube import kinds
from tandem.kube.client import Api, ApiError
from tandem.kube.kinds import Kind

log = logging.getLogger(__name__)

_MAX_BACKOFF = 5


class Informer:
    def __init__(
        self, api: Api, store: Store[Any], kind: Kind, namespace: str, timeout: float, notify: Callable[[], None]
    ) -> None:
        self.kind = kind
        self.namespace = namespace
        self.store = store
        self.timeout = timeout
        self.synced = False
        """Listed, and no gap is known since."""
        self.served = False
        self.denied = False
        """Its one namespace is closed to us, as when that was deleted. Only that namespace waits for it."""
        self.proven_at = time.monotonic()
        """When the server last ended a watch in good order, which shows that the connection was alive."""
        self._api = api
        self._selector = kinds.CHILD_SELECTOR if kind in kinds.CHILDREN else ""
        self._notify = notify
        self._listing = asyncio.Lock()
        self._since: int | None = None

    def __str__(self) -> str:
        return f"{self.kind.name} ({self.kind.api_version}) in {self.namespace or 'the cluster'}"

    def mark(self, *, synced: bool, served: bool | None = None, error: Exception | None = None) -> None:
        forbidden = bool(self.namespace) and isinstance(error, ApiError) and error.status == 403
        state = synced, self.served if served is None else served, not synced and (self.denied or forbidden)
        if state != (self.synced, self.served, self.denied):
            self.synced, self.served, self.denied = state
            self._notify()

    async def relist(self) -> int:
        async with self._listing:
            return await self.store.relist(self.namespace, self._api.pages(self.kind, self.namespace, self._selector))

    async def run(self) -> None:
        failures = 0
        while True:
            started = time.monotonic()
            try:
                await self.follow()
                failures, delay = 0, 0.1
            except ApiError as error:
                failures = 0 if time.monotonic() - started > _MAX_BACKOFF else min(failures + 1, 10)
                delay = self._failed(error, failures)
            await asyncio.sleep(started + delay - time.monotonic())

    async def follow(self) -> None:
        """One watch connection, after a list if there is nowhere to resume from."""
        if self._since is None:
            self._since = await self.relist()
        batches = self._api.watch(self.kind, self.namespace, self._selector, self._since, self.timeout)
        async with contextlib.aclosing(batches):
            async for batch in batches:
                for event in batch:
                    body = event["object"]
                    if event["type"] == "ERROR":
                        raise ApiError(410, body.get("message", "the watch failed"))
                    if event["type"] == "DELETED":
                        self.store.remove(body)
                    elif event["type"] != "BOOKMARK":
                        self.store.put(body)
                    self._since = version_of(body)
                self.mark(synced=True, served=True)
        self.proven_at = time.monotonic()

    def _failed(self, error: ApiError, failures: int) -> float:
        """Returns how long to wait."""
        # After any failure: resuming would replay the gap while passes already run.
        self._since = None
        if self.kind in kinds.OPTIONAL and error.status in (403, 404):
            if error.status == 403 and not self.synced:
                log.warning("%s is treated as not installed: %s", self, error)
            self.store.clear(self.namespace)
            self.proven_at = time.monotonic()
            self.mark(synced=True, served=False)
            return self.timeout / 6
        known = self.denied or (error.status == 0 and failures > 1)
        self.mark(synced=False, error=error)
        remedy = {403: "; grant the operator this permission", 404: "; install the CRDs (`tandem crds`)"}
        level = logging.DEBUG if error.status == 410 or known else logging.WARNING
        log.log(level, "Cannot watch %s: %s%s", self, error, remedy.get(error.status, ""))
        return float(min(0.2 * 2**failures, _MAX_BACKOFF)) * random.uniform(0.5, 1)
