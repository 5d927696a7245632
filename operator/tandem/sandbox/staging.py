"""Fits a manifest written for a real cluster to the sandbox, and the sandbox's nodes to the manifest."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from math import ceil, inf
from pathlib import Path

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.problems import Problem, Refusal
from tandem.api.revision import Placement
from tandem.api.roles import ROLES
from tandem.api.site import Node
from tandem.api.spec import Spec
from tandem.engines import transport
from tandem.sandbox import cpu_limits
from tandem.sandbox.nodes import StandInNode
from tandem.sizing.facts import ModelFacts
from tandem.sizing.size import size

EXAMPLE = Path(__file__).with_name("example.yaml")
VLLM_EXAMPLE = Path(__file__).with_name("example-vllm.yaml")
MAX_PODS = 64
"""Each is a process of about 100 MB."""

# These name things that only the user's own cluster has, or would keep the demo from serving.
_CLUSTER_FIELDS = (
    *("model.cache", "model.source", "model.tokenSecretRef", "model.credentialsSecretRef", "model.configMapRef"),
    *("model.speculative.draftModel.source", "engine.image", "router.image", "router.gateway"),
    *("workers.serviceAccountName", "scheduling", "suspend", "paused"),
    "rollout.canary.fidelity.promptsConfigMapRef",
    *(f"{part}gpu.deviceClassName" for part in ("", *(f"{role}." for role in ROLES))),
    *(f"{role}.autoscaling.schedules" for role in ROLES),  # The demo has room for the least replicas only.
    "kvTransfer.linkTest",
    "engine.compileCache",
    *("model.adapterSettings", "model.adapters"),
)
_NIC_FIELDS = ("kvTransfer.transport", "kvTransfer.resources", "kvTransfer.devices")
_GPU_KERNELS = tuple(
    f"{role}.parallelism.{name}" for role in ROLES for name in ("allToAll", "expertBalancing", "decodeContext")
)
_MODEL_FIELDS = ("encode", "model.loopGuard", "rollout.canary.fidelity.maxDivergence")
_ENGINE_FIELDS = tuple(f"{part}.extraArgs" for part in ("engine", *ROLES))


@dataclass(frozen=True)
class Staged:
    spec: Json
    left_out: list[str]
    nodes: list[StandInNode]


def _remove(spec: Json, path: str) -> bool:
    *parents, field = path.split(".")
    for parent in parents:
        spec = spec.get(parent) or {}
    return bool(spec.pop(field, None))


def _nodes(spec: Spec, role: str, placement: Placement) -> list[StandInNode]:
    """Room for the pool at its largest, and for one more replica during a rollout."""
    gpus = placement.gpus_per_node or max(8, placement.gpus_per_pod)
    pods = min((spec.pools[role].bounds[1] + 1) * placement.nodes, 2 * MAX_PODS)
    domain = spec.kv_transfer.topology_key
    return [
        StandInNode(
            f"{role}-{index + 1}",
            gpus,
            product=placement.gpu_type or StandInNode.product,
            labels={domain: "sandbox"} if domain else {},
            resources={name: count * gpus for name, count in (spec.kv_transfer.resources or {}).items()},
            gpu_resource=placement.gpu_resource,
        )
        for index in range(ceil(pods / (gpus // placement.gpus_per_pod)))
    ]


def _portable(variable: Json) -> bool:
    """Whether it means the same here: it is written out, and names none of the cluster's NICs."""
    name, value = str(variable.get("name")), variable.get("value")
    if name == "UCX_TLS":
        return transport.admits_tcp(str(value))
    return value is not None and not name.startswith(("UCX_", "NCCL_", "FI_", "GLOO_"))


def _trim_template(part: Json, keep_env: bool) -> bool:
    """Leaves of a pod's spec at most the variables written out for its main container. True if more was there."""
    template = part.get("podTemplate") or {}
    written = template.pop("spec", None)
    match written:
        case {"containers": [*containers]} if keep_env:
            mains = [each for each in containers if isinstance(each, dict) and each.get("name") == keys.CONTAINER]
            variables = [one for main in mains if isinstance(main.get("env"), list) for one in main["env"]]
            if env := [one for one in variables if isinstance(one, dict) and _portable(one)]:
                template["spec"] = {"containers": [{"name": keys.CONTAINER, "env": env}]}
    return bool(written and written != template.get("spec"))


def _fit(written: Json, engine: str) -> tuple[Json, list[str]]:
    body = deepcopy(written)
    same_engine = Spec.model_validate(body).engine.name == engine
    real = engine != "mocker"
    unfit = (
        *_CLUSTER_FIELDS,
        *(() if same_engine else _ENGINE_FIELDS),
        *((*_NIC_FIELDS, *_GPU_KERNELS) if real else _MODEL_FIELDS),
    )
    if Spec.model_validate(body).kv_transfer.transport == "NVLink":
        unfit += ("kvTransfer.transport",)
    left_out = [f"spec.{path}" for path in unfit if _remove(body, path)]
    for part in ("workers", "router", *ROLES):
        if _trim_template(body.get(part) or {}, keep_env=real and same_engine):
            left_out.append(f"spec.{part}.podTemplate.spec")
    if (model := Spec.model_validate(body).model).in_bucket:
        # The demo has none of your credentials, and the mocker needs no weights.
        body["model"] |= {"name": "/models/model", "servedName": model.served, "revision": "main"}
    body["engine"] = (body.get("engine") or {}) | {"name": engine}
    if real:
        body["kvTransfer"] = (body.get("kvTransfer") or {}) | {"transport": "TCP"}
    return body, left_out


def _place_on_cpu(spec: Spec, facts: ModelFacts, memory: float) -> dict[str, Placement]:
    problems = [*cpu_limits.of_model(facts), *cpu_limits.of_memory(spec, facts, {}, memory)][:1]
    if problems := problems or [*cpu_limits.of_settings(spec), *cpu_limits.of_context(spec, facts)]:
        raise Refusal(problems)
    untyped = any(not spec.gpu_of(role).type for role in spec.pools)
    resource = spec.gpu.resource_name or StandInNode.gpu_resource
    nodes = [Node.of(StandInNode("any", gpu_resource=resource).body())] if untyped else None
    placements = size(spec, facts, nodes).pools
    if problems := [*cpu_limits.of_layouts(placements), *cpu_limits.of_memory(spec, facts, placements, memory)]:
        raise Refusal(problems)
    return placements


def stage(written: Json, facts: ModelFacts | None = None, memory: float = inf) -> Staged:
    """Takes a valid spec. With the model's `facts` it runs on vLLM, in `memory` bytes; else on the mocker.

    Raises Refusal.
    """
    body, left_out = _fit(written, "vllm" if facts else "mocker")
    spec = Spec.model_validate(body)
    placements = _place_on_cpu(spec, facts, memory) if facts else size(spec, None, None).pools
    pods = spec.router.replicas + sum(spec.pools[role].bounds[0] * each.nodes for role, each in placements.items())
    if pods > MAX_PODS:
        message = f"starts with {pods} pods, and the demo runs at most {MAX_PODS}; lower the replica counts"
        raise Refusal([Problem("spec", message)])
    return Staged(body, left_out, [node for role, each in placements.items() for node in _nodes(spec, role, each)])


def stage_endpoint(written: Json, *, certificate: bool) -> tuple[Json, list[str]]:
    """An InferenceEndpoint's spec, and what was left out of it. `certificate`: its TLS Secret is at hand."""
    body = deepcopy(written)
    unfit = ("image", "gateway", "podTemplate.spec", *(() if certificate else ("tls",)))
    return body, [f"spec.{path}" for path in unfit if _remove(body, path)]


def nodes_for(staged: Sequence[Staged]) -> list[StandInNode]:
    """Each deployment's own, under names that differ."""
    return [
        replace(node, name=f"{node.name}-{index + 1}") if index else node
        for index, each in enumerate(staged)
        for node in each.nodes
    ]
