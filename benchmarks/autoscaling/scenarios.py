"""Seeded scenarios. Each set of twenty has every kind of request in every shape of load; the rest is dealt by chance.

The policy is tuned on FIRST and SECOND. Whoever studies UNSEEN must draw a new one. A change here outdates the results.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple, TypeVar

from benchmarks.autoscaling.cases import QUICK_START, REVERSED, TRACES, Case
from tandem.api.base import Json
from tandem.simulate.traffic import Mix, Rate, generate

_T = TypeVar("_T")
_HALF_HOUR = 1800


class _Model(NamedTuple):
    name: str
    gpu: str
    parallelism: Json
    speed: float
    """Roughly, against the slowest."""
    itl: float


class _Kind(NamedTuple):
    mix: Mix
    rate: float
    """Roughly the requests a second that keep one of the slowest replicas busy."""
    ttft: float
    split: tuple[float, float]
    """Roughly the replicas of prefill and of decode, for each that is kept busy."""


_MODELS = (
    _Model("Qwen/Qwen3-32B", "h200", {"tensor": 1}, 1.4, 0.040),
    _Model("meta-llama/Meta-Llama-3.1-70B", "a100", {"tensor": 4}, 1.0, 0.050),
    _Model("Qwen/Qwen3-235B-A22B", "a100", {"tensor": 8, "expert": 1}, 1.1, 0.060),
)
_KINDS = {
    "chat": _Kind(Mix(2000, 250, 25, prefixes=8, spread=0.8), 2.4, 3, (0.4, 0.4)),
    "code": _Kind(Mix(5000, 60, spread=0.6), 1.1, 6, (0.9, 0.1)),
    "agent": _Kind(Mix(20_000, 400, 80, prefixes=3, spread=0.4), 0.45, 5, (0.35, 0.7)),
    "reasoning": _Kind(Mix(800, 2500, spread=0.6), 0.6, 2, (0.1, 0.9)),
}
_SIZES = (1, 3, 4, 6, 9)
"""Roughly the replicas that the peak keeps busy."""
_STARTUPS = (5, 30, 120, 300, 600)


def _steady(chance: random.Random) -> tuple[Rate, int]:
    return lambda second: 1, _HALF_HOUR


def _steps(chance: random.Random) -> tuple[Rate, int]:
    levels = chance.sample([1, chance.uniform(0.7, 0.85), chance.uniform(0.45, 0.6)], 3)
    return lambda second: levels[int(3 * second / _HALF_HOUR)], _HALF_HOUR


def _ramp(chance: random.Random) -> tuple[Rate, int]:
    first, last = chance.sample([1, chance.uniform(0.25, 0.45)], 2)
    return lambda second: first + (last - first) * second / _HALF_HOUR, _HALF_HOUR


def _bursts(chance: random.Random) -> tuple[Rate, int]:
    calm, bursts, at = chance.uniform(0.4, 0.6), [], 0.0
    while at < _HALF_HOUR:
        begins = at + chance.uniform(60, 400)
        bursts.append((begins, at := begins + chance.uniform(15, 60)))
    return lambda second: 1 if any(begins <= second < ends for begins, ends in bursts) else calm, _HALF_HOUR


def _day(chance: random.Random) -> tuple[Rate, int]:
    """A day's cycle in an hour, from any time of day."""
    night, phase = chance.uniform(0.15, 0.3), chance.uniform(0, math.tau)
    return lambda second: night + (1 - night) * (1 + math.cos(phase + math.tau * second / 3600)) / 2, 3600


_SHAPES: dict[str, Callable[[random.Random], tuple[Rate, int]]] = {
    "steady": _steady,
    "steps": _steps,
    "ramp": _ramp,
    "bursts": _bursts,
    "day": _day,
}


def _set(seed: int) -> list[Case]:
    dealer, cells = random.Random(seed), list(product(_KINDS, _SHAPES))

    def deal(choices: Sequence[_T]) -> list[_T]:
        """One for each cell, and each about equally often."""
        return dealer.sample([choices[index % len(choices)] for index in range(len(cells))], len(cells))

    hands = zip(
        cells, deal(_MODELS), deal(_SIZES), deal(_STARTUPS), deal((0, 0, 1, 0, 1)), deal((0, 0, 0, 1)), strict=True
    )
    return [
        # Beside prompts of code, whose replies are short, no aggregated pool of a sane size holds an ITL.
        _scenario(f"{kind}-{shape}-{seed}", kind, shape, model, size, startup, bool(one) and kind != "code", bool(ends))
        for (kind, shape), model, size, startup, one, ends in hands
    ]


def _scenario(
    name: str, kind: str, shape: str, model: _Model, size: int, startup: int, aggregated: bool, restarts: bool
) -> Case:
    chance, (mix, rate, ttft, _) = random.Random(name), _KINDS[kind]
    longer = chance.uniform(0.75, 1.25)
    mix = replace(mix, input_tokens=mix.input_tokens * longer, output_tokens=mix.output_tokens * longer, context=32_768)
    peak, (share, seconds) = size * rate * model.speed / longer, _SHAPES[shape](chance)
    seed, roles = chance.getrandbits(32), ("decode",) if aggregated else ("prefill", "decode")
    return Case(
        name=name,
        model=model.name,
        gpu=model.gpu,
        parallelism=dict.fromkeys(roles, model.parallelism),
        ttft=round(ttft * chance.uniform(0.8, 1.5), 1),
        itl=round(model.itl * chance.uniform(0.9, 1.25) * (1.3 if aggregated else 1), 3),
        requests=lambda _: generate(mix, lambda second: peak * share(second), seconds, seed),
        guess=tuple(math.ceil(size * share) for share in ((1.3,) if aggregated else _KINDS[kind].split)),
        startup=startup,
        opening=1 if shape == "bursts" else share(30),
        restart_at=seconds * chance.uniform(0.3, 0.7) if restarts else None,
    )


FIRST, SECOND, UNSEEN = _set(1), _set(2), _set(3)

AGENT_JOB = Case(
    "agent_job",
    "Qwen/Qwen3-32B",
    "h100",
    {"prefill": {"tensor": 2}, "decode": {"tensor": 4}},
    ttft=2,
    itl=0.030,
    requests=lambda _: generate(Mix(30_000, 500, 80), 20, 1200, 1),
    guess=(16, 12),
)
SUITES = {
    "first": FIRST,
    "second": SECOND,
    "unseen": UNSEEN,
    "traces": TRACES,
    "regressions": [AGENT_JOB, QUICK_START, REVERSED],
}
