"""Checks a spec against its model and GPUs, and chooses the sizes that it leaves out."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import MappingProxyType

from tandem.api.keys import ENCODE
from tandem.api.problems import Refusal
from tandem.api.revision import Layout, Placement
from tandem.api.site import Node
from tandem.api.spec import Spec
from tandem.sizing import choose, gpus, hardware, layout_warnings, remedies, vision
from tandem.sizing.facts import ModelFacts
from tandem.sizing.hardware import Hardware
from tandem.sizing.search import Option, PoolSearch
from tandem.sizing.trial import Trial, affordable, written_sizes
from tandem.sizing.workload import Workload

_RUNNERS_UP, _CANDIDATES = 3, 16


@dataclass(frozen=True)
class Sizing:
    pools: dict[str, Placement]
    warnings: tuple[str, ...] = ()
    workload: Workload | None = None
    options: dict[str, tuple[Option, ...]] = field(default_factory=dict)
    """For each pool, the choice and then its runners-up. Empty for the mocker."""
    candidates: tuple[dict[str, Placement], ...] = ()
    """The best sets of layouts of the language pools that work together, the chosen one first."""


def size(
    spec: Spec,
    facts: ModelFacts | None,
    nodes: Sequence[Node] | None,
    *,
    previous: Mapping[str, Placement] = MappingProxyType({}),
    keep: Collection[str] = (),
) -> Sizing:
    """`nodes` is None without a cluster. Roles in `keep` keep their previous layout while it works. Raises Refusal."""
    vision.check_encoder(spec, facts)
    sized = _language_pools(spec, facts, nodes, previous, keep)
    if not spec.encode:
        return sized
    encoder, warnings = vision.place_encoder(spec, facts, nodes, previous.get(ENCODE))
    return replace(sized, pools={ENCODE: encoder, **sized.pools}, warnings=(*sized.warnings, *warnings))


def _language_pools(
    spec: Spec,
    facts: ModelFacts | None,
    nodes: Sequence[Node] | None,
    previous: Mapping[str, Placement],
    keep: Collection[str],
) -> Sizing:
    if spec.engine.name == "mocker":
        pools = {role: _simulated(spec, role, nodes) for role in spec.pools}
        sizes = {role: placement.layout.gpus for role, placement in pools.items()}
        if problems := remedies.for_budget(spec, sizes):
            raise Refusal(problems)
        return Sizing(pools)
    trial = Trial(spec, facts, nodes, previous)
    if problems := remedies.for_model(trial):
        raise Refusal(problems)
    kept = {
        role: replace(pool, given=previous[role].layout.to_json())
        for role, pool in trial.searches.items()
        if role in keep and role in previous
    }
    if kept:
        with suppress(Refusal):  # The other pool may have changed so that this one has to follow.
            if chosen := _choose(spec, trial.searches | kept):
                return chosen
    if chosen := _choose(spec, trial.searches):
        return chosen
    raise Refusal(remedies.for_layouts(trial))


def _simulated(spec: Spec, role: str, nodes: Sequence[Node] | None) -> Placement:
    gpu, layout = spec.gpu_of(role), Layout(**written_sizes(spec, role))
    gpu_type = gpus.canonical(gpu.type) if gpu.type else None
    per_node = hardware.resolve(spec, role, nodes, None).per_node if gpu.type else gpu.per_node or layout.gpus
    placed = Hardware(gpu_type, per_node, hardware.resource_of(spec, role)).place(layout)
    return placed.model_copy(update={"gpus_per_node": gpu.per_node})


def _choose(spec: Spec, searches: Mapping[str, PoolSearch]) -> Sizing | None:
    """None if no layouts can start, exchange KV and fit the budget."""
    for pool in searches.values():
        remedies.require_knowledge(pool)
    for wide in (False, True):
        choices = choose.ranked(spec, searches, {role: pool.options(wide=wide) for role, pool in searches.items()})
        if choices and affordable(spec, (option.layout for option in choices[0])):
            break
    else:
        return None

    chosen = dict(zip(searches, choices[0], strict=True))
    pools = {role: searches[role].hardware.place(option.layout) for role, option in chosen.items()}
    first = next(iter(searches.values()))
    warnings = list(layout_warnings.about_model(first))
    for role, option in chosen.items():
        warnings += layout_warnings.about_pool(searches[role], option)
    if spec.disaggregated:
        warnings += layout_warnings.about_pair(searches, chosen)
    best = {
        role: _distinct(choice[index] for choice in choices)[: 1 + _RUNNERS_UP] for index, role in enumerate(searches)
    }
    placed = tuple(
        {role: searches[role].hardware.place(option.layout) for role, option in zip(searches, choice, strict=True)}
        for choice in choices[:_CANDIDATES]
        if affordable(spec, (option.layout for option in choice))
    )
    return Sizing(pools, tuple(dict.fromkeys(warnings)), first.work, best, placed)


def _distinct(options: Iterable[Option]) -> tuple[Option, ...]:
    first: dict[Layout, Option] = {}
    for option in options:
        first.setdefault(option.layout, option)
    return tuple(first.values())
