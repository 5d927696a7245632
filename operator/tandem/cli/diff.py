"""`tandem diff`."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import click
from pydantic import ValidationError

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.devices import DeviceClass, Slice, with_devices
from tandem.api.resource import InferenceDeployment
from tandem.api.site import Node
from tandem.cli import applied, diff_view, kube, stored
from tandem.cli.diff_view import PROXIES, ROUTERS, WORKERS, Outcome
from tandem.cli.errors import InputError
from tandem.cli.model_config import load as load_config
from tandem.cli.model_config import option as config_option
from tandem.cli.reader import Contents, EndpointManifest, Manifest, blame, read_contents
from tandem.cli.target import Target, check_name
from tandem.cli.terminal import show
from tandem.endpoint.preview import preview as preview_endpoint
from tandem.kube import kinds
from tandem.plan.preview import as_probed, at_rest, preview
from tandem.revision.edits import Edit, Resource
from tandem.revision.freeze import Lookups
from tandem.sizing.config import FILES

EXIT_ON_REQUEST = 3
_READ = ("ControllerRevision", "Deployment", "StatefulSet", "Pod", "Service", keys.SCALE_KIND)
_Placed = Mapping[tuple[str, kinds.Key], Manifest | EndpointManifest]
"""By kind, namespace and name."""


@click.command("diff")
@click.option(
    "-f", "--filename", "paths", required=True, multiple=True, metavar="FILE", help="A manifest, or - for stdin."
)
@click.option("--from", "old_paths", multiple=True, metavar="FILE", help="Compare with this, and use no cluster.")
@click.option("-n", "--namespace", metavar="NAME", help="For manifests that name none. Default: the context's.")
@click.option(
    "--fail-on-restart",
    type=click.Choice(["any", WORKERS, ROUTERS, PROXIES]),
    multiple=True,
    is_flag=False,
    flag_value="any",
    help=f"Exit {EXIT_ON_REQUEST} if these would restart or stop. Alone, it means any.",
)
@click.option("--fail-on-change", is_flag=True, help=f"Exit {EXIT_ON_REQUEST} if anything differs.")
@click.option(
    "--field-manager", metavar="NAME", help="As a server-side apply by this manager. Default: as the last apply."
)
@config_option
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)
@kube.options
def command(
    paths: tuple[str, ...],
    old_paths: tuple[str, ...],
    namespace: str | None,
    fail_on_restart: tuple[str, ...],
    fail_on_change: bool,
    field_manager: str | None,
    model_config: str | None,
    output: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Say what applying a manifest would change, what would restart and why, and how many GPUs that takes."""
    if (*paths, *old_paths).count("-") > 1:
        raise click.UsageError("only one file can be standard input")
    if old_paths and (kubeconfig or context or field_manager):
        raise click.UsageError("--from uses no cluster, so --kubeconfig, --context and --field-manager do not apply")
    check_name(namespace or "default")
    lookups, new = Lookups(load_config(model_config)), [_read(path, "-f") for path in paths]
    before = _by_name([_read(path, "--from") for path in old_paths], namespace, "default")
    if not (before or any(each.deployments or each.endpoints for each in new)):
        new[0].some()  # It says what the file holds instead.
    if old_paths:
        outcomes = list(_offline(before, _by_name(new, namespace, "default"), lookups))
    else:
        cluster = applied.DryRunKube(kubeconfig, context)
        lookups = replace(lookups, nodes=_nodes(cluster, [one for each in new for one in each.deployments]))
        placed = _by_name(new, namespace, cluster.namespace)
        outcomes = [_live(cluster, key, each, lookups, field_manager) for (_, key), each in placed.items()]
    if output == "json":
        click.echo(diff_view.as_json(outcomes))
    else:
        show(diff_view.view(outcomes))
    guarded = (WORKERS, ROUTERS, PROXIES) if "any" in fail_on_restart else fail_on_restart
    if any((fail_on_change and each.action != "None") or any(map(each.disturbs, guarded)) for each in outcomes):
        click.get_current_context().exit(EXIT_ON_REQUEST)


def _read(path: str, option: str) -> Contents:
    """A failed `git show` or `kustomize` leaves an empty file, which would read as all new, or all removed."""
    found = read_contents(path)
    if not (found.deployments or found.endpoints or found.others or path == os.devnull):
        raise InputError(f"{found.source}: it is empty; if there is no such manifest, use {option} {os.devnull}")
    return found


def _by_name(files: Sequence[Contents], chosen: str | None, default: str) -> _Placed:
    found: dict[tuple[str, kinds.Key], Manifest | EndpointManifest] = {}
    for contents in files:
        manifests: list[Manifest | EndpointManifest] = [*contents.deployments, *contents.endpoints]
        for each in manifests:
            name, own = each.metadata.name, each.body["metadata"].get("namespace")
            if own and chosen and own != chosen:
                raise InputError(f"{each.source}: {name} is for the namespace {own!r}, not {chosen!r}; leave out -n")
            key = own or chosen or default, name
            if found.setdefault((each.body["kind"], key), each) is not each:
                raise InputError(f"{each.source}: {'/'.join(key)} is defined twice; rename or remove one")
    return found


def _placed(resource: Resource, key: kinds.Key) -> Resource:
    return resource.model_copy(update={"metadata": resource.metadata.model_copy(update={"namespace": key[0]})})


def _offline(before: _Placed, after: _Placed, lookups: Lookups) -> Iterator[Outcome]:
    for (kind, key), new in after.items():
        old = before.get((kind, key))
        with blame(new):
            if isinstance(new, Manifest):
                start = at_rest(_placed(old.deployment, key), lookups) if isinstance(old, Manifest) else None
                yield diff_view.of_deployment(key, preview(start, _placed(new.deployment, key), lookups))
            else:
                was = _placed(old.endpoint, key) if isinstance(old, EndpointManifest) else None
                yield diff_view.of_endpoint(key, preview_endpoint(was, _placed(new.endpoint, key)), new=was is None)
    yield from (Outcome(*each, "Remove") for each in before if each not in after)


def _nodes(cluster: kube.Kube, manifests: list[Manifest]) -> list[Node] | None:
    """None without the permission."""
    specs = [manifest.deployment.spec for manifest in manifests]
    nodes, classes, slices = (cluster.items(kind.path()) for kind in kinds.CLUSTER_WIDE)
    by_dra = any(spec.gpu_of(role).device_class_name for spec in specs for role in spec.pools)
    if nodes is None or (by_dra and None in (classes, slices)):
        return None
    devices = filter(None, map(Slice.of, slices or ()))
    return with_devices(map(Node.of, nodes), map(DeviceClass.of, classes or ()), devices)


def _with_config(found: Target, deployment: InferenceDeployment, lookups: Lookups) -> Lookups:
    """The ConfigMap may be applied together with the manifest, so it need not be there yet."""
    if lookups.config is None and (ref := deployment.spec.model.config_map_ref):
        with suppress(kube.Forbidden, ValueError):
            body = found.cluster.get(kinds.KNOWN["v1", "ConfigMap"].path(found.namespace, ref.name)) or {}
            data = body.get("data") or {}
            return replace(lookups, config=json.loads(next((data[key] for key in FILES if key in data), "null")))
    return lookups


def _after_apply(
    found: Target, live: Json, manifest: Manifest | EndpointManifest, written: Resource, manager: str | None
) -> tuple[Resource, list[str]]:
    """With a note of the fields that stay though the manifest lacks them."""
    assert isinstance(found.cluster, applied.DryRunKube)
    if manager := manager or applied.server_side_manager(live):
        merged = applied.server_side(found.cluster, found.path, manifest.body, manager)
        result = stored.resource(type(written), found, merged)
    else:
        try:
            result = type(written).model_validate(applied.client_side(live, manifest.body))
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(
                f"{manifest.source}: merged with what others have set on {found}, {'.'.join(map(str, first['loc']))} "
                f"is refused: {first['msg']}. To remove a field of theirs, write it as null"
            ) from None
    beyond = Edit(written, result)
    left = ", ".join([each.path for path in beyond.paths if path[0] == "spec" for each in beyond.changes(path)][:8])
    return result, [f"The apply leaves what others have set, though the file lacks it: {left}"] if left else []


def _live(
    cluster: kube.Kube, key: kinds.Key, manifest: Manifest | EndpointManifest, lookups: Lookups, manager: str | None
) -> Outcome:
    found = Target(cluster, *key, keys.PLURAL if isinstance(manifest, Manifest) else keys.ENDPOINT_PLURAL)
    live, notes = cluster.get(found.path), list[str]()
    if live is None and cluster.get(f"/apis/{keys.API_VERSION}") is None:
        Target(cluster, *key).read()  # It says that the cluster has no Tandem.
    with blame(manifest):
        if isinstance(manifest, Manifest):
            before, deployment = None, _placed(manifest.deployment, key)
            if live:
                bodies = stored.children(found, (kind for kind in kinds.CHILDREN if kind.name in _READ))
                before = as_probed(stored.snapshot(found, live, bodies))
                deployment, notes = _after_apply(found, live, manifest, deployment, manager)
            outcome = diff_view.of_deployment(
                key, preview(before, deployment, _with_config(found, deployment, lookups))
            )
        else:
            was, endpoint = None, _placed(manifest.endpoint, key)
            if live:
                was = stored.resource(type(endpoint), found, live)
                endpoint, notes = _after_apply(found, live, manifest, endpoint, manager)
            outcome = diff_view.of_endpoint(key, preview_endpoint(was, endpoint), new=was is None)
    return replace(outcome, notes=[*outcome.notes, *notes])
