"""Reads containers' logs through the API server, and prints each line after its pod's name."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass, field

import click

from tandem.cli import kube, kube_streams
from tandem.cli.log_sources import Source, split
from tandem.cli.terminal import plain

_AT_ONCE = 16
PATIENCE_SECONDS = 30
SILENCE_SECONDS = 300


def note(message: str) -> None:
    click.echo(plain(message).plain, err=True)


@dataclass
class Reader:
    streams: kube_streams.Streams
    pods_path: str
    tail: int | None
    since: str | None
    timestamps: bool
    has_read: bool = False
    _told: dict[str, float] = field(default_factory=dict)

    def complain(self, subject: str, cause: str) -> None:
        """An outage breaks every stream at once."""
        now = time.monotonic()
        self._told = {told: when for told, when in self._told.items() if now - when < PATIENCE_SECONDS}
        if cause not in self._told:
            self._told[cause] = now
            note(f"{subject}: {cause}; still trying")

    @contextlib.asynccontextmanager
    async def open(self, source: Source, **query: object) -> AsyncIterator[AsyncIterator[list[bytes]]]:
        """A pod that has gone has no lines."""
        query = {"container": source.container, "timestamps": "true", **query}
        given = {key: str(value) for key, value in query.items() if value is not None}
        silence = SILENCE_SECONDS if "follow" in given else PATIENCE_SECONDS
        async with self.streams.request("GET", f"{self.pods_path}/{source.pod}/log", given, silence) as response:
            exists = await self.streams.check(response)
            self.has_read = True
            yield kube_streams.lines(response) if exists else _nothing()

    async def print(
        self, source: Source, batches: AsyncIterator[list[bytes]], is_new: Callable[[int], bool] = lambda _: True
    ) -> None:
        async for batch in batches:
            if text := "\n".join(shown for line in batch for shown in self._shown(source, line, is_new)):
                click.echo(text)

    def _shown(self, source: Source, raw: bytes, is_new: Callable[[int], bool]) -> Iterator[str]:
        line = raw.decode(errors="replace")
        if not (stamped := split(line)):
            note(f"{source.label}: {line}")
        elif is_new(stamped[0]):
            stamp = line.partition(" ")[0] + " " if self.timestamps else ""
            # A progress bar draws over itself, which would hide the prefix.
            for part in stamped[1].strip("\r").split("\r"):
                yield f"[{source.label}] {stamp}{plain(part.expandtabs()).plain}"


async def _nothing() -> AsyncIterator[list[bytes]]:
    yield []


async def print_all(reader: Reader, sources: Sequence[Source], *, previous: bool) -> int:
    """One after another, with the next few already asked for. Returns how many could not be read."""
    slots = asyncio.Semaphore(_AT_ONCE)
    query = {"previous": "true" if previous else None, "tailLines": reader.tail, "sinceTime": reader.since}

    async def one(source: Source, before: Sequence[asyncio.Task[bool]]) -> bool:
        try:
            async with slots, reader.open(source, **query) as batches:
                await asyncio.gather(*before)
                await reader.print(source, batches)
        except kube.Unreachable as error:
            await asyncio.gather(*before)
            note(f"{source.label}: {error.message}")
            return False
        return True

    tasks: list[asyncio.Task[bool]] = []
    async with asyncio.TaskGroup() as group:
        for source in sources:
            tasks.append(group.create_task(one(source, tasks[-1:])))
    return sum(not task.result() for task in tasks)
