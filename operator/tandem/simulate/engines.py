"""Describes a manifest's workers to the simulator."""

import json
import re

from tandem.api.base import Json
from tandem.api.problems import Problem, Refusal
from tandem.api.revision import Placement
from tandem.api.spec import Spec
from tandem.manifests import queueing
from tandem.simulate.job import Routing
from tandem.sizing import memory
from tandem.sizing.facts import ModelFacts
from tandem.sizing.gpus import GPUS
from tandem.sizing.search import in_rack, over_tcp
from tandem.sizing.size import Sizing, size
from tandem.sizing.transfer import TCP_GBPS, crosses_nvlink
from tandem.sizing.workload import Workload

SYSTEMS = {
    "a100": "a100_sxm",
    "h100": "h100_sxm",
    "h200": "h200_sxm",
    "b200": "b200_sxm",
    "b300": "b300_sxm",
    "gb200": "gb200",
    "gb300": "gb300",
    "l40s": "l40s",
    "rtx-pro-6000": "rtx_pro_6000_server",
}
"""The GPUs that the simulator has measured timings for, and its names for them."""
BLOCK_SIZE = 64


def as_timed(spec: Spec) -> Spec:
    """The mocker stands in for a real engine, so that is what is timed."""
    if spec.engine.name != "mocker":
        return spec
    return spec.model_copy(update={"engine": spec.engine.model_copy(update={"name": "vllm"})})


def refuse_encoder(spec: Spec) -> None:
    if spec.encode:
        message = "Dynamo's simulator has no images and no encoder; remove this pool to simulate or tune the others"
        raise Refusal([Problem("spec.encode", f"{message}, and count an image's tokens as part of the prompt")])


def planned(spec: Spec, facts: ModelFacts | None) -> Sizing:
    refuse_encoder(spec)
    sizing = size(as_timed(spec), facts, None)
    if sizing.workload is None:
        message = "is not in the built-in table of models; pass its config.json with --model-config"
        raise Refusal([Problem("spec.model.name", message)])
    return sizing


def offloads(spec: Spec) -> bool:
    """Whether the simulator has a host cache for this engine."""
    return as_timed(spec).engine.name == "vllm"


def describe(spec: Spec, facts: ModelFacts | None, model: str) -> tuple[dict[str, Json], dict[str, int]]:
    """Engine settings and GPUs a replica, by role. `model` is a hub id, or a folder with config.json."""
    sizing = planned(spec, facts)
    assert sizing.workload
    engines = {role: one(spec, role, placed, sizing.workload, model) for role, placed in sizing.pools.items()}
    return engines, {role: placement.layout.gpus for role, placement in sizing.pools.items()}


def one(spec: Spec, role: str, placement: Placement, work: Workload, model: str) -> Json:
    spec, facts = as_timed(spec), work.facts
    layout, gpu = placement.layout, placement.gpu_type or ""
    if gpu not in SYSTEMS:
        path = f"spec.{role}.gpu.type" if spec.pools[role].gpu.type else "spec.gpu.type"
        raise Refusal([Problem(path, f"the simulator has no timings for {gpu!r}; use one of {', '.join(SYSTEMS)}")])
    if layout.pipeline > 1:
        raise Refusal(
            [Problem(f"spec.{role}.parallelism.pipeline", "the simulator has no pipeline stages; set it to 1")]
        )
    identity = {"backend": spec.engine.name, "worker_type": role if spec.disaggregated else "aggregated"}
    timing: Json = identity | {"model": model, "system": SYSTEMS[gpu], "tp": layout.tensor, "attention_dp": layout.data}
    if facts.experts:
        timing |= {"moe_ep_size": layout.expert, "moe_tp_size": layout.tensor * layout.data // layout.expert}
    if (spec.model.quantization or "").lower() == "fp8":
        timing |= {"gemm_quant_mode": "fp8"} | ({"moe_quant_mode": "fp8"} if facts.experts else {})
    if (spec.kv_cache.dtype or "").lower().startswith("fp8"):
        timing["kvcache_quant_mode"] = "fp8"
    engine: Json = identity | {
        "block_size": spec.kv_cache.block_size or BLOCK_SIZE,
        "max_model_len": spec.model.max_context_length,
        "timing_model": {"type": "external", "provider": "ais", "config": timing},
    }
    if spec.disaggregated:
        engine["kv_transfer_bytes_per_token"] = round(facts.kv_bytes_per_token)
        wire = GPUS[gpu].link if in_rack(spec) and crosses_nvlink(spec.engine.name) else GPUS[gpu].network
        engine["kv_transfer_bandwidth"] = TCP_GBPS if over_tcp(spec) else wire
    if batch := spec.pools[role].max_batch_tokens:
        engine["max_num_batched_tokens"] = batch
        if spec.engine.name == "sglang":
            engine["sglang"] = {"chunked_prefill_size": batch}
    if (host := spec.offload_of(role)) and offloads(spec):
        token = max(1, round(layout.tensor * memory.sequence_bytes(work, layout, work.context) / work.context))
        blocks = min(host, host * placement.nodes // layout.data) // (token * engine["block_size"])
        engine |= {"kv_cache_bytes_per_token": token, "native_host_offload": {"num_host_blocks": max(1, blocks)}}
    return {"engine": engine, "dp_size": layout.data}


def routing(spec: Spec) -> Routing:
    """The queue policy is the one that the operator renders."""
    credit = spec.router.cache_credit
    # Nothing is refused in a simulation, so a queue that only has a limit is no queue.
    unlimited = spec.router.model_copy(update={"queue": spec.router.queue.model_copy(update={"limit": None})})
    policy = queueing.policy(spec.model_copy(update={"router": unlimited}))
    return Routing(settings={} if credit is None else {"overlap_score_credit": credit}, policy=policy)


def left_out(spec: Spec) -> list[str]:
    """The settings that change speed or cost in a cluster, and not in a simulation."""
    dtype = (spec.kv_cache.dtype or "auto").lower()
    used = {
        "model.speculative": spec.model.speculative,
        "model.quantization": (spec.model.quantization or "fp8").lower() != "fp8",
        "model.loopGuard": spec.model.loop_guard,
        "kvCache.dtype": not (dtype == "auto" or dtype.startswith("fp8") or dtype.endswith("16")),
        f"kvCache.offload with {spec.engine.name}": spec.kv_cache.offload and not offloads(spec),
        "engine.extraArgs": spec.engine.extra_args,
        **{f"{role}.extraArgs": pool.extra_args for role, pool in spec.pools.items()},
        **{
            f"{role}.parallelism.{name}": pool.parallelism.to_json().get(name)
            for role, pool in spec.pools.items()
            for name in ("allToAll", "expertBalancing", "decodeContext")
        },
        "router.extraArgs": spec.router.extra_args,
        "router.mode (round robin is assumed)": spec.router.mode not in ("KV", "RoundRobin"),
        "router.queue.limit (no request is refused)": spec.router.queue.limit,
        "sleep (one replica of each pool stays)": spec.decode.sleeps,
        "suspend": spec.suspend,
    }
    templates = {"workers": spec.workers.pod_template, "router": spec.router.pod_template}
    templates |= {role: pool.pod_template for role, pool in spec.pools.items()}
    used |= {f"variables and arguments in {name}.podTemplate": _tunes(each) for name, each in templates.items()}
    return [name for name, is_used in used.items() if is_used]


def _tunes(template: Json) -> bool:
    return bool(re.search(r'"(env|envFrom|args|command)":', json.dumps(template, default=str)))
