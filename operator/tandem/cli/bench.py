"""`tandem bench`."""

import asyncio
import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from operator import sub
from pathlib import Path

import click
from pydantic import ValidationError

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.revision import Revision
from tandem.api.spec import Spec
from tandem.api.status import Status
from tandem.bench import aiperf, load, results, tokenizer
from tandem.bench.errors import BenchError
from tandem.bench.prediction import predict
from tandem.bench.results import Routers
from tandem.cli import bench_report, bench_route, durations, kube, target
from tandem.cli.errors import InputError
from tandem.cli.terminal import plain, show
from tandem.dataplane.exposition import Reader
from tandem.manifests import names
from tandem.plan.observed import is_ready
from tandem.simulate import traces
from tandem.simulate.errors import SimulationError
from tandem.sizing import catalog, workload
from tandem.toolchain.errors import ToolchainError

_SERIES = [
    f"dynamo_frontend_{histogram}_seconds_{part}"
    for histogram in ("time_to_first_token", "inter_token_latency")
    for part in ("sum", "count")
]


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
        running = _Running.read(found)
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


def _ready(status: Status) -> dict[str, int]:
    return {role: pool.ready_replicas for role, pool in sorted(status.pools.items(), reverse=True)}


@dataclass(frozen=True)
class _Running:
    found: target.Target
    spec: Spec
    status: Status
    revision: Revision | str
    """The one that all workers have, or why that is not known."""

    @classmethod
    def read(cls, found: target.Target) -> "_Running":
        body = found.read()
        try:
            spec, status = Spec.model_validate(body["spec"]), Status.model_validate(body.get("status") or {})
        except ValidationError:
            raise BenchError(f"this version of the command cannot read the spec of {found}; upgrade it") from None
        if status.sleep:
            raise BenchError(f"{found} is not awake; send it a request, and wait until it is ready")
        if not (ready := _ready(status)) or not all(ready.values()):
            raise BenchError(f"{found} has a pool with no ready replica; see `tandem status {found.name}`")
        return cls(found, spec, status, _revision(found, status))

    @property
    def context(self) -> int | None:
        facts = None if isinstance(self.revision, str) else catalog.restore(self.revision.facts)
        return workload.of(self.spec, facts).context if facts else self.spec.model.max_context_length


def _revision(found: target.Target, status: Status) -> Revision | str:
    if not status.current_revision or status.current_revision != status.update_revision:
        return "not all workers have the latest spec"
    name = names.revision(found.name, status.current_revision)
    try:
        stored = found.cluster.get(f"/apis/apps/v1/namespaces/{found.namespace}/controllerrevisions/{name}")
        return Revision.model_validate((stored or {}).get("data"))
    except kube.Forbidden:
        return "it takes `get` on controllerrevisions"
    except ValidationError:
        return f"revision {status.current_revision} cannot be read"


async def _drive(
    running: _Running, sent: load.Load, url: str | None, vocabulary: Path, timeout: float
) -> tuple[list[aiperf.Reply], Routers | None]:
    found, model, key = running.found, running.spec.model.served, bench_route.key() if url else None
    async with contextlib.nullcontext(url) if url else bench_route.relay(found) as address:
        await bench_route.try_one(address, model, key, timeout, direct=bool(url))
        python = aiperf.install()
        route = url or f"{found} through the API server"
        click.echo(
            f"Making {len(sent.requests):,} prompts, then sending them to {route} for {sent.seconds:g} s", err=True
        )
        before = _routers(found)
        replies = await aiperf.run(
            python, aiperf.arguments(sent, address, model, key, timeout), sent, vocabulary, timeout
        )
    after = _routers(found)
    gained = [list(map(sub, after[pod], before[pod])) for pod in before] if before.keys() == after.keys() else []
    if not gained or not all(value >= 0 for each in gained for value in each):
        return replies, None
    return replies, Routers(*map(sum, zip(*gained, strict=True)))


def _routers(found: target.Target) -> dict[str, Routers]:
    """By pod. Empty if they cannot be read, which must not cost the run."""
    path, reader = f"/api/v1/namespaces/{found.namespace}/pods", Reader(_SERIES)
    selector = f"{keys.DEPLOYMENT_LABEL}={found.name},{keys.ROLE_LABEL}={keys.ROUTER}"
    try:
        pods = [
            pod["metadata"]["name"] for pod in found.cluster.items(path, labelSelector=selector) or () if is_ready(pod)
        ]
        texts = {pod: found.cluster.raw(f"{path}/{pod}:{keys.HTTP_PORT}/proxy/metrics") for pod in pods}
    except InputError:
        return {}
    return {pod: Routers(*map(reader.read(text).total, _SERIES)) for pod, text in texts.items() if text}


def _report(running: _Running, sent: load.Load, replies: list[aiperf.Reply], routers: Routers | None) -> Json:
    found, spec, revision, replicas = running.found, running.spec, running.revision, _ready(running.status)
    measured = results.figures(replies, sent, spec.slo) | results.means(replies, routers)
    predicted = None if isinstance(revision, str) else predict(spec, revision, replicas, sent.described)
    limit = results.limit(replies, routers)
    met = bench_report.meets_slo(measured)
    return {
        "namespace": found.namespace,
        "name": found.name,
        "revision": running.status.current_revision,
        "replicas": replicas,
        "load": {"seconds": sent.seconds, **sent.described.model_dump(by_alias=True)},
        "measured": measured,
        "slo": results.limits(spec.slo),
        "predicted": predicted,
        "meetsSlo": met,
        "limitedBy": limit and limit[0],
        "verdict": bench_report.verdict(found.name, met, limit),
        "warnings": [*results.doubts(replies, sent, routers), *_warnings(running, bool(predicted), bool(routers))],
    }


def _warnings(running: _Running, predicted: bool, compared: bool) -> Iterator[str]:
    if not compared:
        yield "what the path added is not known: a router was replaced, or cannot be read through pods/proxy"
    if not predicted:
        mocker = running.spec.engine.name == "mocker"
        why = "`tandem plan` makes none for the mocker" if mocker else "the model or its GPU is not known"
        yield f"there is no prediction: {running.revision if isinstance(running.revision, str) else why}"
    with contextlib.suppress(InputError):
        before, after = _ready(running.status), _ready(Status.model_validate(running.found.read()["status"]))
        for role, count in before.items():
            if after.get(role) != count:
                yield f"{role} went from {count} to {after.get(role, 0)} ready replicas; the prediction is for {count}"
