"""`tandem diff`."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import click
from pydantic import ValidationError

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.devices import DeviceClass, Slice, with_devices
from tandem.api.fields import SUBDOMAIN
from tandem.api.resource import InferenceDeployment
from tandem.api.site import Node
from tandem.cli import applied, diff_view, kube, stored
from tandem.cli.diff_view import Outcome
from tandem.cli.errors import InputError
from tandem.cli.model_config import load as load_config
from tandem.cli.model_config import option as config_option
from tandem.cli.reader import Contents, Manifest, blame, read_contents
from tandem.cli.target import Target
from tandem.cli.terminal import show
from tandem.kube import kinds
from tandem.plan.preview import as_probed, at_rest, preview
from tandem.revision.edits import Edit
from tandem.revision.freeze import Lookups
from tandem.sizing.config import FILES

EXIT_RESTART = 3
_READ = ("ControllerRevision", "Deployment", "StatefulSet", "Pod", "Service", keys.SCALE_KIND)


@click.command("diff")
@click.option("-f", "--filename", "path", required=True, metavar="FILE", help="A manifest, or - for standard input.")
@click.option("--from", "old_path", metavar="FILE", help="Compare with this manifest, and use no cluster.")
@click.option("-n", "--namespace", metavar="NAME", help="For manifests that name none. Default: the context's.")
@click.option(
    "--fail-on-restart",
    type=click.Choice(["any", "workers", "routers"]),
    is_flag=False,
    flag_value="any",
    help=f"Exit {EXIT_RESTART} if these would restart. Alone, it means any.",
)
@click.option(
    "--field-manager", metavar="NAME", help="As a server-side apply by this manager. Default: as the last apply."
)
@config_option
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)
@kube.options
def command(
    path: str,
    old_path: str | None,
    namespace: str | None,
    fail_on_restart: str | None,
    field_manager: str | None,
    model_config: str | None,
    output: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Say what applying a manifest would change, what would restart and why, and how many GPUs that takes."""
    if path == old_path == "-":
        raise click.UsageError("only one of --filename and --from can be standard input")
    if old_path is not None and (kubeconfig or context or field_manager):
        raise click.UsageError("--from uses no cluster, so --kubeconfig, --context and --field-manager do not apply")
    if namespace and not re.fullmatch(SUBDOMAIN, namespace):
        raise InputError(f"{namespace!r} is not a Kubernetes name: those have lower-case letters, digits, '-' and '.'")
    contents, lookups = read_contents(path), Lookups(load_config(model_config))
    if old_path is None:
        manifests = contents.some()
        cluster = applied.DryRunKube(kubeconfig, context)
        lookups = replace(lookups, nodes=_nodes(cluster, manifests))
        placed = _by_name(manifests, namespace, cluster.namespace)
        outcomes = [_live(Target(cluster, *key), each, lookups, field_manager) for key, each in placed.items()]
    else:
        outcomes = list(_offline(_read_old(old_path), contents, namespace, lookups))
    for endpoint in contents.endpoints:
        click.echo(f"warning: {keys.ENDPOINT_KIND} {endpoint.metadata.name} is not compared", err=True)
    report = diff_view.as_json(outcomes)
    if output == "json":
        click.echo(json.dumps(report, indent=2))
    else:
        show(diff_view.view(outcomes))
    restarts = {"workers": report["restartsWorkers"], "routers": report["restartsRouters"]}
    if any(happens and fail_on_restart in ("any", which) for which, happens in restarts.items()):
        click.get_current_context().exit(EXIT_RESTART)


def _by_name(manifests: list[Manifest], chosen: str | None, default: str) -> dict[kinds.Key, Manifest]:
    found: dict[kinds.Key, Manifest] = {}
    for manifest in manifests:
        name, own = manifest.metadata.name, manifest.body["metadata"].get("namespace")
        if own and chosen and own != chosen:
            raise InputError(f"{manifest.source}: {name} is for the namespace {own!r}, not {chosen!r}; leave out -n")
        key = own or chosen or default, name
        if found.setdefault(key, manifest) is not manifest:
            raise InputError(f"{manifest.source}: {'/'.join(key)} is defined twice; rename or remove one")
    return found


def _placed(manifest: Manifest, namespace: str) -> InferenceDeployment:
    return manifest.deployment.model_copy(
        update={"metadata": manifest.metadata.model_copy(update={"namespace": namespace})}
    )


def _read_old(path: str) -> Contents:
    """A failed `git show` leaves an empty file, against which nothing would ever restart."""
    old = read_contents(path)
    if not (old.deployments or old.endpoints or old.others or path == os.devnull):
        raise InputError(f"{old.source}: it is empty; if there is no earlier manifest, use --from {os.devnull}")
    return old


def _offline(old: Contents, new: Contents, namespace: str | None, lookups: Lookups) -> Iterator[Outcome]:
    before = _by_name(old.deployments, namespace, "default")
    after = _by_name(new.deployments if before else new.some(), namespace, "default")
    for key, manifest in after.items():
        start = at_rest(_placed(before[key], key[0]), lookups) if key in before else None
        with blame(manifest):
            found = preview(start, _placed(manifest, key[0]), lookups)
        if start and found.gpus and any(pool.autoscaling for pool in manifest.deployment.spec.pools.values()):
            found.notes.append("Autoscaled pools are counted at their first size. A cluster knows their present one")
        yield Outcome(*key, found)
    yield from (Outcome(*key, None) for key in before if key not in after)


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


def _after_apply(found: Target, live: Json, manifest: Manifest, manager: str | None) -> InferenceDeployment:
    assert isinstance(found.cluster, applied.DryRunKube)
    if manager := manager or applied.server_side_manager(live):
        return stored.deployment(found, applied.server_side(found.cluster, found.path, manifest.body, manager))
    try:
        return InferenceDeployment.model_validate(applied.client_side(live, manifest.body))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{manifest.source}: merged with what others have set on {found}, {'.'.join(map(str, first['loc']))} is "
            f"refused: {first['msg']}. To remove a field of theirs, write it as null"
        ) from None


def _live(found: Target, manifest: Manifest, lookups: Lookups, manager: str | None) -> Outcome:
    live, before, deployment = found.cluster.get(found.path), None, _placed(manifest, found.namespace)
    if live is None and found.cluster.get(f"/apis/{keys.API_VERSION}") is None:
        found.read()  # It says that the cluster has no Tandem.
    written = deployment
    if live:
        bodies = stored.children(found, (kind for kind in kinds.CHILDREN if kind.name in _READ))
        before = as_probed(stored.snapshot(found, live, bodies))
        deployment = _after_apply(found, live, manifest, manager)
    with blame(manifest):
        result = preview(before, deployment, _with_config(found, deployment, lookups))
    beyond = Edit(written, deployment)
    if left := [each.path for path in beyond.paths if path[0] == "spec" for each in beyond.changes(path)]:
        result.notes.append(f"The apply leaves what others have set, though the file lacks it: {', '.join(left[:8])}")
    return Outcome(found.namespace, found.name, result)
