"""What `tandem status -o json` prints. No I/O."""

from collections.abc import Mapping, Sequence

from rich.text import Text

from tandem.api import keys
from tandem.api.base import Json
from tandem.cli.status_view import state
from tandem.controller.stored_status import readable_part
from tandem.plan.observed import Child, Pod

_SHARED = ("observedGeneration", "conditions")


def state_of(body: Json) -> Text:
    """Of either kind."""
    status = body.get("status") or {}
    own = status if body["kind"] == keys.KIND else {key: status[key] for key in _SHARED if key in status}
    return state(body, readable_part(own)[0])


def endpoint(body: Json) -> Json:
    metadata, said = body["metadata"], state_of(body).plain
    names = {"kind": body["kind"], "namespace": metadata["namespace"], "name": metadata["name"]}
    return names | {"ready": said.startswith("Ready"), "state": said, "status": body.get("status") or {}}


def deployment(body: Json) -> Json:
    spec = body["spec"]
    return endpoint(body) | {"model": spec["model"]["name"], "engine": spec.get("engine", {}).get("name", "vllm")}


def details(body: Json, children: Sequence[Child] | None, reading: Mapping[str, float | None], now: float) -> Json:
    """What only the pods tell. `pods` is null where they may not be listed."""
    pools = readable_part(body.get("status") or {})[0].pools
    pods = sorted((each for each in children or () if isinstance(each, Pod)), key=lambda pod: pod.name)
    return {
        "pods": None if children is None else [_pod(pod, now) for pod in pods if not pod.finished],
        "readingWeightsSeconds": {role: reading[pool.startup.pod] for role, pool in pools.items() if pool.startup},
    }


def _pod(pod: Pod, now: float) -> Json:
    found = None if pod.ready else pod.diagnosis_at(now)
    return {
        "name": pod.name,
        "role": pod.role,
        "revision": pod.revision or None,
        "node": pod.node or None,
        "ready": pod.ready,
        "terminating": pod.terminating,
        "problem": {"reason": found.reason, "message": found.message} if found else None,
    }
