"""Devices by DRA: the claims for GPUs, and for a channel into a rack's NVLink domain."""

from collections.abc import Iterable, Iterator

from tandem.api.base import Json
from tandem.api.problems import Problem, Refusal
from tandem.api.resource import Metadata
from tandem.api.revision import Revision
from tandem.engines.base import Report, Worker
from tandem.manifests import common, names

CLAIM_TEMPLATE_API = ("resource.k8s.io/v1", "ResourceClaimTemplate")
DOMAIN_API = ("resource.nvidia.com/v1beta1", "ComputeDomain")
GPU_CLAIM, NVLINK_CLAIM = "gpu", "nvlink"


def claims(owner: Metadata, revision: str, worker: Worker) -> list[Json]:
    """The pod's `resourceClaims`."""
    templates = {}
    if worker.spec.gpu_of(worker.role).device_class_name:
        templates[GPU_CLAIM] = names.pool(owner.name, worker.role, revision)
    if worker.in_rack:
        templates[NVLINK_CLAIM] = _domain(owner)
    return [{"name": name, "resourceClaimTemplateName": template} for name, template in templates.items()]


def check(worker: Worker, ours: list[Json], pod: Json, report: Report) -> None:
    """`pod` is the spec under the user's templates."""
    own = not any(claim["name"] == GPU_CLAIM and claim in pod.get("resourceClaims", ()) for claim in ours)
    if (device_class := worker.placement.device_class) and own:
        report.warn(
            f"spec.{worker.role}.parallelism",
            f"Tandem does not read your claim, and counts on it for {worker.placement.gpus_per_pod} GPUs of the class"
            f" {device_class} in each pod; to have the claim made for you, set only spec.gpu.deviceClassName",
        )


def build_all(owner: Metadata, revisions: Iterable[Revision]) -> Iterator[Json]:
    """What the revisions' pods name. A claim that a `podTemplate` has replaced is the user's to make."""
    in_rack = False
    for revision in revisions:
        for role, placement in revision.resolved.pools.items():
            pod, name = revision.templates[role]["spec"], names.pool(owner.name, role, revision.name)
            named = [claim.get("resourceClaimTemplateName") for claim in pod.get("resourceClaims", ())]
            in_rack = in_rack or _domain(owner) in named
            if placement.device_class and name in named:
                wanted = {"deviceClassName": placement.device_class, "allocationMode": "ExactCount"}
                request = {"name": GPU_CLAIM, "exactly": wanted | {"count": placement.gpus_per_pod}}
                body = common.child(owner, *CLAIM_TEMPLATE_API, name, role, revision.name)
                yield body | {"spec": {"spec": {"devices": {"requests": [request]}}}}
    if in_rack:
        # NVIDIA's driver makes the template, and lets the domain follow the pods that claim it.
        spec = {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": _domain(owner)}}}
        yield common.child(owner, *DOMAIN_API, _domain(owner)) | {"spec": spec}


def _domain(owner: Metadata) -> str:
    return names.part(owner.name, NVLINK_CLAIM)


def missing(child: Json) -> Refusal:
    """For a child of a kind that the cluster lacks."""
    path, remedy = "spec.gpu.deviceClassName", "DRA needs Kubernetes 1.34; use the device plugin's resourceName"
    if child["kind"] == DOMAIN_API[1]:
        path, remedy = "spec.kvTransfer.transport", "Install NVIDIA's DRA driver with compute domains, or use RDMA"
    return Refusal([Problem(path, f"the cluster has no {child['apiVersion']} {child['kind']}. {remedy}")], "MissingCRD")
