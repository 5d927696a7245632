"""Walks from the manifest as planned to the fewest GPUs at a fixed size, one lever at a time.

A lever is tried with one replica less. If that holds, the fleet shrinks as far as it can. If it only comes nearer, the
lever stays on trial, since several small gains may add up to a replica.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from math import ceil, inf

from tandem.api.keys import DECODE, PREFILL
from tandem.api.revision import Layout
from tandem.tune import counts, levers
from tandem.tune.candidate import Candidate, Result, Setting
from tandem.tune.lab import Lab
from tandem.tune.screen import Rating

_SLACK = 1.3
"""Replicas to try first, for each that the mean load fills."""
_LAYOUTS_TRIED = 2
_OTHER_MODE = 1.4
"""The other mode is searched only if it holds, before any lever, on at most this many times the GPUs."""
_ROUNDS = 3
_NEAR = 10.0
"""A fleet that misses fewer percent than this on a sample may hold on the whole traffic."""


@dataclass
class Walk:
    lab: Lab
    allowed: Collection[str]
    steps: list[Candidate]
    """Each holds. The first has only its replicas chosen, and later ones have more levers."""
    current: Candidate = field(init=False)
    """The last step, with the levers that are on trial."""

    def __post_init__(self) -> None:
        self.current = self.steps[-1]

    def descend(self) -> None:
        spec, facts = self.lab.spec, self.lab.setup.facts
        assert facts
        for _ in range(_ROUNDS):
            taken = len(self.steps)
            for setting in levers.major(spec, facts, self.allowed):
                self._try_setting(setting)
            for role in self.current.layouts if "layout" in self.allowed else ():
                self._try_layouts(role)
            for setting in levers.minor(spec, self.current, self.lab.shape, self.allowed):
                self._try_setting(setting)
            if len(self.steps) == taken:
                return

    def near_misses(self) -> Iterator[Candidate]:
        for role in self.current.layouts:
            smaller = counts.one_less(self.current, role)
            if smaller and (result := self.lab.screen(smaller)) and result.missed < _NEAR:
                yield smaller

    def _try_setting(self, setting: Setting) -> None:
        if self.current.settings.get(setting.lever) == setting:
            return
        changed, roles = self.current.plus(setting), levers.pools_of(setting, self.current)
        if result := counts.shrunk(self.lab.screen, changed, roles):
            self._step(result.candidate)
        elif any(self._comes_nearer(changed, role) for role in roles) or self._may_free_layout(changed, setting):
            self.current = changed

    def _comes_nearer(self, changed: Candidate, role: str) -> bool:
        before, after = (
            smaller and self.lab.screen(smaller)
            for smaller in (counts.one_less(self.current, role), counts.one_less(changed, role))
        )
        return bool(before and after and after.missed < before.missed - max(0.3, 0.05 * before.missed))

    def _may_free_layout(self, changed: Candidate, setting: Setting) -> bool:
        """A pool of one replica cannot shrink, but under a major lever a smaller layout may do."""
        lone = any(
            changed.replicas[role] == 1 and changed.layouts[role].gpus > 1 for role in levers.pools_of(setting, changed)
        )
        major = setting.lever in (*levers.LOSSY, "queue-order") and "layout" in self.allowed
        return lone and major and bool((result := self.lab.screen(changed)) and result.holds)

    def _try_layouts(self, role: str) -> None:
        tried = 0
        for rating in self.lab.ratings(self.current, role):
            now = self.current
            most = (now.replicas[role] * now.layouts[role].gpus - 1) // rating.layout.gpus
            if rating.layout == now.layouts[role] or not rating.in_time or most < max(1, 0.9 * rating.replicas):
                continue
            changed = replace(now, layouts={**now.layouts, role: rating.layout}).sized(role, most)
            if (result := self.lab.screen(changed)) and result.holds:
                self._step((counts.shrunk(self.lab.screen, changed, [role]) or result).candidate)
            if (tried := tried + bool(result)) == _LAYOUTS_TRIED:
                return

    def _step(self, smaller: Candidate) -> None:
        """Levers on trial that this fleet does not need stay on trial."""
        self.current = smaller
        on_trial = [lever for lever in smaller.settings if lever not in self.steps[-1].settings]
        for lever in on_trial if len(smaller.levers_since(self.steps[-1])) > 1 else ():
            if (result := self.lab.screen(smaller.less(lever))) and result.holds:
                smaller = result.candidate
        self.steps.append(smaller)


def search(lab: Lab, allowed: Collection[str]) -> list[Walk]:
    """One walk for each mode that holds, the user's own first."""
    planned = lab.planned()
    own = _sized(lab, planned, inf)
    if not own and "layout" in allowed:
        own = _first_that_holds(lab, list(planned), inf)
    walks = [Walk(lab, allowed, [own.candidate])] if own else []
    if "mode" in allowed and "layout" in allowed:
        roles = [DECODE] if PREFILL in planned else [PREFILL, DECODE]
        if other := _first_that_holds(lab, roles, _OTHER_MODE * own.candidate.gpus if own else inf):
            walks.append(Walk(lab, allowed, [each.candidate for each in (own, other) if each]))
    for walk in walks:
        walk.descend()
    return walks


def _first_that_holds(lab: Lab, roles: list[str], ceiling: float) -> Result | None:
    """With the layouts that the tables rate best, or else with those next to them."""
    blank = Candidate(dict.fromkeys(roles, Layout()), dict.fromkeys(roles, 1))
    ranked = [
        sorted((rating for rating in lab.ratings(blank, role) if rating.in_time), key=_whole_gpus) for role in roles
    ]
    for place in range(_LAYOUTS_TRIED) if all(ranked) else ():
        layouts = {role: each[min(place, len(each) - 1)].layout for role, each in zip(roles, ranked, strict=True)}
        if result := _sized(lab, layouts, ceiling):
            return result
    return None


def _whole_gpus(rating: Rating) -> int:
    return ceil(_SLACK * rating.replicas) * rating.layout.gpus


def _sized(lab: Lab, layouts: dict[str, Layout], ceiling: float) -> Result | None:
    start = Candidate(layouts, dict.fromkeys(layouts, 1))
    for role, layout in layouts.items():
        filled = next((rating.replicas for rating in lab.ratings(start, role) if rating.layout == layout), 0)
        start = start.sized(role, max(1, ceil(_SLACK * filled)))
    if (excess := start.gpus / ceiling) > 1:
        start = replace(start, replicas={role: max(1, int(count / excess)) for role, count in start.replicas.items()})
    if start.gpus > ceiling or excess > _SLACK * _OTHER_MODE:
        return None
    return counts.smallest(lab.screen, start, layouts, ceiling)
