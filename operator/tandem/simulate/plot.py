"""Load, replicas and latency over a run. Imported in the simulator's environment only."""

from collections.abc import Sequence
from math import nan
from statistics import fmean

from matplotlib.figure import Figure

from tandem.api.units import seconds
from tandem.autoscaling.signals import PERIOD, Sample
from tandem.simulate.job import Job, Outcome

_POINTS = 240
_COLOURS = {"prefill": "#0072b2", "decode": "#d55e00"}


def draw(job: Job, timeline: Sequence[tuple[Sample, dict[str, int]]], outcome: Outcome) -> None:
    samples = [sample for sample, _ in timeline]
    minutes = [sample.at / 60 for sample in samples]
    step = max(1, round(len(samples) / _POINTS))

    def means(signal: str, unit: float = 1) -> tuple[list[float], list[float]]:
        parts = ([getattr(sample, signal) for sample in samples[at : at + step]] for at in range(0, len(samples), step))
        known = ([value for value in part if value is not None] for part in parts)
        return minutes[::step], [unit * fmean(part) if part else nan for part in known]

    figure = Figure(figsize=(11, 8.5), layout="constrained")
    load, replicas, ttft, itl = axes = figure.subplots(4, sharex=True)
    figure.suptitle(
        f"Simulated, policy {job.policy}: {outcome.gpu_hours:.2f} GPU-hours, {outcome.attainment:.1f}% within SLO"
    )
    load.plot(*means("input_tokens_per_second", 0.001), color="0.25", linewidth=1)
    load.set_ylabel("Prompt tokens,\nthousands a second")
    for role in job.start:
        style = {"color": _COLOURS[role], "where": "post"}
        replicas.step(minutes, [sample.pools[role].ready for sample in samples], label=f"{role} ready", **style)
        replicas.step(minutes, [desired[role] for _, desired in timeline], ":", label=f"{role} desired", **style)
    replicas.set_ylabel("Replicas")
    replicas.yaxis.get_major_locator().set_params(integer=True)
    slo = job.spec.slo
    for axis, signal, limit, unit, label in (
        (ttft, "ttft_seconds", slo.ttft, 1, "Mean TTFT, s"),
        (itl, "itl_seconds", slo.itl, 1000, "Mean ITL, ms"),
    ):
        axis.plot(*means(signal, unit), ".-", color="0.25", linewidth=1, markersize=2)
        axis.set_ylabel(label)
        if limit:
            axis.axhline(unit * seconds(limit), color="#b00020", linestyle="--", linewidth=1, label=f"SLO {limit}")
    for axis in axes:
        axis.set_ylim(0, axis.get_ylim()[1] * 1.1)
        axis.grid(alpha=0.25)
        if axis.get_legend_handles_labels()[0]:
            axis.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    itl.set_xlabel(f"Minutes (means over {step * PERIOD:.0f} s)")
    figure.savefig(job.plot, format="png", dpi=100)
