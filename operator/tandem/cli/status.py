"""`tandem status`."""

import sys
import time
from collections.abc import Iterator
from functools import lru_cache

import click
from rich.console import Group, RenderableType
from rich.live import Live

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.status import Status
from tandem.cli import endpoint_view, kube, startup_view, target
from tandem.cli.status_view import view
from tandem.cli.terminal import as_text, plain, show
from tandem.plan.observed import summarise

PERIOD = 2.0
_LOG_BYTES = 4 << 20
_CHILDREN = (("/api/v1", "pods"), ("/apis/apps/v1", "deployments"), ("/apis/apps/v1", "statefulsets"))


@click.command("status")
@click.argument("name")
@click.option("-n", "--namespace", metavar="NAME", help="Default: the context's.")
@click.option("-w", "--watch", is_flag=True, help="Keep it up to date until interrupted or deleted.")
@kube.options
def command(name: str, namespace: str | None, watch: bool, kubeconfig: str | None, context: str | None) -> None:
    """Show a deployment's pools, revisions, conditions, warnings, scaling and start-up, or an endpoint's routes."""
    found = target.find_either(name, namespace, kubeconfig, context)
    # In a log, ages would go stale, and would make every look differ from the last.
    ages = not watch or sys.stdout.isatty()
    first = _look(found, found.read(), ages)
    if not watch:
        show(first)
        return
    looks = _looks(first, found, ages)
    if sys.stdout.isatty():
        with Live(auto_refresh=False) as live:
            for look in looks:
                live.update(look, refresh=True)
    else:
        last = ""
        for text in map(as_text, looks):
            if text != last:
                click.echo(f"---\n{text}" if last else text)
            last = text
    click.echo(f"{found} was deleted")


def _look(found: target.Target, body: Json, ages: bool) -> RenderableType:
    cluster, namespace, name = found.cluster, found.namespace, found.name
    if found.plural == keys.ENDPOINT_PLURAL:
        return endpoint_view.view(body, cluster.now() if ages else None)
    lists = [
        cluster.items(f"{api}/namespaces/{namespace}/{plural}", labelSelector=f"{keys.DEPLOYMENT_LABEL}={name}")
        for api, plural in _CHILDREN
    ]
    children = None if None in lists else [summarise(item) for items in lists for item in items or ()]
    starts = [pool.startup for pool in Status.model_validate(body.get("status") or {}).pools.values() if pool.startup]
    reading = {one.pod: _reading_seconds(cluster, namespace, one.pod, one.creation_time) for one in starts}
    return view(body, children, cluster.now() if ages else None, reading)


@lru_cache(maxsize=16)
def _reading_seconds(cluster: kube.Kube, namespace: str, pod: str, _created: str) -> float | None:
    """Only the engine's log tells. A multi-node replica's pods have the names of their forerunners."""
    path = f"/api/v1/namespaces/{namespace}/pods/{pod}/log?container={keys.CONTAINER}&limitBytes={_LOG_BYTES}"
    try:
        return startup_view.reading_seconds((cluster.raw(path) or b"").decode(errors="replace"))
    except (kube.Unreachable, kube.Forbidden):
        return None


def _looks(first: RenderableType, found: target.Target, ages: bool) -> Iterator[RenderableType]:
    last = first
    yield first
    while True:
        time.sleep(PERIOD)
        try:
            body = found.cluster.get(found.path)
            look = None if body is None else _look(found, body, ages)
        # An API server that has just started refuses everyone until it has loaded its roles.
        except (kube.Unreachable, kube.Forbidden) as error:
            yield Group(last, "", plain(f"Out of date, still trying: {error.message}", "red"))
            continue
        if look is None:
            return
        yield (last := look)
