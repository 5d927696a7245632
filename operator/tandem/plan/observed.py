"""What a pass needs to know of each child. The cache keeps only this, and equal summaries need no new pass."""

import math
import re
import zlib
from dataclasses import dataclass
from functools import lru_cache
from sys import intern

import orjson
from pydantic import ValidationError

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.revision import Revision
from tandem.api.units import epoch
from tandem.manifests import image_volumes
from tandem.plan.exits import describe_exit

CRASH_LOOP_RESTARTS = 3
_STEADY_RUN = 600.0
"""A container that has run this long is in no crash loop. The kubelet, too, resets its backoff then."""
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_START_FAILURES = ("CreateContainerConfigError", "CreateContainerError", "SandboxUnsupported")
_KUEUE_GATE = "kueue.x-k8s.io/admission"
_MISSING_CLAIM = re.compile(r'persistentvolumeclaim "([^"]+)" not found')


@dataclass(frozen=True, slots=True)
class Diagnosis:
    reason: str
    message: str
    until: float = math.inf
    """When it lapses, if the pod does not change before."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Child:
    kind: str
    name: str
    uid: str = ""
    role: str = ""
    revision: str = ""
    terminating: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Workload(Child):
    """A Deployment or a StatefulSet."""

    replicas: int = 0
    created: float = 0.0
    stamp: str = ""
    settled: bool = True
    """Its controller has seen its latest spec."""
    complete: bool = False
    """It has exactly its replicas, all of the latest template and all ready."""
    failure: str = ""
    """Why pods cannot be created, such as a quota."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod(Child):
    created: float = 0.0
    ip: str = ""
    node: str = ""
    ready: bool = False
    since: float = 0.0
    """When it last became ready, unready or unschedulable."""
    due: float | None = None
    """For a terminating pod, when its grace period ends."""
    downloading: bool = False
    initialized: bool = False
    rack: str = ""
    group: str = ""
    rank: int = 0
    restarts: int = 0
    finished: bool = False
    last_exit: str = ""
    diagnosis: Diagnosis | None = None
    report: str = ""
    """What the pod of a link test or a bucket check found."""

    def diagnosis_at(self, now: float) -> Diagnosis | None:
        return self.diagnosis if self.diagnosis and now < self.diagnosis.until else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Job(Child):
    created: float = 0.0
    succeeded: bool = False
    failed_at: float | None = None
    failure: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredRevision(Child):
    """A ControllerRevision. Kept compressed: a thousand parsed ones would take most of the operator's memory."""

    sequence: int
    packed: bytes

    def open(self) -> Revision:
        return _unpack(self.packed)

    @property
    def readable(self) -> bool:
        """A newer operator may have written what this one cannot open."""
        try:
            self.open()
        except ValidationError:
            return False
        return True

    @property
    def data(self) -> object:
        """As it was stored, whoever wrote it."""
        return orjson.loads(zlib.decompress(self.packed))


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolScale(Child):
    wanted: int | None = None
    granted: int | None = None
    selector: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Service(Child):
    selects: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Route(Child):
    accepted: bool | None = None
    message: str = ""


@lru_cache(maxsize=64)
def _unpack(packed: bytes) -> Revision:
    return Revision.model_validate_json(zlib.decompress(packed))


def _conditions(status: Json) -> dict[str, Json]:
    return {condition["type"]: condition for condition in status.get("conditions") or ()}


def _time(stamp: str | None, otherwise: float = 0.0) -> float:
    return epoch(stamp) if stamp else otherwise


def _last_run(container: Json) -> Json:
    return container.get("state", {}).get("terminated") or container.get("lastState", {}).get("terminated") or {}


def _last_exit(container: Json) -> str:
    ended = _last_run(container)
    if not ended or not (ended.get("exitCode") or container.get("restartCount")):
        return ""
    return describe_exit(container["name"], ended)


def _crash_loop(container: Json, unready_since: float) -> Diagnosis | None:
    """A restart count covers the pod's whole life, so the last run has to be a failed start too."""
    if container.get("restartCount", 0) < CRASH_LOOP_RESTARTS or container.get("ready"):
        return None
    state, ended = container.get("state", {}), _last_run(container)
    if state.get("waiting", {}).get("reason") == "CrashLoopBackOff":
        return Diagnosis("CrashLoopBackOff", _last_exit(container))
    finished = _time(ended.get("finishedAt"), unready_since)
    started = _time(ended.get("startedAt")) or finished  # 1970, for a command that could not be run.
    if not ended or started < unready_since - _STEADY_RUN:
        return None
    # An engine may load for longer than a steady run before it crashes each time.
    patience = max(_STEADY_RUN, 2 * (finished - started))
    until = _time(state.get("running", {}).get("startedAt"), math.inf) + patience
    return Diagnosis("CrashLoopBackOff", _last_exit(container), until)


def _gated(pod: Json) -> Diagnosis | None:
    """The scheduler has not looked at such a pod, so nothing is known about nodes."""
    gates = [gate["name"] for gate in pod.get("schedulingGates") or ()]
    if _KUEUE_GATE in gates:
        return Diagnosis("WaitingForAdmission", "Kueue has not admitted it, as when its queue's quota is used up")
    return Diagnosis("SchedulingGated", f"it is held by the scheduling gate {', '.join(gates)}") if gates else None


def _image_volume(pod: Json, containers: list[Json]) -> Diagnosis | None:
    """The kubelet reports a volume's trouble as that of the container which mounts it."""
    references = [volume["image"].get("reference", "") for volume in pod.get("volumes") or () if "image" in volume]
    for container in containers if references else ():
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") in _PULL_FAILURES:
            named = [each for each in references if f'"{each}"' in waiting.get("message", "")]
            suspects = " or ".join(named or [str(container.get("image")), *references])
            return Diagnosis("ImagePullFailed", f"image {suspects} cannot be pulled")
        if waiting.get("reason") == "CreateContainerError":
            hint = f"To mount {references[0]}, its node needs {image_volumes.RUNTIMES}"
            return Diagnosis("CreateContainerError", f"{waiting.get('message', '').rstrip('. ')}. {hint}")
    return None


def _diagnose(containers: list[Json], scheduling: Json, since: float) -> Diagnosis | None:
    # The condition keeps this reason from the last gate's removal until the scheduler's first try.
    if scheduling.get("status") == "False" and scheduling.get("reason") != "SchedulingGated":
        if claim := _MISSING_CLAIM.search(scheduling.get("message") or ""):
            return Diagnosis("ClaimNotFound", f"there is no PersistentVolumeClaim {claim[1]}")
        return Diagnosis("Unschedulable", scheduling.get("message") or scheduling.get("reason", ""))
    for container in containers:
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") in _PULL_FAILURES:
            return Diagnosis("ImagePullFailed", f"image {container.get('image')} cannot be pulled")
        if waiting.get("reason") in _START_FAILURES:
            return Diagnosis(waiting["reason"], waiting.get("message", ""))
        if found := _crash_loop(container, since):
            return found
    return None


def _report(containers: list[Json]) -> str:
    ended = next((_last_run(container) for container in containers if container["name"] == keys.CONTAINER), {})
    return "" if ended.get("exitCode") else ended.get("message", "")


def _pod(body: Json, common: Json) -> Pod:
    metadata, status = body["metadata"], body.get("status", {})
    labels, conditions = metadata.get("labels", {}), _conditions(status)
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    created = _time(metadata.get("creationTimestamp"))
    latest = conditions.get("Ready") or conditions.get("PodScheduled", {})
    since = _time(latest.get("lastTransitionTime"), created)
    return Pod(
        **common,
        created=created,
        ip=status.get("podIP", ""),
        node=intern(body.get("spec", {}).get("nodeName", "")),
        ready=conditions.get("Ready", {}).get("status") == "True",
        since=since,
        due=epoch(metadata["deletionTimestamp"]) if "deletionTimestamp" in metadata else None,
        downloading=any(each["name"] == keys.DOWNLOAD and "running" in each.get("state", {}) for each in containers),
        initialized=conditions.get("Initialized", {}).get("status") == "True",
        rack=intern(labels.get(keys.RACK_LABEL, "")),
        group=labels.get(keys.REPLICA_LABEL, ""),
        rank=int(metadata["name"].rpartition("-")[2]) if keys.REPLICA_LABEL in labels else 0,
        restarts=sum(container.get("restartCount", 0) for container in status.get("containerStatuses", ())),
        finished=status.get("phase") in ("Succeeded", "Failed"),
        last_exit=next(filter(None, map(_last_exit, containers)), status.get("message", "")),
        diagnosis=_gated(body.get("spec", {}))
        or _image_volume(body.get("spec", {}), containers)
        or _diagnose(containers, conditions.get("PodScheduled", {}), since),
        report=_report(containers) if common["role"] in (keys.LINK_TEST, keys.BUCKET_CHECK) else "",
    )


def _workload(body: Json, common: Json) -> Workload:
    metadata, status = body["metadata"], body.get("status", {})
    replicas = body["spec"].get("replicas", 1)
    settled = status.get("observedGeneration", 0) >= metadata.get("generation", 0)
    return Workload(
        **common,
        replicas=replicas,
        created=_time(metadata.get("creationTimestamp")),
        stamp=metadata.get("annotations", {}).get(keys.STAMP_ANNOTATION, ""),
        settled=settled,
        complete=settled
        and all(status.get(count, 0) == replicas for count in ("replicas", "updatedReplicas", "readyReplicas")),
        failure=_conditions(status).get("ReplicaFailure", {}).get("message", ""),
    )


def _job(body: Json, common: Json) -> Job:
    true = {kind: found for kind, found in _conditions(body.get("status", {})).items() if found["status"] == "True"}
    failed = true.get("Failed", {})
    return Job(
        **common,
        created=_time(body["metadata"].get("creationTimestamp")),
        succeeded="Complete" in true,
        failed_at=_time(failed.get("lastTransitionTime")) if failed else None,
        failure=failed.get("message", ""),
    )


def _route(body: Json, common: Json) -> Route:
    verdicts = [
        found
        for parent in body.get("status", {}).get("parents", ())
        for found in parent.get("conditions", ())
        if found["type"] in ("Accepted", "ResolvedRefs")
    ]
    refused = [found.get("message", "") for found in verdicts if found["status"] == "False"]
    return Route(**common, accepted=not refused if verdicts else None, message="; ".join(refused))


def is_ready(body: Json) -> bool:
    """Of a pod or a node."""
    return any(c["type"] == "Ready" and c["status"] == "True" for c in body.get("status", {}).get("conditions", ()))


def summarise(body: Json) -> Child:
    metadata = body["metadata"]
    labels = metadata.get("labels", {})
    common = {
        "kind": intern(body["kind"]),
        "name": metadata["name"],
        "uid": metadata.get("uid", ""),
        "role": intern(labels.get(keys.ROLE_LABEL, "")),
        "revision": intern(labels.get(keys.REVISION_LABEL, "")),
        "terminating": "deletionTimestamp" in metadata,
    }
    spec, status = body.get("spec", {}), body.get("status", {})
    match body["kind"]:
        case "Pod":
            return _pod(body, common)
        case "Deployment" | "StatefulSet":
            return _workload(body, common)
        case "Job":
            return _job(body, common)
        case "HTTPRoute":
            return _route(body, common)
        case "ControllerRevision":
            packed = zlib.compress(orjson.dumps(body.get("data")), 1)
            return StoredRevision(**common, sequence=body.get("revision", 0), packed=packed)
        case "Service":
            return Service(**common, selects=intern(spec.get("selector", {}).get(keys.ROLE_LABEL, "")))
        case keys.SCALE_KIND:
            granted, selector = status.get("replicas"), status.get("selector", "")
            return PoolScale(**common, wanted=spec.get("replicas"), granted=granted, selector=selector)
    return Child(**common)
