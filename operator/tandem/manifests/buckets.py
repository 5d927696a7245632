"""A model in a bucket: the Job that looks at it first, and then either the cache Job or workers that stream it.

Only pods read a bucket. They have the credentials, the identity and the route to it, and the operator needs none.
"""

import re

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.model import Cache
from tandem.api.problems import Problem, Refusal
from tandem.api.resource import InferenceDeployment
from tandem.api.site import Site
from tandem.api.spec import Spec
from tandem.engines import flags
from tandem.engines.checks import main_container
from tandem.engines.registry import ENGINES
from tandem.manifests import common, defaults, names, scripts, weights
from tandem.manifests.merge import merge_pod
from tandem.manifests.weights import MODEL, Weights
from tandem.sizing.hardware import DEFAULT_RESOURCE

_STREAMING_ENGINES = ("vllm", "sglang")
_STREAMING_FORMATS = ("auto", "runai_streamer", "runai_streamer_sharded")
_SCRATCH = {"name": "tandem-bucket", "mountPath": "/models/bucket"}
_LOG = "/dev/termination-log"
_REACHES_THE_STORE = (
    *("imagePullSecrets", "securityContext", "nodeSelector", "tolerations"),
    *("dnsConfig", "dnsPolicy", "hostAliases"),
)
_SETTINGS_VOLUMES = {"secret", "configMap", "projected", "downwardAPI", "csi"}


def check_engine(spec: Spec) -> None:
    """Raises Refusal if the engine is to stream, and cannot."""
    if spec.model.cache:
        return
    if spec.engine.name not in _STREAMING_ENGINES:
        message = f"{spec.engine.name} cannot stream from a bucket; name a claim here, and a Job copies the model to it"
        raise Refusal([Problem("spec.model.cache", message)])
    extra = {"engine": spec.engine.extra_args} | {role: pool.extra_args for role, pool in spec.pools.items()}
    for part, arguments in extra.items():
        written = flags.read(ENGINES[spec.engine.name], arguments).get("--load-format", "auto")
        if written not in _STREAMING_FORMATS:
            message = f"--load-format {written} cannot read a bucket; remove it, or set spec.model.cache"
            raise Refusal([Problem(f"spec.{part}.extraArgs", message)])


def locate(spec: Spec, located: Weights, fingerprint: str | None, unpinned: str) -> None:
    """Adds the model to what `weights.locate` found."""
    check_engine(spec)
    if cache := spec.model.cache:
        located.paths[MODEL] = _folder(spec, cache, fingerprint or unpinned)
        if not located.downloader:
            volume, mount = weights.cache_volume(cache)
            located.volumes.append(volume)
            located.mounts.append(mount | {"readOnly": True})
        return
    located.streamer = _command("serve", spec, fingerprint)[1:]
    if spec.engine.name == "vllm":
        # It copies the config there, and prefill and decode exchange no KV unless that path is the same.
        located.volumes.append({"name": _SCRATCH["name"], "emptyDir": {}})
        located.mounts.append(dict(_SCRATCH))
        located.env.append(common.env("VLLM_ASSETS_CACHE", _SCRATCH["mountPath"]))


def build_copy_template(
    deployment: InferenceDeployment, site: Site, revision: str, located: Weights, fingerprint: str | None, image: str
) -> Json | None:
    """The cache Job's pod."""
    spec = deployment.spec
    if not spec.model.cache:
        return None
    command = _command("copy", spec, fingerprint, _LOG, located.paths[MODEL])
    pod = _reader(deployment, site, keys.DOWNLOAD, image, command, {"requests": {"cpu": "1", "memory": "2Gi"}})
    pod["metadata"]["labels"][keys.REVISION_LABEL] = revision
    pod["spec"]["restartPolicy"] = "Never"
    if located.downloader:  # For a draft model on the hub.
        pod["spec"].setdefault("initContainers", []).append(located.downloader)
    return pod


def build_check_template(deployment: InferenceDeployment, site: Site, fingerprint: str | None) -> Json:
    """Raises Refusal."""
    spec = deployment.spec
    check_engine(spec)
    folder = _folder(spec, spec.model.cache, fingerprint or "new") if spec.model.cache else ""
    command = _command("check", spec, fingerprint, _LOG, folder)
    image = spec.engine.image or site.images[spec.engine.name]
    resources = {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
    pod = _reader(deployment, site, keys.BUCKET_CHECK, image, command, resources)
    # The kubelet reads the Secret again for each try, so mending it or the bucket is enough.
    pod["spec"]["restartPolicy"] = "OnFailure"
    return pod


def build_check_job(deployment: InferenceDeployment, template: Json, digest: str) -> Json:
    owner, template = deployment.metadata, common.copy(template)
    template["metadata"]["labels"][keys.REVISION_LABEL] = digest
    name = names.pool(owner.name, keys.BUCKET_CHECK, digest)
    job = common.child(owner, "batch/v1", "Job", name, keys.BUCKET_CHECK, digest)
    return job | {"spec": {"backoffLimit": 2**31 - 1, "template": template}}


def _folder(spec: Spec, cache: Cache, version: str) -> str:
    readable = re.sub(r"[^\w.-]+", "--", spec.model.name.rstrip("/"), flags=re.ASCII)
    return f"{weights.cache_volume(cache)[1]['mountPath']}/{readable[:200]}/{version}"


def _command(action: str, spec: Spec, fingerprint: str | None, *rest: str) -> list[str]:
    return scripts.command("bucket", action, common.literal(spec.model.name), fingerprint or "", *rest)


def _reader(
    deployment: InferenceDeployment, site: Site, role: str, image: str, command: list[str], resources: Json
) -> Json:
    """A pod without GPUs that reaches the store as a worker would."""
    owner, spec = deployment.metadata, deployment.spec
    main: Json = {
        "name": keys.CONTAINER,
        # The images of engines that do not stream need not hold the stores' clients.
        "image": image if spec.engine.name in _STREAMING_ENGINES else site.images["vllm"],
        "command": command,
        "resources": resources,
        "securityContext": weights.hardened(),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    body: Json = {
        "serviceAccountName": spec.workers.service_account_name or names.account(owner.name),
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "tolerations": [{"key": DEFAULT_RESOURCE, "operator": "Exists", "effect": "NoSchedule"}],
        "containers": [main],
    }
    pod = _inherit(spec, {"metadata": {"labels": common.labels(owner, role)}, "spec": body})
    if cache := spec.model.cache:
        volume, mount = weights.cache_volume(cache)
        body["volumes"].append(volume)
        main["volumeMounts"].append(mount)
        body["securityContext"] = weights.writing(body.get("securityContext", {}), site)
        pod = merge_pod(pod, cache.pod_template, "spec.model.cache.podTemplate")
    defaults.give_scratch_space(pod["spec"])
    weights.give_credentials(spec, main_container(pod))
    return pod


def _inherit(spec: Spec, pod: Json) -> Json:
    """Adds to `pod` what the workers' templates say of identity, certificates and place, and nothing that costs."""
    worker = merge_pod(pod, spec.workers.pod_template, "spec.workers.podTemplate")
    worker = merge_pod(worker, spec.decode.pod_template, "spec.decode.podTemplate")
    theirs, ours = main_container(worker), main_container(pod)
    settings = [volume for volume in worker["spec"].get("volumes", ()) if volume.keys() & _SETTINGS_VOLUMES]
    kept = {volume["name"] for volume in settings}
    ours |= {key: theirs[key] for key in ("env", "envFrom", "imagePullPolicy", "securityContext") if key in theirs}
    ours["volumeMounts"] = [mount for mount in theirs.get("volumeMounts", ()) if mount.get("name") in kept]
    pod["spec"] |= {key: worker["spec"][key] for key in _REACHES_THE_STORE if key in worker["spec"]}
    pod["spec"]["volumes"] = settings
    return pod | {"metadata": worker["metadata"]}
