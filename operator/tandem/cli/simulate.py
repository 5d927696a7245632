"""`tandem simulate`: replays a trace against a manifest's autoscaling, in Dynamo's simulator."""

import json
import os
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import click
from pydantic_core import PydanticCustomError

from tandem.api.base import Json
from tandem.api.spec import Spec
from tandem.api.units import seconds
from tandem.cli import model_config as model_config_option
from tandem.cli.errors import InputError
from tandem.cli.reader import blame, read_one
from tandem.simulate import engines, process, traces
from tandem.simulate.errors import SimulationError
from tandem.simulate.job import Job, Outcome, PolicyName
from tandem.sizing import catalog
from tandem.sizing.facts import from_config
from tandem.toolchain.environments import python_env
from tandem.toolchain.errors import ToolchainError

_CHANGES_SHOWN = 30


def environment() -> Path:
    """The simulator's own Python environment, installed on first use."""
    if sys.platform != "linux":
        raise SimulationError("Dynamo's simulator runs on Linux only; use a Linux machine, VM or container")
    try:
        return python_env("simulator", process.REQUIREMENTS, _installing, flags=("--only-binary", ":all:"))
    except ToolchainError as error:
        raise SimulationError(str(error)) from None


def _installing(message: str) -> None:
    click.echo(f"{message}: 1.9 GB, about a minute", err=True)


def _duration(context: click.Context, option: click.Parameter, value: str) -> float:
    try:
        return seconds(value)
    except PydanticCustomError as error:
        raise click.BadParameter(error.message()) from None


@click.command("simulate")
@click.option("-f", "--filename", required=True, metavar="FILE", help="The manifest, or - for stdin.")
@click.option("--trace", required=True, type=Path, metavar="FILE", help="Mooncake JSONL or Azure CSV; may be gzipped.")
@click.option("--policy", type=click.Choice(get_args(PolicyName)), default="tandem", show_default=True)
@click.option("--start", metavar="P:D", help="Prefill and decode replicas at the first request. Default: the least.")
@click.option("--startup", default="120s", show_default=True, callback=_duration, help="A replica's time to load.")
@click.option("--dcgm/--no-dcgm", default=True, help="Whether the cluster has dcgm-exporter. Default: it has.")
@model_config_option.option
@click.option("--plot", type=Path, metavar="PNG", help="Draw load, replicas and latency into this file.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)
def command(
    *,
    filename: str,
    trace: Path,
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
    if plot and (plot.is_dir() or not os.access(plot.parent, os.W_OK) or not plot.parent.is_dir()):
        raise InputError(f"{plot}: cannot be written; give --plot a file in a writable folder")
    if plot and plot.suffix.lower() != ".png":
        raise InputError(f"{plot}: the plot is a PNG; give --plot a name that ends in .png")
    with TemporaryDirectory(prefix="tandem-simulate-") as folder, blame(manifest):
        if config:
            Path(folder, "config.json").write_text(json.dumps(config))
        facts = from_config(config) if config else catalog.lookup(spec.model.name)
        settings, gpus = engines.describe(spec, facts, folder if config else spec.model.name)
        job = Job(
            spec=spec,
            trace=str(Path(folder, "trace.jsonl")),
            policy=policy,
            start=_start(start, spec, gpus),
            startup_seconds=startup,
            engines=settings,
            gpus=gpus,
            dcgm=dcgm,
            plot=str(plot.absolute()) if plot else None,
        )
        try:
            requests = traces.read(trace)
            traces.write(requests, Path(job.trace))
            installed = environment()
            if not config:
                settings, _ = engines.describe(spec, facts, process.known_as(installed, spec.model.name))
                job = job.model_copy(update={"engines": settings})
            with process.simulator(installed) as run:
                click.echo(
                    f"Replaying {len(requests):,} requests over {requests[-1].millisecond / 6e4:.1f} min", err=True
                )
                outcome = run(job)
        except SimulationError as error:
            raise InputError(str(error)) from None
    if output == "json":
        click.echo(json.dumps(_report(job, outcome), indent=2))
    else:
        _print(job, outcome)


def _start(given: str | None, spec: Spec, gpus: dict[str, int]) -> dict[str, int]:
    counts = {role: pool.bounds[0] for role, pool in spec.pools.items()}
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
    warnings = [f"not simulated: {setting}" for setting in engines.left_out(spec)]
    if not (spec.slo.ttft or spec.slo.itl):
        warnings.append("the manifest has no slo, so every request that completed counts as within it")
    if failed := outcome.requests - outcome.completed:
        warnings.append(f"{failed:,} requests did not complete; they may be longer than the context or the KV cache")
    for role, pool in spec.pools.items():
        if job.policy == "tandem" and pool.autoscaling and pool.autoscaling.mode == "External":
            warnings.append(f"{role} is scaled externally, so it keeps its first size; try --policy hpa")
    return warnings


def _report(job: Job, outcome: Outcome) -> Json:
    return {
        "simulated": True,
        "policy": job.policy,
        "gpuHours": round(outcome.gpu_hours, 4),
        "sloAttainment": round(outcome.attainment, 2),
        "requests": outcome.requests,
        "completedRequests": outcome.completed,
        "durationSeconds": round(outcome.seconds, 1),
        "startupSeconds": job.startup_seconds,
        "ttftP95Seconds": round(outcome.ttft_p95, 4),
        "itlP95Seconds": round(outcome.itl_p95, 4),
        "pools": {
            role: {"gpusPerReplica": job.gpus[role], "startReplicas": count, "peakReplicas": outcome.peak[role]}
            for role, count in job.start.items()
        },
        "changes": [change.model_dump() for change in outcome.changes],
        "warnings": _warnings(job, outcome),
    }


def _print(job: Job, outcome: Outcome) -> None:
    click.echo(f"Simulated with policy {job.policy} and a start-up of {job.startup_seconds:g}s")
    click.echo(f"GPU-hours:       {outcome.gpu_hours:.2f}")
    click.echo(f"SLO attainment:  {outcome.attainment:.1f}% of {outcome.requests:,} requests")
    click.echo(f"95th percentile: TTFT {outcome.ttft_p95:.2f} s, ITL {outcome.itl_p95 * 1000:.1f} ms")
    for role, count in job.start.items():
        click.echo(f"{role + ':':17}{count} at first, at most {outcome.peak[role]}, each {job.gpus[role]} GPU(s)")
    if outcome.changes:
        click.echo()
    for change in outcome.changes[:_CHANGES_SHOWN]:
        why = ": ".join(filter(None, (change.reason, change.message)))
        click.echo(f"{change.second / 60:7.1f} min  {change.role:7} to {change.replicas:<3} {why}")
    if (more := len(outcome.changes) - _CHANGES_SHOWN) > 0:
        click.echo(f"and {more} more changes; -o json lists them all")
    for warning in _warnings(job, outcome):
        click.echo(f"warning: {warning}", err=True)
