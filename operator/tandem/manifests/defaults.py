"""Defaults of a pod that depend on the user's templates, and so are set after those are merged."""

import math

from tandem.api.base import Json
from tandem.api.site import DEAD_NODE_TAINTS
from tandem.engines.base import Report, Worker
from tandem.engines.checks import main_container
from tandem.manifests import common, weights

_MNNVL = "NCCL_MNNVL_ENABLE"
_DISK = "ephemeral-storage"
_NODE_PATIENCE = dict(zip(DEAD_NODE_TAINTS, (10, 40), strict=True))
"""Seconds. A node is called unreachable only after 50 s of silence, but not ready as soon as its kubelet says so."""


def apply(worker: Worker, pod: Json, report: Report) -> None:
    leave_dead_nodes(pod["spec"])
    if worker.spec.engine.name != "mocker":
        main = main_container(pod)
        if worker.fabric and worker.fabric.transport != "TCP":
            _allow_locked_memory(pod["spec"], main, report)
        _avoid_unclaimed_nvlink(worker, main)
        _request_disk(worker, pod["spec"], main)


def leave_dead_nodes(pod: Json) -> None:
    """Kubernetes would wait five minutes. It still does the evicting, and holds back when most nodes look dead."""
    own = pod.get("tolerations") or []
    added = [
        {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}
        for key, seconds in _NODE_PATIENCE.items()
        if not any(each.get("key", "") in ("", key) and each.get("effect", "") in ("", "NoExecute") for each in own)
    ]
    pod["tolerations"] = own + added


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
    claims = main.get("resources", {}).get("claims")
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
