"""Defaults of a pod that depend on the user's templates, and so are set after those are merged."""

import math
import posixpath

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.site import DEAD_NODE_TAINTS, IMAGE_USER
from tandem.engines.base import Report, Worker
from tandem.engines.checks import main_container
from tandem.manifests import common, weights

_MNNVL = "NCCL_MNNVL_ENABLE"
_SCRATCH = "tandem-tmp"
_HOMES = frozenset({"/home", "/home/dynamo", "/root"})
_DISK = "ephemeral-storage"
_NODE_PATIENCE = dict(zip(DEAD_NODE_TAINTS, (10, 40), strict=True))
"""Seconds. A node is called unreachable only after 50 s of silence, but not ready as soon as its kubelet says so."""


def apply(worker: Worker, pod: Json, report: Report) -> None:
    leave_dead_nodes(pod["spec"])
    give_scratch_space(pod["spec"])
    weights.give_credentials(worker.spec, main_container(pod))
    if pod["spec"].get("hostNetwork"):
        _share_the_node(worker, pod["spec"], report)
    if worker.spec.engine.name != "mocker":
        main = main_container(pod)
        if worker.fabric and worker.fabric.has_nics:
            _allow_locked_memory(pod["spec"], main, report)
        _avoid_unclaimed_nvlink(worker, main)
        _request_disk(worker, pod["spec"], main)


def leave_dead_nodes(pod: Json) -> None:
    """Kubernetes would wait five minutes. It still does the evicting, and holds back when most nodes look dead."""
    own = pod.get("tolerations") or []
    valid = [each for each in own if isinstance(each, dict)]  # The API server refuses the others.
    added = [
        {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}
        for key, seconds in _NODE_PATIENCE.items()
        if not any(each.get("key", "") in ("", key) and each.get("effect", "") in ("", "NoExecute") for each in valid)
    ]
    pod["tolerations"] = own + added


def give_scratch_space(pod: Json) -> None:
    """Engines compile kernels into their home and /tmp, and ask for their user's name. A hardened pod has neither."""
    for container in (*pod["containers"], *pod.get("initContainers", ())):
        if container["name"] not in (keys.CONTAINER, keys.DOWNLOAD):
            continue
        context = (pod.get("securityContext") or {}) | (container.get("securityContext") or {})
        read_only = context.get("readOnlyRootFilesystem")
        mounted = {posixpath.normpath(str(mount.get("mountPath"))) for mount in container.get("volumeMounts", ())}
        if read_only and "/tmp" not in mounted:
            container["volumeMounts"] = [*container.get("volumeMounts", ()), {"name": _SCRATCH, "mountPath": "/tmp"}]
            others = (volume for volume in pod.get("volumes", ()) if volume["name"] != _SCRATCH)
            pod["volumes"] = [*others, {"name": _SCRATCH, "emptyDir": {}}]
        stranger = context.get("runAsUser") not in (None, 0, IMAGE_USER)
        homeless = (read_only or stranger) and _HOMES.isdisjoint(mounted)
        wanted = {"HOME": homeless and "/tmp", "USER": stranger and "dynamo"}
        have = {item["name"] for item in container.get("env", ())}
        if added := [common.env(name, value) for name, value in wanted.items() if value and name not in have]:
            container["env"] = [*container.get("env", ()), *added]


def _share_the_node(worker: Worker, pod: Json, report: Report) -> None:
    pod.setdefault("dnsPolicy", "ClusterFirstWithHostNet")
    placement, path = worker.placement, f"spec.{worker.role}.podTemplate"
    if not worker.spec.pools[worker.role].pod_template:
        path = "spec.workers.podTemplate"
    if placement.gpus_per_pod < (placement.gpus_per_node or 0):
        report.warn(
            path,
            f"with hostNetwork a node takes one worker, as their ports are fixed, so {placement.gpus_per_pod} of its"
            f" {placement.gpus_per_node} GPUs are used; bring the NICs with spec.kvTransfer.resources instead",
        )


def _allow_locked_memory(pod: Json, main: Json, report: Report) -> None:
    """A NIC pins the KV cache. Linux gives IPC_LOCK only to root, and Dynamo's images run as user 1000."""
    context = main.get("securityContext", {})
    added = context.get("capabilities", {}).get("add", [])
    if "IPC_LOCK" not in added:
        return
    chosen = pod.get("securityContext", {}) | context
    if chosen.get("runAsUser") or chosen.get("runAsNonRoot"):
        report.warn(
            "spec.kvTransfer.transport",
            "IPC_LOCK does nothing for the non-root user that podTemplate asks for, so the NIC cannot pin the KV"
            " cache; run as root, or give the nodes' container runtime LimitMEMLOCK=infinity and set"
            " capabilities.add to null",
        )
        return
    context["runAsUser"] = 0
    # The image's home, where kernels are compiled, belongs to its own user.
    if "DAC_OVERRIDE" not in added:
        added.append("DAC_OVERRIDE")


def _avoid_unclaimed_nvlink(worker: Worker, main: Json) -> None:
    """Where NVLink joins nodes, NCCL fails rather than use the NICs unless a claim brings an IMEX channel."""
    claims = len(main.get("resources", {}).get("claims", ())) > bool(worker.placement.device_class)
    if worker.placement.nodes > 1 and not claims and all(item["name"] != _MNNVL for item in main.get("env", ())):
        main.setdefault("env", []).append(common.env(_MNNVL, 0))


def _request_disk(worker: Worker, pod: Json, main: Json) -> None:
    """Without a request, the scheduler would put more copies of the weights on a node than its disk holds."""
    facts = worker.facts
    if not facts or facts.doubts or not weights.on_node_disk(worker.spec, pod):
        return
    resources = main.setdefault("resources", {})
    if _DISK not in resources.get("limits", {}):
        resources.setdefault("requests", {}).setdefault(_DISK, f"{math.ceil(facts.weight_bytes / 2**30) + 1}Gi")
