"""`tandem top`."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

import click
from pydantic_core import PydanticCustomError
from rich.console import Group
from rich.live import Live

from tandem.api.base import Json
from tandem.api.units import seconds
from tandem.cli import kube, target
from tandem.cli.terminal import as_text, plain, show
from tandem.cli.top_view import Look, report, view
from tandem.plan.figures import SPAN

if TYPE_CHECKING:
    from tandem.cli.top_watch import Watch

_ONCE = 5.0
_SHORTEST, _LONGEST = 1, 600


def _window(_context: click.Context, _option: click.Parameter, value: str | None) -> float | None:
    try:
        window = None if value is None else seconds(value)
    except PydanticCustomError as error:
        raise click.BadParameter(error.message()) from None
    if window is not None and not _SHORTEST <= window <= _LONGEST:
        raise click.BadParameter("must be from 1s to 10m")
    return window


@click.command("top")
@click.argument("name")
@click.option("-n", "--namespace", metavar="NAME", help="Default: the context's.")
@click.option(
    "-w/ ",
    "--watch/--once",
    default=None,
    help="Keep it up to date, or print it once. Default: watch if text goes to a terminal.",
)
@click.option(
    "--window", metavar="DURATION", callback=_window, help="The time that means cover. Default: 30s, or 5s for once."
)
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)
@kube.options
def command(
    *,
    name: str,
    namespace: str | None,
    watch: bool | None,
    window: float | None,
    output: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Show a deployment's load and latency, its bottleneck, and what to change.

    It reads the pods' metrics through the API server, so it needs no Prometheus, and `get` on pods/proxy.
    """
    from tandem.cli.top_watch import Watch  # slow, and --help does not need it

    found = target.find(name, namespace, kubeconfig, context)
    body, redraws = found.read(), output == "text" and sys.stdout.isatty()
    watch = redraws if watch is None else watch
    window = window or (SPAN if watch else _ONCE)
    with closing(Watch(found, window)) as sampler:
        if not watch:
            look = _once(sampler, found, body, window)
            if output == "json":
                click.echo(json.dumps(report(look), indent=2))
            else:
                show(view(look, ages=True))
            return
        looks = _looks(sampler, found, body)
        if redraws:
            _redraw(looks)
        else:
            _log(looks, output)
    click.echo(f"{found} was deleted", err=output == "json")


def _pause(sampler: "Watch", began: float) -> float:
    time.sleep(max(0, began + sampler.period - time.monotonic()))
    return time.monotonic()


def _once(sampler: "Watch", found: target.Target, body: Json, window: float) -> Look:
    began = time.monotonic()
    look, end = sampler.look(body), time.monotonic() + window
    while any(pool.ready for pool in look.figures.pools.values()):
        began = _pause(sampler, began)
        look = sampler.look(found.read())
        if began + sampler.period / 2 >= end:
            break
    return look


def _looks(sampler: "Watch", found: target.Target, body: Json) -> Iterator[tuple[Look, str]]:
    """Each with why it is out of date, if it is. They end when the deployment is deleted."""
    began = time.monotonic()
    look = sampler.look(body)
    yield look, ""
    while True:
        began = _pause(sampler, began)
        try:
            if (fresh := found.cluster.get(found.path)) is None:
                return
            look = sampler.look(fresh)
        # An API server that has just started refuses everyone until it has loaded its roles.
        except (kube.Unreachable, kube.Forbidden) as error:
            yield look, f"Out of date, still trying: {error.message}"
        else:
            yield look, ""


def _redraw(looks: Iterator[tuple[Look, str]]) -> None:
    with Live(auto_refresh=False) as live:
        for look, stale in looks:
            live.update(Group(*[plain(stale, "red")] * bool(stale), view(look, ages=True)), refresh=True)


def _log(looks: Iterator[tuple[Look, str]], output: str) -> None:
    for look, stale in looks:
        if stale:
            click.echo(plain(stale).plain, err=True)
        elif output == "json":
            click.echo(json.dumps(report(look)))
        else:
            click.echo(f"{as_text(view(look, ages=False))}\n---")
