"""`tandem top`."""

import json
import sys
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import click

from tandem.cli import durations, kube, target, watching
from tandem.cli.terminal import as_text, plain, show
from tandem.cli.top_view import Look, report, view
from tandem.plan.figures import SPAN

_ONCE = 5.0
_SHORTEST, _LONGEST = 1, 600


def _window(context: click.Context, option: click.Parameter, value: str | None) -> float | None:
    window = durations.any_length(context, option, value)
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
            look = sampler.first(body, window)
            if output == "json":
                click.echo(json.dumps(report(look), indent=2))
            else:
                show(view(look, ages=True))
            return
        looks = watching.looks(
            sampler.first(body, 0), partial(found.cluster.get, found.path), sampler.look, sampler.pause
        )
        if redraws:
            watching.redraw((view(look, ages=True), doubt) for look, doubt in looks)
        else:
            _log(looks, output)
    click.echo(f"{found} was deleted", err=output == "json")


def _log(looks: Iterator[tuple[Look, str]], output: str) -> None:
    for look, stale in looks:
        if stale:
            click.echo(plain(stale).plain, err=True)
        elif output == "json":
            click.echo(json.dumps(report(look)))
        else:
            click.echo(f"{as_text(view(look, ages=False))}\n---")
