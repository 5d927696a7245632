"""Prints what `tandem tune` saved, and says whether that meets the goals."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean

import click

from benchmarks.autoscaling.cases import Case
from benchmarks.autoscaling.report import RIVALS, cell
from benchmarks.autoscaling.results import Results, Run
from benchmarks.tune.tuned import FP8, LOSSLESS, Tuned, as_planned

_COLUMNS = ("Planned layout", "Benchmark's layout", "Same levers", "No FP8, planned", "No FP8, benchmark's")
_GOALS = (0.65, 0.75)
"""For the first two columns."""


def _over(ours: Run | None, rival: Run | None) -> float | None:
    return ours.gpu_hours / rival.gpu_hours if ours and rival and rival.holds else None


def _ratios(results: Results, case: Case, best: Tuned, lossless: Tuned) -> list[float | None]:
    fixed = results.best(case.name, "static")
    planned = fixed and results.best(as_planned(case, fixed.setting).name, *RIVALS, "tandem")
    picked = results.best(case.name, *RIVALS, "tandem")
    same = best.run and results.best(best.for_rivals(case).name, *RIVALS)
    pairs = (best, planned), (best, picked), (best, same), (lossless, planned), (lossless, picked)
    return [_over(ours.run, rival) for ours, rival in pairs]


def _print(*cells: object) -> None:
    shown = ("-" if each is None else f"{each:.2f}" if isinstance(each, float) else str(each) for each in cells)
    click.echo(f"| {' | '.join(shown)} |")


def report(results: Results, found: Mapping[tuple[str, str], Tuned], cases: Sequence[Case]) -> bool:
    click.echo("Simulated. GPU-hours / % within SLO / p99 TTFT / worst TTFT, in seconds; then cost over each rival's")
    click.echo("A dash is a rival that was not run, or that missed the SLO at every size\n")
    _print("Case", "tune, FP8 KV allowed", "Search", *_COLUMNS)
    _print(*["---"] * (3 + len(_COLUMNS)))
    rows = []
    for case in cases:
        if not ((best := found.get((case.name, FP8))) and best.run):
            _print(case.name, "nothing held" if best else "not run")
            continue
        rows.append(_ratios(results, case, best, found[case.name, LOSSLESS]))
        _print(case.name, cell(best.run), f"{best.seconds:.0f} s", *rows[-1])
    known = ([each for each in column if each] for column in zip(*rows, strict=True))
    means = [geometric_mean(column) if column else None for column in known]
    _print("Geometric mean", "", "", *means)
    complete = len(rows) == len(cases) and all(all(row[: len(_GOALS)]) for row in rows)
    return complete and all(mean and mean <= goal for mean, goal in zip(means, _GOALS, strict=False))
