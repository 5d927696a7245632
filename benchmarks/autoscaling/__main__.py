"""Tandem's policy beside rivals that are tuned in hindsight: `python -m benchmarks.autoscaling SUITE...`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.autoscaling import rivals
from benchmarks.autoscaling.cases import QUICK_START, TRACES, Case, Setting
from benchmarks.autoscaling.report import RIVALS, report
from benchmarks.autoscaling.results import Results, Run
from benchmarks.autoscaling.scenarios import AGENT_JOB, TUNING, UNSEEN
from tandem.autoscaling.prior import empty_itl
from tandem.cli.simulate import environment
from tandem.simulate import engines, process, traces
from tandem.simulate.errors import SimulationError
from tandem.simulate.job import Job, Outcome
from tandem.sizing import catalog
from tandem.sizing.size import size

SUITES = {"tuning": TUNING, "unseen": UNSEEN, "traces": TRACES, "regressions": [AGENT_JOB, QUICK_START]}
POLICIES = (*RIVALS, "tandem")


def job(case: Case, policy: str, setting: Setting, fixed: Setting, trace: Path) -> Job:
    """`fixed` is the cheapest fixed size."""
    spec = case.spec(setting if policy == "hpa" else ())
    facts = catalog.lookup(case.model)
    settings, gpus = engines.describe(spec, facts, case.model)
    start = setting if policy == "static" else [math.ceil(count * case.opening) for count in fixed]
    return Job(
        spec=spec,
        trace=str(trace),
        policy=policy,
        start=dict(zip(spec.pools, start, strict=True)),
        startup_seconds=case.startup,
        engines=settings,
        gpus=gpus,
        empty_itl=empty_itl(spec, facts, size(spec, facts, None).pools),
        restart_at=case.restart_at if policy == "tandem" else None,
    )


def measure(results: Results, case: Case, policies: Sequence[str], run: Callable[[str, Setting, Setting], Run]) -> None:
    """Each search goes on from its best run so far. The fixed size comes first, since the others start from it."""
    known = results.best(case.name, "static")
    ladders = [rivals.REPLICAS] * len(case.guess)
    fixed = rivals.search(case, ladders, known.setting if known else case.guess, partial(run, "static", ()))
    if "hpa" in policies:
        known = results.best(case.name, "hpa")
        first = known.setting if known else rivals.first_targets(case, fixed.setting)
        ladders = [rivals.TARGETS[role] for role in case.parallelism]
        rivals.search(case, ladders, first, partial(run, "hpa", fixed.setting), fixed.gpu_hours)
    for policy in "planner", "tandem":
        if policy in policies:
            run(policy, fixed.setting, ())


def runner(
    results: Results, case: Case, folder: Path, trace: Path, simulate: Callable[[Job], Outcome]
) -> Callable[[str, Setting, Setting], Run]:
    def run(policy: str, fixed: Setting, setting: Setting) -> Run:
        if found := results.find(case.name, policy, setting):
            return found
        if not trace.exists():
            traces.write(case.requests(folder), trace)
        outcome = simulate(job(case, policy, setting, fixed, trace))
        made = Run(case.name, policy, setting, *(round(getattr(outcome, name), 4) for name in Run._fields[3:]))
        results.add(made)
        click.echo(made, err=True)
        return made

    return run


@click.command()
@click.argument("suites", type=click.Choice(list(SUITES)), nargs=-1, required=True)
@click.option("--results", "path", type=Path, required=True, help="Runs are added to this file, and not made twice.")
@click.option("--traces", "folder", type=Path, default=Path(), help="The folder with the public traces.")
@click.option("--policy", "policies", type=click.Choice(POLICIES), multiple=True, default=POLICIES, help="Run these.")
def main(*, suites: list[str], path: Path, folder: Path, policies: list[str]) -> None:
    """Exits 1 if a goal is missed."""
    results, cases = Results(path), [case for suite in suites for case in SUITES[suite]]
    try:
        with process.simulator(environment()) as simulate:
            for case in cases:
                with TemporaryDirectory() as scratch:
                    measure(results, case, policies, runner(results, case, folder, Path(scratch, "trace"), simulate))
    except SimulationError as error:
        raise click.ClickException(str(error)) from None
    raise SystemExit(not report(results, cases))


if __name__ == "__main__":
    main()
