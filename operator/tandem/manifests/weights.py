"""Where the weights of a model and its draft come from, and the one path at which every pool finds them."""

import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.model import BUCKETS, Cache, DraftModel, Model
from tandem.api.resource import InferenceDeployment, Metadata
from tandem.api.revision import Revision
from tandem.api.site import IMAGE_USER, PUBLIC_HUB, Site
from tandem.api.spec import Spec
from tandem.manifests import common, names, scripts
from tandem.manifests.merge import merge_pod

MODEL, DRAFT = "model", "draft"
_HUB_FOLDER = "/models/hub"
_HUB_VOLUME = "tandem-weights"
_SNAPSHOT = re.compile(r"(.*models--[^/]+)/(snapshots/[^/]+(?:/.*)?)")
"""A folder of the hub's cache. Its files are links to ../../blobs, so the whole repository is mounted."""
_WRITABLE = {"fsGroup": IMAGE_USER, "fsGroupChangePolicy": "OnRootMismatch"}
"""A new claim belongs to root, and Dynamo's images run as user 1000."""
_HOPELESS = 2
"""The download script's exit code when another try cannot help."""


@dataclass
class Weights:
    paths: dict[str, str] = field(default_factory=dict)
    """What the engine is told to load, for MODEL and DRAFT."""
    volumes: list[Json] = field(default_factory=list)
    mounts: list[Json] = field(default_factory=list)
    env: list[Json] = field(default_factory=list)
    downloader: Json | None = None
    """The container that fetches from the hub: the cache Job's, or else each worker's init container."""
    hub_access: list[Json] = field(default_factory=list)
    """The proxy and the CA, under names that only the download of an adapter reads."""
    streamer: list[str] = field(default_factory=list)
    """For a model that is streamed from a bucket: what goes between `python3` and its arguments."""


def models(spec: Spec) -> dict[str, Model | DraftModel]:
    draft = spec.model.speculative and spec.model.speculative.draft_model
    return {MODEL: spec.model, DRAFT: draft} if draft else {MODEL: spec.model}


def from_hub(model: Model | DraftModel) -> bool:
    return not model.name.startswith(("/", *BUCKETS)) and not model.source.given


def cache_volume(cache: Cache) -> tuple[Json, Json]:
    """The volume and its mount."""
    volume = {"name": _HUB_VOLUME, "persistentVolumeClaim": {"claimName": cache.claim_name}}
    return volume, {"name": _HUB_VOLUME, "mountPath": _HUB_FOLDER}


def writing(context: Json, site: Site) -> Json:
    """A pod's security context, made able to write to a new claim."""
    return context if "fsGroup" in context or site.assigned_user_ids else _WRITABLE | context


def on_node_disk(spec: Spec, pod: Json) -> bool:
    """Whether this worker pod downloads the model to its node's own disk."""
    store = next((one.get("emptyDir") for one in pod.get("volumes", ()) if one["name"] == _HUB_VOLUME), None)
    return from_hub(spec.model) and isinstance(store, dict) and not store.get("medium")


def hardened() -> Json:
    """A container's security context."""
    return {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }


def give_credentials(spec: Spec, container: Json) -> None:
    """For buckets. The kubelet reads them, and the operator does not. A template's `envFrom` would replace them."""
    if secret := spec.model.credentials_secret_ref:
        container["envFrom"] = [*container.get("envFrom", ()), {"secretRef": {"name": secret.name}}]


def _hub_env(spec: Spec, site: Site) -> list[Json]:
    env = [common.env("HF_ENDPOINT", _public(site.hub_endpoint))] if site.hub_endpoint != PUBLIC_HUB else []
    if token := spec.model.token_secret_ref:
        env.append({"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": token.name, "key": token.key}}})
    return env


def locate(spec: Spec, site: Site, image: str, commits: dict[str, str | None], unpinned: dict[str, str]) -> Weights:
    """`unpinned` names the folder of a model whose commit is not known."""
    weights, downloads = Weights(env=_hub_env(spec, site)), []
    access = {"TANDEM_HUB_PROXY": _public(site.hub_proxy), "TANDEM_HUB_CA": site.hub_ca}
    weights.hub_access = [common.env(name, value) for name, value in access.items() if value]
    cache = spec.model.cache
    tokenizer_only = spec.engine.name == "mocker" and not cache
    for which, model in models(spec).items():
        path = model.name
        if claim := model.source.persistent_volume_claim:
            path = path if path.startswith("/") else f"/models/{which}"
            # One volume for each claim: a pod that names a claim twice never starts.
            source = {"persistentVolumeClaim": {"claimName": claim.claim_name, "readOnly": True}}
            volume = next((known for known in weights.volumes if source.items() <= known.items()), None)
            if cache and cache.claim_name == claim.claim_name:
                volume = {"name": _HUB_VOLUME}
            elif volume is None:
                weights.volumes.append(volume := {"name": f"tandem-{which}", **source})
            snapshot = _SNAPSHOT.fullmatch(claim.sub_path.rstrip("/"))
            inside = {"subPath": snapshot[1] if snapshot else claim.sub_path} if claim.sub_path else {}
            weights.mounts.append({"name": volume["name"], "mountPath": path, "readOnly": True, **inside})
            path += f"/{snapshot[2]}" if snapshot else ""
        elif packed := model.source.image:
            path = path if path.startswith("/") else f"/models/{which}"
            weights.volumes.append({"name": f"tandem-{which}", "image": {"reference": packed.reference}})
            weights.mounts.append({"name": f"tandem-{which}", "mountPath": path, "readOnly": True})
            path = str(PurePosixPath(path, packed.sub_path))  # Not a mount's subPath, which older runtimes ignore.
        # The mocker fetches its own tokenizer, but cannot be given a proxy or a CA for that alone.
        elif from_hub(model) and (not tokenizer_only or site.hub_proxy or site.hub_ca):
            path = f"{_HUB_FOLDER}/{model.name.replace('/', '--')}/{commits[which] or unpinned[which]}"
            downloads += [model.name, commits[which] or model.revision, path]
        weights.paths[which] = path
    if downloads:
        store: Json = {"persistentVolumeClaim": {"claimName": cache.claim_name}} if cache else {"emptyDir": {}}
        weights.volumes.append({"name": _HUB_VOLUME, **store})
        weights.mounts.append({"name": _HUB_VOLUME, "mountPath": _HUB_FOLDER, "readOnly": True})
        weights.downloader = _downloader(spec, site, image, ["tokenizer" if tokenizer_only else "all", *downloads])
    return weights


def _public(url: str) -> str:
    """Without the administrator's password: whoever may view a namespace can read its pods."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _downloader(spec: Spec, site: Site, image: str, arguments: list[str]) -> Json:
    # Only this container gets the proxy: in a worker it would also catch Dynamo's calls to the API server.
    settings = {
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "HF_XET_CACHE": f"{_HUB_FOLDER}/.xet",
        "HTTPS_PROXY": _public(site.hub_proxy),
        "HTTP_PROXY": _public(site.hub_proxy),
        "TANDEM_HUB_CA": site.hub_ca,
    }
    small = spec.engine.name == "mocker"
    return {
        "name": keys.DOWNLOAD,
        "image": image,
        "command": scripts.command("download"),
        "args": ["/dev/termination-log", *map(common.literal, arguments)],
        "env": [*_hub_env(spec, site), *(common.env(name, value) for name, value in settings.items() if value)],
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"} if small else {"cpu": "1", "memory": "2Gi"}},
        "volumeMounts": [{"name": _HUB_VOLUME, "mountPath": _HUB_FOLDER}],
        "securityContext": hardened(),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def build_job_template(
    deployment: InferenceDeployment, site: Site, revision: str, weights: Weights, worker: Json
) -> Json | None:
    """The cache Job's pod. It pulls its image and owns its files as the `worker` pod does."""
    cache = deployment.spec.model.cache
    if not cache or not weights.downloader:
        return None
    main = next(container for container in worker["containers"] if container["name"] == keys.CONTAINER)
    pulling: Json = {key: main[key] for key in ("imagePullPolicy",) if key in main}
    context = worker.get("securityContext", {})
    pod: Json = {
        "metadata": {"labels": common.labels(deployment.metadata, keys.DOWNLOAD, revision)},
        "spec": {
            **{key: worker[key] for key in ("serviceAccountName", "imagePullSecrets") if key in worker},
            "securityContext": writing(context, site),
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "containers": [weights.downloader | pulling | {"name": keys.CONTAINER}],
            "volumes": [volume for volume in weights.volumes if volume["name"] == _HUB_VOLUME],
        },
    }
    return merge_pod(pod, cache.pod_template, "spec.model.cache.podTemplate")


def build_job(owner: Metadata, revision: Revision) -> Json:
    """The cache Job of a revision that has a `download` template."""
    name = names.pool(owner.name, keys.DOWNLOAD, revision.name)
    hopeless = {"containerName": keys.CONTAINER, "operator": "In", "values": [_HOPELESS]}
    return common.child(owner, "batch/v1", "Job", name, keys.DOWNLOAD, revision.name) | {
        "spec": {
            "backoffLimit": 4,
            "podFailurePolicy": {
                "rules": [
                    {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
                    {"action": "FailJob", "onExitCodes": hopeless},
                ]
            },
            "template": revision.download,
        }
    }
