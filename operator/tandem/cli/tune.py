"""`tandem tune`: searches the simulator for the cheapest manifest that holds its SLO."""

import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path

import click

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.problems import Problem, Refusal
from tandem.api.spec import Spec
from tandem.cli import durations, kube, live_traffic, reader, rewrite, simulation, target, tune_report
from tandem.cli import model_config as model_config_option
from tandem.cli.errors import InputError
from tandem.cli.output import as_yaml
from tandem.simulate import traces
from tandem.tune import finals, levers, sample, search
from tandem.tune.candidate import ATTAINMENT, Candidate, Result
from tandem.tune.finals import Verdict
from tandem.tune.lab import Lab, check


def _names(known: Sequence[str]) -> Callable[[click.Context, click.Parameter, Sequence[str]], set[str]]:
    def parse(context: click.Context, option: click.Parameter, values: Sequence[str]) -> set[str]:
        names = {name.strip() for value in values for name in value.split(",")} - {""}
        if unknown := sorted(names - set(known)):
            raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return names

    return parse


def _price(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise click.BadParameter("give the price of one GPU-hour as a number above 0, such as 2.5")
    return value


@click.command("tune")
@click.argument("name", required=False)
@click.option("-f", "--filename", metavar="FILE", help="The manifest, or - for stdin. Default: that of NAME.")
@simulation.trace_option
@simulation.trace_start_option
@click.option(
    "--allow",
    multiple=True,
    metavar="LEVERS",
    callback=_names(levers.LOSSY),
    help=f"Also try these, which may change answers: {','.join(levers.LOSSY)}.",
)
@click.option(
    "--keep",
    multiple=True,
    metavar="LEVERS",
    callback=_names(levers.LOSSLESS),
    help=f"Leave these as they are: {','.join(levers.LOSSLESS)}.",
)
@click.option("--gpu-price", type=float, callback=_price, metavar="N", help="Of one GPU-hour, in any currency.")
@click.option("--write", type=Path, metavar="FILE", help="Write the tuned manifest here. It may be the input.")
@simulation.startup_option
@click.option(
    "--observe", default="60s", show_default=True, callback=durations.any_length, help="How long to watch NAME."
)
@model_config_option.option
@click.option("--plot", type=Path, metavar="PNG", help="Draw the winner's load, replicas and latency into this file.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("-n", "--namespace", metavar="NAME", help="Default: the context's.")
@kube.options
def command(
    *,
    name: str | None,
    filename: str | None,
    trace: Path | None,
    trace_start: datetime | None,
    allow: set[str],
    keep: set[str],
    gpu_price: float | None,
    write: Path | None,
    startup: float,
    observe: float,
    model_config: str | None,
    plot: Path | None,
    output: str,
    namespace: str | None,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Search for the cheapest manifest that holds its slo.

    The traffic is that of --trace, or else that of the running deployment NAME, or else spec.workload.
    """
    if not (name or filename):
        raise click.UsageError("Give a manifest with -f, or the NAME of a running deployment.")
    _check_outputs(write, plot, trace)
    replaced = _content(write)
    running = target.find(name, namespace, kubeconfig, context) if name else None
    live = _as_written(running.read()) if running else None
    saved = reader.read_saved(filename) if filename else reader.Saved(as_yaml([live]))
    manifest = reader.read_one(filename or str(running), saved.text)
    config = model_config_option.load(model_config)
    given: Json = manifest.body["spec"]
    with simulation.session(manifest, config, startup, trace_start) as session:
        _check_tunable(manifest.deployment.spec, config)
        session.setup.job(manifest.deployment.spec, session.folder)  # For its refusals.
        written = given | {"workload": live_traffic.observe(running, observe)} if running and not trace else given
        spec = Spec.model_validate(written)
        traffic = sample.of_trace(session.read(trace)) if trace else sample.of_workload(session.setup, spec)
        _check_context(spec, traffic.whole)
        if not spec.workload:
            written = written | {"workload": traffic.workload}
        setup, simulator = session.start()
        click.echo(f"Searching on {simulation.described(traffic.seen)}", err=True)
        simulation.say_when(setup, spec)
        lab = Lab(written, traffic, setup, simulator, session.folder, config=config, on_result=tune_report.progress)
        keep |= set(levers.SHAPES) if lab.peaks else set()
        verdict = finals.judge(lab, search.search(lab, allow | set(levers.LOSSLESS) - keep))
        winner = verdict.winner or _give_up(lab, verdict)
        if plot:
            simulator(lab.job(winner.candidate).model_copy(update={"plot": str(plot.absolute())}))
    report = tune_report.Report(lab, verdict, winner, given, gpu_price)
    warnings = [*setup.warnings(Spec.model_validate(report.spec), traffic.whole), *_caveats(spec, winner.candidate)]
    if output == "json":
        click.echo(json.dumps(report.as_json() | {"warnings": warnings}, indent=2))
    else:
        report.print()
        for warning in warnings:
            click.echo(f"warning: {warning}", err=True)
    if write:
        if (tuned := rewrite.with_spec(saved.text, manifest.body, report.spec)) is None:
            raise InputError(f"{manifest.source}: cannot be edited without changing more; set the fields above by hand")
        _save(write, saved.encode(tuned), replaced)
        click.echo(f"Wrote {write}", err=True)


def _check_outputs(write: Path | None, plot: Path | None, trace: Path | None) -> None:
    simulation.check_plot(plot)
    if write:
        simulation.check_writable(write, "--write")
        if str(write) == "-" or write.resolve() in [other.resolve() for other in (trace, plot) if other]:
            raise InputError(f"{write}: give --write a file of its own, or the manifest's")


def _content(path: Path | None) -> bytes | None:
    return path.read_bytes() if path and path.is_file() else None


def _save(path: Path, data: bytes, replaced: bytes | None) -> None:
    """In place, so that links, owner and mode stay. `replaced` is what the file held before the search."""
    if _content(path) != replaced:
        raise InputError(f"{path}: changed during the search, and is left as it is; set the fields above by hand")
    try:
        if replaced is None:
            path.write_bytes(data)
            return
        # It grows first, so that a full disk is met before a byte is lost.
        with path.open("ab") as file:
            file.write(data[len(replaced) :])
    except OSError as error:
        if replaced is not None:
            os.truncate(path, len(replaced))
        raise InputError(f"{path}: cannot be written: {error.strerror}; set the fields above by hand") from None
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()


def _as_written(body: Json) -> Json:
    metadata = {key: body["metadata"].get(key) for key in ("name", "namespace", "labels", "annotations")}
    metadata["annotations"] = {
        key: text for key, text in (metadata["annotations"] or {}).items() if key != keys.LAST_APPLIED
    }
    metadata = {key: value for key, value in metadata.items() if value}
    return {"apiVersion": keys.API_VERSION, "kind": keys.KIND, "metadata": metadata, "spec": body["spec"]}


def _check_tunable(spec: Spec, config: Json | None) -> None:
    if not (spec.slo.ttft or spec.slo.itl):
        raise Refusal(
            [Problem("spec.slo", "is what the search has to hold; write one, as in `slo: {ttft: 2s, itl: 30ms}`")]
        )
    check(spec, config)


def _check_context(spec: Spec, requests: Sequence[traces.Request]) -> None:
    share = 100 * traces.too_long(requests, spec.model.max_context_length) / len(requests)
    if share > 100 - ATTAINMENT:
        message = f"{share:.0f}% of the requests are longer, so no deployment serves {ATTAINMENT:g}%; raise it"
        raise Refusal([Problem("spec.model.maxContextLength", message)])


def _give_up(lab: Lab, verdict: Verdict) -> Result:
    if verdict.fixed and verdict.fixed.candidate.gpus > (lab.spec.gpu.budget or math.inf):
        found = f"{verdict.fixed.candidate.gpus} GPUs ({tune_report.summary(verdict.fixed.candidate)})"
        raise Refusal([Problem("spec.gpu.budget", f"the smallest fleet that holds the slo has {found}; raise it")])
    if not (nearest := lab.nearest):
        raise lab.refusal or InputError("the simulator has timings for no layout of this model")
    outcome = nearest.outcome
    message = (
        f"nothing that was tried holds it. The nearest was {tune_report.summary(nearest.candidate)}: "
        f"{nearest.objection}, with TTFT {outcome.ttft_p95:.2f} s and ITL {outcome.itl_p95 * 1000:.1f} ms at the 95th "
        "percentile; loosen it, or use a faster GPU"
    )
    raise Refusal([Problem("spec.slo", message)])


def _caveats(spec: Spec, winner: Candidate) -> Iterator[str]:
    if lossy := [lever for lever in levers.LOSSY if lever in winner.settings]:
        yield f"{' and '.join(lossy)} may change answers; spec.rollout.canary.fidelity measures by how much"
    if offload := winner.settings.get("offload"):
        yield f"offload asks for {offload.value} more host memory in each pod; --keep offload does without"
    if keys.PREFILL in winner.layouts and spec.kv_transfer.transport == "Auto":
        yield "KV is assumed to move over RDMA; if the cluster has none, set spec.kvTransfer.transport to TCP first"
    for role, (low, _) in winner.bounds.items():
        if (pool := spec.pools.get(role)) and pool.autoscaling and (was := pool.autoscaling.min_replicas) > low:
            yield f"spec.{role}.autoscaling.minReplicas falls from {was} to {low}; failures are not simulated"
    if any(pool.schedules for pool in spec.pools.values()):
        yield "schedules count replicas, so they, the mode and the layouts are kept; remove them to search those too"
    if spec.decode.sleeps:
        yield "the tuned pools no longer sleep; with minReplicas 0 they would wake too small for this traffic"
    if any(pool.autoscaling and pool.autoscaling.mode == "External" for pool in spec.pools.values()):
        yield "your own autoscaler is not simulated: its pools keep their first size"
