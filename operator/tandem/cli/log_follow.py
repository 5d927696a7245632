"""Follows containers' logs through restarts, new pods and broken connections."""

import asyncio
import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from tandem.api.base import Json
from tandem.cli import kube, kube_streams
from tandem.cli.log_reader import PATIENCE_SECONDS, SILENCE_SECONDS, Reader, note
from tandem.cli.log_sources import Choice, Cursor, Source
from tandem.cli.target import Target

MAX_FOLLOWED = 1000
"""Containers. Each holds a connection to the API server."""
RETRY_SECONDS = 2.0
_LAST_LINES_SECONDS = 5
"""How long the stream of a deleted pod may take to end. From a lost node it never does."""


@dataclass
class _Follower:
    """One container of one pod, through all its restarts."""

    reader: Reader
    source: Source
    cursor: Cursor
    tail: int | None
    """Only for what was written before the command began."""
    restarts: int
    """As of the last stream."""
    gone: bool = False
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] = field(init=False)

    def update(self, source: Source) -> None:
        if source != self.source:
            self.source = source
            self.changed.set()

    def end(self) -> None:
        if not self.gone:
            self.gone = True
            self.changed.set()
            asyncio.get_running_loop().call_later(_LAST_LINES_SECONDS, self.task.cancel)

    async def run(self, forerunner: "_Follower | None") -> None:
        if forerunner:
            await asyncio.wait([forerunner.task])
        failing = False
        while not self.gone:
            self.changed.clear()
            source, unfinished = self.source, True
            try:
                if source.has_run:
                    await self._read(source)
                else:
                    self.tail = None
                unfinished, failing = source.running, False
            except kube_streams.Silent:
                continue
            except (kube.Unreachable, kube.Forbidden) as error:
                # An API server that has just started refuses everyone until it has loaded its roles.
                if isinstance(error, kube.Forbidden) and not self.reader.has_read:
                    raise
                if not failing:
                    self.reader.complain(source.label, error.message)
                failing = True
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(RETRY_SECONDS if unfinished else None):
                    await self.changed.wait()

    async def _read(self, source: Source) -> None:
        if self.tail == 0:  # The last line is not shown, but marks the place.
            async with self.reader.open(source, tailLines=1) as batches:
                await self.reader.print(source, batches, lambda when: self.cursor.is_new(when) and False)
            self.tail = None
        if source.restarts > self.restarts and source.has_previous:
            # A short run can begin and end between two streams. If its log is gone, the present one still counts.
            with contextlib.suppress(kube.Unreachable):
                await self._stream(source, previous="true")
        self.restarts = source.restarts
        await self._stream(source, follow="true")

    async def _stream(self, source: Source, **query: str) -> None:
        resumed = self.cursor.resume()
        since = max(filter(None, (resumed, self.reader.since)), default=None)
        async with self.reader.open(source, sinceTime=since, tailLines=None if resumed else self.tail, **query) as new:
            await self.reader.print(source, new, self.cursor.is_new)
        self.tail = None


class _Crowd:
    """A follower for each chosen container, as pods come and go."""

    def __init__(self, reader: Reader, choice: Choice, group: asyncio.TaskGroup) -> None:
        self._reader, self._choice, self._group = reader, choice, group
        self._followers: dict[tuple[str, str], _Follower] = {}
        self._warned = False
        self.pods: set[str] = set()

    def replace(self, pods: Sequence[Json], *, first: bool) -> None:
        for uid in self.pods - {pod["metadata"]["uid"] for pod in pods}:
            self.remove(uid)
        for pod in pods:
            self.put(pod, first=first)

    def remove(self, uid: str) -> None:
        self.pods.discard(uid)
        for follower in self._followers.values():
            if follower.source.uid == uid:
                follower.end()

    def put(self, pod: Json, *, first: bool = False) -> None:
        self.pods.add(pod["metadata"]["uid"])
        for source in self._choice.sources(pod):
            known = self._followers.get((source.pod, source.container))
            if known and known.source.uid == source.uid:
                known.update(source)
            elif source.wanted and (known or len(self._followers) < MAX_FOLLOWED):
                self._start(source, known, first)
            elif source.wanted and not self._warned:
                self._warned = True
                note(f"Some new pods are left out: at most {MAX_FOLLOWED:,} containers are followed. Give --role.")

    def _start(self, source: Source, forerunner: _Follower | None, first: bool) -> None:
        """A multi-node replica's pod has the name of its forerunner, whose follower may have read some of its lines."""
        key, cursor = (source.pod, source.container), forerunner.cursor if forerunner else Cursor()
        tail, restarts = (self._reader.tail, source.restarts) if first else (None, 0)
        self._followers[key] = follower = _Follower(self._reader, source, cursor, tail, restarts)
        follower.task = self._group.create_task(follower.run(forerunner))
        follower.task.add_done_callback(lambda _: self._followers.get(key) is follower and self._followers.pop(key))


async def follow(reader: Reader, choice: Choice, found: Target, selector: str, listed: Json) -> None:
    """From the pods in `listed`, until the resource has been deleted and its last pod has gone."""

    async def get(path: str, **query: str) -> Json | None:
        return await asyncio.to_thread(found.cluster.get, path, **query)

    async def is_over() -> bool:
        return not crowd.pods and await get(found.path) is None

    async def watch(version: str) -> None:
        query = {"labelSelector": selector, "watch": "true", "resourceVersion": version}
        query["timeoutSeconds"] = str(SILENCE_SECONDS if crowd.pods else PATIENCE_SECONDS)
        async with reader.streams.request("GET", reader.pods_path, query, 2 * SILENCE_SECONDS) as response:
            await reader.streams.check(response)
            async for batch in kube_streams.lines(response):
                for event in map(json.loads, batch):
                    if event["type"] == "DELETED":
                        crowd.remove(event["object"]["metadata"]["uid"])
                    elif event["type"] != "ERROR":
                        crowd.put(event["object"])
                if batch and not crowd.pods:
                    return

    async with asyncio.TaskGroup() as group:
        crowd, failing = _Crowd(reader, choice, group), False
        crowd.replace(listed["items"], first=True)
        while True:
            try:
                if not failing:
                    await watch(listed["metadata"]["resourceVersion"])
                listed = await get(reader.pods_path, labelSelector=selector) or listed
                crowd.replace(listed["items"], first=False)
                if await is_over():
                    return
                failing = False
            except (kube.Unreachable, kube.Forbidden) as error:
                if isinstance(error, kube.Forbidden) and "cannot watch" in error.message and not failing:
                    raise
                if not failing:
                    reader.complain("the list of pods", error.message)
                failing = True
            await asyncio.sleep(RETRY_SECONDS)
