"""`tandem status`."""

import json
import sys
import time
from collections.abc import Callable
from functools import lru_cache, partial

import click
from rich.console import Group, RenderableType

from tandem.api import keys
from tandem.api.base import Json
from tandem.cli import endpoint_view, kube, startup_view, status_json, status_list, target, watching
from tandem.cli.status_view import view
from tandem.cli.terminal import as_text, plain, show
from tandem.controller.stored_status import readable_part
from tandem.plan.observed import Child, summarise

PERIOD = 2.0
_LOG_BYTES = 4 << 20
_CHILDREN = (("/api/v1", "pods"), ("/apis/apps/v1", "deployments"), ("/apis/apps/v1", "statefulsets"))


@click.command("status")
@click.argument("name", required=False)
@click.option("-n", "--namespace", metavar="NAME", help="Default: the context's.")
@click.option("-A", "--all-namespaces", "everywhere", is_flag=True, help="Without NAME: list those of every namespace.")
@click.option("-w", "--watch", is_flag=True, help="Keep it up to date until interrupted or deleted.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)
@kube.options
def command(
    name: str | None,
    namespace: str | None,
    everywhere: bool,
    watch: bool,
    output: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Show a deployment's pools, revisions, conditions, warnings, scaling and start-up, or an endpoint's routes.

    Without NAME, list all deployments and endpoints.
    """
    if name is not None and everywhere:
        raise click.UsageError("-A lists all deployments, so it takes no NAME; give -n to name the namespace")
    # In a log, ages would go stale, and would make every look differ from the last.
    ages = not watch or sys.stdout.isatty()
    found: target.Target | status_list.Scope
    if name is None:
        found = status_list.scope(namespace, everywhere, kubeconfig, context)
        again: Callable[[], Json | None] = found.read
        as_view, as_json = partial(status_list.view, found), status_list.as_json
    else:
        found = target.find_either(name, namespace, kubeconfig, context)
        again = partial(found.cluster.get, found.path)
        as_view, as_json = partial(_look, found, ages=ages), partial(_as_json, found)
    body = found.read()
    if output == "json":
        if watch:
            _watch_json(as_json(body), again, as_json)
        else:
            click.echo(json.dumps(as_json(body), indent=2))
    elif watch:
        _watch(as_view(body), again, as_view)
    else:
        show(as_view(body))
    if watch:
        click.echo(f"{found} was deleted", err=output == "json")


def _watch(first: RenderableType, again: Callable[[], Json | None], draw: Callable[[Json], RenderableType]) -> None:
    looks = watching.looks(first, again, draw, _pause)
    if sys.stdout.isatty():
        watching.redraw(looks)
        return
    last = ""
    for look, doubt in looks:
        if (text := as_text(Group(look, "", plain(doubt)) if doubt else look)) != last:
            click.echo(f"---\n{text}" if last else text)
        last = text


def _watch_json(first: Json, again: Callable[[], Json | None], describe: Callable[[Json], Json]) -> None:
    """A line for each change."""
    last, doubted = None, ""
    for look, doubt in watching.looks(first, again, describe, _pause):
        if look != last:
            click.echo(json.dumps(look))
        if doubt and doubt != doubted:
            click.echo(plain(doubt).plain, err=True)
        last, doubted = look, doubt


def _look(found: target.Target, body: Json, ages: bool) -> RenderableType:
    now = found.cluster.now() if ages else None
    if found.plural == keys.ENDPOINT_PLURAL:
        return endpoint_view.view(body, now)
    children, reading = _details(found, body)
    return view(body, children, now, reading)


def _as_json(found: target.Target, body: Json) -> Json:
    if found.plural == keys.ENDPOINT_PLURAL:
        return status_json.endpoint(body)
    return status_json.deployment(body) | status_json.details(body, *_details(found, body), found.cluster.now())


def _details(found: target.Target, body: Json) -> tuple[list[Child] | None, dict[str, float | None]]:
    cluster, namespace, name = found.cluster, found.namespace, found.name
    lists = [
        cluster.items(f"{api}/namespaces/{namespace}/{plural}", labelSelector=f"{keys.DEPLOYMENT_LABEL}={name}")
        for api, plural in _CHILDREN
    ]
    children = None if None in lists else [summarise(item) for items in lists for item in items or ()]
    starts = [pool.startup for pool in readable_part(body.get("status") or {})[0].pools.values() if pool.startup]
    reading = {one.pod: _reading_seconds(cluster, namespace, one.pod, one.creation_time) for one in starts}
    return children, reading


@lru_cache(maxsize=16)
def _reading_seconds(cluster: kube.Kube, namespace: str, pod: str, _created: str) -> float | None:
    """Only the engine's log tells. A multi-node replica's pods have the names of their forerunners."""
    path = f"/api/v1/namespaces/{namespace}/pods/{pod}/log?container={keys.CONTAINER}&limitBytes={_LOG_BYTES}"
    try:
        return startup_view.reading_seconds((cluster.raw(path) or b"").decode(errors="replace"))
    except (kube.Unreachable, kube.Forbidden):
        return None


def _pause() -> None:
    time.sleep(PERIOD)
