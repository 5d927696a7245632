"""Wide expert parallelism: which all-to-all a pool gets, and what that needs of its GPUs and network."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from tandem.api.pool import AllToAll
from tandem.api.roles import ROLES
from tandem.engines import transport
from tandem.engines.base import PARALLELISM, Report, Worker
from tandem.sizing import features, rules, workload
from tandem.sizing.gpus import BLACKWELL, GPUS, HOPPER

ALL_TO_ALL = f"{PARALLELISM}.allToAll"
BALANCING = f"{PARALLELISM}.expertBalancing"
LOW_LATENCY_TOKENS = 256
"""What a rank sends in one step of DeepEP's low-latency mode, unless told otherwise. Its buffers grow with this."""
_MOST_TOKENS = 1024
_NODE = 8
"""Between nodes, DeepEP's high-throughput kernels take a node to have this many GPUs."""
_OWN_CHOICE = "all2all|moe.(a2a|runner|backend)|deepep|enable.eplb"


def resolve(
    worker: Worker, earlier: Mapping[str, AllToAll] | None, step: Callable[[Worker], int], report: Report
) -> AllToAll | None:
    """DeepEP needs more of the nodes than NCCL does, so no edit turns it on unasked.

    `earlier` is what the previous revision had. `step` gives the tokens that a GPU of the pool may send at once.
    """
    if written := worker.parallelism.all_to_all:
        return written
    spec, path = worker.spec, ALL_TO_ALL.format(role=worker.role)
    had_it = earlier is not None and earlier.get(worker.role) == "DeepEP"
    if workload.mentions(spec, _OWN_CHOICE) or not (had_it or (earlier is None and not spec.engine.image)):
        return None
    if _as_in_recipes(worker, step):
        message = "DeepEP was chosen, as in the published recipes; it needs IBGDA or GDRCopy on the nodes"
        report.warn(path, f"{message}. Write DeepEP if they have that, or else AllGather")
        return "DeepEP"
    if had_it:
        report.warn(path, "the pool no longer gets DeepEP by default; write DeepEP to keep it")
    return None


def _as_in_recipes(worker: Worker, step: Callable[[Worker], int]) -> bool:
    """The case that they share: DeepSeek's kin in FP8, over InfiniBand or RoCE."""
    spec, facts, placement, layout = worker.spec, worker.facts, worker.placement, worker.placement.layout
    engine = spec.engine.name in ("vllm", "sglang")
    model = facts and rules.like_deepseek(facts) and facts.precision.routed == "fp8" and facts.precision.block
    even = facts and facts.experts and (facts.experts.count % layout.expert == 0 or worker.parallelism.expert_balancing)
    wide = placement.nodes > 1 and placement.gpus_per_pod == _NODE and layout.expert == layout.data == layout.gpus
    network = worker.fabric and worker.fabric.transport == "RDMA" and _has_kernels(placement.gpu_type)
    plain = not worker.speculative or worker.speculative.method == "mtp"
    small_steps = not ROLES[worker.role].generates or step(replace(worker, all_to_all="DeepEP")) <= _MOST_TOKENS
    return all((engine, model, even, wide, network, plain, small_steps, spec.disaggregated))


def source(worker: Worker) -> str:
    """A default is no field, so `extraArgs` may override it."""
    return ALL_TO_ALL if worker.parallelism.all_to_all else ""


def low_latency(worker: Worker) -> bool:
    """Prompts take DeepEP's other mode, which has the bandwidth but cannot run inside a CUDA graph."""
    return worker.all_to_all == "DeepEP" and ROLES[worker.role].generates


def redundant(worker: Worker) -> int | None:
    """None without balancing, or if the number of experts is not known."""
    experts = worker.facts and worker.facts.experts
    if not (experts and worker.parallelism.expert_balancing):
        return None
    return workload.redundant_experts(experts.count, worker.placement.layout.expert)


def deep_ep_env(worker: Worker, tokens: int) -> dict[str, str]:
    """DeepEP runs on NVSHMEM, which picks its own NICs. `tokens` is what a rank sends in one low-latency step."""
    env = {}
    if low_latency(worker) and (depth := 2 * (tokens + 1)) > _MOST_TOKENS:
        env["NVSHMEM_QP_DEPTH"] = str(1 << depth.bit_length())
    if worker.all_to_all == "DeepEP" and worker.placement.nodes > 1 and not worker.in_rack:
        env["NVIDIA_GDRCOPY"] = "enabled"
        if devices := worker.spec.kv_transfer.devices:
            env["NVSHMEM_HCA_LIST"] = ",".join(devices)
    return env


def check_step(worker: Worker, tokens: int, remedy: str, report: Report) -> None:
    if low_latency(worker) and tokens > _MOST_TOKENS:
        cause = f"DeepEP's low-latency mode takes {_MOST_TOKENS} tokens a step from a GPU, and this may send {tokens}"
        report.unsupported(worker.spec, ALL_TO_ALL.format(role=worker.role), cause, remedy)


def check(worker: Worker, report: Report) -> None:
    spec, placement, path = worker.spec, worker.placement, ALL_TO_ALL.format(role=worker.role)
    if fault := features.unmet(spec, worker.role, worker.facts, placement.layout):
        report.refuse(f"{PARALLELISM.format(role=worker.role)}.{fault.field}", fault.cause)
    if worker.all_to_all not in ("DeepEP", "NVLink"):
        return
    if placement.gpu_type in GPUS and not _has_kernels(placement.gpu_type):
        cause = f"{worker.all_to_all} needs Hopper or Blackwell GPUs on NVLink, not the {placement.gpu_type}"
        report.unsupported(spec, path, cause, "remove this field")
    if placement.nodes == 1 or worker.in_rack or not worker.fabric:
        return
    if worker.all_to_all == "NVLink":
        report.refuse(
            path, "NVLink reaches other nodes only in a rack; set spec.kvTransfer.transport to NVLink, or use DeepEP"
        )
    elif worker.fabric == transport.ASSUMED:
        report.warn("spec.kvTransfer.transport", "DeepEP is refused unless Auto finds RDMA on the nodes; set RDMA")
    elif worker.fabric.transport == "TCP" and spec.kv_transfer.transport == "Auto":
        report.refuse(
            "spec.kvTransfer.transport",
            f"DeepEP needs RDMA between nodes, and Auto chose TCP ({worker.fabric.why}); set RDMA",
        )
    elif worker.fabric.transport != "RDMA":
        cause = f"DeepEP needs InfiniBand or RoCE between nodes, and the transport is {worker.fabric.transport}"
        report.unsupported(spec, path, cause, "set spec.kvTransfer.transport to RDMA, or use AllGather")
    elif placement.gpus_per_pod != _NODE and worker.reads_prompts:
        cause = f"between nodes, DeepEP carries prompts only for pods of {_NODE} GPUs, not {placement.gpus_per_pod}"
        report.unsupported(spec, path, cause, "use AllGather, or the transport NVLink in a rack")


def _has_kernels(gpu_type: str | None) -> bool:
    return gpu_type in (*HOPPER, *BLACKWELL) and GPUS[gpu_type or ""].link > GPUS[gpu_type or ""].network
