"""One way to run a deployment, as changes to the user's spec, and how it did in a replay."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tandem.api.base import Json
from tandem.api.keys import DECODE, PREFILL
from tandem.api.revision import Layout
from tandem.simulate.job import Outcome

ATTAINMENT = 95.0
"""Percent of the requests that must be within the SLO."""
WORST_WAIT = 120.0
"""Seconds. No first token may come later."""
_FOLLOWS_DECODE = ("gpu", "extraArgs", "podTemplate")


@dataclass(frozen=True)
class Setting:
    lever: str
    path: str
    """Dotted, below `spec`."""
    value: object


@dataclass(frozen=True)
class Candidate:
    layouts: Mapping[str, Layout]
    """By role, prefill first. Without prefill, the deployment is aggregated."""
    replicas: Mapping[str, int]
    """A fixed size."""
    settings: Mapping[str, Setting] = field(default_factory=dict)
    """By lever."""
    autoscaled: Mapping[str, tuple[int, int]] | None = None
    """Bounds, in place of the fixed size."""

    @property
    def gpus(self) -> int:
        return sum(count * self.layouts[role].gpus for role, count in self.replicas.items())

    @property
    def bounds(self) -> Mapping[str, tuple[int, int]]:
        return self.autoscaled or {role: (count, count) for role, count in self.replicas.items()}

    @property
    def reader(self) -> str:
        """The pool that reads prompts."""
        return PREFILL if PREFILL in self.layouts else DECODE

    def sized(self, role: str, count: int) -> "Candidate":
        return replace(self, replicas={**self.replicas, role: count})

    def plus(self, setting: Setting) -> "Candidate":
        return replace(self, settings={**self.settings, setting.lever: setting})

    def less(self, *levers: str) -> "Candidate":
        return replace(self, settings={lever: each for lever, each in self.settings.items() if lever not in levers})

    def levers_since(self, before: "Candidate") -> list[str]:
        shape = "mode" if before.layouts.keys() != self.layouts.keys() else "layout" * (before.layouts != self.layouts)
        levers = before.settings.keys() | self.settings.keys()
        changed = sorted(lever for lever in levers if before.settings.get(lever) != self.settings.get(lever))
        return [shape, *changed] if shape else changed

    def over(self, written: Json, *, has_experts: bool) -> Json:
        """The user's spec with these changes."""
        spec: Json = json.loads(json.dumps(written))  # Unlike deepcopy, this parts what YAML aliases share.
        if PREFILL not in self.layouts:
            spec.pop(PREFILL, None)
        elif spec.get(PREFILL) is None:
            spec[PREFILL] = {key: spec[DECODE][key] for key in _FOLLOWS_DECODE if key in spec[DECODE]}
        for role, (low, high) in self.bounds.items():
            given = spec[role].get("parallelism") or {}
            for size, count in self.layouts[role].to_json().items():
                if size == "tensor" or size in given or (has_experts and size != "pipeline"):
                    put(spec, f"{role}.parallelism.{size}", count)
            if low == high and spec[role].get("replicas"):
                spec[role]["replicas"] = low
            else:
                spec[role].pop("replicas", None)
                put(spec, f"{role}.autoscaling.minReplicas", low)
                put(spec, f"{role}.autoscaling.maxReplicas", high)
                if not self.autoscaled:  # Such a fleet is only measured: it cannot win where there are schedules.
                    spec[role]["autoscaling"].pop("schedules", None)
        for setting in self.settings.values():
            put(spec, setting.path, setting.value)
        return spec


def put(spec: Json, path: str, value: object) -> None:
    *parents, name = path.split(".")
    for parent in parents:
        spec[parent] = spec.get(parent) or {}
        spec = spec[parent]
    spec[name] = value


@dataclass(frozen=True)
class Result:
    candidate: Candidate
    outcome: Outcome
    unserved: int = 0
    """Requests that fit the context and never completed."""
    unseen_attainment: float | None = None
    """Of the requests that the search was not shown."""

    @property
    def missed(self) -> float:
        return 100 - self.outcome.attainment

    def missed_by(self, role: str) -> float:
        return 100 * len(self.outcome.misses.get(role, ())) / self.outcome.requests

    @property
    def objection(self) -> str | None:
        if self.outcome.attainment < ATTAINMENT:
            return f"under {ATTAINMENT:g}% within SLO"
        if self.unseen_attainment is not None and self.unseen_attainment < ATTAINMENT:
            return f"under {ATTAINMENT:g}% on unseen traffic"
        if self.outcome.ttft_worst > WORST_WAIT:
            return f"a first token later than {WORST_WAIT:g} s"
        return f"{self.unserved:,} requests were never served" if self.unserved else None

    @property
    def holds(self) -> bool:
        return self.objection is None
