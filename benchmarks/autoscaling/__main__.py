"""Tandem's policy beside rivals that are tuned in hindsight: `python -m benchmarks.autoscaling SUITE...`."""

from pathlib import Path

import click

from benchmarks.autoscaling.measure import measure
from benchmarks.autoscaling.report import RIVALS, report
from benchmarks.autoscaling.results import Results
from benchmarks.autoscaling.scenarios import SUITES
from tandem.cli.simulation import environment
from tandem.simulate import process
from tandem.simulate.errors import SimulationError

POLICIES = (*RIVALS, "tandem")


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
                measure(results, case, policies, folder, simulate)
    except SimulationError as error:
        raise click.ClickException(str(error)) from None
    raise SystemExit(not report(results, cases))


if __name__ == "__main__":
    main()
