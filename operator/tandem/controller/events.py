"""Kubernetes Events, posted one at a time in the background."""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable

from tandem.api import keys, units
from tandem.api.base import Json
from tandem.kube import kinds
from tandem.kube.client import Api, ApiError, Conflict

log = logging.getLogger(__name__)

MAX_MESSAGE = 1024
_BACKLOG = 1000
_PAUSE = 0.02
_PAUSE_WHEN_BUSY = 1.0


class Events:
    def __init__(self, api: Api, busy: Callable[[], bool]) -> None:
        self._busy = busy
        self._api = api
        self._backlog: asyncio.Queue[Json] = asyncio.Queue(_BACKLOG)

    def post(self, about: Json, event_type: str, reason: str, message: str) -> None:
        """When the backlog is full, the oldest is dropped."""
        metadata, now = about["metadata"], units.timestamp(time.time())
        if len(message.encode()) > MAX_MESSAGE:
            message = message.encode()[: MAX_MESSAGE - 3].decode(errors="ignore") + "..."
        log.info("%s: %s", reason, message)
        if self._backlog.full():
            self._backlog.get_nowait()
        self._backlog.put_nowait(
            {
                # Named here, so that a retry cannot post it twice; ordered, as timestamps have whole seconds only.
                "metadata": {"name": f"{metadata['name']}.{time.time_ns():x}{uuid.uuid4().hex[:4]}"},
                "involvedObject": {
                    "apiVersion": keys.API_VERSION,
                    "kind": about.get("kind", keys.KIND),
                    **{name: metadata[name] for name in ("namespace", "name", "uid")},
                },
                "type": event_type,
                "reason": reason,
                "message": message,
                "source": {"component": keys.MANAGER},
                "reportingComponent": keys.MANAGER,
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            }
        )

    async def run(self) -> None:
        while True:
            event = await self._backlog.get()
            try:
                await self._api.request("POST", kinds.EVENT.path(event["involvedObject"]["namespace"]), event)
            except (ApiError, Conflict) as error:
                log.warning("The Event %s was not posted: %s", event["reason"], error)
            await asyncio.sleep(_PAUSE_WHEN_BUSY if self._busy() else _PAUSE)
