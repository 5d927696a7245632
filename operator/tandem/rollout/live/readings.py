"""One look at a deployment's routers and workers, and what happened between two looks."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

Gauges = Mapping[tuple[int, str], float]
"""The latest request's figure, by worker id and data-parallel rank."""


class RouterCounts(NamedTuple):
    requests: float = 0
    ended: float = 0
    failed: float = 0
    invalid: float = 0
    shed: float = 0
    """Refused for overload."""
    prompts: float = 0
    prompt_tokens: float = 0
    cache_reports: float = 0
    cached_tokens: float = 0
    gaps: float = 0
    """Between tokens."""
    gap_seconds: float = 0

    @property
    def cache_miss(self) -> float | None:
        """From two means, as a prompt is counted at its first token and its cached part only at its last."""
        # An engine may report nothing for a prompt that missed altogether.
        replies = max(self.cache_reports, self.ended - self.failed - self.invalid - self.shed)
        if not (self.prompt_tokens and self.prompts and replies):
            return None
        return max(0.0, 1 - self.cached_tokens / replies / (self.prompt_tokens / self.prompts))


class WorkerCounts(NamedTuple):
    answered: float = 0
    """Requests that got a first token."""
    finished: float = 0
    abandoned: float = 0
    guarded: float = 0
    looped: float = 0


@dataclass(frozen=True, slots=True)
class RouterReading:
    counts: RouterCounts
    in_flight: float = 0
    queued: float = 0
    """In the router's own queues, for either revision."""
    ttft: Gauges = field(default_factory=dict)
    itl: Gauges = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class WorkerReading:
    ids: frozenset[int]
    """What the routers call it."""
    counts: WorkerCounts
    in_flight: float = 0
    running: float = 0
    """Those in flight that do not wait."""


@dataclass(frozen=True, slots=True)
class Side:
    """The ready workers of the new revision, or of the old ones, by pod. None for a pod that did not answer."""

    prefill: Mapping[str, WorkerReading | None] = field(default_factory=dict)
    decode: Mapping[str, WorkerReading | None] = field(default_factory=dict)

    @property
    def workers(self) -> list[WorkerReading]:
        return [seen for seen in (*self.prefill.values(), *self.decode.values()) if seen]

    @property
    def whole(self) -> bool:
        return bool(self.decode) and len(self.workers) == len(self.prefill) + len(self.decode)

    @property
    def weight(self) -> int:
        """Dynamo draws a revision for each request, weighted by decode workers."""
        return sum(len(seen.ids) if seen else 1 for seen in self.decode.values())

    @property
    def waiting(self) -> float:
        """Requests that have yet to get their first token."""
        return sum(seen.in_flight for seen in self.workers) - sum(seen.running for seen in self.decode.values() if seen)

    @property
    def batch(self) -> float:
        """Running requests for each decode worker."""
        return sum(seen.running for seen in self.decode.values() if seen) / max(1, self.weight)


@dataclass(frozen=True, slots=True)
class Reading:
    at: float
    routers: Mapping[str, RouterReading | None]
    new: Side = Side()
    old: Side = Side()


Counters = TypeVar("Counters", RouterCounts, WorkerCounts)


def total(kind: type[Counters], parts: Iterable[Counters]) -> Counters:
    return kind(*map(sum, zip(kind(), *parts, strict=True)))


def increase(kind: type[Counters], pairs: Iterable[tuple[Counters, Counters]]) -> Counters:
    """Over pairs of an earlier and a later count. A pod whose counters fell has restarted, and is left out."""
    steps = ([late - early for early, late in zip(*pair, strict=True)] for pair in pairs)
    return total(kind, (kind(*step) for step in steps if min(step) >= 0))


def changed(before: Gauges, after: Gauges) -> list[tuple[int, float]]:
    """The worker and the figure of each gauge that a request has set since."""
    return [(key[0], value) for key, value in after.items() if value > 0 and value != before.get(key)]
