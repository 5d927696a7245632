"""A pool's pod template: the engine's command line in a pod that loads patiently and leaves gracefully."""

import json
import math
from collections.abc import Sequence

from tandem.api import keys, limits
from tandem.api.base import Json
from tandem.api.resource import Metadata
from tandem.api.site import Node
from tandem.api.units import seconds
from tandem.engines import checks, images, transport
from tandem.engines.base import POD_IP, RENDEZVOUS_PORT, Ranks, Reference, Report
from tandem.engines.flags import CommandLine
from tandem.manifests import adapters, common, defaults, devices, names, queueing, scripts
from tandem.manifests.merge import merge_pod
from tandem.manifests.placement import RACK_ENV, RACK_MOUNT, RACK_VOLUME, affinity, pairs_by_rack, takes_gpus
from tandem.manifests.weights import Weights, hardened
from tandem.manifests.workloads import KUEUE_LABEL, SERVING_ENV
from tandem.sizing.hardware import DEFAULT_RESOURCE

SETTLE_SECONDS = 3
"""How long a leaving pod waits for the routers to drop it."""
KV_READ_SECONDS = 5
"""Dynamo sleeps this long after SIGTERM, busy or not, so that decode workers can finish reading KV."""
_IMAGE_SECONDS = 15
"""The same for an encoder, to finish its images. Other workers send it more until SIGTERM, so it has no drain hook."""
_EXIT_SECONDS = 45
LOAD_SECONDS = 2 * 3600
_SHM = "tandem-shm"
_MIB = 2**20
_SCHEDULERS = {"Volcano": "volcano", "Coscheduling": "scheduler-plugins-scheduler"}


def build_pod_template(
    owner: Metadata, revision: str, line: CommandLine, image: str, weights: Weights, nodes: Sequence[Node] | None
) -> Json:
    """The pod before the user's templates."""
    worker, engine = line.worker, line.engine
    spec, placement = worker.spec, worker.placement
    limits.check_nodes(worker.role, placement.nodes)
    ranks = engine.ranks(worker) if engine.ranks and placement.nodes > 1 else None
    drain = seconds(spec.drain_timeout)
    resources, shm = _resources(line)
    if claims := devices.claims(owner, revision, worker):
        resources["claims"] = [{"name": claim["name"]} for claim in claims]
    context = hardened()
    if worker.fabric and worker.fabric.has_nics:
        context["capabilities"]["add"] = ["IPC_LOCK"]
    python = scripts.command("loop_guard", worker.loop_limit) if worker.loop_limit else ["python3"]
    command = [python[0], *weights.streamer, *adapters.launcher(owner, worker), *python[1:], "-m", engine.module]
    if ranks and ranks.mpi_program:
        shape = (placement.nodes, placement.gpus_per_pod)
        command = scripts.command("mpi", RENDEZVOUS_PORT, *shape, ranks.mpi_program, *command)
    if spec.engine.name != "mocker":  # It is one process, so its log ends with its error.
        command = scripts.command("supervise", "/dev/termination-log", *command)
    hook = scripts.command("drain", keys.SYSTEM_PORT, SETTLE_SECONDS, drain, *transport.unread_kv_gauges(worker))
    main: Json = {
        "name": keys.CONTAINER,
        "image": image,
        "command": _launcher(worker.role, ranks) + command if ranks and ranks.arguments else command,
        "args": [word if isinstance(word, Reference) else common.literal(word) for word in line.arguments()],
        "env": [*_env(owner, revision, line), *weights.env, *(_member_env(owner, ranks) if ranks else ())],
        "ports": [{"name": "system", "containerPort": keys.SYSTEM_PORT}],
        "resources": resources,
        **_probes(ranks),
        "lifecycle": {"preStop": {"exec": {"command": hook}}},
        "volumeMounts": [{"name": _SHM, "mountPath": "/dev/shm"}, *weights.mounts],
        "securityContext": context,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    if worker.role == keys.ENCODE:
        del main["lifecycle"]
    metadata: Json = {"labels": {**common.labels(owner, worker.role, revision), keys.DYNAMO_DISCOVERY_LABEL: "true"}}
    scheduling = spec.scheduling
    if scheduling.queue_name and scheduling.gang == "Volcano":
        metadata["annotations"] = {"scheduling.volcano.sh/queue-name": scheduling.queue_name}
    elif scheduling.queue_name:
        metadata["labels"][KUEUE_LABEL] = scheduling.queue_name
    gpu_toleration = {
        "key": DEFAULT_RESOURCE if placement.device_class else placement.gpu_resource,
        "operator": "Exists",
        "effect": "NoSchedule",
    }
    optional = {
        "initContainers": [weights.downloader] if weights.downloader and not spec.model.cache else None,
        "tolerations": [gpu_toleration] if takes_gpus(worker) else None,
        "affinity": affinity(owner, revision, worker, nodes),
        "resourceClaims": claims,
        "schedulerName": _SCHEDULERS.get(scheduling.gang),
        "priorityClassName": scheduling.priority_class_name,
    }
    pod: Json = {
        "serviceAccountName": spec.workers.service_account_name or names.account(owner.name),
        # The user's account may turn the token off, and discovery needs it.
        "automountServiceAccountToken": True,
        # A Service named vllm or dyn would otherwise set variables that the engines read.
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": math.ceil(drain) + _EXIT_SECONDS,
        "containers": [main],
        "volumes": [{"name": _SHM, "emptyDir": {"medium": "Memory", "sizeLimit": shm}}, *weights.volumes],
        **{name: value for name, value in optional.items() if value},
    }
    if pairs_by_rack(worker):
        pod["volumes"].append(RACK_VOLUME)
        main["volumeMounts"].append(RACK_MOUNT)
    adapters.equip(worker, weights, pod)
    template = {"metadata": metadata, "spec": pod}
    queueing.limit_decode(line, template)
    return template


def customise(line: CommandLine, generated: Json, report: Report) -> Json:
    """The pod under `workers.podTemplate` and then the pool's own."""
    spec, role = line.worker.spec, line.worker.role
    layers = {"spec.workers": spec.workers.pod_template, f"spec.{role}": spec.pools[role].pod_template}
    pod = generated
    for owner, layer in layers.items():
        before, pod = pod, merge_pod(pod, layer, f"{owner}.podTemplate")
        checks.check_pod(line, generated, before, pod, f"{owner}.podTemplate", report)
        _keep_discoverable(pod, f"{owner}.podTemplate", report)
    body = pod["spec"]
    resources = checks.main_container(pod).get("resources", {})
    for name, default in checks.main_container(generated)["resources"]["requests"].items():
        # Our request might exceed the user's limit. Left out, it becomes that limit.
        if (
            "/" not in name
            and name in resources.get("limits", {})
            and resources.get("requests", {}).get(name) == default
        ):
            del resources["requests"][name]
    containers = (*body["containers"], *body.get("initContainers", ()))
    if all(mount.get("name") != _SHM for container in containers for mount in container.get("volumeMounts", ())):
        body["volumes"] = [volume for volume in body.get("volumes", ()) if volume["name"] != _SHM]
    devices.check(line.worker, generated["spec"].get("resourceClaims", []), body, report)
    defaults.apply(line.worker, pod, report)
    return pod


def _keep_discoverable(pod: Json, path: str, report: Report) -> None:
    """Release 0.1.0 let a template set these, so they are put back rather than refused."""
    labels, main = pod["metadata"]["labels"], checks.main_container(pod)
    if labels.get(keys.DYNAMO_DISCOVERY_LABEL) != "true":
        labels[keys.DYNAMO_DISCOVERY_LABEL] = "true"
        report.warn(path, f"the label {keys.DYNAMO_DISCOVERY_LABEL} stays true, as the routers find workers by it")
    for variable in common.container_discovery_env():
        if variable not in main.get("env", ()):
            main["env"] = [*(each for each in main.get("env", ()) if each["name"] != variable["name"]), variable]
            report.warn(path, f"{variable['name']} stays {variable['value']}, as the routers find workers by it")


def _resources(line: CommandLine) -> tuple[Json, str]:
    """The container's resources and the size of its /dev/shm, where vLLM also keeps offloaded blocks."""
    worker = line.worker
    gpus = worker.placement.gpus_per_pod
    # Little enough to fit the smallest cloud machines that have that many GPUs. NIXL's progress thread, of which each
    # GPU has one, polls without a pause and has no setting for it.
    cores = (3 if len(worker.spec.pools) > 1 else 2) * gpus
    cpu, memory = ("50m", 128 * _MIB) if worker.spec.engine.name == "mocker" else (str(cores), 8192 * _MIB * gpus)
    size = _quantity(memory + line.engine.offload(worker) + line.engine.host_memory(worker))
    counted = {worker.placement.gpu_resource: gpus} if takes_gpus(worker) and not worker.placement.device_class else {}
    counts = {
        name: str(count) for name, count in (counted | (worker.fabric.resources if worker.fabric else {})).items()
    }
    return {"requests": {"cpu": cpu, "memory": size, **counts}, **({"limits": counts} if counts else {})}, size


def _quantity(size: int) -> str:
    """As the API server would write it back."""
    count, unit = -(-size // _MIB), "Mi"
    for larger in ("Gi", "Ti"):
        if count % 1024 == 0:
            count, unit = count // 1024, larger
    return f"{count}{unit}"


def _env(owner: Metadata, revision: str, line: CommandLine) -> list[Json]:
    settings = {
        "DYN_NAMESPACE": names.dynamo_namespace(owner.name),
        "DYN_NAMESPACE_WORKER_SUFFIX": revision,
        "DYN_SYSTEM_PORT": keys.SYSTEM_PORT,
        # Dynamo would log an error for each probe while the model loads, and colour codes in every line.
        "DYN_LOG": "info,tower_http=off",
        "DYN_SDK_DISABLE_ANSI_LOGGING": "1",
        # Its own test requests queue behind real ones, and would fail a worker that is only busy.
        "DYN_HEALTH_CHECK_ENABLED": "false",
        "DYN_GRACEFUL_SHUTDOWN_GRACE_PERIOD_SECS": KV_READ_SECONDS,
        **line.engine.env(line.worker),
        **transport.env(line.worker),
        **images.env(line.worker.spec),
        **(RACK_ENV if pairs_by_rack(line.worker) else {}),
    }
    if line.worker.role == keys.ENCODE:
        settings["DYN_GRACEFUL_SHUTDOWN_GRACE_PERIOD_SECS"] = _IMAGE_SECONDS
    if line.worker.spec.engine.name == "mocker" or line.worker.role == keys.ENCODE:
        # Deprecated, but these register no health check of their own, and without this never turn healthy.
        settings["DYN_SYSTEM_USE_ENDPOINT_HEALTH_STATUS"] = '["generate"]'
    # A worker serves nothing until it has discovered itself, which it must do while it is hidden too.
    return [*common.dynamo_env(), *common.container_discovery_env()] + [
        common.field_env(name, "status.podIP") if value is POD_IP else common.env(name, value)
        for name, value in settings.items()
    ]


def _member_env(owner: Metadata, ranks: Ranks) -> list[Json]:
    member = f"$(TANDEM_REPLICA)-{{}}.{names.members_service(owner.name)}.$(POD_NAMESPACE).svc"
    return [
        common.field_env("TANDEM_RANK", "metadata.labels['apps.kubernetes.io/pod-index']"),
        common.field_env("TANDEM_REPLICA", f"metadata.labels['{keys.REPLICA_LABEL}']"),
        {"name": "TANDEM_MEMBER", "value": member},
        common.env(SERVING_ENV, ranks.serving),
    ]


def _launcher(role: str, ranks: Ranks) -> list[str]:
    table = json.dumps(ranks.arguments, separators=(",", ":"))
    limits.check_rank_table(role, table)
    return scripts.command("launch", keys.SYSTEM_PORT, table)


def _probes(ranks: Ranks | None) -> Json:
    def probe(path: str, period: int, patience: int, *follower: str) -> Json:
        # All ranks share one template, so a script decides who is asked.
        action = (
            {"exec": {"command": scripts.command("probe", keys.SYSTEM_PORT, path, *follower)}}
            if ranks
            else {"httpGet": {"path": path, "port": "system"}}
        )
        return {**action, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": patience // period}

    return {
        "startupProbe": probe("/live", 2 if ranks else 1, LOAD_SECONDS, "leader"),
        "readinessProbe": probe("/health", 5 if ranks else 1, 25 if ranks else 5),
        # A frozen worker drains nothing. Its streams move only when it is killed, which closes their connections.
        "livenessProbe": probe("/live", 5, 40) | {"terminationGracePeriodSeconds": 5},
    }
