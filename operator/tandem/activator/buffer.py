"""The requests that the activator holds, within its limits, and what that means as demand."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    wait: float
    requests: int = 512
    body_bytes: int = 32 * 2**20
    total_bytes: int = 128 * 2**20
    upload: float = 60.0
    linger: float = 30.0
    """How long a request that went unserved still counts as demand. Its client is likely to come back."""


class Unavailable(Exception):
    """The request cannot be served now, and the client should try again."""


@dataclass(eq=False)
class Slot:
    """One request's share of the limits."""

    size: int = 0
    wanted: bool = False
    """It has been read and is an inference request for this model."""
    served: bool = False


class RequestBuffer:
    def __init__(self, limits: Limits, clock: Callable[[], float] = time.monotonic) -> None:
        self.limits = limits
        self._clock = clock
        self._slots: set[Slot] = set()
        self._bytes = 0
        self._unserved: deque[float] = deque(maxlen=limits.requests)
        self._empty = asyncio.Event()
        self._empty.set()
        self._waits: set[asyncio.Timeout] = set()
        self._closes_at = math.inf

    def demand(self) -> int:
        since = self._clock() - self.limits.linger
        return sum(slot.wanted for slot in self._slots) + sum(at > since for at in self._unserved)

    @contextmanager
    def slot(self) -> Iterator[Slot]:
        slot = Slot()
        try:
            if len(self._slots) >= self.limits.requests:
                raise Unavailable(f"{self.limits.requests} requests are waiting for it already")
            self._slots.add(slot)
            self._empty.clear()
            yield slot
        except (Unavailable, asyncio.CancelledError) as error:
            if (slot.wanted and not slot.served) or isinstance(error, Unavailable):
                self._unserved.append(self._clock())
            raise
        finally:
            self._bytes -= slot.size
            self._slots.discard(slot)
            if not self._slots:
                self._empty.set()

    def reserve(self, slot: Slot, size: int) -> None:
        if slot.size + size > self.limits.body_bytes:
            raise Unavailable(f"a request of over {self.limits.body_bytes} bytes cannot be held meanwhile")
        if self._bytes + size > self.limits.total_bytes:
            raise Unavailable("there is no room to hold another request meanwhile")
        slot.size += size
        self._bytes += size

    def serve(self, slot: Slot) -> None:
        """The deployment is awake, so earlier demand must not wake it a second time."""
        slot.served = True
        self._unserved.clear()

    async def wait(self, until: float, routers: Callable[[], Awaitable[list[str]]]) -> list[str]:
        """`until` is in the event loop's time."""
        timeout = asyncio.timeout_at(min(until, self._closes_at))
        try:
            async with timeout:
                self._waits.add(timeout)
                return await routers()
        except TimeoutError:
            raise Unavailable("it was not ready in time") from None
        finally:
            self._waits.discard(timeout)

    async def drain(self, seconds: float) -> None:
        """Returns when nothing is held, or after `seconds`, when whoever still waits is told to retry."""
        self._closes_at = asyncio.get_running_loop().time() + seconds
        for timeout in self._waits:
            if not timeout.expired():
                timeout.reschedule(min(timeout.when() or math.inf, self._closes_at))
        with suppress(TimeoutError):
            await asyncio.wait_for(self._empty.wait(), seconds)
