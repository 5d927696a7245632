"""Runs Tandem and its rivals on one case."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.autoscaling import rivals
from benchmarks.autoscaling.cases import Case, Setting
from benchmarks.autoscaling.results import Results, Run
from tandem.simulate import traces
from tandem.simulate.job import Job, Outcome, PolicyName
from tandem.simulate.setup import Setup
from tandem.sizing import catalog


def job(case: Case, policy: PolicyName, setting: Setting, fixed: Setting, trace: Path) -> Job:
    """`fixed` is the cheapest fixed size."""
    spec = case.spec(setting if policy == "hpa" else ())
    start = setting if policy == "static" else [math.ceil(count * case.opening) for count in fixed]
    made = Setup(catalog.lookup(case.model), case.model, case.startup).job(spec, trace, policy)
    return made.model_copy(update={"start": dict(zip(spec.pools, start, strict=True)), "restart_at": case.restart_at})


def measure(
    results: Results, case: Case, policies: Sequence[str], folder: Path, simulate: Callable[[Job], Outcome]
) -> None:
    """Each search goes on from its best run so far. The fixed size comes first, since the others start from it."""

    def run(policy: PolicyName, fixed: Setting, setting: Setting) -> Run:
        if found := results.find(case.name, policy, setting):
            return found
        if not trace.exists():
            traces.write(case.requests(folder), trace)
        made = Run.of(case.name, policy, setting, simulate(job(case, policy, setting, fixed, trace)))
        results.add(made)
        click.echo(made, err=True)
        return made

    with TemporaryDirectory() as scratch:
        trace = Path(scratch, "trace")
        known = results.best(case.name, "static")
        ladders = [rivals.REPLICAS] * len(case.guess)
        fixed = rivals.search(case, ladders, known.setting if known else case.guess, partial(run, "static", ()))
        if "hpa" in policies:
            known = results.best(case.name, "hpa")
            first = known.setting if known else rivals.first_targets(case, fixed.setting)
            ladders = [rivals.TARGETS[role] for role in case.parallelism]
            rivals.search(case, ladders, first, partial(run, "hpa", fixed.setting), fixed.gpu_hours)
        if "planner" in policies:
            run("planner", fixed.setting, ())
        if "tandem" in policies:
            run("tandem", fixed.setting, ())
