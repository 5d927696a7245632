"""Makes up traffic from a seed: Poisson arrivals, log-normal lengths, and prefixes that prompts share."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tandem.simulate.traces import BLOCK, Request

Rate = Callable[[float], float]
"""Requests a second, at a given second."""


@dataclass(frozen=True)
class Mix:
    """What the requests are like."""

    input_tokens: float
    output_tokens: float
    """Means."""
    shared_prefix_percentage: float = 0
    """How much of the mean prompt is a prefix that other prompts have too. The simulator shares whole blocks only."""
    prefixes: int = 1
    """How many different prefixes there are. All are equally likely."""
    spread: float = 0.3
    """The standard deviation of the logarithm of a reply's length, and of a prompt's after its prefix."""
    context: int | None = None
    """A request that is longer than this is cut, prompt and reply in proportion."""


def generate(mix: Mix, rate: float | Rate, seconds: float, seed: int) -> list[Request]:
    """The same requests for the same arguments, in order of arrival."""
    chance = random.Random(seed)
    prefix = mix.input_tokens * mix.shared_prefix_percentage / 100
    blocks = round(prefix / BLOCK)
    prefixes = [range(index * blocks, (index + 1) * blocks) for index in range(mix.prefixes)]

    def length(mean: float) -> float:
        return mean * chance.lognormvariate(-(mix.spread**2) / 2, mix.spread)

    requests = []
    for second in _arrivals(rate if callable(rate) else lambda _: rate, seconds, chance):
        prompt, reply = prefix + length(mix.input_tokens - prefix), length(mix.output_tokens)
        fits = min(1, (mix.context - 1) / (prompt + reply)) if mix.context else 1
        tokens = max(int(prompt * fits), 1)
        shared = chance.choice(prefixes)[: tokens // BLOCK]
        requests.append(Request(round(second * 1000, 3), tokens, max(int(reply * fits), 1), shared))
    return requests


def _arrivals(rate: Rate, seconds: float, chance: random.Random) -> Iterator[float]:
    due = chance.expovariate(1)  # in expected arrivals from the start of this second
    for second in range(math.ceil(seconds)):
        expected = rate(second)
        while due < expected:
            if (at := second + due / expected) < seconds:
                yield at
            due += chance.expovariate(1)
        due -= expected
