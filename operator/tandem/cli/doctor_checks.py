"""What `tandem doctor` concludes from what it saw. No I/O."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.crd import definitions
from tandem.api.site import Node
from tandem.api.units import epoch
from tandem.engines.transport import EFA_RESOURCE
from tandem.plan.observed import Pod, is_ready, summarise
from tandem.sizing import gpus

DCGM_NAMESPACE = "gpu-operator"
DCGM_SELECTOR = "app=nvidia-dcgm-exporter"
_GPU = "nvidia.com/gpu"
_GPU_CLASSES = (f"{keys.DEVICE_CLASS_PREFIX}gpu.", f"{keys.DEVICE_CLASS_PREFIX}mig.")
_INSTALL = "install the chart, or run `tandem crds | kubectl apply -f -`"
_BUSY_TIME = "the autoscaler uses the engines' busy time in place of GPU utilization"


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warn", "skip", "fail"]
    """`fail` stops Tandem from working; `skip` could not be checked."""
    check: str
    message: str
    remedy: str = ""


def _few(names: Iterable[str]) -> str:
    listed = sorted(names)
    return ", ".join(listed[:3]) + (f" and {len(listed) - 3} more" if len(listed) > 3 else "")


def _skipped(check: str, what: str) -> Finding:
    return Finding("skip", check, f"you may not list {what}", "ask an administrator to run `tandem doctor`")


def _field_paths(schema: Json, at: str = "") -> Iterator[str]:
    for name, inner in schema.get("properties", {}).items():
        yield at + name
        yield from _field_paths(inner.get("items") or inner.get("additionalProperties") or inner, f"{at}{name}.")


def _fields(definition: Json) -> set[str]:
    versions = (version for version in definition["spec"]["versions"] if version["name"] == keys.VERSION)
    return {path for version in versions for path in _field_paths(version["schema"]["openAPIV3Schema"])}


def crds(served: set[str], installed: Mapping[str, Json]) -> Iterator[Finding]:
    """`served` comes from discovery, which everyone may read; `installed` holds the CRDs that the user may read."""
    wanted = {crd["metadata"]["name"]: crd for crd in definitions()}
    missing = wanted.keys() - served
    if missing == {f"{keys.ENDPOINT_PLURAL}.{keys.GROUP}"}:
        yield Finding("warn", "CRDs", f"missing: {_few(missing)}; deployments work without it", _INSTALL)
    elif missing:
        yield Finding("fail", "CRDs", f"missing: {_few(missing)}", _INSTALL)
    else:
        yield Finding("ok", "CRDs", ", ".join(crd["spec"]["names"]["kind"] for crd in wanted.values()))
    for name, crd in installed.items():
        if crd["spec"]["group"] == keys.GROUP and (lacking := _fields(wanted[name]) - _fields(crd)):
            message = f"{name} is older than this command: it lacks {_few(lacking)}"
            yield Finding("warn", "CRDs", message, "upgrade the chart, or apply `tandem crds --no-dynamo`")


def _held(lease: Json, now: float) -> bool:
    spec = lease.get("spec", {})
    if not (spec.get("holderIdentity") and spec.get("renewTime")):
        return False
    return bool(now < epoch(spec["renewTime"]) + spec.get("leaseDurationSeconds", 0))


def _pods(bodies: Iterable[Json]) -> list[Pod]:
    return [pod for pod in map(summarise, bodies) if isinstance(pod, Pod) and not (pod.terminating or pod.finished)]


def flags(pods: Sequence[Json] | None) -> dict[str, str]:
    """The operator's own settings, as the chart writes them."""
    args = [arg for pod in (pods or ())[:1] for arg in pod["spec"]["containers"][0].get("args", ())]
    return {arg.partition("=")[0]: arg.partition("=")[2] for arg in args}


def operator(bodies: Sequence[Json] | None, leases: Sequence[Json] | None, namespace: str, now: float) -> Finding:
    pods = _pods(bodies or ())
    unready = [pod for pod in pods if not pod.ready]
    count = f"{len(pods) - len(unready)} of {len(pods)} pods ready in {namespace}" if pods else ""
    leader = next((lease["spec"]["holderIdentity"] for lease in leases or () if _held(lease, now)), None)
    if unready:
        pod = unready[0]
        why = f"{pod.name}: {pod.diagnosis.message if pod.diagnosis else pod.last_exit or 'not ready'}"
        level: Literal["warn", "fail"] = "warn" if leader or len(unready) < len(pods) else "fail"
        return Finding(level, "Operator", f"{count}; {why}", f"see `kubectl -n {namespace} describe pod {pod.name}`")
    if leader:
        return Finding("ok", "Operator", "; ".join(filter(None, (count, f"{leader} leads"))))
    if pods and (leases is None or "--no-leader-elect" in flags(bodies)):
        return Finding("ok", "Operator", count)
    if pods:
        remedy = f"a takeover takes seconds; if this lasts, see `kubectl -n {namespace} logs {pods[0].name}`"
        return Finding("fail", "Operator", f"{count}, but none holds the Lease", remedy)
    if bodies is None or leases is None:
        return _skipped("Operator", f"pods or Leases in {namespace}")
    remedy = "install the chart, or run `tandem operator`; if it runs elsewhere, pass --operator-namespace"
    return Finding("fail", "Operator", f"none is running: no pod, and no Lease is held in {namespace}", remedy)


def _gpu_resources(node: Node) -> dict[str, int]:
    return {
        name: count
        for name, count in node.allocatable.items()
        if count and (name.endswith(("/gpu", "/gpu.shared")) or name.startswith(("nvidia.com/mig-", *_GPU_CLASSES)))
    }


def _shown(resource: str) -> str:
    return resource.replace(keys.DEVICE_CLASS_PREFIX, "DeviceClass ")


def _tolerated(node: Node) -> set[str]:
    return {_GPU if name.startswith(_GPU_CLASSES) else name for name in _gpu_resources(node)}


def _gpu_nodes(bodies: Sequence[Json]) -> list[Node]:
    return [node for node in map(Node.of, bodies) if _gpu_resources(node)]


def _takes_pods(body: Json) -> bool:
    return is_ready(body) and not body.get("spec", {}).get("unschedulable")


def gpu(bodies: Sequence[Json] | None) -> Iterator[Finding]:
    """Never a failure: GPU nodes may appear when a pod asks for them, and the mocker needs none."""
    if bodies is None:
        yield _skipped("GPU nodes", "nodes")
        return

    def warn(names: Iterable[str], message: str, remedy: str) -> Iterator[Finding]:
        if listed := _few(names):
            yield Finding("warn", "GPU nodes", f"{message}: {listed}", remedy)

    nodes = _gpu_nodes(bodies)
    kinds = Counter(
        f"{count} {gpus.node_type(node.labels) or 'unlabelled'} ({_shown(name)})"
        for node in nodes
        for name, count in _gpu_resources(node).items()
    )
    if kinds:
        yield Finding("ok", "GPU nodes", ", ".join(f"{n} with {kind}" for kind, n in kinds.most_common()))
    else:
        remedy = (
            "add GPU nodes and NVIDIA's device plugin; if they are made on demand, "
            "set spec.gpu.type and spec.kvTransfer.transport"
        )
        yield Finding("warn", "GPU nodes", "no node offers a GPU, so only the mocker can run now", remedy)
    yield from warn(
        (node.name for node in map(Node.of, bodies) if gpus.node_label(node.labels) and not _gpu_resources(node)),
        "labelled with a GPU, but offering none",
        "check the driver and the device plugin there",
    )
    yield from warn(
        (node.name for node in nodes if not gpus.node_label(node.labels)),
        "no label tells the GPU's type",
        "install GPU Feature Discovery, or set spec.gpu.type",
    )
    yield from warn(
        {_shown(name) for node in nodes for name in _gpu_resources(node) if _GPU not in _gpu_resources(node)},
        f"offered under another name than {_GPU}",
        "set spec.gpu.resourceName, or deviceClassName for a DeviceClass, to use them",
    )
    usable = _gpu_nodes([body for body in bodies if _takes_pods(body)])
    yield from warn(
        {node.name for node in nodes} - {node.name for node in usable},
        "cordoned or not ready",
        "see `kubectl describe node`",
    )
    yield from warn(
        {
            taint["key"]
            for node in usable
            for taint in node.taints
            if taint["effect"] != "PreferNoSchedule" and taint["key"] not in _tolerated(node)
        },
        "taints that workers do not tolerate",
        "add tolerations to spec.workers.podTemplate",
    )


def rdma(bodies: Sequence[Json] | None) -> Finding:
    if bodies is None:
        return _skipped("RDMA", "nodes")
    if not (nodes := _gpu_nodes(bodies)):
        return Finding("skip", "RDMA", "there are no GPU nodes to look at")
    offered = {node.name: {name for name, count in node.allocatable.items() if count} for node in nodes}
    nics = {node: {n for n in names if n == EFA_RESOURCE or n.startswith("rdma/")} for node, names in offered.items()}
    found = _few(set().union(*nics.values()))
    if not found:
        return Finding(
            "warn",
            "RDMA",
            f"no GPU node offers rdma/* or {EFA_RESOURCE}, so KV moves over TCP, which is many times slower",
            "install an RDMA or EFA device plugin, or name your NICs' resource in spec.kvTransfer.resources",
        )
    if lacking := [node for node, names in nics.items() if not names]:
        message = f"{found} is offered, but not by {_few(lacking)}"
        return Finding("warn", "RDMA", message, "check the NICs and their device plugin there")
    return Finding("ok", "RDMA", f"every GPU node offers {found}")


def dcgm(bodies: Sequence[Json] | None, exporters: Sequence[Json] | None, settings: Mapping[str, str]) -> Finding:
    if settings.get("--prometheus-url"):  # not shown, as it may hold a password
        return Finding("skip", "DCGM", "the operator reads it from a Prometheus; `tandem status` shows if that works")
    if exporters is None:
        return _skipped("DCGM", "dcgm-exporter's pods")
    namespace = settings.get("--dcgm-namespace", DCGM_NAMESPACE)
    searched = [pod for pod in exporters if pod["metadata"]["namespace"] == namespace]
    if exporters and not searched:
        actual = exporters[0]["metadata"]["namespace"]
        message = f"dcgm-exporter runs in {actual}, where the operator does not look; {_BUSY_TIME}"
        return Finding("warn", "DCGM", message, f"set the chart's dcgm.namespace to {actual}")
    if not (covered := {pod.node for pod in _pods(searched) if pod.ready}):
        remedy = "install it (NVIDIA's GPU Operator does), or set the chart's dcgm.selector or dcgm.prometheusUrl"
        return Finding("warn", "DCGM", f"no dcgm-exporter is ready; {_BUSY_TIME}", remedy)
    if bare := {node.name for node in _gpu_nodes(bodies or ())} - covered:
        remedy = f"see `kubectl -n {namespace} get pods -o wide`"
        return Finding("warn", "DCGM", f"no dcgm-exporter is ready on {_few(bare)}", remedy)
    return Finding("ok", "DCGM", f"dcgm-exporter is ready on {_few(covered)}")
