"""The runs so far: one line of JSON each, so that an interrupted benchmark carries on."""

import json
from pathlib import Path
from typing import NamedTuple

from benchmarks.autoscaling.cases import Setting
from tandem.simulate.job import Outcome
from tandem.tune.candidate import ATTAINMENT, WORST_WAIT


class Run(NamedTuple):
    case: str
    policy: str
    setting: Setting
    gpu_hours: float
    attainment: float
    ttft_p95: float
    itl_p95: float
    ttft_p99: float
    ttft_worst: float

    @classmethod
    def of(cls, case: str, policy: str, setting: Setting, outcome: Outcome) -> "Run":
        return cls(case, policy, setting, *(round(getattr(outcome, name), 4) for name in cls._fields[3:]))

    @property
    def holds(self) -> bool:
        return self.attainment >= ATTAINMENT and self.ttft_worst <= WORST_WAIT


class Results:
    def __init__(self, path: Path) -> None:
        self._path = path
        rows = map(json.loads, path.read_text().splitlines() if path.exists() else ())
        self.runs = [Run(**row | {"setting": tuple(row["setting"])}) for row in rows]

    def add(self, run: Run) -> None:
        self.runs.append(run)
        with self._path.open("a") as file:
            print(json.dumps(run._asdict()), file=file)

    def find(self, case: str, policy: str, setting: Setting = ()) -> Run | None:
        return next((run for run in self.runs if run[:3] == (case, policy, setting)), None)

    def best(self, case: str, *policies: str) -> Run | None:
        """The cheapest that holds the SLO, or else the nearest."""
        runs = (run for run in self.runs if run.case == case and run.policy in policies)
        return min(runs, key=lambda run: (0, run.gpu_hours) if run.holds else (1, -run.attainment), default=None)
