"""`tandem bench`."""

import asyncio
import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

import click

from tandem.api import keys
from tandem.api.base import Json
from tandem.bench import aiperf, load, results, tokenizer
from tandem.bench.errors import BenchError
from tandem.bench.prediction import predict
from tandem.bench.records import Reply
from tandem.bench.results import Routers
from tandem.cli import bench_report, bench_route, durations, kube, router_metrics, target
from tandem.cli.bench_target import Running
from tandem.cli.errors import InputError
from tandem.cli.terminal import plain, show
from tandem.simulate import traces
from tandem.simulate.errors import SimulationError
from tandem.toolchain.errors import ToolchainError


def _rate(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not value > 0:
        raise click.BadParameter("must be more than 0")
    return value


@click.command("bench")
@click.argument("name")
@click.option("-n", "--namespace", metavar="NAME", help="Default: the context's.")
@click.option("--trace", type=Path, metavar="FILE", help="As for `tandem simulate`. Default: spec.workload.")
@click.option(
    "--duration", callback=durations.positive, help="How long to send, such as 5m. Default: 60s, or the whole trace."
)
@click.option("--rate", type=float, callback=_rate, metavar="N", help="In place of spec.workload.requestsPerSecond.")
@click.option(
    "--url",
    callback=bench_route.address,
    help=f"Send here, with the key in ${bench_route.KEY_VARIABLE}. Default: through the API server.",
)
@click.option("--tokenizer", "words", metavar="SOURCE", help="A tokenizer.json, its folder or a hub id.")
@click.option("--timeout", default="5m", show_default=True, callback=durations.positive, help="For each request.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)
@kube.options
def command(
    name: str,
    namespace: str | None,
    trace: Path | None,
    duration: float | None,
    rate: float | None,
    url: str | None,
    words: str | None,
    timeout: float,
    output: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Send a running deployment real load, and set the result beside its slo and `tandem plan`'s prediction."""
    if trace and rate:
        raise click.UsageError("a trace has its own rate; give --trace or --rate, not both")
    found = target.find_either(name, namespace, kubeconfig, context)
    if found.plural == keys.ENDPOINT_PLURAL:
        raise InputError(
            f"{found} is an endpoint; name one of its deployments, and give the endpoint's address as --url"
        )
    try:
        running = Running.read(found)
        spec, resolved = running.spec, running.status.resolved
        if trace:
            sent = load.of_trace(traces.read(trace), duration)
        else:
            sent = load.of_workload(spec.workload, rate, duration, running.context)
        commit = (resolved and resolved.model_commit) or spec.model.revision
        vocabulary = tokenizer.given(words) if words else tokenizer.of_model(spec.model.name, commit)
        replies, routers = asyncio.run(_drive(running, sent, url, vocabulary, timeout))
    except (BenchError, SimulationError, ToolchainError) as error:
        raise InputError(plain(error).plain) from None
    if all(reply.error for reply in replies):
        raise InputError(plain(f"all {len(replies):,} requests failed: {next(iter(results.errors(replies)))}").plain)
    report = _report(running, sent, replies, routers)
    if output == "json":
        click.echo(json.dumps(report, indent=2))
    else:
        show(bench_report.view(report))


async def _drive(
    running: Running, sent: load.Load, url: str | None, vocabulary: Path, timeout: float
) -> tuple[list[Reply], Routers | None]:
    found, model, key = running.found, running.spec.model.served, bench_route.key() if url else None
    async with contextlib.nullcontext(url) if url else bench_route.relay(found) as address:
        await bench_route.try_one(address, model, key, timeout, direct=bool(url))
        python = aiperf.install()
        route = url or f"{found} through the API server"
        click.echo(
            f"Making {len(sent.requests):,} prompts, then sending them to {route} for {sent.seconds:g} s", err=True
        )
        before = running.routers()
        replies = await aiperf.run(
            python, aiperf.arguments(sent, address, model, key, timeout), sent, vocabulary, timeout
        )
    gained = router_metrics.gained(before, running.routers())
    return replies, Routers(*gained) if gained else None


def _report(running: Running, sent: load.Load, replies: list[Reply], routers: Routers | None) -> Json:
    found, spec, revision, replicas = running.found, running.spec, running.revision, running.ready
    measured = results.figures(replies, sent, spec.slo) | results.means(replies, routers)
    predicted = None if isinstance(revision, str) else predict(spec, revision, replicas, sent.described)
    limit = results.limit(replies, routers)
    return {
        "namespace": found.namespace,
        "name": found.name,
        "revision": running.status.current_revision,
        "replicas": replicas,
        "load": {"seconds": sent.seconds, **sent.described.model_dump(by_alias=True)},
        "measured": measured,
        "slo": results.limits(spec.slo),
        "predicted": predicted,
        "meetsSlo": bench_report.meets_slo(measured),
        "limitedBy": limit and limit[0],
        "verdict": bench_report.verdict(f"tandem top {found.name} -n {found.namespace}", measured, limit),
        "warnings": [*results.doubts(replies, sent, routers), *_warnings(running, bool(predicted), bool(routers))],
    }


def _warnings(running: Running, predicted: bool, compared: bool) -> Iterator[str]:
    if not compared:
        yield "what the path added is not known: a router was replaced, or cannot be read through pods/proxy"
    if not predicted:
        mocker = running.spec.engine.name == "mocker"
        why = "`tandem plan` makes none for the mocker" if mocker else "the model or its GPU is not known"
        yield f"there is no prediction: {running.revision if isinstance(running.revision, str) else why}"
    with contextlib.suppress(InputError):
        before, after = running.ready, running.ready_now()
        for role, count in before.items():
            if after.get(role) != count:
                yield f"{role} went from {count} to {after.get(role, 0)} ready replicas; the prediction is for {count}"
