"""Finds sizes to suggest, for both pools at once: any one on prefill's list works with any one on decode's."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

from tandem.api.revision import Layout
from tandem.sizing.search import MOST_GPUS, SIZES
from tandem.sizing.trial import Sizes, Trial, affordable, gpus_in, least_budget

_LISTED_VALUES, _LISTED_LAYOUTS = 8, 3
_STAGES = (1, 2, 4, 8)
_PAIRED = ("tensor", "pipeline")
"""The sizes that engines compare between the pools."""


class SuggestedSizes(NamedTuple):
    """Sizes for one pool to choose from."""

    field: str | None
    """The one size that they change. None for whole layouts."""
    entries: list[Sizes]

    def __str__(self) -> str:
        if self.field:
            return f"{self.field} values that work: " + ", ".join(str(each[self.field]) for each in self.entries)
        layouts = (", ".join(f"{size} {count}" for size, count in each.items()) for each in self.entries)
        return "layouts that work: " + " or ".join(f"({layout})" for layout in layouts)


class Resized(NamedTuple):
    menus: dict[str, SuggestedSizes]
    """For the pools that have to change."""
    smallest: tuple[Layout, ...]
    """What the first entry of each menu comes to. Over the budget only if everything is."""


def find(trial: Trial, blamed: Mapping[str, str | None]) -> Resized | None:
    """`blamed` has the pools with no layout, and the size at fault in each. A sound pool changes only if it must."""
    for attempts in _attempts(trial, blamed):
        over_budget = []
        for menus in attempts:
            for entries in product(*(menu.entries for menu in menus.values())):
                first = dict(zip(menus, entries, strict=True))
                if layouts := trial.smallest(first):
                    if affordable(trial.spec, layouts):
                        return Resized(_grown(trial, menus, first), layouts)
                    over_budget.append((menus, first, layouts))
        if over_budget:
            menus, first, layouts = min(over_budget, key=lambda each: gpus_in(each[2]))
            roomy = trial.changed("spec.gpu.budget", least_budget(trial.spec, layouts))
            return Resized(_grown(roomy, menus, first), layouts)
    return None


def _attempts(trial: Trial, blamed: Mapping[str, str | None]) -> Iterator[list[dict[str, SuggestedSizes]]]:
    """Groups of ways to change the pools, the least intrusive first."""
    own = [[*([_values(trial, role, field)] if field else []), whole(trial, role)] for role, field in blamed.items()]
    needed = [dict(zip(blamed, menus, strict=True)) for menus in product(*own)]
    yield needed
    sound = [role for role in reversed(trial.searches) if role not in blamed]
    fields = sorted(product(sound, _PAIRED), key=lambda each: each[1] not in trial.searches[each[0]].given)
    others = [{role: _values(trial, role, field)} for role, field in fields]
    others += [{role: whole(trial, role)} for role in sound]
    yield [menus | other for menus in needed for other in others]
    yield [{role: whole(trial, role) for role in trial.searches}]


def _values(trial: Trial, role: str, field: str) -> SuggestedSizes:
    entries = ({**trial.searches[role].given, field: count} for count in range(1, MOST_GPUS + 1))
    return SuggestedSizes(field, [each for each in entries if trial.layouts(role, each)])


def whole(trial: Trial, role: str) -> SuggestedSizes:
    """Each names every size that was written, so that none of those is left standing by mistake."""
    named = {"tensor", *trial.searches[role].given}
    layouts = (layout for stages in _STAGES for layout in trial.layouts(role, {"pipeline": stages}))
    return SuggestedSizes(
        None, [{s: n for s in SIZES if (n := getattr(each, s)) > 1 or s in named} for each in layouts]
    )


def _grown(trial: Trial, menus: Mapping[str, SuggestedSizes], first: Mapping[str, Sizes]) -> dict[str, SuggestedSizes]:
    """From one entry for each pool that work together, adds those that work with all that the other pool lists."""
    listed = {role: [entry] for role, entry in first.items()}
    for role, menu in reversed(list(menus.items())):
        for entry in menu.entries:
            if len(listed[role]) == (_LISTED_VALUES if menu.field else _LISTED_LAYOUTS):
                break
            if entry not in listed[role] and all(map(trial.passes, combinations(listed | {role: [entry]}))):
                listed[role].append(entry)
    return {
        role: SuggestedSizes(menu.field, sorted(listed[role], key=menu.entries.index)) for role, menu in menus.items()
    }


def combinations(entries: Mapping[str, list[Sizes]]) -> Iterator[dict[str, Sizes]]:
    return (dict(zip(entries, each, strict=True)) for each in product(*entries.values()))
