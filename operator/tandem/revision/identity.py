"""What names a revision, and what each resolved value depends on.

A change to any digest here restarts every model on an operator upgrade, so tests pin them.
"""

import hashlib
import json

from tandem.api import keys
from tandem.api.base import Json, Stored
from tandem.api.resource import InferenceDeployment
from tandem.api.spec import Spec
from tandem.api.units import seconds, size_bytes
from tandem.manifests import weights

_POOL_FIELDS = {"parallelism", "max_batch_tokens", "extra_args", "pod_template"}
_SHAPES_LAYOUT = (
    *("name", "revision", "configMapRef", "maxContextLength", "yarn", "quantization", "speculative"),
    "multimodal",
)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:8]


def revision_name(deployment: InferenceDeployment) -> str:
    annotations = deployment.metadata.annotations
    asked = {key: annotations.get(key) for key in (keys.RESTART_ANNOTATION, keys.REFRESH_ANNOTATION)}
    try:
        fields = worker_fields(deployment.spec)
    except ValueError:  # Nested deeper than pydantic writes. Freezing refuses it, so no revision has this name.
        fields = {}
    return digest(fields | {key: value for key, value in asked.items() if value})


def worker_fields(spec: Spec) -> Json:
    """What the user wrote that reaches the workers, in one spelling and without defaults."""
    fields = _written(spec, {"model", "engine", "workers", "kv_cache", "kv_transfer", "scheduling"})
    fields.get("kvTransfer", {}).pop("linkTest", None)  # It reaches no worker.
    fields = _pruned(fields)
    if spec.model.served == spec.model.name:
        fields["model"].pop("servedName", None)
    if spec.model.structured_outputs:
        fields["model"]["structuredOutputs"] = _written(spec.model.structured_outputs)
    if spec.model.loop_guard:
        fields["model"]["loopGuard"] = _written(spec.model.loop_guard)
    if spec.model.adapters is not None:  # Only the room for them is in the pods.
        room = _written(spec.model.adapter_room, {"max_rank", "slots"})
        fields["model"].pop("adapterSettings", None)
        fields["model"]["adapters"] = {"claims": spec.model.adapter_claims, **room}
    if spec.kv_cache.offload:
        fields["kvCache"]["offload"]["cpuMemory"] = size_bytes(spec.kv_cache.offload.cpu_memory)
    if spec.kv_transfer.resources == {} and spec.kv_transfer.transport in ("RDMA", "EFA", "NVLink"):
        fields["kvTransfer"]["resources"] = {}  # Here empty is not the default: it means no NIC.
    if (drain := round(seconds(spec.drain_timeout) * 1000)) != 900_000:
        fields["drainTimeout"] = drain
    for role, pool in spec.pools.items():
        gpu = _written(spec.gpu_of(role))
        if "type" in gpu:
            gpu["type"] = gpu["type"].lower()  # Not the GPU table's name for it: a new entry would rename revisions.
        # To the mocker the default name is no default: it asks for GPUs.
        if gpu.get("resourceName") == "nvidia.com/gpu" and spec.engine.name != "mocker":
            del gpu["resourceName"]
        fields[role] = _written(pool, _POOL_FIELDS) | ({"gpu": gpu} if gpu else {})
    return fields


def inputs(deployment: InferenceDeployment) -> dict[str, str]:
    """For each resolved value, a digest of the fields that it comes from."""
    spec, fields = deployment.spec, worker_fields(deployment.spec)
    model = {key: value for key, value in fields["model"].items() if key in _SHAPES_LAYOUT}
    if spec.model.adapters is not None:
        model["adapters"] = _written(spec.model.adapter_room, {"max_rank", "slots"})
    transfer = {key: value for key, value in fields.get("kvTransfer", {}).items() if key in ("transport", "resources")}
    gpus = {role: fields[role].get("gpu") for role in spec.pools}
    sources: Json = {which: [one.name, one.revision] for which, one in weights.models(spec).items()}
    sources |= {
        "engineImage": [spec.engine.name, spec.engine.image],
        "routerImage": None,
        "fabric": [transfer, sorted({digest(gpu) for gpu in gpus.values()}), spec.engine.name == "mocker"],
    }
    for role, gpu in gpus.items():
        sources[f"{role}.gpu"] = gpu
        shape = [model, spec.engine.name, spec.kv_cache.dtype, spec.disaggregated, fields[role].get("parallelism")]
        # Whole nodes suit a rack, and layouts that span them cost less there.
        rack = ["NVLink"] if spec.kv_transfer.transport == "NVLink" else []
        sources[f"{role}.layout"] = [gpu, *shape, *rack]
    refresh = deployment.metadata.annotations.get(keys.REFRESH_ANNOTATION, "")
    return {name: digest([source, refresh]) for name, source in sources.items()}


def slo_digest(spec: Spec) -> str | None:
    """The targets that a layout is judged against. They name no revision, and choose no layout again."""
    targets = [target and seconds(target) for target in (spec.slo.ttft, spec.slo.itl)]
    traffic = [spec.workload.to_json()] if spec.workload else []
    return digest([*targets, *traffic]) if any(targets) else None


def _written(part: Stored, include: set[str] | None = None) -> Json:
    return _pruned(part.model_dump(mode="json", by_alias=True, exclude_defaults=True, include=include))


def _pruned(fields: Json) -> Json:
    """Lists are left alone: inside one, as in `emptyDir: {}`, an empty value has a meaning."""
    inner = {key: _pruned(value) if isinstance(value, dict) else value for key, value in fields.items()}
    return {key: value for key, value in inner.items() if value not in ({}, [])}
