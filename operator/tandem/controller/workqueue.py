"""One pass per deployment at a time, several deployments at once, and a user's edit before anything else."""

import asyncio
import logging
import random
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import IntEnum

from tandem.controller import metrics
from tandem.controller.logs import DEPLOYMENT
from tandem.kube.client import ApiError, Conflict
from tandem.kube.kinds import Key

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """How a pass ended, if it raised nothing."""

    requeue_after: float | None = None
    """Seconds until the next pass. None: not before something changes."""


Pass = Callable[[Key], Awaitable[Result]]
_FIRST_BACKOFF = 0.25
_MAX_BACKOFF = 120
_PASS_TIMEOUT = 300


class Priority(IntEnum):
    EDIT = 0
    CHANGE = 1
    ROUTINE = 2


# Each priority has its own slots, so slow passes of one cannot hold up another.
_SLOTS = {Priority.EDIT: 16, Priority.CHANGE: 16, Priority.ROUTINE: 8}


class WorkQueue:
    def __init__(self) -> None:
        self._wanted: dict[Key, Priority] = {}
        """Waiting keys, and running ones that must run again."""
        self._lanes: dict[Priority, OrderedDict[Key, None]] = {priority: OrderedDict() for priority in Priority}
        self._running: dict[Key, float] = {}
        self._busy = dict.fromkeys(Priority, 0)
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: dict[Key, int] = {}
        self._resting: set[Key] = set()
        """Keys in backoff. A failing pass may itself cause events, so only an edit cuts the wait short."""
        self._wake = asyncio.Event()
        self._active = False
        metrics.QUEUE_DEPTH.set_function(lambda: len(self._wanted) if self._active else 0)

    def add(self, key: Key, priority: Priority) -> None:
        current = self._wanted.get(key)
        if (current is not None and current <= priority) or (key in self._resting and priority != Priority.EDIT):
            return
        self._wanted[key] = priority
        if key not in self._running:
            if current is not None:
                del self._lanes[current][key]
            self._lanes[priority][key] = None
            self._wake.set()

    def add_after(self, key: Key, delay: float) -> None:
        """The earliest timer wins, and any pass cancels it."""
        loop = asyncio.get_running_loop()
        if key not in self._timers or loop.time() + delay < self._timers[key].when():
            self._cancel_timer(key)
            self._timers[key] = loop.call_later(delay, self._due, key)

    def edits_waiting(self) -> bool:
        return bool(self._lanes[Priority.EDIT])

    def stalled(self) -> bool:
        """A pass has long outlived its timeout, so only a restart can end it."""
        return any(time.monotonic() - started > 2 * _PASS_TIMEOUT for started in self._running.values())

    async def run(self, reconcile: Pass, synced: Callable[[], Awaitable[None]]) -> None:
        """Runs passes until cancelled, and cancels them then. None starts before `synced` returns."""
        # What piled up on a standby is not news.
        for key in list(self._lanes[Priority.CHANGE]):
            del self._lanes[Priority.CHANGE][key], self._wanted[key]
            self.add(key, Priority.ROUTINE)
        self._active = True
        try:
            async with asyncio.TaskGroup() as passes:
                while True:
                    await synced()
                    self._wake.clear()
                    priority = next((p for p in Priority if self._lanes[p] and self._busy[p] < self._slots(p)), None)
                    if priority is None:
                        await self._wake.wait()
                        continue
                    key, _ = self._lanes[priority].popitem(last=False)
                    del self._wanted[key]
                    self._running[key] = time.monotonic()
                    self._busy[priority] += 1
                    task = passes.create_task(self._pass(reconcile, key))
                    task.add_done_callback(lambda _, key=key, slot=priority: self._finished(key, slot))  # type: ignore[misc]
                    # One pass per turn of the loop, so that watch events and answers are read in between.
                    await asyncio.sleep(0)
        finally:
            self._active = False

    def _slots(self, priority: Priority) -> int:
        # In a burst of edits the rest still moves, but one at a time: most of it only brings status up to date.
        return 1 if priority != Priority.EDIT and self.edits_waiting() else _SLOTS[priority]

    async def _pass(self, reconcile: Pass, key: Key) -> None:
        DEPLOYMENT.set(key)
        self._cancel_timer(key)
        self._resting.discard(key)
        timeout = asyncio.timeout(_PASS_TIMEOUT)
        try:
            with metrics.RECONCILE_SECONDS.time():
                async with timeout:
                    result = await reconcile(key)
        except Conflict as conflict:
            metrics.RECONCILES.labels("conflict").inc()
            log.debug("The pass is run again: %s", conflict)
            self.add_after(key, min(self._backoff(key), 5))
        except Exception as error:
            metrics.RECONCILES.labels("error").inc()
            delay = self._backoff(key)
            cause = f"it did not end within {_PASS_TIMEOUT} s" if timeout.expired() else error
            log.error("The pass failed; next in %.1f s: %s", delay, cause, exc_info=not isinstance(error, ApiError))
            if self._wanted.get(key) != Priority.EDIT:
                self._wanted.pop(key, None)
                self._resting.add(key)
            self._cancel_timer(key)
            self.add_after(key, delay)
        else:
            metrics.RECONCILES.labels("success").inc()
            self._failures.pop(key, None)
            if result.requeue_after is not None:
                self.add_after(key, result.requeue_after)

    def _backoff(self, key: Key) -> float:
        failures = self._failures.get(key, 0)
        self._failures[key] = min(failures + 1, 20)
        return float(min(_FIRST_BACKOFF * 2**failures, _MAX_BACKOFF)) * random.uniform(0.8, 1)

    def _finished(self, key: Key, slot: Priority) -> None:
        del self._running[key]
        self._busy[slot] -= 1
        if key in self._wanted:
            self._lanes[self._wanted[key]][key] = None
        self._wake.set()

    def _due(self, key: Key) -> None:
        del self._timers[key]
        self._resting.discard(key)
        self.add(key, Priority.ROUTINE)

    def _cancel_timer(self, key: Key) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
