"""Turns "this cannot work" into the fields at fault and the values that would work.

The problems of one refusal are complete: with any one suggestion taken from each, the spec plans.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import product
from typing import NamedTuple

from tandem.api.problems import Problem, Refusal
from tandem.api.revision import Layout
from tandem.api.spec import Spec
from tandem.sizing import memory, resize, vision, workload
from tandem.sizing.gpus import GPUS
from tandem.sizing.hardware import gpu_path
from tandem.sizing.resize import SuggestedSizes
from tandem.sizing.search import PoolSearch
from tandem.sizing.trial import Sizes, Trial, least_budget

_CONTEXT_STEP = 1024
_CONTEXT = "spec.model.max_context_length"
_METHOD = "spec.model.speculative.method"
_METHODS = {"ngram": "ngram", "eagle3": "eagle3 with a draftModel", "draft": "draft with a draftModel"}


class _Blame(NamedTuple):
    field: str | None
    cause: str
    roomless: bool = False
    """The sizes break no rule, and only memory is short."""


def for_model(trial: Trial) -> list[Problem]:
    """What the spec asks of the model that it lacks, and then whatever would be refused next."""
    if not (facts := trial.facts):
        return []
    problems, trial = _too_long(trial, 0 if facts.doubts else workload.longest_context(trial.spec, facts))
    facts, speculative = workload.of(trial.spec, facts).facts, trial.spec.model.speculative
    no_mtp = (
        speculative
        and speculative.method == "mtp"
        and not (speculative.draft_model or facts.mtp_layers or facts.doubts)
    )
    if not (problems or no_mtp):
        return []
    others = {name: trial.changed(_METHOD, method) for method, name in _METHODS.items()} if no_mtp else {"": trial}
    try:
        for pool in trial.searches.values():
            require_knowledge(pool)
        names, rest = _best_of(others, for_layouts) or ([], [])
    except Refusal as refusal:
        names, rest = list(others), list(refusal.problems)
    if no_mtp:
        problems.append(Problem(_METHOD, f"the model has no multi-token prediction layers; use {', or '.join(names)}"))
    return [*problems, *rest]


def _too_long(trial: Trial, longest: int) -> tuple[list[Problem], Trial]:
    """The contexts beyond the model's, and the trial with those cut to it."""
    spec, problems = trial.spec, []
    for role, pool in spec.language_pools.items():
        asked = workload.asked_context(spec, role) or 0
        if not asked > longest > 0 or workload.may_extend_context(spec):
            continue
        if spec.model.max_context_length:
            path, what, trial = "spec.model.maxContextLength", str(asked), trial.changed(_CONTEXT, longest)
        else:
            flag = workload.context_flag(spec)
            owner = role if flag in str(pool.extra_args).replace("_", "-") else "engine"
            path, what = f"spec.{owner}.extraArgs", f"{flag} {asked}"
            trial = trial.changed(f"spec.{role}.extra_args", [*pool.extra_args, flag, str(longest)])
        message = (
            f"{what} is more than the model's {longest} tokens; set {longest} or less, "
            "or stretch it: on vLLM with spec.model.yarn, on SGLang with --json-model-override-args in engine.extraArgs"
        )
        problems.append(Problem(path, message))
    return list(dict.fromkeys(problems)), trial


def require_knowledge(pool: PoolSearch) -> None:
    if pool.given or pool.informed:
        return
    sizes = f"set spec.{pool.role}.parallelism.tensor"
    if not pool.hardware.gpu:
        why = (
            f"{pool.hardware.gpu_type} is not in the GPU table"
            if pool.hardware.gpu_type
            else "it cannot be read from nodes"
        )
        message = f"{why}, so no layout can be chosen; set one of {', '.join(GPUS)}, or {sizes}"
        raise Refusal([Problem(gpu_path(pool.spec, pool.role, "type"), message)], "GPUTypeUnknown")
    message = (
        f"no layout can be chosen without the config.json of {pool.spec.model.name}; "
        f"{sizes}, or supply the file with spec.model.configMapRef (or --model-config)"
    )
    raise Refusal([Problem(f"spec.{pool.role}.parallelism", message)], "ModelConfigUnavailable")


def for_budget(spec: Spec, gpus: Mapping[str, int]) -> list[Problem]:
    gpus = {**vision.encoder_gpus(spec), **gpus}
    if not spec.gpu.budget or (needed := sum(gpus.values())) <= spec.gpu.budget:
        return []
    each = " and ".join(f"{count} for {role}" for role, count in gpus.items())
    message = f"{spec.gpu.budget} is too few GPUs for one replica of each pool ({each}); set {needed} or more"
    return [Problem("spec.gpu.budget", message)]


def for_layouts(trial: Trial) -> list[Problem]:
    """Empty if the spec plans. Other sizes come first, then a shorter context, then another GPU."""
    if (problems := _on_these_gpus(trial)) is not None:
        return problems
    pool, cause = _stuck(trial)
    path = gpu_path(trial.spec, pool.role, "type")
    held = pool.hardware.gpu.memory if pool.hardware.gpu else 0
    larger = sorted((name for name, gpu in GPUS.items() if gpu.memory > held), key=lambda name: GPUS[name].memory)
    if found := _best_of({name: trial.changed(path, name) for name in larger}, _on_these_gpus):
        return [Problem(path, f"{cause}; types that work: {', '.join(found[0])}"), *found[1]]
    return [Problem("spec.model.name", f"{cause}; use a quantized checkpoint or a smaller model")]


def _best_of(
    trials: Mapping[str, Trial], problems_of: Callable[[Trial], list[Problem] | None]
) -> tuple[list[str], list[Problem]] | None:
    """The changes that alone leave room. If none does, the first that can be made to work, and what else it takes."""
    if enough := [name for name, trial in trials.items() if trial.passes(_as_written(trial))]:
        return enough, []
    for name, trial in trials.items():
        if (rest := problems_of(trial)) is not None:
            return [name], rest
    return None


def _as_written(trial: Trial) -> dict[str, Sizes]:
    return {role: pool.given for role, pool in trial.searches.items()}


def _on_these_gpus(trial: Trial) -> list[Problem] | None:
    """None if no sizes work at any context."""
    if (problems := _other_sizes(trial)) is not None:
        return problems
    lacking = [role for role in trial.searches if not trial.layouts(role)]

    def fits_as_written(shorter: Trial) -> bool:
        return all(shorter.layouts(role, shorter.searches[role].given) for role in lacking)

    def fits_somehow(shorter: Trial) -> bool:
        return shorter.smallest({role: {} for role in shorter.searches}) is not None

    for fits in (fits_as_written, fits_somehow):
        if (longest := _longest(trial, fits)) and (rest := _other_sizes(trial.changed(_CONTEXT, longest))) is not None:
            return [Problem("spec.model.maxContextLength", f"{_stuck(trial)[1]}; {_shorten(trial, longest)}"), *rest]
    return None


def _other_sizes(trial: Trial) -> list[Problem] | None:
    """None if no sizes work."""
    blames = {role: _blame(pool) for role, pool in trial.searches.items() if not trial.layouts(role)}
    if not (found := resize.find(trial, {role: blame.field for role, blame in blames.items()})):
        return None
    budget = for_budget(trial.spec, dict(zip(trial.searches, (each.gpus for each in found.smallest), strict=True)))
    if budget:
        trial = trial.changed("spec.gpu.budget", least_budget(trial.spec, found.smallest))
    shorter = _instead_of_sizes(trial, blames, found.menus)
    problems = []
    for role, menu in found.menus.items():
        blame = blames.get(role) or _unpaired(trial, role, found.menus)
        path = ".".join(filter(None, (f"spec.{role}.parallelism", menu.field or blame.field)))
        remedy = f"{menu}, or {shorter}" if shorter and blame.roomless else menu
        problems.append(Problem(path, f"{blame.cause}; {remedy}"))
    return [*problems, *budget]


def _blame(pool: PoolSearch) -> _Blame:
    """For a pool in which every completion of the given sizes has a fault."""
    faults = [(each, pool.broken_rule(each)) for each in pool.layouts(pool.given)]
    if lawful := [each for each, fault in faults if not fault]:
        size = next((size for size in ("tensor", "data", "expert") if size in pool.given), None)
        return _Blame(size, _shortage(pool, lawful[-1]), roomless=True)
    # Blame a size that the user wrote, and the one that is at fault most often.
    found = [fault for _, fault in faults if fault]
    written = [fault for fault in found if fault.field in pool.given] or found
    field = Counter(fault.field for fault in written).most_common(1)[0][0]
    return _Blame(field, next(fault.cause for fault in written if fault.field == field))


def _unpaired(trial: Trial, role: str, menus: Mapping[str, SuggestedSizes]) -> _Blame:
    """For a pool that is sound alone, but cannot exchange KV with the other as written or as suggested."""
    mended = {other: menu.entries[0] for other, menu in menus.items() if not trial.layouts(other)}
    pairs = product(*(trial.layouts(each, mended.get(each)) for each in trial.searches))
    faults = [fault for pair in pairs if (fault := trial.between(pair))]
    return _Blame(*next((fault for fault in faults if fault.field == menus[role].field), faults[0]))


def _stuck(trial: Trial) -> tuple[PoolSearch, str]:
    """Where no sizes work: the pool with the least room, and how short its largest layout falls."""
    pool = min(trial.searches.values(), key=lambda each: len(resize.whole(trial, each.role).entries))
    lawful = [each for each in pool.layouts({}) if not pool.broken_rule(each)]
    return pool, _shortage(pool, lawful[-1])


def _shortage(pool: PoolSearch, layout: Layout) -> str:
    assert pool.work and pool.hardware.gpu
    return pool.shortage(layout, memory.on_gpu(pool.work, layout, pool.hardware.gpu))


def _instead_of_sizes(trial: Trial, blames: Mapping[str, _Blame], menus: Mapping[str, SuggestedSizes]) -> str | None:
    """A context at which the pools that are short of memory can stay as written, whatever the other pool takes."""
    roomless = {role: trial.searches[role].given for role, blame in blames.items() if blame.roomless}
    entries = {
        role: [roomless[role], *menu.entries] if role in roomless else menu.entries for role, menu in menus.items()
    }
    ways = [way for way in resize.combinations(entries) if any(way[role] == roomless[role] for role in roomless)]
    longest = _longest(trial, lambda shorter: all(map(shorter.passes, ways))) if ways else 0
    return _shorten(trial, longest) if longest else None


def _longest(trial: Trial, works: Callable[[Trial], bool]) -> int:
    """The longest round context below today's that `works`, or 0."""
    context = max((pool.work.context for pool in trial.searches.values() if pool.work), default=0)

    def fails(length: int) -> bool:
        return not works(trial.changed(_CONTEXT, length))

    if context <= _CONTEXT_STEP or fails(_CONTEXT_STEP):
        return 0
    return bisect_left(range(_CONTEXT_STEP, context, _CONTEXT_STEP), True, lo=1, key=fails) * _CONTEXT_STEP


def _shorten(trial: Trial, longest: int) -> str:
    spec = trial.spec
    flagged = any(workload.flagged_context(spec, role) for role in spec.pools)
    instead = f" in place of {workload.context_flag(spec)}" if flagged else ""
    return f"set spec.model.maxContextLength to {longest} or less{instead}"
