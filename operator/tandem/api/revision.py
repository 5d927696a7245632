"""A frozen revision: the stored format inside a ControllerRevision. Fields may be added, never changed."""

from typing import Literal

from pydantic import Field

from tandem.api import keys
from tandem.api.base import Json, Stored
from tandem.api.pool import AllToAll
from tandem.api.spec import EngineName

Transport = Literal["RDMA", "EFA", "TCP", "NVLink"]
ImageProbe = Literal["Required", "Tried"]


class Layout(Stored):
    tensor: int = 1
    """GPUs that share each layer."""
    pipeline: int = 1
    """Stages that the layers are split into."""
    data: int = 1
    """Attention ranks inside one replica."""
    expert: int = 1
    """Ways that the experts are split."""

    @property
    def gpus(self) -> int:
        return self.tensor * self.pipeline * self.data


class Placement(Stored):
    """One pool's layout on its GPUs."""

    layout: Layout = Layout()
    nodes: int = 1
    """Pods in one replica, each on its own node."""
    gpu_type: str | None = None
    """A key of the GPU table, or the user's own word for a GPU that is not in it. None for a mocker without one."""
    gpus_per_node: int | None = None
    gpu_resource: str = "nvidia.com/gpu"
    """For GPUs by DRA, `keys.DEVICE_CLASS_PREFIX` and the class."""

    @property
    def device_class(self) -> str | None:
        _, by_dra, name = self.gpu_resource.partition(keys.DEVICE_CLASS_PREFIX)
        return name if by_dra else None

    @property
    def gpus_per_pod(self) -> int:
        return self.layout.gpus // self.nodes


class Fabric(Stored):
    """How KV moves between pods."""

    transport: Transport
    resources: dict[str, int] = Field(default_factory=dict)
    why: str = ""

    @property
    def has_nics(self) -> bool:
        """Whether pods use RDMA or EFA adapters. Beside NVLink they may."""
        return bool(self.resources) if self.transport == "NVLink" else self.transport != "TCP"


class Resolved(Stored):
    """Everything that was looked up or chosen rather than written."""

    model_commit: str | None = None
    draft_commit: str | None = None
    engine_image: str
    router_image: str
    fabric: Fabric | None = None
    """None where nothing crosses between pods."""
    pools: dict[str, Placement]
    all_to_all: dict[str, AllToAll] = Field(default_factory=dict)
    """By role. A pool that is missing leaves it to the engine."""


class Revision(Stored):
    format: Literal[1] = 1
    name: str
    """8 hex digits of the worker-facing fields."""
    engine: EngineName
    served_name: str
    resolved: Resolved
    inputs: dict[str, str] = Field(default_factory=dict)
    """For each resolved value, a digest of the fields that it came from. While that holds, the value carries over."""
    templates: dict[str, Json]
    """Each pool's pod template."""
    download: Json | None = None
    """The cache Job's pod template."""
    service_account: str = ""
    """The user's own account for the workers."""
    gang: str = "None"
    queue_name: str = ""
    priority_class_name: str = ""
    warnings: tuple[str, ...] = ()
    image_probe: ImageProbe | None = None
    """Whether the canary is sent an image, and whether it fails if that does."""
    facts: Json | None = None
    """What sizing knew of the model, so that counts can be estimated for a later `workload` or `slo`."""
    written: Json | None = None
    """The fields that name it, by path, for `tandem history`."""
