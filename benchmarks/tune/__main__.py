"""What `tandem tune` saves over scaling replicas alone: `python -m benchmarks.tune SUITE...`."""

import json
from pathlib import Path

import click

from benchmarks.autoscaling.measure import measure
from benchmarks.autoscaling.results import Results
from benchmarks.autoscaling.scenarios import SUITES
from benchmarks.tune import tuned
from benchmarks.tune.report import report
from tandem.cli.simulation import environment
from tandem.simulate import process
from tandem.simulate.errors import SimulationError

_STAGES = ("tune", "replicas", "levers")


@click.command()
@click.argument("suites", type=click.Choice(list(SUITES)), nargs=-1, required=True)
@click.option("--results", "path", type=Path, required=True, help="Searches are added to this file.")
@click.option("--rivals", type=Path, required=True, help="The autoscaling benchmark's results file, which grows too.")
@click.option("--traces", "folder", type=Path, default=Path(), help="The folder with the public traces.")
@click.option("--stage", "stages", type=click.Choice(_STAGES), multiple=True, default=_STAGES, help="Run these.")
def main(*, suites: list[str], path: Path, rivals: Path, folder: Path, stages: list[str]) -> None:
    """Nothing that the files hold is run again. Exits 1 if a goal is missed."""
    results, cases = Results(rivals), [case for suite in suites for case in SUITES[suite]]
    try:
        with process.simulator(environment()) as simulate:
            for case in cases:
                if "tune" in stages and not any(name == case.name for name, _ in tuned.read(path)):
                    rows = [json.dumps(each._asdict()) for each in tuned.tune(case, folder, simulate)]
                    with path.open("a") as file:
                        print(*rows, sep="\n", file=file)
                if "replicas" in stages:
                    measure(results, case, ("hpa", "tandem"), folder, simulate)
                    fixed = results.best(case.name, "static")
                    assert fixed
                    measure(results, tuned.as_planned(case, fixed.setting), ("hpa", "tandem"), folder, simulate)
                if "levers" in stages and (best := tuned.read(path).get((case.name, tuned.FP8))) and best.run:
                    measure(results, best.for_rivals(case), ("hpa",), folder, simulate)
    except SimulationError as error:
        raise click.ClickException(str(error)) from None
    raise SystemExit(not report(results, tuned.read(path), cases))


if __name__ == "__main__":
    main()
