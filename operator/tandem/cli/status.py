"""`tandem status`."""

import re
import sys
import time
from collections.abc import Iterator
from difflib import get_close_matches

import click
from rich.console import Group, RenderableType
from rich.live import Live

from tandem.api import keys
from tandem.api.fields import SUBDOMAIN
from tandem.cli import kube
from tandem.cli.errors import InputError
from tandem.cli.status_view import view
from tandem.cli.terminal import as_text, plain, show
from tandem.plan.observed import summarise

PERIOD = 2.0
_API = f"/apis/{keys.API_VERSION}"
_CHILDREN = (("/api/v1", "pods"), ("/apis/apps/v1", "deployments"), ("/apis/apps/v1", "statefulsets"))


@click.command("status")
@click.argument("name")
@click.option("-n", "--namespace", metavar="NAME", help="Default: the context's.")
@click.option("-w", "--watch", is_flag=True, help="Keep it up to date until interrupted or deleted.")
@kube.options
def command(name: str, namespace: str | None, watch: bool, kubeconfig: str | None, context: str | None) -> None:
    """Show a deployment's pools, revisions, conditions, warnings and last scaling reasons."""
    name = re.sub(rf"(?i)^(idep|inferencedeployments?)(\.{keys.GROUP})?/", "", name)  # as `kubectl get -o name` prints
    for given in (name, namespace or "default"):
        if not re.fullmatch(SUBDOMAIN, given):
            raise InputError(f"{given!r} is not a Kubernetes name: those have lower-case letters, digits, '-' and '.'")
    cluster = kube.Kube(kubeconfig, context)
    namespace = namespace or cluster.namespace
    # In a log, ages would go stale, and would make every look differ from the last.
    ages = not watch or sys.stdout.isatty()
    first = _look(cluster, namespace, name, ages)
    if first is None:
        raise InputError(_missing(cluster, namespace, name))
    if not watch:
        show(first)
        return
    looks = _looks(first, cluster, namespace, name, ages)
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
    click.echo(f"{namespace}/{name} was deleted")


def _look(cluster: kube.Kube, namespace: str, name: str, ages: bool) -> RenderableType | None:
    body = cluster.get(f"{_API}/namespaces/{namespace}/{keys.PLURAL}/{name}")
    if body is None:
        return None
    lists = [
        cluster.items(f"{api}/namespaces/{namespace}/{plural}", labelSelector=f"{keys.DEPLOYMENT_LABEL}={name}")
        for api, plural in _CHILDREN
    ]
    children = None if None in lists else [summarise(item) for items in lists for item in items or ()]
    return view(body, children, cluster.now() if ages else None)


def _looks(
    first: RenderableType, cluster: kube.Kube, namespace: str, name: str, ages: bool
) -> Iterator[RenderableType]:
    last = first
    yield first
    while True:
        time.sleep(PERIOD)
        try:
            look = _look(cluster, namespace, name, ages)
        # An API server that has just started refuses everyone until it has loaded its roles.
        except (kube.Unreachable, kube.Forbidden) as error:
            yield Group(last, "", plain(f"Out of date, still trying: {error.message}", "red"))
            continue
        if look is None:
            return
        yield (last := look)


def _missing(cluster: kube.Kube, namespace: str, name: str) -> str:
    if cluster.get(_API) is None:
        return f"the cluster at {cluster.server} does not know {keys.KIND}; check --context, or run `tandem doctor`"
    missing = f"no {keys.KIND} {name!r} in the namespace {namespace!r}"
    if elsewhere := cluster.items(f"{_API}/{keys.PLURAL}", fieldSelector=f"metadata.name={name}"):
        return f"{missing}; try " + " or ".join(f"-n {item['metadata']['namespace']}" for item in elsewhere[:3])
    here = [item["metadata"]["name"] for item in cluster.items(f"{_API}/namespaces/{namespace}/{keys.PLURAL}") or ()]
    if close := get_close_matches(name, here, n=1):
        return f"{missing}; did you mean {close[0]}?"
    return f"{missing}; `kubectl get idep -A` lists them"
