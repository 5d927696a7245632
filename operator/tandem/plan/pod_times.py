"""What a pod's status tells of its image pulls, and of where its start went."""

from typing import NamedTuple

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.units import epoch

_BEFORE_PULL = ("", "ContainerCreating", "PodInitializing", "ContainerStatusUnknown")
_PULL_ERRORS = (
    *("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"),
    *("ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed"),
)


class Pull(NamedTuple):
    done: bool
    error: str = ""


class Milestones(NamedTuple):
    scheduled: float
    engine_started: float
    init_seconds: float


def pull(status: Json) -> Pull | None:
    """None until the kubelet has reported. Whatever else becomes of a container, its image came first."""
    if not (containers := status.get("containerStatuses")):
        return None
    done = True
    for container in containers:
        state = container.get("state", {})
        said = state.get("waiting") or state.get("terminated") or {}
        if (reason := said.get("reason", "")) in _PULL_ERRORS:
            return Pull(False, f"image {container.get('image')} cannot be pulled: {said.get('message', reason)[:500]}")
        done = done and ("running" in state or reason not in _BEFORE_PULL)
    return Pull(done)


def milestones(status: Json, created: float) -> Milestones | None:
    """None unless the engine is in its first run."""
    main: Json = next((one for one in status.get("containerStatuses", ()) if one["name"] == keys.CONTAINER), {})
    if main.get("restartCount") or not (started := main.get("state", {}).get("running", {}).get("startedAt")):
        return None
    bound = (one.get("lastTransitionTime") for one in status.get("conditions", ()) if one["type"] == "PodScheduled")
    scheduled, init_seconds = next(map(epoch, filter(None, bound)), created), 0.0
    for container in status.get("initContainerStatuses", ()):
        last = container.get("state", {}).get("terminated", {})
        if last.get("startedAt") and last.get("finishedAt"):
            # A download that was interrupted began in an earlier run.
            first = container.get("lastState", {}).get("terminated", {}).get("startedAt") or last["startedAt"]
            init_seconds += epoch(last["finishedAt"]) - max(epoch(first), scheduled)
    return Milestones(scheduled, epoch(started), init_seconds)
