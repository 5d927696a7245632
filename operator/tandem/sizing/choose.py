"""Picks one layout for each pool, such that the pools can exchange KV and share the budget well."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

from tandem.api.keys import DECODE, PREFILL
from tandem.api.spec import Spec
from tandem.sizing import rules, transfer
from tandem.sizing.counts import Service
from tandem.sizing.queueing import Server
from tandem.sizing.search import Option, PoolSearch, in_time, over_tcp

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
    budget = spec.gpu.budget
    if budget and spec.encode:
        budget = max(1, budget - spec.encode.bounds[0])
    frugal = not (budget or spec.slo.itl or spec.slo.ttft)
    rate = spec.workload.requests_per_second if spec.workload and not any(fast) else None

    def order(choice: Choice) -> tuple[float, ...]:
        sizes = [option.layout.gpus for option in choice]
        return (
            max(0, sum(sizes) - budget) if budget else 0,
            len(choice) == 2 and rules.unequal_blocks(spec, facts, choice[0].layout, choice[1].layout),
            max(0, sum(map(int.__mul__, sizes, least)) - budget) if budget else 0,
            sum(pool.hardware.room_for(option.layout) == 0 for option, pool in zip(choice, pools, strict=True)),
            len(choice) == 2 and rules.reshuffles(spec, facts, choice[0].layout, choice[1].layout),
            sum(not option.estimate.meets_slo for option in choice if option.estimate),
            *(_cost(spec, choice, rate) if rate else ()),
            -(math.prod(map(_frugal_merit, choice, fast)) if frugal else _merit(choice, fast, least, budget)),
        )

    choices = product(*(_undominated(options[role], wants) for role, wants in zip(searches, fast, strict=True)))
    pairs = [c for c in choices if len(c) == 1 or not rules.check_pair(spec, facts, c[0].layout, c[1].layout, gpu)]
    return sorted((_with_transfer(spec, choice) for choice in pairs), key=order)


def service(spec: Spec, servers: Mapping[str, Server]) -> Service:
    if PREFILL not in servers:
        return Service(spec.slo, servers, None)
    prefill, decode = servers[PREFILL].replica, servers[DECODE].replica
    return Service(spec.slo, servers, transfer.between(prefill, decode, decode.work.prompt, tcp=over_tcp(spec)))


def _service(spec: Spec, choice: Choice) -> Service | None:
    servers = {
        role: each.estimate.server for role, each in zip(spec.language_pools, choice, strict=True) if each.estimate
    }
    return service(spec, servers) if len(servers) == len(choice) else None


def _with_transfer(spec: Spec, choice: Choice) -> Choice:
    """The first token also waits for the KV to move, and no replica takes more requests than its links can carry."""
    if not ((joined := _service(spec, choice)) and (moved := joined.transfer)):
        return choice
    paired = []
    for role, option in zip(spec.language_pools, choice, strict=True):
        assert option.estimate
        most = 1 / max(moved.link_seconds[role], 1e-9)
        estimate = replace(option.estimate, requests_per_second=min(option.estimate.requests_per_second, most))
        if role == PREFILL:
            meets_slo = in_time(spec, estimate.latency, moved.seconds)
            estimate = replace(estimate, latency=estimate.latency + moved.seconds, meets_slo=meets_slo)
        paired.append(replace(option, estimate=estimate))
    return tuple(paired)


def _cost(spec: Spec, choice: Choice, rate: float) -> tuple[float, ...]:
    """For a known rate: the targets out of reach, whether the written counts are too few, and then the GPUs."""
    if not (joined := _service(spec, choice)):
        return ()
    beyond, cost = False, 0.0
    for (role, count), option in zip(joined.replicas(rate).items(), choice, strict=True):
        pool, gpus = spec.pools[role], option.layout.gpus
        least, most = pool.bounds
        beyond |= count > most and bool(pool.replicas or pool.autoscaling)
        cost += max(count, least) * gpus ** (1 + _SIZE_COST) * option.nodes**_NODE_COST
    return len(joined.out_of_reach), beyond, cost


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
