"""`tandem simulate`: replays a trace against a manifest's autoscaling, in Dynamo's simulator."""

import json
import re
from datetime import datetime
from pathlib import Path
from typing import get_args

import click

from tandem.api.base import Json
from tandem.api.units import timestamp
from tandem.cli import model_config as model_config_option
from tandem.cli import simulation
from tandem.cli.errors import InputError
from tandem.cli.reader import read_one
from tandem.cli.simulation import environment
from tandem.simulate import traces
from tandem.simulate.job import Job, Outcome, PolicyName

__all__ = ["command", "environment"]
_CHANGES_SHOWN = 30


@click.command("simulate")
@click.option("-f", "--filename", required=True, metavar="FILE", help="The manifest, or - for stdin.")
@simulation.trace_option
@simulation.trace_start_option
@click.option("--policy", type=click.Choice(get_args(PolicyName)), default="tandem", show_default=True)
@click.option("--start", metavar="P:D", help="Prefill and decode replicas at first. Default: as the operator starts.")
@simulation.startup_option
@click.option("--dcgm/--no-dcgm", default=True, help="Whether the cluster has dcgm-exporter. Default: it has.")
@model_config_option.option
@click.option("--plot", type=Path, metavar="PNG", help="Draw load, replicas and latency into this file.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)
def command(
    *,
    filename: str,
    trace: Path | None,
    trace_start: datetime | None,
    policy: PolicyName,
    start: str | None,
    startup: float,
    dcgm: bool,
    model_config: str | None,
    plot: Path | None,
    output: str,
) -> None:
    """Replay traffic against a manifest's autoscaling, and report GPU-hours and SLO attainment."""
    manifest = read_one(filename)
    spec = manifest.deployment.spec
    config = model_config_option.load(model_config)
    simulation.check_plot(plot)
    with simulation.session(manifest, config, startup, trace_start) as session:
        job = session.setup.job(spec, session.folder / "trace.jsonl", policy)
        _start(start, job)  # For its refusals, before a long trace is read.
        requests = session.read(trace) if trace else session.setup.made_up(spec)
        traces.write(requests, Path(job.trace))
        setup, run = session.start()
        job = setup.job(spec, Path(job.trace), policy)
        job = job.model_copy(
            update={"start": _start(start, job), "dcgm": dcgm, "plot": str(plot.absolute()) if plot else None}
        )
        click.echo(f"Replaying {simulation.described(requests)}", err=True)
        simulation.say_when(setup, spec)
        with simulation.progress(requests) as progress:
            outcome = run(job, progress)
    warnings = [*setup.warnings(spec, requests), *_warnings(job, outcome)]
    if output == "json":
        click.echo(json.dumps(_report(job, outcome) | {"warnings": warnings}, indent=2))
    else:
        _print(job, outcome)
        for warning in warnings:
            click.echo(f"warning: {warning}", err=True)


def _start(given: str | None, job: Job) -> dict[str, int]:
    spec, gpus, counts = job.spec, job.gpus, job.start
    if given is not None:
        form = r"([0-9]{1,6}):([0-9]{1,6})" if spec.disaggregated else r"(?:0:)?([0-9]{1,6})"
        if not (found := re.fullmatch(form, given)):
            example = "prefill and decode replicas, such as 4:2" if spec.disaggregated else "decode replicas, such as 2"
            raise click.BadParameter(f"give this manifest's {example}", param_hint="--start")
        counts = dict(zip(spec.pools, map(int, found.groups()), strict=True))
    for role, pool in spec.pools.items():
        low, high = pool.bounds
        if not low <= counts[role] <= high:
            allowed = f"{low} to {high}" if low < high else f"only {low}"
            raise InputError(
                f"--start: {counts[role]} {role} replicas, but spec.{role} allows {allowed}; change either"
            )
    held = sum(count * gpus[role] for role, count in counts.items())
    if spec.gpu.budget and held > spec.gpu.budget:
        raise InputError(
            f"The start holds {held} GPUs, and spec.gpu.budget is {spec.gpu.budget}; raise it, or start with fewer"
        )
    return counts


def _warnings(job: Job, outcome: Outcome) -> list[str]:
    spec = job.spec
    warnings = []
    if not (spec.slo.ttft or spec.slo.itl):
        warnings.append("the manifest has no slo, so every request that completed counts as within it")
    if failed := outcome.requests - outcome.completed:
        warnings.append(f"{failed:,} requests did not complete; they may be longer than the context or the KV cache")
    for role, pool in spec.pools.items():
        if job.policy == "static" and pool.schedules:
            warnings.append(f"{role} keeps its first size under --policy static, whatever its schedules say")
        if job.policy == "tandem" and pool.autoscaling and pool.autoscaling.mode == "External":
            warnings.append(f"{role} is scaled externally, so it keeps its first size; try --policy hpa")
    return warnings


def _report(job: Job, outcome: Outcome) -> Json:
    return {
        "simulated": True,
        "policy": job.policy,
        **simulation.figures(outcome),
        "requests": outcome.requests,
        "completedRequests": outcome.completed,
        "durationSeconds": round(outcome.seconds, 1),
        "startupSeconds": job.startup_seconds,
        "traceStart": timestamp(job.trace_start),
        "pools": {
            role: {"gpusPerReplica": job.gpus[role], "startReplicas": count, "peakReplicas": outcome.peak[role]}
            for role, count in job.start.items()
        },
        "changes": [change.model_dump() for change in outcome.changes],
    }


def _print(job: Job, outcome: Outcome) -> None:
    click.echo(f"Simulated with policy {job.policy} and a start-up of {job.startup_seconds:g}s")
    click.echo(f"GPU-hours:       {outcome.gpu_hours:.2f}")
    click.echo(f"SLO attainment:  {outcome.attainment:.1f}% of {outcome.requests:,} requests")
    click.echo(f"95th percentile: TTFT {outcome.ttft_p95:.2f} s, ITL {outcome.itl_p95 * 1000:.1f} ms")
    click.echo(f"Slowest TTFT:    {outcome.ttft_p99:.2f} s at the 99th percentile, {outcome.ttft_worst:.2f} s at worst")
    for role, count in job.start.items():
        click.echo(f"{role + ':':17}{count} at first, at most {outcome.peak[role]}, each {job.gpus[role]} GPU(s)")
    if outcome.changes:
        click.echo()
    for change in outcome.changes[:_CHANGES_SHOWN]:
        why = ": ".join(filter(None, (change.reason, change.message)))
        click.echo(f"{change.second / 60:7.1f} min  {change.role:7} to {change.replicas:<3} {why}")
    if (more := len(outcome.changes) - _CHANGES_SHOWN) > 0:
        click.echo(f"and {more} more changes; -o json lists them all")
