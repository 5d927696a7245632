"""One router pod's traffic, and the rates between two readings of all routers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tandem.api.keys import HTTP_PORT
from tandem.api.roles import ROLES
from tandem.dataplane import tallies
from tandem.dataplane.exposition import Metrics, Reader
from tandem.dataplane.http import Http, url

_MAX_GAP = 60.0
_IN_FLIGHT = "dynamo_frontend_inflight_requests"
_ENDED = "dynamo_frontend_requests_total"
_PENDING = "dynamo_frontend_router_queue_pending_requests"
# A router that has had no request has none of the other series. This one tells it from a garbled reply.
_ALWAYS_THERE = "dynamo_frontend_disconnected_clients"


class Counters(NamedTuple):
    """Each field is a series, less the prefix `dynamo_frontend_`."""

    requests_started_total: float
    requests_total: float
    """Only those refused for overload."""
    input_sequence_tokens_sum: float
    input_sequence_tokens_count: float
    output_tokens_total: float
    time_to_first_token_seconds_sum: float
    time_to_first_token_seconds_count: float
    inter_token_latency_seconds_sum: float
    inter_token_latency_seconds_count: float


_COUNTERS = [f"dynamo_frontend_{name}" for name in Counters._fields]
_UNKNOWN = Counters(*[math.nan] * len(_COUNTERS))
READER = Reader([_IN_FLIGHT, _PENDING, _ALWAYS_THERE, *_COUNTERS, *tallies.ROUTER_SERIES])


@dataclass(frozen=True, slots=True)
class Traffic:
    """NaN stands for an unreadable value, so that it spoils every sum that it is part of."""

    in_flight: float
    pending: Mapping[str, float]
    """Requests in the router's own queue, by role."""
    counters: Counters
    tallied: tallies.Tallies


async def traffic(http: Http, ip: str) -> Traffic | None:
    metrics = await READER.scrape(http, url(ip, HTTP_PORT, "/metrics"))
    if metrics is None:
        return None
    in_flight = _served(metrics, _IN_FLIGHT)
    # Queue gauges can outlive their workers.
    pending = {role: min(metrics.total(_PENDING, worker_type=role), in_flight) for role in ROLES}
    return Traffic(
        in_flight, pending, Counters(*(_served(metrics, name) for name in _COUNTERS)), tallies.of_router(metrics)
    )


def _served(metrics: Metrics, name: str) -> float:
    """Requests for a model that nobody serves are refused at once, and are no load."""
    series = metrics.get(name, ())
    if name == _ENDED:
        series = [each for each in series if each.labels.get("error_type") == "overload"]
    return sum(value for labels, value in series if labels.get("model") != "unknown_model")


class Rates:
    def __init__(self) -> None:
        self._last: dict[str, tuple[float, Counters]] = {}
        self._fell_from: dict[str, Counters] = {}

    def update(self, routers: Mapping[str, Traffic | None], now: float) -> Counters:
        """Per second, over all routers. NaN unless the whole interval was seen on every one of them."""
        rates = [self._rate(pod, seen, now) for pod, seen in routers.items()]
        if not rates or self._last.keys() - routers.keys():  # A router that left took its last counts with it.
            rates.append(_UNKNOWN)
        self._last = {pod: last for pod, last in self._last.items() if pod in routers}
        self._fell_from = {pod: high for pod, high in self._fell_from.items() if pod in routers}
        self._last |= {pod: (now, seen.counters) for pod, seen in routers.items() if seen}
        return Counters(*map(sum, zip(*rates, strict=True)))

    def _rate(self, pod: str, seen: Traffic | None, now: float) -> Counters:
        if seen is None:
            return _UNKNOWN
        if pod not in self._last:
            return _UNKNOWN if any(seen.counters) else seen.counters
        then, before = self._last[pod]
        if _fell(before, seen.counters):
            self._fell_from[pod] = before
            return _UNKNOWN
        # Counters that are back where they fell from were cut off, not reset. Their whole past is not new traffic.
        high = self._fell_from.get(pod)
        if high and any(seen.counters):
            del self._fell_from[pod]
            if not _fell(high, seen.counters):
                return _UNKNOWN
        if not 0 < now - then <= _MAX_GAP:
            return _UNKNOWN
        return Counters(*((new - old) / (now - then) for new, old in zip(seen.counters, before, strict=True)))


def _fell(before: Counters, after: Counters) -> bool:
    return any(new < old for old, new in zip(before, after, strict=True))
