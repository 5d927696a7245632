"""The Job that makes one node pull a revision's images: a pod that asks for no GPU, and ends at once."""

from collections.abc import Iterable

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.digest import digest
from tandem.api.resource import Metadata
from tandem.api.revision import Revision
from tandem.manifests import common, names
from tandem.manifests.weights import hardened

_FROM_POD = ("serviceAccountName", "imagePullSecrets", "securityContext", "tolerations", "runtimeClassName")
_FROM_CONTEXT = ("runAsUser", "runAsGroup", "runAsNonRoot", "readOnlyRootFilesystem")
_SMALL = {"cpu": "10m", "memory": "64Mi"}


def _containers(revision: Revision, roles: Iterable[str]) -> dict[str, Json]:
    """One for each image."""
    pods = [revision.templates[role]["spec"] for role in roles]
    found = (one for pod in pods for one in (*pod.get("initContainers", ()), *pod["containers"]))
    return {one["image"]: one for one in found if one.get("image")}


def _volumes(revision: Revision, roles: Iterable[str]) -> dict[str, Json]:
    found = (one.get("image") for role in roles for one in revision.templates[role]["spec"].get("volumes", ()))
    return {source["reference"]: source for source in found if source and source.get("reference")}


def images(revision: Revision, *roles: str) -> set[str]:
    return {*_containers(revision, roles), *_volumes(revision, roles)}


def job_name(owner: Metadata, revision: str, node: str) -> str:
    return names.pool(owner.name, keys.PULL, revision + digest(node)[:8])


def _container(index: int, worker: Json) -> Json:
    context = worker.get("securityContext") or {}
    return {
        "name": f"image-{index}",
        **{key: worker[key] for key in ("image", "imagePullPolicy") if key in worker},
        # In an image without Python it fails, but only after the pull.
        "command": ["python3", "-S", "-c", "pass"],
        # CUDA images ask NVIDIA's runtime for every GPU of the node.
        "env": [common.env("NVIDIA_VISIBLE_DEVICES", "void")],
        "resources": {"requests": _SMALL, "limits": _SMALL | {"cpu": "100m"}},
        "securityContext": hardened() | {key: context[key] for key in _FROM_CONTEXT if key in context},
    }


def build_job(owner: Metadata, revision: Revision, node: str, roles: list[str]) -> Json:
    """`roles` are those that could run on the node."""
    workers = [revision.templates[role]["spec"] for role in roles]
    containers = [_container(index, one) for index, one in enumerate(_containers(revision, roles).values())]
    pod: Json = {key: workers[0][key] for key in _FROM_POD if key in workers[0]}
    if secrets := {one.get("name"): one for worker in workers for one in worker.get("imagePullSecrets", ())}:
        pod["imagePullSecrets"] = list(secrets.values())
    if sources := list(_volumes(revision, roles).values()):
        pod["volumes"] = [{"name": f"image-{index}", "image": source} for index, source in enumerate(sources)]
        containers[0]["volumeMounts"] = [
            {"name": one["name"], "mountPath": f"/{one['name']}"} for one in pod["volumes"]
        ]
    pod |= {
        "nodeName": node,
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        "containers": containers,
    }
    template = {"metadata": {"labels": common.labels(owner, keys.PULL, revision.name)}, "spec": pod}
    job = common.child(owner, "batch/v1", "Job", job_name(owner, revision.name, node), keys.PULL, revision.name)
    return job | {"spec": {"template": template}}
