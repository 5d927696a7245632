"""Which containers `tandem logs` reads, and which of their lines are new. No I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.units import epoch, timestamp

_STAMPED = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[-+]\d\d:\d\d) ")
_epoch = lru_cache(maxsize=64)(epoch)


@dataclass(frozen=True)
class Source:
    """A container, as its pod's status last had it."""

    pod: str
    uid: str
    container: str
    label: str
    """What its lines begin with."""
    restarts: int
    running: bool
    has_run: bool
    has_previous: bool
    waiting: str
    """Why it has not run yet."""
    wanted: bool


@dataclass(frozen=True)
class Choice:
    roles: tuple[str, ...] = ()
    revision: str | None = None
    container: str | None = None
    all_containers: bool = False

    def sources(self, pod: Json) -> Iterator[Source]:
        """Every container of a chosen pod, in the order that they start."""
        metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
        role, revision = (metadata["labels"].get(label) for label in (keys.ROLE_LABEL, keys.REVISION_LABEL))
        if (self.roles and role not in self.roles) or self.revision not in (None, revision):
            return
        inits = {each["name"]: each.get("restartPolicy") == "Always" for each in spec.get("initContainers", ())}
        names = [each["name"] for each in spec["containers"]]
        main = keys.CONTAINER if keys.CONTAINER in names else names[0]
        reported = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
        states = {each["name"]: each for each in reported}
        for name in (*inits, *names):
            seen = states.get(name, {})
            state, has_previous = seen.get("state", {}), "terminated" in seen.get("lastState", {})
            has_run = has_previous or "running" in state or "terminated" in state
            passed = seen.get("started") if inits.get(name) else state.get("terminated", {}).get("exitCode") == 0
            usual = name == main or (name in inits and has_run and not passed)
            yield Source(
                pod=metadata["name"],
                uid=metadata["uid"],
                container=name,
                label=metadata["name"] if name == main else f"{metadata['name']}/{name}",
                restarts=seen.get("restartCount", 0),
                running="running" in state,
                has_run=has_run,
                has_previous=has_previous,
                waiting=state.get("waiting", {}).get("reason") or ("Pending" if spec.get("nodeName") else "no node"),
                wanted=name == self.container if self.container else self.all_containers or usual,
            )


def in_order(pods: list[Json]) -> list[Json]:
    """By name, with rank 2 before rank 10."""
    return sorted(pods, key=lambda pod: re.sub(r"(?<=-)\d+(?=-|$)", lambda n: n[0].zfill(10), pod["metadata"]["name"]))


def split(line: str) -> tuple[int, str] | None:
    """A line's time in nanoseconds, and its text. None for a line that the kubelet wrote itself."""
    if not (found := _STAMPED.match(line)):
        return None
    return int(_epoch(found[1] + found[3])) * 10**9 + int((found[2] or "").ljust(9, "0")), line[found.end() :]


class Cursor:
    """How far a container's log has been read. A log can only be asked for again from a whole second."""

    def __init__(self) -> None:
        self._latest = 0
        self._ties = 0
        """Lines read that have the latest time."""
        self._repeats: int | None = None
        """How many of those are still to come again. None once the stream has got to new lines."""

    def resume(self) -> str | None:
        """The `sinceTime` of a new stream, if any line has been read."""
        self._repeats = self._ties
        return timestamp(self._latest // 10**9) if self._ties else None

    def is_new(self, when: int) -> bool:
        """Times may step back within a stream, as stdout and stderr are stamped apart."""
        if self._repeats is not None:
            if when < self._latest:
                return False
            if when == self._latest and self._repeats:
                self._repeats -= 1
                return False
            self._repeats = None if when > self._latest else 0
        if when > self._latest:
            self._latest, self._ties = when, 0
        self._ties += when == self._latest
        return True
