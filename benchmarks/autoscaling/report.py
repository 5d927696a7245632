"""Prints results as a table, and says whether they meet the goals."""

from collections.abc import Sequence
from statistics import geometric_mean

import click

from benchmarks.autoscaling.cases import Case
from benchmarks.autoscaling.results import Results, Run

RIVALS = ("static", "hpa", "planner")
MEAN_COST, WORST_COST = 1.0, 1.10
"""The goals, over the best rival's GPU-hours."""
_TITLES = ("Case", "GPUs", "Start-up", "Tandem", "Best rival", "Its result", "Cost")


def cell(run: Run) -> str:
    return f"{run.gpu_hours:.2f} / {run.attainment:.1f} / {run.ttft_p99:.1f} / {run.ttft_worst:.0f}"


def report(results: Results, cases: Sequence[Case]) -> bool:
    click.echo("Simulated. GPU-hours / % within SLO / p99 TTFT / worst TTFT, in seconds\n")
    click.echo(f"| {' | '.join(_TITLES)} |\n{'|---' * len(_TITLES)}|")
    ratios, held = [], 0
    for case in cases:
        ours, fixed = results.best(case.name, "tandem"), results.best(case.name, "static")
        rival = results.best(case.name, *RIVALS)
        if not (ours and fixed and rival):
            click.echo(f"| {case.name} | not run |")
            continue
        ratios.append(ours.gpu_hours / rival.gpu_hours)
        held += ours.holds or not rival.holds
        notes = ", aggregated" * (len(case.parallelism) == 1) + ", restart" * bool(case.restart_at)
        cells = (
            case.name + notes,
            case.gpus(fixed.setting),
            f"{case.startup} s",
            cell(ours) if ours.holds else f"**{cell(ours)}**",
            f"{rival.policy} {':'.join(map(str, rival.setting))}",
            cell(rival),
            f"{ratios[-1]:.2f}" if ratios[-1] <= WORST_COST else f"**{ratios[-1]:.2f}**",
        )
        click.echo(f"| {' | '.join(map(str, cells))} |")
    if not ratios:
        return False
    mean, worst = geometric_mean(ratios), max(ratios)
    click.echo(f"\nHolds the SLO in {held} of {len(cases)}. Cost: geometric mean {mean:.3f}, at most {worst:.2f}.")
    return held == len(cases) and mean <= MEAN_COST and worst <= WORST_COST
