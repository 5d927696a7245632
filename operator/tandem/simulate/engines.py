"""Describes a manifest's workers to the simulator."""

from collections.abc import Mapping

from tandem.api.base import Json
from tandem.api.problems import Problem, Refusal
from tandem.api.revision import Placement
from tandem.api.spec import Spec
from tandem.sizing.facts import ModelFacts
from tandem.sizing.gpus import GPUS
from tandem.sizing.size import size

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


def describe(spec: Spec, facts: ModelFacts | None, model: str) -> tuple[dict[str, Json], dict[str, int]]:
    """Engine settings and GPUs a replica, by role. `model` is a hub id, or a folder with config.json."""
    if spec.engine.name == "mocker":  # it stands in for a real engine, so that is what is timed
        spec = spec.model_copy(update={"engine": spec.engine.model_copy(update={"name": "vllm"})})
    planned = size(spec, facts, None)
    if planned.workload is None:
        message = "is not in the built-in table of models; pass its config.json with --model-config"
        raise Refusal([Problem("spec.model.name", message)])
    engines = {role: _engine(spec, role, planned.pools, planned.workload.facts, model) for role in planned.pools}
    return engines, {role: placement.layout.gpus for role, placement in planned.pools.items()}


def _engine(spec: Spec, role: str, pools: Mapping[str, Placement], facts: ModelFacts, model: str) -> Json:
    layout, gpu = pools[role].layout, pools[role].gpu_type or ""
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
        engine["kv_transfer_bandwidth"] = GPUS[gpu].network
    return {"engine": engine, "dp_size": layout.data}


def left_out(spec: Spec) -> list[str]:
    """The settings that change speed or cost in a cluster, and not in a simulation."""
    used = {
        "model.speculative": spec.model.speculative,
        "model.quantization": (spec.model.quantization or "fp8").lower() != "fp8",
        "kvCache.offload": spec.kv_cache.offload,
        "kvTransfer.transport: TCP (RDMA is assumed)": spec.kv_transfer.transport == "TCP" and spec.disaggregated,
        "extraArgs": spec.engine.extra_args or any(pool.extra_args for pool in spec.pools.values()),
        "router.mode (round robin is assumed)": spec.router.mode not in ("KV", "RoundRobin"),
        "sleep (one replica of each pool stays)": spec.decode.sleeps,
    }
    return [name for name, is_used in used.items() if is_used]
