"""Checks on pods: replicas that span nodes, and a `podTemplate` that contradicts a typed field or splits the pools."""

import ipaddress
import re
from collections.abc import Mapping
from contextlib import suppress

from pydantic_core import PydanticCustomError

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.units import size_bytes
from tandem.engines import transport
from tandem.engines.base import Report
from tandem.engines.flags import CommandLine
from tandem.sizing import gpus
from tandem.sizing.hardware import DEFAULT_RESOURCE

_OWN_ADDRESS = (
    *("VLLM_NIXL_SIDE_CHANNEL_HOST", "VLLM_HOST_IP", "SGLANG_HOST_IP"),
    *("DYN_TCP_RPC_HOST", "DYN_TCP_RESPONSE_STREAM_HOST", "DYN_EVENT_PLANE_HOST"),
)
_DISCOVERY = re.compile(
    r"TANDEM_(?!HANG_SECONDS$).*|POD_(NAME|NAMESPACE|UID)"
    r"|DYN_(NAMESPACE.*|KUBE_DISCOVERY_MODE|SYSTEM_(HOST|PORT|USE_ENDPOINT_.*))"
)
_FROM_FIELD = {
    **dict.fromkeys(
        ("FI_PROVIDER", "SGLANG_DISAGGREGATION_NIXL_BACKEND", "TRTLLM_NIXL_KVCACHE_BACKEND"), "kvTransfer.transport"
    ),
    **dict.fromkeys(("UCX_NET_DEVICES", "FI_EFA_IFACE"), "kvTransfer.devices"),
    "TRTLLM_FORCE_COMM_METHOD": "{role}.parallelism.allToAll",
    "HF_TOKEN": "model.tokenSecretRef",
}
_SHARED_ENV = ("VLLM_ATTENTION_BACKEND", "VLLM_SSM_CONV_STATE_LAYOUT")


def main_container(pod: Json) -> Json:
    container: Json = next(one for one in pod["spec"]["containers"] if one["name"] == keys.CONTAINER)
    return container


def check_gang(line: CommandLine, report: Report) -> None:
    spec, role, nodes = line.worker.spec, line.worker.role, line.worker.placement.nodes
    if nodes > 1 and spec.scheduling.gang == "None":
        report.warn(
            "spec.scheduling.gang",
            f"a {role} replica spans {nodes} nodes, and without a gang some of its pods may hold GPUs while the rest"
            " wait; set Volcano or Coscheduling",
        )


def check_pod(line: CommandLine, generated: Json, before: Json, after: Json, path: str, report: Report) -> None:
    """Judges what the template at `path` changed."""
    spec = line.worker.spec
    old, new = main_container(before), main_container(after)
    here = f"{path}.spec.containers[{keys.CONTAINER}]"
    for name, field in {"image": "engine.image", "command": "engine.extraArgs", "args": "engine.extraArgs"}.items():
        if old.get(name) != new.get(name):
            report.refuse(f"{here}.{name}", f"would go round Tandem's checks and may split the pools; use spec.{field}")
    typed = {
        "serviceAccountName": "workers.serviceAccountName",
        "serviceAccount": "workers.serviceAccountName",
        "priorityClassName": spec.scheduling.priority_class_name and "scheduling.priorityClassName",
        "schedulerName": spec.scheduling.gang == "Volcano" and "scheduling.gang",
    }
    for name, source in typed.items():
        if source and before["spec"].get(name) != after["spec"].get(name):
            report.refuse(f"{path}.spec.{name}", f"contradicts spec.{source}; set it there")
    least, was, grace = (pod["spec"].get("terminationGracePeriodSeconds") for pod in (generated, before, after))
    if grace != was and not (isinstance(grace, int) and grace >= least):
        report.refuse(f"{path}.spec.terminationGracePeriodSeconds", "would cut the drain short; use spec.drainTimeout")
    if old.get("lifecycle", {}).get("preStop") != new.get("lifecycle", {}).get("preStop"):
        report.warn(f"{here}.lifecycle", "replaces the drain hook, so spec.drainTimeout no longer protects streams")
    _check_reachable(before, after, path, report)
    _check_claims(generated, before, after, path, report)
    _check_node_selector(line, before, after, f"{path}.spec.nodeSelector", report)
    _check_resources(line, old, new, f"{here}.resources", report)
    model_paths = [f"{folder}/" for folder in (line.worker.model_path, line.worker.draft_path) if folder]
    for mount in main_container(generated)["volumeMounts"]:
        holds_weights = any(folder.startswith(f"{mount['mountPath']}/") for folder in model_paths)
        if holds_weights and mount in old.get("volumeMounts", ()) and mount not in new.get("volumeMounts", ()):
            message = f"replaces the weights at {mount['mountPath']}; use spec.model.source or spec.model.cache"
            report.refuse(f"{here}.volumeMounts", message)
    ours, old_env, new_env = _env(main_container(generated)), _env(old), _env(new)
    for name in {**old_env, **new_env}:
        changed = old_env.get(name) != new_env.get(name)
        if changed and (objection := _env_objection(line, name, name in ours, new_env.get(name, {}))):
            report.refuse(f"{here}.env[{name}]", objection)


def _check_claims(generated: Json, before: Json, after: Json, path: str, report: Report) -> None:
    def claims(pod: Json) -> dict[str, str]:
        sources = {one["name"]: one.get("persistentVolumeClaim") for one in pod["spec"].get("volumes", ())}
        return {name: str(source.get("claimName")) for name, source in sources.items() if isinstance(source, dict)}

    was, now = claims(before), claims(after)
    ours = {claim: name for name, claim in claims(generated).items() if now.get(name) == claim}
    for name, claim in now.items():
        if name not in was and claim in ours:
            message = (
                f"a pod that names the claim {claim} twice may never start; mount the volume {ours[claim]} instead"
            )
            report.warn(f"{path}.spec.volumes[{name}]", message)


def _check_reachable(before: Json, after: Json, path: str, report: Report) -> None:
    old, new = main_container(before), main_container(after)
    here = f"{path}.spec.containers[{keys.CONTAINER}]"
    was, now = ({(port.get("name"), port["containerPort"]) for port in one.get("ports", ())} for one in (old, new))
    if ("system", keys.SYSTEM_PORT) in was - now:
        message = f"probes and discovery find port {keys.SYSTEM_PORT} by the name system; keep that name"
        report.refuse(f"{here}.ports", message)
    if "readinessProbe" in old and "readinessProbe" not in new:
        report.warn(f"{here}.readinessProbe", "without it, a worker that has stopped serving still counts as ready")
    if (
        before["spec"].get("automountServiceAccountToken")
        and after["spec"].get("automountServiceAccountToken") is False
    ):
        message = "a worker needs its token to register with the router; remove this, unless you mount one yourself"
        report.warn(f"{path}.spec.automountServiceAccountToken", message)


def _check_node_selector(line: CommandLine, before: Json, after: Json, path: str, report: Report) -> None:
    was, now = (gpus.node_label(pod["spec"].get("nodeSelector", {})) for pod in (before, after))
    gpu_type = line.worker.placement.gpu_type
    if now and now != was and gpu_type and not gpus.suits(gpu_type, now):
        message = f"selects {now} nodes for a layout that is sized for {gpu_type}; make it agree with spec.gpu.type"
        report.refuse(path, message)


def check_pods_agree(pods: Mapping[str, Json], report: Report) -> None:
    prefill, decode = (_env(main_container(pods[role])) for role in (keys.PREFILL, keys.DECODE))
    for name in _SHARED_ENV:
        if prefill.get(name) != decode.get(name):
            message = "must be the same in prefill and decode, or they cannot exchange KV; set it here for both"
            report.refuse("spec.workers.podTemplate", f"{name} {message}")


def _env(container: Json) -> dict[str, Json]:
    return {item["name"]: item for item in container.get("env", ())}


def _check_resources(line: CommandLine, old: Json, new: Json, path: str, report: Report) -> None:
    worker = line.worker
    typed = dict.fromkeys(worker.fabric.resources if worker.fabric else (), "spec.kvTransfer.resources")
    typed[worker.placement.gpu_resource] = f"spec.{worker.role}.parallelism, which sets the number of GPUs"
    if worker.placement.device_class:
        typed[DEFAULT_RESOURCE] = "the claim that brings the GPUs"
    for side in ("requests", "limits"):
        was, now = (container.get("resources", {}).get(side, {}) for container in (old, new))
        for name, source in typed.items():
            if str(was.get(name)) != str(now.get(name)):
                report.refuse(f"{path}.{side}", f"{name} contradicts {source}; remove it here")
        offload = line.engine.offload(worker)
        with suppress(PydanticCustomError):  # The API server judges rarer spellings.
            if offload and "memory" in now and size_bytes(str(now["memory"])) <= offload:
                say = report.refuse if side == "limits" else report.warn
                say(f"{path}.{side}.memory", "leaves no room for spec.kvCache.offload.cpuMemory; raise it")


def _env_objection(line: CommandLine, name: str, ours: bool, item: Json) -> str | None:
    value, fabric = item.get("value", ""), line.worker.fabric
    if name in _OWN_ADDRESS:
        if "valueFrom" not in item and not _reachable(value):
            return f"other pods cannot reach this one at {value!r}; remove it, and the pod's own address is used"
        return None
    if name == "CUDA_VISIBLE_DEVICES" and "value" in item and "$(" not in value:
        needed = line.worker.placement.gpus_per_pod
        if len([device for device in value.split(",") if device]) < needed:
            return f"hides some of the {needed} GPUs that each {line.worker.role} pod needs; remove it"
    if name == "UCX_TLS" and fabric and fabric.transport == "RDMA" and transport.admits_tcp(value):
        return (
            "lets RDMA fall back to TCP unnoticed; list transports without tcp, or set spec.kvTransfer.transport: TCP"
        )
    if ours and name in _FROM_FIELD:
        return f"contradicts spec.{_FROM_FIELD[name].format(role=line.worker.role)}; remove one of the two"
    if _DISCOVERY.fullmatch(name):
        return "is how Tandem and the router find this worker; remove it"
    # Dynamo reads most of its flags from the environment too.
    if found := re.fullmatch(r"DYN_(?:VLLM_|SGL_|TRTLLM_)?(\w+)", name):
        stem = found[1].lower().replace("_", "-")
        flags = (line.spellings[flag] for flag in (f"--{stem}", f"--dyn-{stem}") if flag in line.spellings)
        return next(filter(None, map(line.objection, flags)), None)
    return None


def _reachable(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.strip("[] "))
    except ValueError:
        return host.strip().lower() not in ("", "*", "0", "localhost")
    return not (address.is_loopback or address.is_unspecified)
