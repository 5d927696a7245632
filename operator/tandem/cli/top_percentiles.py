"""Latency percentiles from the routers' histograms. The operator has no use for them, so its collector skips them."""

import math
from collections import Counter
from collections.abc import Mapping

from tandem.dataplane.exposition import Reader

_BUCKETS = {
    "ttft": "dynamo_frontend_time_to_first_token_seconds_bucket",
    "itl": "dynamo_frontend_inter_token_latency_seconds_bucket",
}
_READER = Reader(_BUCKETS.values())
_LEAST_LATE = 3
"""One or two requests are no tail."""
Buckets = Counter[tuple[str, float]]
"""Cumulative counts, by latency and upper bound."""


class Percentiles:
    def __init__(self) -> None:
        self._last: dict[str, Buckets] = {}
        self._gains: list[tuple[float, Buckets]] = []

    def update(self, replies: Mapping[str, bytes], now: float, span: float) -> None:
        """`replies` is by router. One that is new or has restarted counts from its next reply."""
        found = {router: buckets for router, reply in replies.items() if (buckets := _read(reply)) is not None}
        self._gains = [(at, gain) for at, gain in self._gains if now - at <= span]
        for router in found.keys() & self._last.keys():
            if found[router] >= self._last[router]:
                self._gains.append((now, found[router] - self._last[router]))
        self._last = found

    def of(self, share: float) -> dict[str, float]:
        """By latency. Interpolated as Prometheus does, so that they agree with the dashboard and the alerts."""
        gained, found = self._gained(), {}
        for latency in _BUCKETS:
            rank, low, below = share * gained[latency, math.inf], 0.0, 0
            for bound in self._bounds(latency):
                count = gained[latency, bound]
                if count >= rank > 0:
                    found[latency] = (
                        low if bound == math.inf else low + (bound - low) * (rank - below) / (count - below)
                    )
                    break
                low, below = bound, count
        return found

    def late(self, limit: float) -> float:
        """The share of first tokens that surely took longer: those in buckets that lie wholly above `limit`."""
        gained = self._gained()
        above = next((bound for bound in self._bounds("ttft") if bound >= limit), math.inf)
        over = gained["ttft", math.inf] - gained["ttft", above]
        return over / gained["ttft", math.inf] if over >= _LEAST_LATE else 0

    def _gained(self) -> Buckets:
        return sum((gain for _, gain in self._gains), Buckets())

    def _bounds(self, latency: str) -> list[float]:
        return sorted({bound for each in self._last.values() for of, bound in each if of == latency})


def _read(reply: bytes) -> Buckets | None:
    metrics, buckets = _READER.read(reply), Buckets()
    try:
        for latency, name in _BUCKETS.items():
            for labels, value in metrics.get(name, ()):
                buckets[latency, float(labels["le"])] += int(value)
    except (KeyError, ValueError):
        return None
    return buckets
