"""`spec.engine.compileCache`, and what status says of pulls and of a replica's start."""

from pydantic import Field

from tandem.api.base import Stored, Written
from tandem.api.fields import ObjectName


class CompileCache(Written):
    claim_name: ObjectName
    """A PersistentVolumeClaim that every worker's node can mount (ReadWriteMany)."""


class ImagePull(Stored):
    start_time: str
    """When it began."""
    answered: bool = False
    """Some node has begun to pull."""
    end_time: str | None = None
    """When the rollout went on."""
    skipped_nodes: list[str] = Field(default_factory=list)
    """Up to eight nodes that had not finished by then."""


class Startup(Stored):
    pod: str
    """The replica's pod whose engine started last."""
    creation_time: str
    """When the replica was made."""
    scheduling_seconds: int
    """Until it had a node."""
    image_seconds: int
    """Pulling images and mounting volumes."""
    weights_seconds: int
    """Init containers, such as the download."""
    engine_seconds: int
    """From the engine's start until it was ready. This includes reading the weights."""
