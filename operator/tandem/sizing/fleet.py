"""What replicas of chosen layouts can carry, and how many of them `spec.workload` needs."""

from collections.abc import Mapping
from dataclasses import dataclass

from tandem.api.keys import DECODE, ENCODE, PREFILL
from tandem.api.pool import Pool
from tandem.api.problems import Refusal
from tandem.api.revision import Placement
from tandem.api.roles import ROLES
from tandem.api.spec import Spec
from tandem.sizing import choose, workload
from tandem.sizing.counts import Service
from tandem.sizing.facts import ModelFacts
from tandem.sizing.hardware import Hardware
from tandem.sizing.search import PoolSearch
from tandem.sizing.size import size


@dataclass(frozen=True)
class Capacity:
    """What one replica carries while 95% of the requests are within the slo."""

    requests_per_second: float
    sequences: float
    """In flight on it at that rate, at most."""
    latency: float
    """The 95th percentile at that rate: seconds to the first token for prefill, between tokens for decode."""
    meets_slo: bool
    """False if even an idle replica misses. The rate is then one that keeps its queue short."""


@dataclass(frozen=True)
class Fleet:
    pools: Mapping[str, Placement]
    replicas: dict[str, int]
    gpus: int
    ttft: float
    itl: float
    """Seconds, at the 95th percentile."""
    out_of_reach: tuple[str, ...]
    """The fields of the slo that no number of these replicas meets."""

    @property
    def meets_slo(self) -> bool:
        return not self.out_of_reach


def needed(spec: Spec, facts: ModelFacts | None, pools: Mapping[str, Placement]) -> Fleet | None:
    """The fewest replicas, whatever the spec's bounds. None without a rate, a known model and known GPUs."""
    rate = spec.workload.requests_per_second if spec.workload else None
    if not (rate and (service := service_of(spec, facts, pools))):
        return None
    counts = service.replicas(rate)
    ttft, itl = service.ttft(rate, counts), service.itl(rate, counts)
    return Fleet(pools, counts, service.gpus(counts), ttft, itl, service.out_of_reach)


def capacities(
    spec: Spec, facts: ModelFacts | None, pools: Mapping[str, Placement], replicas: Mapping[str, int] | None = None
) -> dict[str, Capacity]:
    """Empty without a known model and known GPUs.

    Each replica of a larger pool carries more, as bursts even out. By default the pools have the `replicas` that the
    workload's rate needs, or one each.
    """
    if not (service := service_of(spec, facts, pools)):
        return {}
    asked = spec.workload.requests_per_second if spec.workload else None
    counts = dict.fromkeys(pools, 1) | dict(replicas or (service.replicas(asked) if asked else {}))
    found = {}
    for role, server in service.servers.items():
        count, generates = max(1, counts[role]), ROLES[role].generates
        rate, alone = service.rate(role, count), service.alone(role, count)
        latency = service.itl(rate, alone) if generates else service.ttft(rate, alone)
        stay = latency * server.replica.work.reply if generates else latency
        missed = ROLES[role].latency in service.out_of_reach if spec.disaggregated else service.out_of_reach
        found[role] = Capacity(rate / count, rate / count * stay, latency, not missed)
    return found


def candidates(spec: Spec, facts: ModelFacts | None) -> list[Fleet]:
    """For the best layouts of the spec's mode: those that meet the slo first, then by GPUs. Raises Refusal."""
    fleets = (needed(spec, facts, pools) for pools in size(spec, facts, None).candidates)
    return sorted(filter(None, fleets), key=lambda fleet: (len(fleet.out_of_reach), fleet.gpus))


def other_mode(spec: Spec, facts: ModelFacts | None) -> Fleet | None:
    """Aggregated for a disaggregated spec and the reverse, with layouts and counts left open. None if it cannot run."""
    pool = Pool().model_copy(update={"gpu": spec.decode.gpu, "extra_args": spec.decode.extra_args})
    other = spec.model_copy(update={PREFILL: None if spec.disaggregated else pool, DECODE: pool})
    try:
        return needed(other, facts, size(other, facts, None).pools)
    except Refusal:
        return None


def service_of(spec: Spec, facts: ModelFacts | None, pools: Mapping[str, Placement]) -> Service | None:
    """None also if the pools are not the spec's, as while a change of mode is refused."""
    if not facts or pools.keys() - {ENCODE} != spec.language_pools.keys():
        return None
    servers = {}
    for role in spec.language_pools:
        placed = pools[role]
        hardware = Hardware(placed.gpu_type, placed.gpus_per_pod, placed.gpu_resource)
        if not (server := PoolSearch(spec, role, workload.of(spec, facts, role), hardware, {}).server(placed.layout)):
            return None
        servers[role] = server
    return choose.service(spec, servers)
