"""`tandem doctor`."""

import contextlib
import re
from collections.abc import Iterator

import click

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.crd import definitions
from tandem.api.devices import DeviceClass, Slice, with_devices
from tandem.api.fields import SUBDOMAIN
from tandem.api.site import Node, Site
from tandem.cli import doctor_checks, doctor_images, doctor_link, kube, target
from tandem.cli.doctor_checks import Finding
from tandem.cli.errors import InputError
from tandem.cli.terminal import plain, show, table
from tandem.kube import kinds

_COLOURS = {"ok": "green", "warn": "yellow", "skip": "dim", "fail": "bold red"}


@click.command("doctor")
@click.argument("name", required=False)
@click.option("--link", is_flag=True, help="Test the link between two nodes, with pods like the workers of NAME.")
@click.option(
    "-n",
    "--operator-namespace",
    "--namespace",
    "namespace",
    metavar="NAME",
    help=f"Where the operator runs. Default: where its pods are found, or {Site.operator_namespace}. "
    "With --link, where the deployment is. Default: the context's.",
)
@kube.options
def command(name: str | None, link: bool, namespace: str | None, kubeconfig: str | None, context: str | None) -> None:
    """Check the CRDs, the operator, GPU nodes, RDMA, DCGM and image volumes. It only reads.

    Exits 1 only for what stops Tandem from working.

    With --link it instead sets an annotation on the deployment NAME, or on the namespace's only one, and the operator
    runs two pods with GPUs. It then exits 1 unless the link passes.
    """
    if name and not link:
        raise click.UsageError("NAME goes with --link")
    if namespace and not re.fullmatch(SUBDOMAIN, namespace):
        raise InputError(f"{namespace!r} is not a namespace's name")
    if link:
        name = name or doctor_link.only_deployment(kube.Kube(kubeconfig, context), namespace)
        findings = [doctor_link.examine(target.find(name, namespace, kubeconfig, context))]
    else:
        findings = list(_examine(kube.Kube(kubeconfig, context), namespace))
    rows = (
        (plain(f.level, _COLOURS[f.level]), f.check, f.message + (f"\nRemedy: {f.remedy}" if f.remedy else ""))
        for f in findings
    )
    show(table(("RESULT", "CHECK", "FINDING"), rows))
    if link and findings[0].level != "ok":
        raise InputError(
            f"the link {'failed its test' if findings[0].level == 'fail' else 'was not tested'}: see above"
        )
    if failed := [finding.check for finding in findings if finding.level == "fail"]:
        raise InputError(f"Tandem cannot work in this cluster yet: see {' and '.join(failed)} above")


def _examine(cluster: kube.Kube, chosen: str | None) -> Iterator[Finding]:
    version = cluster.get("/version")
    if not version or "gitVersion" not in version:
        raise InputError(f"{cluster.server} is not a Kubernetes API server; check the kubeconfig")
    yield Finding("ok", "Cluster", f"Kubernetes {version['gitVersion']} at {cluster.server}")
    yield from _crds(cluster)

    pods = _pods(cluster, "app.kubernetes.io/name=tandem", chosen or Site.operator_namespace, everywhere=not chosen)
    namespace = pods[0]["metadata"]["namespace"] if pods else chosen or Site.operator_namespace
    pods = pods and [pod for pod in pods if pod["metadata"]["namespace"] == namespace]
    leases = cluster.items(f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
    leases = leases and [lease for lease in leases if lease["metadata"]["name"] == keys.MANAGER]
    yield doctor_checks.operator(pods, leases, namespace, cluster.now())

    nodes = _nodes(cluster)
    yield from doctor_checks.gpu(nodes)
    yield doctor_checks.rdma(nodes)
    settings = doctor_checks.flags(pods)
    selector = settings.get("--dcgm-selector") or doctor_checks.DCGM_SELECTOR
    exporters = _pods(
        cluster, selector, settings.get("--dcgm-namespace") or doctor_checks.DCGM_NAMESPACE, everywhere=True
    )
    yield doctor_checks.dcgm(nodes, exporters, settings)
    metrics = None
    with contextlib.suppress(kube.Forbidden, kube.Unreachable):
        metrics = cluster.raw("/metrics")
    yield doctor_images.examine(metrics, nodes)


def _nodes(cluster: kube.Kube) -> list[Json] | None:
    """With their devices by DRA among what they offer."""
    bodies = cluster.items(kinds.NODE.path())
    classes, slices = (cluster.items(kind.path()) or () for kind in (kinds.DEVICE_CLASS, kinds.RESOURCE_SLICE))
    counted = with_devices(
        map(Node.of, bodies or ()), map(DeviceClass.of, classes), filter(None, map(Slice.of, slices))
    )
    for body, node in zip(bodies or (), counted, strict=True):
        body.setdefault("status", {}).setdefault("allocatable", {}).update(node.allocatable)
    return bodies


def _crds(cluster: kube.Kube) -> Iterator[Finding]:
    served: set[str] = set()
    installed: dict[str, Json] = {}
    for crd in definitions():
        name, group = crd["metadata"]["name"], crd["spec"]["group"]
        resources = (cluster.get(f"/apis/{group}/{keys.VERSION}") or {}).get("resources", ())
        served.update(f"{resource['name']}.{group}" for resource in resources)
        with contextlib.suppress(kube.Forbidden):
            if found := cluster.get(f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}"):
                installed[name] = found
    return doctor_checks.crds(served, installed)


def _pods(cluster: kube.Kube, selector: str, namespace: str, *, everywhere: bool) -> list[Json] | None:
    """From every namespace if that is wanted and allowed, or else from this one."""
    found = cluster.items("/api/v1/pods", labelSelector=selector) if everywhere else None
    return cluster.items(f"/api/v1/namespaces/{namespace}/pods", labelSelector=selector) if found is None else found
