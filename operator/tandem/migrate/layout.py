"""Parallel sizes and GPUs. A size that the source leaves out is 1, where Tandem would choose it."""

import re

from tandem.api.keys import ENCODE
from tandem.migrate import placeholders
from tandem.migrate.draft import MAIN, Put
from tandem.migrate.ledger import Node
from tandem.migrate.options import Option
from tandem.migrate.pool import Pool
from tandem.sizing import catalog, gpus
from tandem.sizing.hardware import DEFAULT_RESOURCE, USUAL_PER_NODE

_SIZES = {
    "vllm": ("--tensor-parallel-size", "--pipeline-parallel-size", "--data-parallel-size", ""),
    "sglang": ("--tp-size", "--pp-size", "--dp-size", "--ep-size"),
    "trtllm": (
        *("--trtllm.tensor_parallel_size", "--trtllm.pipeline_parallel_size"),
        *("", "--trtllm.moe_expert_parallel_size"),
    ),
    "mocker": ("", "", "--data-parallel-size", ""),
}
_GPU = re.compile(r"gpu|\w+\.com/(gpu.*|mig-.*)|gpu\.intel\.com/.*|habana\.ai/gaudi")
_ALL_TO_ALL = {
    **dict.fromkeys(("deepep", "deepep_low_latency", "deepep_high_throughput"), "DeepEP"),
    "allgather_reducescatter": "AllGather",
    "flashinfer_nvlink_one_sided": "NVLink",
}


class _Size:
    def __init__(self, pool: Pool, flag: str) -> None:
        option = pool.options.take(flag)
        self.count = (option and option.count) or 1
        self.origins = [option.origin] if option and option.count else []
        self.unknown = bool(option and not option.count)
        if option and self.unknown:
            found = placeholders.find(option.text)
            pool.ledger.drop(placeholders.remedy(found) if found else "it is not a count", option.origin)


def translate(pool: Pool, model: str) -> None:
    options = pool.options
    asked, requests = _requested(pool)
    gpu_type = _gpu_type(pool)
    nodes = _nodes(pool)
    tensor, pipeline, data, expert = (_Size(pool, flag) for flag in _SIZES[pool.engine])
    if not nodes.origins and (local := options.get("--data-parallel-size-local")) and local.count:
        nodes.count = max(1, data.count // local.count)
    if asked and (tensor.unknown or (options.incomplete and not tensor.origins)):
        tensor.count = max(1, asked * nodes.count // pipeline.count // (data.count if pool.engine == "vllm" else 1))
        message = f"the tensor size is not in the input, so it was taken from the pod's GPUs: {tensor.count}"
        pool.ledger.warnings.append(f"{pool.server.launch.where}: {message}")
    facts = catalog.lookup(model)
    dense = facts is not None and not facts.experts
    if pool.engine == "vllm":
        if tensor.count * data.count == 1:
            pool.drop("it has no effect on one GPU", "--enable-expert-parallel")
        if _switch(pool, expert, "--enable-expert-parallel", "--no-enable-expert-parallel"):
            expert.count = tensor.count * data.count
    elif pool.engine == "sglang":
        _sglang(pool, tensor, data, expert)
    elif pool.engine == "trtllm":
        cut = _Size(pool, "--trtllm.moe_tensor_parallel_size")
        expert.count = max(1, tensor.count // cut.count) if cut.origins and not expert.origins else expert.count
        expert.origins += cut.origins
        if _switch(pool, data, "--trtllm.enable_attention_dp", "--no-enable-attention-dp"):
            tensor.count, data.count = 1, tensor.count
            data.origins += tensor.origins
    held = tensor.count * pipeline.count * data.count
    if held * pool.copies % nodes.count:
        why = f"the engine's flags use {held * pool.copies} GPUs, which {nodes.count} equal pods cannot hold"
        pool.ledger.drop(why, *(nodes.origins or [pool.ledger.open("the number of nodes", nodes.count)]))
        nodes.count, nodes.origins = 1, []
    used = held * pool.copies // nodes.count
    pool.gpus = min(held, used)
    pool.nodes, pool.data = held // pool.gpus, data.count
    sizes = {"tensor": tensor, "pipeline": pipeline, "data": data, "expert": expert}
    for name, size in sizes.items():
        implied = name == "pipeline" or pool.engine == "mocker" or (dense and name != "tensor")
        if size.count == 1 and (implied or pool.role == ENCODE):
            pool.ledger.carry(f"spec.{pool.role}.parallelism.{name} is 1 without being written", *size.origins)
        else:
            pool.own(("parallelism", name), size.count, *size.origins)
    usual = gpus.GPUS[gpu_type].per_node if gpu_type else USUAL_PER_NODE
    if (nodes.count > 1 and (held > pool.gpus != usual or pool.gpus > usual)) or (asked or 0) >= pool.gpus > usual:
        pool.own(("gpu", "perNode"), pool.gpus, *nodes.origins)
    else:
        pool.ledger.carry(f"spec.{pool.role}.parallelism makes pods of {pool.gpus} GPUs", *nodes.origins)
    if asked == used:
        pool.ledger.carry(f"spec.{pool.role}.parallelism gives each pod {asked}", *requests)
    else:
        why = f"the engine's flags use {used} in each pod; spec.{pool.role}.parallelism sets the number of GPUs"
        pool.ledger.drop(why, *requests)
    _experts(pool)


def _switch(pool: Pool, size: _Size, flag: str, opposite: str = "") -> bool:
    if not (option := pool.options.take(flag, opposite)):
        return False
    size.origins.append(option.origin)
    return option.name == flag and option.on


def _sglang(pool: Pool, tensor: _Size, data: _Size, expert: _Size) -> None:
    """Its tensor size counts the GPUs of all data ranks, but only with data-parallel attention."""
    if data.count == 1:
        pool.drop("it has no effect with one data rank", "--enable-dp-attention")
    if _switch(pool, data, "--enable-dp-attention"):
        if tensor.count % data.count:
            pool.ledger.warnings.append(f"{pool.server.launch.where}: --dp-size does not divide --tp-size")
        tensor.count = max(1, tensor.count // data.count)
    elif data.count > 1:
        pool.ledger.carry(f"spec.{pool.role}.replicas, as each rank is a whole engine", *data.origins)
        pool.copies, data.count, data.origins = data.count, 1, []
    old = [_switch(pool, expert, flag) for flag in ("--enable-ep-moe", "--enable-deepep-moe")]
    if old[1]:
        pool.options.add(Option("--moe-a2a-backend", ["deepep"], expert.origins[-1]))
    if any(old) or pool.options.text("--moe-a2a-backend") not in ("", "none"):
        if expert.origins and not any(old) and expert.count != tensor.count * data.count:
            pool.ledger.drop("with an all-to-all backend, SGLang splits the experts over all GPUs", *expert.origins)
            expert.origins = []
        expert.count = tensor.count * data.count


def _experts(pool: Pool) -> None:
    def put(name: str, value: object, option: Option) -> None:
        pool.options.take(option.name)
        pool.own(("parallelism", name), value, option.origin).otherwise = [pool.as_flag(option)]

    if (backend := pool.options.get("--all2all-backend", "--moe-a2a-backend")) and backend.text in _ALL_TO_ALL:
        # The field picks DeepEP's mode by the pool's role.
        other_mode = "deepep_low_latency" if pool.role == "prefill" else "deepep_high_throughput"
        if backend.text != other_mode:
            put("allToAll", _ALL_TO_ALL[backend.text], backend)
    if (balancing := pool.options.get("--enable-eplb")) and balancing.on:
        put("expertBalancing", True, balancing)
    if (context := pool.options.get("--decode-context-parallel-size")) and context.count:
        put("decodeContext", context.count, context)


def _nodes(pool: Pool) -> _Size:
    nodes = _Size(pool, "--nnodes")
    if written := pool.server.nodes.count:
        if nodes.count != written:
            pool.ledger.drop(f"the workload has {written} nodes", *nodes.origins)
            nodes.origins = []
        nodes.count = written
        nodes.origins += pool.server.nodes.written()
    return nodes


def is_gpu(resource: str) -> bool:
    return _GPU.fullmatch(resource) is not None


def _requested(pool: Pool) -> tuple[int | None, list[Node]]:
    resources = pool.server.main["resources"]
    found = [(name, node) for side in ("limits", "requests") for name, node in resources[side].fields.items()]
    found = [(name, node) for name, node in found if is_gpu(name)]
    if not found:
        return None, []
    name, first = found[0]
    same = [node for other, node in found if (other, node.count) == (name, first.count)]
    pool.ledger.drop("the pod asks for GPUs in another way too", *(node for _, node in found if node not in same))
    if name not in ("gpu", DEFAULT_RESOURCE):
        pool.own(("gpu", "resourceName"), name)
    if not name.startswith(("gpu", "nvidia.com/")) or "intel" in name:
        pool.ledger.warnings.append(f"spec.engine.image: Tandem's are for NVIDIA's GPUs; name one for {name}")
    return first.count, same


def _gpu_type(pool: Pool) -> str | None:
    """The selector stays too, as `gpu.type` only keeps pods off nodes that are labelled as another type."""
    spec = pool.server.pod["spec"]
    labels = {key: node.text for key, node in spec["nodeSelector"].fields.items()}
    terms = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    for each in terms.items[0]["matchExpressions"].items if len(terms.items) == 1 else ():
        if each["operator"].text == "In" and len(each["values"].items) == 1:
            labels.setdefault(each["key"].text, each["values"].items[0].text)
    found = gpus.node_type(labels)
    if found not in gpus.GPUS:
        return None
    pool.own(("gpu", "type"), found)
    return found


def network_cards(pool: Pool) -> list[Node]:
    """RDMA and EFA resources, which have a field wherever KV or ranks cross the network. Returns those taken."""
    resources = pool.server.main["resources"]
    cards = [
        (side, name, node)
        for side in ("requests", "limits")
        for name, node in resources[side].fields.items()
        if re.match(r"rdma/|vpc\.amazonaws\.com/efa|nvidia\.com/.*(rdma|roce)", name) and node.count
    ]
    counts = {name: node.count for _, name, node in cards}
    if not (cards and (pool.disaggregated or pool.nodes > 1)) or any(counts[n] != node.count for _, n, node in cards):
        return []
    taken = [node for *_, node in cards]
    plain = [Put((*MAIN, "resources", side, name), node.text, [node], pool.role) for side, name, node in cards]
    pool.add(Put(("kvTransfer", "resources"), counts, taken, agreed_by=pool.role, otherwise=plain))
    return taken
