"""The fewest replicas of given layouts that hold the slo at a given rate."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf, sqrt

from tandem.api.keys import DECODE, PREFILL
from tandem.api.roles import ROLES
from tandem.api.spec import Slo
from tandem.api.units import seconds
from tandem.sizing.queueing import Server
from tandem.sizing.transfer import Transfer

MISSES = 0.05
"""The share of requests that may miss the slo."""
_MOST_REPLICAS, _MOST_STEPS = 2**40, 200
_USUAL_TTFT, _USUAL_ITL = 2.0, 0.05
_FULL_LINK = 0.9


@dataclass(frozen=True)
class Service:
    """A replica of each pool, and what joins them."""

    slo: Slo
    servers: Mapping[str, Server]
    transfer: Transfer | None

    def replicas(self, rate: float) -> dict[str, int]:
        """Each pool gets what it would need if the other never missed, and then more until both together pass."""
        counts = {role: self._fewest(role, rate) for role in self.servers}
        for _ in range(_MOST_STEPS):
            if self.misses(rate, counts) <= MISSES:
                break
            grown = [counts | {role: count + 1 + count // 100} for role, count in counts.items()]
            counts = min(grown, key=lambda each: self._worth(rate, counts, each))
        return counts

    def misses(self, rate: float, counts: Mapping[str, int]) -> float:
        return self._late(rate, counts, self._limits[0]) + self._slow(rate, counts[DECODE], self._limits[1])

    def rate(self, role: str, replicas: int) -> float:
        """The most that a pool of this size carries with its part of the misses, if the other has replicas to spare."""
        return _edge(lambda rate: self._own_misses(role, rate, replicas) > MISSES / len(self.servers), 1e-6, 1e9)

    def ttft(self, rate: float, counts: Mapping[str, int]) -> float:
        """The 95th percentile."""
        return _edge(lambda limit: self._late(rate, counts, limit) <= MISSES, 1e-5, 1e6)

    def itl(self, rate: float, counts: Mapping[str, int]) -> float:
        """The 95th percentile."""
        return _edge(lambda limit: self._slow(rate, counts[DECODE], limit) <= MISSES, 1e-5, 1e6)

    def alone(self, role: str, replicas: int) -> dict[str, int]:
        """Counts with which the other pool never holds this one up."""
        return dict.fromkeys(self.servers, _MOST_REPLICAS) | {role: replicas}

    def gpus(self, counts: Mapping[str, int]) -> int:
        return sum(count * self.servers[role].replica.layout.gpus for role, count in counts.items())

    @cached_property
    def out_of_reach(self) -> tuple[str, ...]:
        """The fields of the slo that even idle replicas miss."""
        idle = dict.fromkeys(self.servers, _MOST_REPLICAS)
        ttft, itl = self.slo.ttft, self.slo.itl
        missed = {
            "ttft": ttft and self._late(1, idle, seconds(ttft)) >= 0.9 * MISSES,
            "itl": itl and self._slow(1, _MOST_REPLICAS, seconds(itl)) >= 0.1 * MISSES,
        }
        return tuple(field for field, misses in missed.items() if misses)

    @cached_property
    def _limits(self) -> tuple[float, float]:
        """Where the slo is silent or out of reach, limits that merely keep the queues short."""
        step = self.servers[DECODE].first_step
        lone = self._reader.lone_seconds + step + (self.transfer.seconds if self.transfer else 0)
        ttft, itl = (None if name in self.out_of_reach else getattr(self.slo, name) for name in ("ttft", "itl"))
        return seconds(ttft) if ttft else max(_USUAL_TTFT, 4 * lone), seconds(itl) if itl else max(_USUAL_ITL, 2 * step)

    @property
    def _reader(self) -> Server:
        return self.servers.get(PREFILL, self.servers[DECODE])

    def _late(self, rate: float, counts: Mapping[str, int], limit: float) -> float:
        limit -= self.servers[DECODE].first_step + self._moving(rate, counts)
        return self._reader.first_token_misses(rate, counts.get(PREFILL, counts[DECODE]), limit)

    def _slow(self, rate: float, replicas: int, limit: float) -> float:
        return self.servers[DECODE].next_token_misses(rate, replicas, limit, reads_prompts=PREFILL not in self.servers)

    def _moving(self, rate: float, counts: Mapping[str, int]) -> float:
        """Transfers share the links of the pool that has less of them."""
        if not self.transfer:
            return 0
        busy = max(rate * self.transfer.link_seconds[role] / count for role, count in counts.items())
        return self.transfer.seconds / (1 - busy) if busy < _FULL_LINK else inf

    def _own_misses(self, role: str, rate: float, replicas: int) -> float:
        counts = self.alone(role, replicas)
        if ROLES[role].generates:
            return self.misses(rate, counts) if not self.transfer else self._decode_misses(rate, counts)
        return self._late(rate, counts, self._limits[0])

    def _decode_misses(self, rate: float, counts: Mapping[str, int]) -> float:
        """Its own slow replies, and the first tokens that its links make late."""
        return self.misses(rate, counts) - self._late(rate, {**counts, DECODE: _MOST_REPLICAS}, self._limits[0])

    def _fewest(self, role: str, rate: float) -> int:
        most = 1
        while most < _MOST_REPLICAS and self._own_misses(role, rate, most) > MISSES:
            most *= 2
        tried = range(most // 2 + 1, most)
        return tried.start + bisect_left(tried, True, key=lambda count: self._own_misses(role, rate, count) <= MISSES)

    def _worth(self, rate: float, before: Mapping[str, int], after: Mapping[str, int]) -> tuple[bool, float]:
        """Least for the cheapest step that passes, or else for the one that saves the most misses for its GPUs."""
        misses, added = self.misses(rate, after), self.gpus(after) - self.gpus(before)
        return (True, (misses - self.misses(rate, before)) / added) if misses > MISSES else (False, added)


def _edge(holds: Callable[[float], bool], low: float, high: float) -> float:
    """Where `holds` turns true, to a thousandth."""
    while high > 1.001 * low:
        middle = sqrt(low * high)
        low, high = (low, middle) if holds(middle) else (middle, high)
    return low
