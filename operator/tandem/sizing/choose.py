"""Picks one layout for each pool, such that the pools can exchange KV and share the budget well."""

import math
from collections.abc import Mapping, Sequence
from itertools import product

from tandem.api.spec import Spec
from tandem.sizing import rules
from tandem.sizing.search import Option, PoolSearch

Choice = tuple[Option, ...]
"""One option for each pool, prefill first."""

# A larger replica has to earn its coarser scaling and its larger blast radius; a replica of several nodes more so.
_SIZE_COST, _NODE_COST = 0.02, 0.15
_LATENCY_SIZE_COST = 0.25
_FRUGAL_SIZE_COST = 0.35
"""With neither an slo nor a budget there is no sign of heavy traffic, so GPUs are added only for a clear gain."""


def ranked(spec: Spec, searches: Mapping[str, PoolSearch], options: Mapping[str, Sequence[Option]]) -> list[Choice]:
    """Every workable choice, best first."""
    pools = list(searches.values())
    facts, gpu = pools[0].facts, pools[-1].hardware.gpu_type
    least = [spec.pools[role].bounds[0] for role in searches]
    fast = [spec.pools[role].parallelism.strategy == "Latency" for role in searches]
    roomless = [{id(each) for each in options[pool.role] if pool.hardware.room_for(each.layout) == 0} for pool in pools]
    budget = spec.gpu.budget
    frugal = not (budget or spec.slo.itl or spec.slo.ttft)

    def order(choice: Choice) -> tuple[float, ...]:
        sizes = [option.layout.gpus for option in choice]
        return (
            max(0, sum(sizes) - budget) if budget else 0,
            len(choice) == 2 and rules.unequal_blocks(spec, facts, choice[0].layout, choice[1].layout),
            max(0, sum(map(int.__mul__, sizes, least)) - budget) if budget else 0,
            sum(id(option) in ids for option, ids in zip(choice, roomless, strict=True)),
            len(choice) == 2 and rules.reshuffles(spec, facts, choice[0].layout, choice[1].layout),
            sum(not option.estimate.meets_slo for option in choice if option.estimate),
            -(math.prod(map(_frugal_merit, choice, fast)) if frugal else _merit(choice, fast, least, budget)),
        )

    choices = product(*(_undominated(options[role], wants) for role, wants in zip(searches, fast, strict=True)))
    pairs = [c for c in choices if len(c) == 1 or not rules.check_pair(spec, facts, c[0].layout, c[1].layout, gpu)]
    return sorted(pairs, key=order)


def _undominated(options: Sequence[Option], wants_latency: bool) -> list[Option]:
    """How experts are split does not concern the other pool, so only the best split of each shape goes on."""

    def worth(option: Option) -> tuple[bool, float]:
        return bool(option.estimate and option.estimate.meets_slo), _merit((option,), [wants_latency], [1], None)

    return list({(each.layout.tensor, each.layout.data): each for each in sorted(options, key=worth)}.values())


def _frugal_merit(option: Option, wants_latency: bool) -> float:
    merit = _merit((option,), [wants_latency], [1], None)
    return merit if wants_latency else merit / math.pow(option.layout.gpus, _FRUGAL_SIZE_COST)


def _merit(choice: Choice, fast: Sequence[bool], least: Sequence[int], budget: int | None) -> float:
    merit = 1.0
    rates = []
    for option, wants_latency, floor in zip(choice, fast, least, strict=True):
        if not (estimate := option.estimate):
            continue
        gpus = option.layout.gpus
        merit /= option.nodes**_NODE_COST
        if wants_latency or not estimate.meets_slo:
            merit /= estimate.latency * gpus**_LATENCY_SIZE_COST
        else:
            merit /= gpus**_SIZE_COST
            rates.append((estimate.requests_per_second, gpus, floor))
    if len(rates) == 2 and budget:
        return merit * _best_split(rates[0], rates[1], budget) / budget
    return merit / sum(gpus / rate for rate, gpus, _ in rates) if rates else merit


def _best_split(prefill: tuple[float, int, int], decode: tuple[float, int, int], budget: int) -> float:
    """Requests a second from whole replicas inside the budget. The slower pool sets the pace."""
    (prefill_rate, prefill_gpus, prefill_least), (decode_rate, decode_gpus, decode_least) = prefill, decode
    balanced = budget / (decode_gpus + prefill_gpus * decode_rate / prefill_rate)
    most = (budget - prefill_least * prefill_gpus) // decode_gpus
    counts = {max(decode_least, min(most, int(balanced) + step)) for step in (-1, 0, 1)}
    rates = (min(n * decode_rate, (budget - n * decode_gpus) // prefill_gpus * prefill_rate) for n in counts)
    return max(*rates, 1e-6 / (prefill_gpus / prefill_rate + decode_gpus / decode_rate))
