"""Prints what `tandem tune` saved, and says whether that meets the goals."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import geometric_mean

import click

from benchmarks.autoscaling.cases import Case
from benchmarks.autoscaling.report import RIVALS, cell
from benchmarks.autoscaling.results import Results, Run
from benchmarks.tune.tuned import VARIANTS, Tuned, as_planned

COLUMNS = ("Replicas alone", "Hand-picked layout", "Same levers")
GOALS = {"Replicas alone": 0.65, "Hand-picked layout": 0.75}
"""With FP8 KV allowed."""


def _rivals(results: Results, case: Case, tuned: Tuned) -> list[Run | None]:
    fixed = results.best(case.name, "static")
    return [
        fixed and results.best(as_planned(case, fixed.setting).name, *RIVALS, "tandem"),
        results.best(case.name, *RIVALS, "tandem"),
        results.best(tuned.for_rivals(case).name, *RIVALS),
    ]


def report(results: Results, found: Mapping[tuple[str, str], Tuned], cases: Sequence[Case]) -> bool:
    click.echo("Simulated. GPU-hours / % within SLO / p99 TTFT / worst TTFT, in seconds; then cost over each rival's")
    met = True
    for variant in VARIANTS:
        titles = ("Case", f"tune, {variant}", "Unseen %", "Search", *COLUMNS)
        click.echo(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
        ratios: dict[str, list[float]] = defaultdict(list)
        for case in cases:
            if not ((tuned := found.get((case.name, variant))) and tuned.run):
                click.echo(f"| {case.name} | {'nothing held' if tuned else 'not run'} |")
                met = False
                continue
            cells = [case.name, cell(tuned.run), f"{tuned.unseen_attainment:.1f}", f"{tuned.seconds:.0f} s"]
            for column, rival in zip(COLUMNS, _rivals(results, case, tuned), strict=True):
                if rival and rival.holds:
                    ratios[column].append(tuned.run.gpu_hours / rival.gpu_hours)
                cells.append(f"{ratios[column][-1]:.2f}" if rival and rival.holds else "missed" if rival else "not run")
            click.echo(f"| {' | '.join(cells)} |")
        means = {column: geometric_mean(each) for column, each in ratios.items()}
        summary = (f"{means[column]:.2f} of {len(ratios[column])}" if column in means else "" for column in COLUMNS)
        click.echo(f"| Geometric mean | | | | {' | '.join(summary)} |")
        if variant == "fp8-kv":
            met &= all(column in means and means[column] <= goal for column, goal in GOALS.items())
    return met
