"""How many requests a pool makes wait too long, when they arrive at random at a steady rate."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from math import exp, inf, log, sqrt
from statistics import NormalDist

from tandem.sizing.speed import Replica

SPREAD = 0.3
"""The standard deviation of the logarithm of a reply's length, and of a prompt's after its shared prefix."""
_NORMAL = NormalDist()
_QUANTILES = (
    (0.25, 0.5),
    (0.6, 0.2),
    (0.775, 0.15),
    (0.88, 0.06),
    (0.93, 0.04),
    (0.96, 0.02),
    (0.98, 0.02),
    (0.995, 0.01),
)
_LENGTHS = [(exp(SPREAD * _NORMAL.inv_cdf(at) - SPREAD**2 / 2), weight) for at, weight in _QUANTILES]
"""Lengths over their mean, each with the share of the requests that it stands for."""
_BATCHES = [0, *(2**power for power in range(11))]
_FULL = 0.97
"""A pool that is busier than this does not recover from a burst."""

# The router does not see how far a worker has come, so it balances less well than one shared queue would.
# Fitted to Dynamo's simulator (docs/design/layout-benchmark.md).
_MISROUTED = 0.3
_UNEVEN_SEQUENCES = 0.5
_UNEVEN_PROMPTS = 0.5


@dataclass(frozen=True)
class Server:
    """One replica, as a queue sees it."""

    replica: Replica
    batch_tokens: int
    room: float
    """The sequences that each attention rank can hold."""

    @cached_property
    def prompt_seconds(self) -> float:
        """What a prompt takes of its rank's time, in full batches."""
        work = self.replica.work
        share = (work.prompt - work.cached) / self.batch_tokens
        return share * self.replica.pass_seconds(self.batch_tokens) + self.replica.prompt_attention_seconds(work.cached)

    @cached_property
    def lone_seconds(self) -> float:
        return max(self.replica.prefill_seconds(), self.prompt_seconds)

    @cached_property
    def _steps(self) -> list[float]:
        return [self.replica.decode_seconds(max(1, batch)) for batch in _BATCHES]

    @property
    def first_step(self) -> float:
        return self._steps[1]

    @property
    def ranks(self) -> int:
        return self.replica.layout.data * self.replica.layout.pipeline

    def first_token_misses(self, rate: float, replicas: int, limit: float) -> float:
        """The share of prompts that wait and are read for longer than `limit`. An M/G/c queue."""
        each = self.prompt_seconds / self.ranks
        busy = rate * each / replicas
        if busy >= _FULL:
            return 1
        # Data ranks step together, so a prompt also waits for those of the other ranks.
        waits = (1 - (1 - busy) ** self.replica.layout.data) ** (sqrt(2 * (replicas + 1)) - 1)  # Sakasegawa's formula
        wait = (1 + SPREAD**2) / 2 * (each / (replicas * (1 - busy)) + _MISROUTED * self.lone_seconds)
        wait += self.lone_seconds - each
        slack = ((limit - length * self.lone_seconds, weight) for length, weight in _LENGTHS)
        return sum(weight * (waits * exp(-left / wait) if left > 0 else 1) for left, weight in slack)

    def next_token_misses(self, rate: float, replicas: int, limit: float, *, reads_prompts: bool) -> float:
        """The share of replies whose mean time between tokens is over `limit`, or that find no room."""
        work, ranks = self.replica.work, replicas * self.ranks
        arrivals = rate / ranks
        # A step that reads a prompt holds up every sequence of the replica.
        reading = min(1, arrivals * self.prompt_seconds * reads_prompts)
        free = (1 - reading) ** self.replica.layout.data
        if free <= 1 - _FULL:
            return 1
        batch, slope = self._settled(arrivals * work.reply / free)
        if batch > self.room:
            return 1
        gap = batch / (arrivals * work.reply)
        # More sequences make slower steps, which keep sequences for longer: that widens every swing.
        feedback = min(_FULL, slope * batch / (gap * free))
        swing = batch / ranks / (1 - feedback) + _UNEVEN_SEQUENCES * min(1, batch) * (ranks > 1)
        variance = swing * (slope / free / gap) ** 2
        if reading:
            uneven = _UNEVEN_PROMPTS + (1 - _UNEVEN_PROMPTS) / ranks
            variance += uneven * (1 - free) ** 2 / (batch * free**2)
        slow = 1 - _NORMAL.cdf(log(limit / gap) / sqrt(log(1 + variance) + 1e-9))
        crowded = 1 - _NORMAL.cdf((self.room - batch) / sqrt(swing + 1e-9))
        return max(slow, crowded)

    def _settled(self, tokens_per_second: float) -> tuple[float, float]:
        """The batch at which a rank writes so many tokens, and what one more sequence adds to its step."""
        steps = self._steps
        above = bisect_left(range(len(steps)), True, key=lambda at: _BATCHES[at] >= tokens_per_second * steps[at])
        if above == len(steps):
            return inf, inf
        slope = (steps[above] - steps[above - 1]) / (_BATCHES[above] - _BATCHES[above - 1])
        fixed = steps[above] - slope * _BATCHES[above]
        return tokens_per_second * fixed / (1 - tokens_per_second * slope), slope
