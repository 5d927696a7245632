"""Shares a GPU budget between pools."""

from collections.abc import Mapping

from tandem.autoscaling.policy import DEFAULT_STARTUP

_TENURE = 5
"""Start-up times. A replica that changes pools serves neither while it loads."""


def is_recent(age: float, startup: float | None) -> bool:
    """Whether a pool that was resized `age` seconds ago should be spared a close call."""
    return age < _TENURE * (startup or DEFAULT_STARTUP)


def fit(
    wanted: Mapping[str, int],
    floors: Mapping[str, int],
    gpus: Mapping[str, int],
    budget: int | None,
    recent: Mapping[str, int],
) -> dict[str, int]:
    """The replicas that each pool gets. A pool that wants any keeps one, even if that alone passes the budget.

    Floors are served first. After that, each replica goes to the pool that has the smallest share of what it wants.
    `recent` has the counts of pools that were resized lately. Those are not asked to give up a single replica.
    """
    fair = _shares(wanted, floors, gpus, budget)
    spared = {role: count for role, count in recent.items() if fair[role] + 1 == count <= wanted[role]}
    steady = _shares(wanted, {**floors, **spared}, gpus, budget)
    return steady if all(steady[role] >= min(floors[role], fair[role]) for role in fair) else fair


def _shares(
    wanted: Mapping[str, int], floors: Mapping[str, int], gpus: Mapping[str, int], budget: int | None
) -> dict[str, int]:
    if budget is None or sum(count * gpus[role] for role, count in wanted.items()) <= budget:
        return dict(wanted)
    given = {role: min(1, count) for role, count in wanted.items()}
    room = budget - sum(count * gpus[role] for role, count in given.items())
    for limits in ({role: min(floors[role], count) for role, count in wanted.items()}, wanted):
        while open_roles := [role for role in given if given[role] < limits[role] and gpus[role] <= room]:
            _, neediest = min((given[role] / limits[role], role) for role in open_roles)
            given[neediest] += 1
            room -= gpus[neediest]
    return given
