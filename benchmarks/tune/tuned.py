"""Runs `tandem tune`'s search on a case, and derives the cases that its rivals run."""

import json
import math
import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.autoscaling.cases import MAX_REPLICAS, Case, Setting
from benchmarks.autoscaling.results import Run
from tandem.api.base import Json
from tandem.api.spec import Spec
from tandem.simulate import engines
from tandem.simulate.job import Job, Outcome, Question, Timings
from tandem.simulate.process import Simulator
from tandem.simulate.setup import Setup
from tandem.sizing import catalog
from tandem.tune import finals, levers, sample, search
from tandem.tune.lab import Lab

FP8, LOSSLESS = "fp8-kv", "lossless"
VARIANTS: dict[str, Collection[str]] = {FP8: ["fp8-kv"], LOSSLESS: []}
"""What each allows beyond the lossless levers."""


class Tuned(NamedTuple):
    case: str
    variant: str
    seconds: float
    """Of the whole search. Replays that an earlier variant made count again."""
    run: Run | None = None
    """None if nothing held."""
    unseen_attainment: float = 0
    parallelism: Json | None = None
    levers: Json | None = None
    replicas: Setting = ()
    """The winner's settings hold at this fixed size."""

    def for_rivals(self, case: Case) -> Case:
        """With the winner's mode, layouts and levers."""
        assert self.parallelism
        guess = tuple(min(count, MAX_REPLICAS) for count in self.replicas)
        return _named(case, replace(case, parallelism=self.parallelism, levers=self.levers or {}, guess=guess))


def read(path: Path) -> dict[tuple[str, str], Tuned]:
    rows = (Tuned(**json.loads(line)) for line in (path.read_text().splitlines() if path.exists() else ()))
    return {(row.case, row.variant): row._replace(run=row.run and Run(*row.run)) for row in rows}


def as_planned(case: Case, fixed: Setting) -> Case:
    """With the layouts that `tandem plan` chooses when it is told nothing of the traffic."""
    pools = engines.planned(Spec.model_validate(case.written()), catalog.lookup(case.model)).pools
    same_gpus = (
        min(math.ceil(count * case.parallelism[role]["tensor"] / placed.layout.gpus), MAX_REPLICAS)
        for count, (role, placed) in zip(fixed, pools.items(), strict=True)
    )
    layouts = {role: placed.layout.to_json() for role, placed in pools.items()}
    return _named(case, replace(case, parallelism=layouts, guess=tuple(same_gpus)))


def _named(case: Case, changed: Case) -> Case:
    def described(each: Case) -> str:
        layouts = (
            "/".join(str(sizes.get(size, 1)) for size in ("tensor", "data", "expert"))
            for sizes in each.parallelism.values()
        )
        return " ".join([":".join(layouts), *(f"{path}={value}" for path, value in sorted(each.levers.items()))])

    return case if described(changed) == described(case) else replace(changed, name=f"{case.name} {described(changed)}")


class _Remembering:
    """The variants begin with the same replays."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self._made: dict[str, tuple[Outcome, float]] = {}
        self.saved = 0.0

    def __call__(self, job: Job) -> Outcome:
        if (key := job.model_dump_json()) in self._made:
            self.saved += self._made[key][1]
        else:
            began = time.monotonic()
            self._made[key] = self._simulator(job), time.monotonic() - began
        return self._made[key][0]

    def look_up(self, question: Question) -> Timings:
        return self._simulator.look_up(question)


def tune(case: Case, folder: Path, simulator: Simulator) -> list[Tuned]:
    """As `tandem tune --trace` does, once for each variant."""
    traffic, remembering = sample.of_trace(case.requests(folder)), _Remembering(simulator)
    setup, found = Setup(catalog.lookup(case.model), case.model, case.startup), []
    with TemporaryDirectory() as scratch:
        for variant, allowed in VARIANTS.items():
            began, remembering.saved = time.monotonic(), 0
            lab = Lab(case.written() | {"workload": traffic.workload}, traffic, setup, remembering, Path(scratch))
            verdict = finals.judge(lab, search.search(lab, {*allowed, *levers.LOSSLESS}))
            tuned = Tuned(case.name, variant, round(time.monotonic() - began + remembering.saved))
            if (winner := verdict.winner) and verdict.fixed:
                best = winner.candidate
                bounds = tuple(count for each in best.bounds.values() for count in each)
                tuned = tuned._replace(
                    run=Run.of(case.name, "tune", bounds, winner.outcome),
                    unseen_attainment=round(winner.unseen_attainment or 0, 2),
                    parallelism={role: layout.to_json() for role, layout in best.layouts.items()},
                    levers={each.path: each.value for each in best.settings.values()},
                    replicas=tuple(verdict.fixed.candidate.replicas.values()),
                )
            found.append(tuned)
    return found
