"""What the administrator configured, and what the cluster's nodes offer."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tandem import __version__
from tandem.api.base import Json
from tandem.api.units import amount

DYNAMO_VERSION = "1.6.1"
PUBLIC_HUB = "https://huggingface.co"
IMAGE_USER = 1000
"""Dynamo's images give their user by name, which the kubelet cannot check against `runAsNonRoot`."""
DEAD_NODE_TAINTS = ("node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready")
_DYNAMO = "nvcr.io/nvidia/ai-dynamo"
DEFAULT_IMAGES = {
    "vllm": f"{_DYNAMO}/vllm-runtime:{DYNAMO_VERSION}",
    "sglang": f"{_DYNAMO}/sglang-runtime:{DYNAMO_VERSION}",
    "trtllm": f"{_DYNAMO}/tensorrtllm-runtime:{DYNAMO_VERSION}",
    "mocker": f"{_DYNAMO}/dynamo-frontend:{DYNAMO_VERSION}",
    "router": f"{_DYNAMO}/dynamo-frontend:{DYNAMO_VERSION}",
    "proxy": "docker.io/library/nginx:1.30",
    "activator": f"tandem:{__version__}",
}


@dataclass(frozen=True)
class Site:
    images: Mapping[str, str] = field(default_factory=lambda: DEFAULT_IMAGES)
    hub_endpoint: str = PUBLIC_HUB
    hub_proxy: str = ""
    hub_ca: str = ""
    """Extra certificates to trust for the hub, as PEM."""
    operator_namespace: str = "tandem-system"
    assigned_user_ids: bool = False
    """The cluster gives each namespace its own user and group ids, and refuses others, as OpenShift does."""

    def engine_image(self, engine: str, *, efa: bool) -> str:
        """Only NVIDIA's `-efa` builds hold AWS's libraries. The administrator's own image is used as it is."""
        image = self.images[engine]
        return f"{image}-efa" if efa and image == DEFAULT_IMAGES[engine] else image


@dataclass(frozen=True)
class Node:
    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    allocatable: Mapping[str, int] = field(default_factory=dict)
    """Extended resources only: GPUs and NICs. Devices by DRA count under their classes."""
    taints: tuple[Json, ...] = ()
    compute: Mapping[str, float] = field(default_factory=dict)
    """Allocatable `cpu` and `memory`."""

    @property
    def dead(self) -> bool:
        """Kubernetes evicts its pods. It does not while most nodes look dead, as when the control plane is cut off."""
        return any(taint["key"] in DEAD_NODE_TAINTS and taint["effect"] == "NoExecute" for taint in self.taints)

    @classmethod
    def of(cls, body: Json) -> "Node":
        offered = body.get("status", {}).get("allocatable", {})
        return cls(
            name=body["metadata"]["name"],
            labels=body["metadata"].get("labels", {}),
            allocatable={name: int(amount(quantity)) for name, quantity in offered.items() if "/" in name},
            taints=tuple(body.get("spec", {}).get("taints", ())),
            compute={name: amount(offered[name]) for name in ("cpu", "memory") if name in offered},
        )
