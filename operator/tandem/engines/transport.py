"""`spec.kvTransfer`: which fabric joins the pods, and the environment that holds NIXL and NCCL to it."""

from collections.abc import Mapping, Sequence

from tandem.api.keys import CLIQUE_LABEL, ENCODE
from tandem.api.problems import Problem, Refusal
from tandem.api.revision import Fabric, Placement
from tandem.api.roles import ROLES
from tandem.api.site import Node
from tandem.api.spec import Spec
from tandem.engines.base import Report, Worker
from tandem.sizing import gpus, transfer

EFA_RESOURCE = "vpc.amazonaws.com/efa"
ASSUMED = Fabric(transport="TCP", why="assumed, as there are no nodes to read; a cluster may offer RDMA or EFA")
_RDMA_PREFIX = "rdma/"
_INSIDE_A_NODE = "cuda_copy,cuda_ipc,sm,self"


def needed(pools: Mapping[str, Placement]) -> bool:
    return len(pools) > 1 or any(placement.nodes > 1 for placement in pools.values())


def of_pool(fabric: Fabric | None, role: str) -> Fabric | None:
    """Embeddings go by UCX into host memory, so an encoder has no use for EFA or for a rack's NVLink."""
    if not fabric or role != ENCODE or fabric.transport == "RDMA":
        return fabric
    if fabric.transport == "NVLink" and fabric.has_nics:
        return Fabric(transport="RDMA", resources=fabric.resources)
    return Fabric(transport="TCP")


def _language(pools: Mapping[str, Placement]) -> dict[str, Placement]:
    return {role: placement for role, placement in pools.items() if role != ENCODE}


def choose(
    spec: Spec, pools: Mapping[str, Placement], nodes: Sequence[Node] | None, earlier: Fabric | None = None
) -> Fabric:
    """`earlier` answers for Auto while there are no nodes to read."""
    wish = spec.kv_transfer
    transport, given = wish.transport, dict(wish.resources or {})
    if transport == "Auto" and given:
        why = "kvTransfer.resources names " + ", ".join(given)
        return Fabric(transport="EFA" if EFA_RESOURCE in given else "RDMA", resources=given, why=why)
    if spec.engine.name == "mocker" and transport == "Auto":
        return Fabric(transport="TCP", why="the mocker only simulates transfers")
    hosts = {role: hosts_of(placement, nodes or ()) for role, placement in pools.items()}
    offered = {
        role: {name for node in some for name, count in node.allocatable.items() if count}
        for role, some in hosts.items()
    }
    if ENCODE in offered:
        offered[ENCODE].add(EFA_RESOURCE)  # It does without: see `of_pool`.
    everywhere = set.intersection(*offered.values())
    rdma = dict.fromkeys(sorted(name for name in everywhere if name.startswith(_RDMA_PREFIX))[:1], 1)
    efa = efa_resources(pools, nodes or ())
    if transport != "Auto":
        if wish.resources is None and spec.engine.name != "mocker":
            given = {"RDMA": rdma, "EFA": efa, "TCP": {}, "NVLink": rdma}[transport]
        return Fabric(transport=transport, resources=given, why="set by kvTransfer.transport")
    if nodes is None:
        return ASSUMED
    if not all(hosts.values()):
        if earlier:
            return earlier.model_copy(update={"resources": efa}) if earlier.transport == "EFA" else earlier
        message = "Auto reads the GPU nodes, and there are none of this type yet; set RDMA, EFA or TCP"
        raise Refusal([Problem("spec.kvTransfer.transport", message)])
    if EFA_RESOURCE in everywhere:
        return Fabric(transport="EFA", resources=efa, why=f"the GPU nodes offer {EFA_RESOURCE}")
    if rdma:
        return Fabric(transport="RDMA", resources=rdma, why=f"the GPU nodes offer {next(iter(rdma))}")
    return Fabric(transport="TCP", why=f"the GPU nodes offer neither {_RDMA_PREFIX}* nor {EFA_RESOURCE}")


def advise(
    spec: Spec, pools: Mapping[str, Placement], fabric: Fabric, nodes: Sequence[Node] | None, report: Report
) -> None:
    wish = spec.kv_transfer
    for name in sorted(fabric.resources.keys() & {"cpu", "memory", *(pool.gpu_resource for pool in pools.values())}):
        message = f"{name} is not a NIC; parallelism sets the number of GPUs, and podTemplate the CPU and memory"
        report.refuse("spec.kvTransfer.resources", message)
    if fabric.transport == "NVLink":
        _advise_rack(spec, _language(pools), fabric, report)
    if spec.engine.name != "mocker":
        if fabric.transport == "EFA" and spec.disaggregated and any(map(_leaves_room, _language(pools).values())):
            message = (
                "EFA may fail to move KV between two pods on the same node, so prefill and decode prefer different"
                " nodes; keep enough of them for that"
            )
            report.warn("spec.kvTransfer.transport", message)
        if fabric.transport == "TCP" and wish.transport == "Auto":
            message = f"Auto chose TCP, which is many times slower than RDMA ({fabric.why}); set it to be sure"
            if nodes is None:
                message = (
                    "Auto chose TCP here, with no nodes to read; in a cluster it takes RDMA or EFA if they offer it"
                )
            report.warn("spec.kvTransfer.transport", message)
        if fabric.transport == "RDMA" and EFA_RESOURCE in fabric.resources:
            report.warn("spec.kvTransfer.transport", "EFA adapters lack the transport that RDMA asks UCX for; set EFA")
        if fabric.transport == "RDMA" and not fabric.resources and wish.resources is None:
            message = "no NIC is requested; name its resource, such as rdma/ib: 1, or set {} if podTemplate brings it"
            report.warn("spec.kvTransfer.resources", message)


def _advise_rack(spec: Spec, pools: Mapping[str, Placement], fabric: Fabric, report: Report) -> None:
    path = "spec.kvTransfer.transport"
    for role, placement in pools.items():
        gpu = gpus.GPUS.get(placement.gpu_type or "")
        if gpu and not gpu.per_rack:
            report.refuse(path, f"NVLink does not join nodes of the {placement.gpu_type}; use RDMA, EFA or TCP")
        elif gpu and placement.layout.gpus > gpu.per_rack:
            message = f"a replica of {placement.layout.gpus} GPUs is larger than a rack of {gpu.per_rack}"
            report.refuse(f"spec.{role}.parallelism", f"{message}; make it smaller, or use the transport RDMA")
        elif _leaves_room(placement):
            report.warn(
                f"spec.{role}.parallelism",
                f"with the transport NVLink a node takes one worker, so {placement.gpus_per_pod} of its"
                f" {placement.gpus_per_node} GPUs are used; make replicas fill their nodes, or use RDMA",
            )
    if spec.kv_transfer.topology_key not in ("", CLIQUE_LABEL) and any(pool.nodes > 1 for pool in pools.values()):
        message = "the scheduler cannot hold each replica to a rack and all of them to this too"
        report.refuse("spec.kvTransfer.topologyKey", f"{message}; set {CLIQUE_LABEL}, or use a nodeSelector instead")
    if EFA_RESOURCE in fabric.resources:
        report.refuse("spec.kvTransfer.resources", "with NVLink, NIXL runs on UCX, which cannot use EFA; remove it")
    elif spec.disaggregated and not (fabric.resources or transfer.crosses_nvlink(spec.engine.name)):
        message = "SGLang moves KV over NICs even in a rack, and with none it takes TCP; name one, such as rdma/ib: 1"
        report.warn("spec.kvTransfer.resources", message)


def _leaves_room(placement: Placement) -> bool:
    return placement.gpus_per_pod < (placement.gpus_per_node or 0)


def env(worker: Worker) -> dict[str, str]:
    if not worker.fabric:
        return {}
    devices = ",".join(worker.spec.kv_transfer.devices)
    if worker.fabric.transport == "EFA":
        settings = {"FI_PROVIDER": "efa", "FI_EFA_USE_DEVICE_RDMA": "1", "FI_EFA_IFACE": devices}
        # Within a node libfabric would take its shared-memory path, which can crash on GPU buffers.
        settings["FI_EFA_ENABLE_SHM_TRANSFER"] = "0"
    elif not worker.fabric.has_nics:
        settings = {"UCX_TLS": f"tcp,{_INSIDE_A_NODE}", "UCX_NET_DEVICES": devices}
        # UCX's own segments are so small that they make a transfer several times slower: see docs/design/gpu-checks.md.
        settings |= dict.fromkeys(("UCX_TCP_TX_SEG_SIZE", "UCX_TCP_RX_SEG_SIZE"), "1M")
    else:
        # With no tcp to fall back on, a missing NIC is an error instead of a slow transfer.
        settings = {"UCX_TLS": f"rc,{_INSIDE_A_NODE}", "UCX_NET_DEVICES": devices}
        if worker.placement.nodes > 1:
            settings |= {"NCCL_NET": "IB", "NCCL_IB_HCA": devices and f"={devices}"}
    if worker.in_rack:
        settings |= {"NCCL_MNNVL_ENABLE": "1", "NCCL_CUMEM_ENABLE": "1"}
        if transfer.crosses_nvlink(worker.spec.engine.name) or not worker.spec.disaggregated:
            # cuda_ipc then carries the KV. UCX still needs rc or tcp for its own messages.
            settings["UCX_CUDA_IPC_ENABLE_MNNVL"] = "y"
    return {name: value for name, value in settings.items() if value}


def unread_kv_gauges(worker: Worker) -> list[str]:
    """Gauges that stay above 0 while a worker that has answered still holds KV for decode to read.

    Only vLLM needs one. SGLang keeps such a request in flight, and Dynamo waits for TensorRT-LLM's after SIGTERM.
    """
    sends = ROLES[worker.role].kv_direction == "send"
    # Blocks that only the prefix cache keeps count as free.
    return ["vllm:kv_cache_usage_perc"] if worker.spec.engine.name == "vllm" and sends else []


def admits_tcp(ucx_tls: str) -> bool:
    """UCX_TLS is a list of transports to use or, after `^`, to leave out."""
    names = {name.strip().lstrip("\\").partition(":")[0] for name in ucx_tls.lower().removeprefix("^").split(",")}
    return "tcp" not in names if ucx_tls.startswith("^") else bool(names & {"tcp", "all", ""})


def hosts_of(placement: Placement, nodes: Sequence[Node]) -> list[Node]:
    """The nodes that could run this pool."""

    def suits(node: Node) -> bool:
        label = gpus.node_label(node.labels)
        return not label or not placement.gpu_type or gpus.suits(placement.gpu_type, label)

    return [node for node in nodes if node.allocatable.get(placement.gpu_resource) and suits(node)]


def efa_resources(pools: Mapping[str, Placement], nodes: Sequence[Node]) -> dict[str, int]:
    """A pod's share of a node's adapters, which are not shared, follows its share of the GPUs."""
    shares = [
        node.allocatable[EFA_RESOURCE] * placement.gpus_per_pod // node.allocatable[placement.gpu_resource]
        for placement in _language(pools).values()
        for node in hosts_of(placement, nodes)
        if node.allocatable.get(EFA_RESOURCE)
    ]
    return {EFA_RESOURCE: max(1, min(shares, default=1))}
