"""`tandem logs`."""

import asyncio
from collections.abc import Iterable

import click

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.roles import ROLES
from tandem.api.units import timestamp
from tandem.cli import durations, kube, log_follow, log_reader, target
from tandem.cli.errors import InputError
from tandem.cli.kube_streams import Streams
from tandem.cli.log_follow import MAX_FOLLOWED
from tandem.cli.log_reader import note
from tandem.cli.log_sources import Choice, Source, in_order

_HELPERS = (keys.CANARY, keys.ACTIVATOR, keys.DOWNLOAD, keys.PULL, keys.BUCKET_CHECK, keys.LINK_TEST, keys.PROXY)


@click.command("logs")
@click.argument("name")
@click.option("-n", "--namespace", metavar="NAME", help="Default: the context's.")
@click.option(
    "--role",
    "roles",
    multiple=True,
    type=click.Choice([keys.ROUTER, *ROLES, *_HELPERS]),
    help="Only these pods. May be repeated.",
)
@click.option("--revision", metavar="NAME", help="Only this revision's pods. Routers belong to none.")
@click.option("-c", "--container", metavar="NAME", help="Default: main, and an init container that holds its pod up.")
@click.option("--all-containers", is_flag=True, help="Also sidecars, and init containers that have finished.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing, also from new pods and restarted containers.")
@click.option("-p", "--previous", is_flag=True, help="The run before the last restart, of those that have restarted.")
@click.option("--tail", type=click.IntRange(-1, 2**31), default=-1, metavar="N", help="Each log's last N lines.")
@click.option("--since", metavar="DURATION", callback=durations.positive, help="Only newer lines, such as 5m.")
@click.option("--timestamps", is_flag=True, help="Show when each line was written.")
@kube.options
def command(
    name: str,
    namespace: str | None,
    roles: tuple[str, ...],
    revision: str | None,
    container: str | None,
    all_containers: bool,
    follow: bool,
    previous: bool,
    tail: int,
    since: float | None,
    timestamps: bool,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Print the logs of a deployment's pods, or an endpoint's. Each line begins with its pod."""
    if follow and previous:
        raise click.UsageError("a run that has ended cannot be followed; give --previous or --follow, not both")
    if container and all_containers:
        raise click.UsageError("give --container or --all-containers, not both")
    found = target.find_either(name, namespace, kubeconfig, context)
    found.read()
    path = f"/api/v1/namespaces/{found.namespace}/pods"
    selector = f"{keys.DEPLOYMENT_LABEL if found.plural == keys.PLURAL else keys.ENDPOINT_LABEL}={found.name}"
    listed = found.cluster.get(path, labelSelector=selector) or {}
    choice = Choice(roles, revision, container, all_containers)
    sources = _sources(found, choice, listed["items"], follow=follow)
    if not follow:
        sources = _readable(found, sources, previous=previous)
    start = timestamp(max(0, found.cluster.now() - since)) if since else None

    async def read() -> None:
        async with Streams(found.cluster) as streams:
            reader = log_reader.Reader(streams, path, None if tail < 0 else tail, start, timestamps)
            if follow:
                await log_follow.follow(reader, choice, found, selector, listed)
                note(f"{found} was deleted")
            elif failed := await log_reader.print_all(reader, sources, previous=previous):
                raise InputError(f"{failed} of {len(sources)} logs could not be read; check those pods' nodes")

    try:
        asyncio.run(read())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def _sources(found: target.Target, choice: Choice, pods: list[Json], *, follow: bool) -> list[Source]:
    containers = [source for pod in in_order(pods) for source in choice.sources(pod)]
    sources = [source for source in containers if source.wanted]
    if follow and len(sources) > MAX_FOLLOWED:
        raise InputError(
            f"{len(sources):,} containers match, and at most {MAX_FOLLOWED:,} can be followed; "
            "give --role or --revision, or leave out --follow"
        )
    if not sources:
        why = _why_none(found, choice, pods, containers)
        if not follow:
            raise InputError(why)
        note(f"{why}. Waiting for one.")
    return sources


def _why_none(found: target.Target, choice: Choice, pods: list[Json], containers: list[Source]) -> str:
    def listing(names: Iterable[str | None]) -> str:
        return ", ".join(sorted(set(filter(None, names)))) or "none"

    if not pods:
        return f"{found} has no pods; `tandem status {found.name}` says why"
    if containers:
        there = listing(source.container for source in containers)
        return f"no such pod of {found} has a container {choice.container!r}; they have {there}"
    roles, revisions = (
        listing(pod["metadata"]["labels"].get(label) for pod in pods)
        for label in (keys.ROLE_LABEL, keys.REVISION_LABEL)
    )
    return f"no pod of {found} matches; its pods' roles are {roles}, and their revisions {revisions}"


def _readable(found: target.Target, sources: list[Source], *, previous: bool) -> list[Source]:
    if previous:
        if not (restarted := [source for source in sources if source.has_previous]):
            raise InputError(
                f"none of these containers has restarted, and a pod that was replaced takes its log with it; "
                f"`tandem status {found.name}` shows the last failure"
            )
        return restarted
    for source in sources:
        if not source.has_run:
            note(f"{source.label} has not started: {source.waiting}")
    return [source for source in sources if source.has_run]
