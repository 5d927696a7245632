"""Leader election on a Lease. Only local, monotonic time is trusted, so clock skew between nodes does not matter."""

import asyncio
import logging
import math
import socket
import time
import uuid
from datetime import UTC, datetime

from tandem.api import keys
from tandem.api.base import Json
from tandem.kube import kinds
from tandem.kube.client import Api, ApiError

log = logging.getLogger(__name__)


class Lease:
    """The holder renews every sixth of the duration, and stops writing a third before anyone else may start."""

    def __init__(self, api: Api, namespace: str, duration: float) -> None:
        self._api = api
        self._namespace = namespace
        self._path = kinds.LEASE.path(namespace, keys.MANAGER)
        self._duration = duration
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._valid_until = 0.0
        self._seen: Json = {}
        self._seen_at = 0.0

    def held(self) -> bool:
        return time.monotonic() < self._valid_until

    async def acquire(self) -> None:
        while True:
            await self._attempt()
            if self.held():
                return
            await asyncio.sleep(self._duration / 12)

    async def keep(self) -> None:
        """Returns once the Lease is lost, or may be."""
        while self.held():
            await asyncio.sleep(min(self._duration / 6, self._valid_until - time.monotonic()))
            if self.held():
                await self._attempt()

    async def release(self) -> None:
        self._valid_until = 0
        try:
            async with asyncio.timeout(2):
                lease = await self._api.get(self._path)
                if lease and lease.get("spec", {}).get("holderIdentity") == self._identity:
                    lease["spec"]["holderIdentity"] = ""
                    await self._api.request("PUT", self._path, lease)
        except (ApiError, TimeoutError):
            log.warning("The Lease was not released; a standby will wait for it to expire")

    async def _attempt(self) -> None:
        started = time.monotonic()
        try:
            async with asyncio.timeout(self._duration / 4):
                if await self._claim():
                    self._valid_until = started + self._duration * 2 / 3
                else:
                    self._valid_until = 0
        except (ApiError, TimeoutError) as error:
            if not isinstance(error, ApiError) or error.status != 409:
                cause = str(error) or "no answer from the API server"
                log.warning("Cannot update the Lease in %s (see --operator-namespace): %s", self._namespace, cause)

    async def _claim(self) -> bool:
        lease = await self._api.get(self._path)
        if lease is not None and lease.get("spec", {}) != self._seen:
            self._seen, self._seen_at = lease.get("spec", {}), time.monotonic()
        # A deleted Lease still binds: its holder may not have noticed yet.
        holder = self._seen.get("holderIdentity")
        expired = time.monotonic() - self._seen_at > self._seen.get("leaseDurationSeconds", self._duration)
        if holder and holder != self._identity and not expired:
            return False
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {**self._seen, "renewTime": now, "leaseDurationSeconds": math.ceil(self._duration)}
        if holder != self._identity:
            transitions = spec.get("leaseTransitions", -1) + 1
            spec |= {"holderIdentity": self._identity, "acquireTime": now, "leaseTransitions": transitions}
        if lease is None:
            body = {"metadata": {"name": keys.MANAGER}, "spec": spec}
            await self._api.request("POST", kinds.LEASE.path(self._namespace), body)
        else:
            await self._api.request("PUT", self._path, {**lease, "spec": spec})
        self._seen = spec
        return True
