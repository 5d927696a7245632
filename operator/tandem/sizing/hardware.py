"""Which GPUs a pool runs on: from the spec, else from an earlier revision, else from the nodes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tandem.api.base import Json
from tandem.api.keys import CONTAINER, DEVICE_CLASS_PREFIX
from tandem.api.problems import Problem, Refusal
from tandem.api.revision import Layout, Placement
from tandem.api.site import Node
from tandem.api.spec import Spec
from tandem.sizing import gpus
from tandem.sizing.gpus import GPUS, Gpu

DEFAULT_RESOURCE = Placement().gpu_resource
USUAL_PER_NODE = 8
_NVIDIA_CLASS = "gpu.nvidia.com"


@dataclass(frozen=True)
class Hardware:
    gpu_type: str | None
    per_node: int
    resource: str
    present: tuple[int, ...] | None = None
    """GPUs on each node that suits. None without a cluster."""

    @property
    def gpu(self) -> Gpu | None:
        return GPUS.get(self.gpu_type or "")

    def nodes_for(self, layout: Layout) -> int:
        """The fewest equal pods that each fit a node."""
        least = -(-layout.gpus // self.per_node)
        return next(count for count in range(least, layout.gpus + 1) if layout.gpus % count == 0) if least > 1 else 1

    def room_for(self, layout: Layout) -> int | None:
        """How many such replicas the nodes of today could hold, were they empty."""
        if self.present is None:
            return None
        pods = self.nodes_for(layout)
        return sum(count // (layout.gpus // pods) for count in self.present) // pods

    def place(self, layout: Layout) -> Placement:
        return Placement(
            layout=layout,
            nodes=self.nodes_for(layout),
            gpu_type=self.gpu_type,
            gpus_per_node=self.per_node,
            gpu_resource=self.resource,
        )


def gpu_path(spec: Spec, role: str, field: str) -> str:
    """Where the pool's GPU setting was written, or belongs."""
    own = spec.pools[role].gpu.to_json()
    return f"spec.{role}.gpu.{field}" if field in own else f"spec.gpu.{field}"


def resource_of(spec: Spec, role: str) -> str:
    gpu = spec.gpu_of(role)
    if gpu.device_class_name or _brings_claim(spec, role):
        return DEVICE_CLASS_PREFIX + (gpu.device_class_name or _NVIDIA_CLASS)
    return gpu.resource_name or DEFAULT_RESOURCE


def _brings_claim(spec: Spec, role: str) -> bool:
    """Whether the user's templates put a claim in place of the GPU resource, which they remove with `null`."""
    written: list[Json] = []
    for template in (spec.workers.pod_template, spec.pools[role].pod_template):
        match template:
            case {"spec": {"containers": [*containers]}}:
                mains = (one for one in containers if isinstance(one, dict) and one.get("name") == CONTAINER)
                written += (main["resources"] for main in mains if isinstance(main.get("resources"), dict))
    name = spec.gpu_of(role).resource_name or DEFAULT_RESOURCE
    sides = (resources.get(side) for resources in written for side in ("requests", "limits"))
    removes = any(isinstance(side, dict) and side.get(name, "") is None for side in sides)
    return removes and any(resources.get("claims") for resources in written)


def resolve(spec: Spec, role: str, nodes: Sequence[Node] | None, previous: Placement | None) -> Hardware:
    written = spec.gpu_of(role)
    resource = resource_of(spec, role)
    offering = [node for node in nodes or () if node.allocatable.get(resource)]
    if previous and previous.gpu_resource != resource:
        previous = None
    if written.type:
        gpu_type: str | None = _variant(written.type, offering, previous)
    elif previous:
        gpu_type = previous.gpu_type
    else:
        gpu_type = None if nodes is None else _only_type(offering, resource)

    present = tuple(node.allocatable[resource] for node in offering if _suits(gpu_type, node))
    carried = previous.gpus_per_node if previous and previous.gpu_type == gpu_type else None
    usual = GPUS[gpu_type].per_node if gpu_type in GPUS else USUAL_PER_NODE
    per_node = written.per_node or carried or max(present, default=usual)
    return Hardware(gpu_type, per_node, resource, None if nodes is None else present)


def _suits(gpu_type: str | None, node: Node) -> bool:
    label = gpus.node_label(node.labels)
    return not (gpu_type and label) or gpus.suits(gpu_type, label)


def _variant(word: str, nodes: Sequence[Node], previous: Placement | None) -> str:
    """`a100` on a cluster whose A100s all have 40 GB means those."""
    key = gpus.canonical(word)
    if not gpus.is_bare(word):
        return key
    found = {gpus.node_type(node.labels) for node in nodes} or {previous.gpu_type if previous else None}
    variants = [each for each in found if each and gpus.family(each) == key]
    return variants[0] if len(variants) == 1 else key


def _only_type(nodes: Sequence[Node], resource: str) -> str | None:
    """None where the nodes do not say."""
    types = Counter(found for node in nodes if (found := gpus.node_type(node.labels)))
    if not nodes:
        why = f"no node offers {resource} yet, so the type cannot be read; set it, such as h100 or h200"
    elif len(types) > 1:
        why = f"the nodes have several types of GPU; set one of: {', '.join(sorted(types))}"
    else:
        return next(iter(types), None)
    raise Refusal([Problem("spec.gpu.type", why)], "GPUTypeUnknown")
