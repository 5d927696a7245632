"""Before a model in a bucket gets a revision, a Job finds out whether it can be read, and what it holds."""

import base64
import lzma
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from tandem.api import keys
from tandem.api.base import Json, Stored
from tandem.api.problems import Problem, Refusal
from tandem.manifests import access, buckets
from tandem.plan.conditions import Cause, Reason
from tandem.plan.diagnosis import MAY_PASS, diagnose_pods, with_cause
from tandem.plan.observed import Job, Pod
from tandem.plan.snapshot import Snapshot
from tandem.revision.freeze import carried_commits
from tandem.revision.identity import digest

FAILED = "BucketCheckFailed"
_POD_PATIENCE = 30.0
_MOST_BYTES = 2**22


class Contents(Stored):
    """What the Job reports. It leaves out what a termination message cannot hold."""

    fingerprint: Annotated[str, Field(pattern="^[0-9a-f]{40}$")]
    config: Json | None = None
    files: dict[str, Annotated[int, Field(ge=0, lt=10**15)]] = Field(default_factory=dict)
    """The size of each safetensors file."""


@dataclass(frozen=True)
class Check:
    children: tuple[Json, ...] = ()
    contents: Contents | None = None
    refusal: Refusal | None = None
    pending: Cause | None = None
    """Set for as long as the spec has to wait."""


def read(report: str) -> Contents:
    """Raises ValueError."""
    try:
        text = lzma.LZMADecompressor(memlimit=2**25).decompress(base64.b85decode(report), _MOST_BYTES)
        return Contents.model_validate_json(text)
    except lzma.LZMAError as error:
        raise ValueError(error) from None


def step(snapshot: Snapshot) -> Check:
    if not (snapshot.spec.model.in_bucket and snapshot.needs_revision):
        return Check()
    deployment = snapshot.deployment
    try:
        known = carried_commits(deployment, snapshot.previous_revision).model
        template = buckets.build_check_template(deployment, snapshot.site, known)
    except Refusal as refusal:
        return Check(refusal=refusal)
    # A Job's pod cannot be changed, and its answer is for one spec and one try.
    attempt = digest([template, snapshot.requested, snapshot.owner.annotations.get(keys.RETRY_ANNOTATION)])
    job = buckets.build_check_job(deployment, template, attempt)
    name = job["metadata"]["name"]
    # The pod's identity may be bound to the name of the workers' account, which a first revision has yet to make.
    account = [] if snapshot.update else access.build_rbac(snapshot.owner, ())
    pods = [pod for pod in snapshot.all(Pod, keys.BUCKET_CHECK) if pod.revision == attempt and not pod.terminating]
    if report := next((pod.report for pod in pods if pod.report), ""):
        try:
            return Check((*account, job), contents=read(report))
        except ValueError:
            problem = Problem("", f"Job {name} left a report that cannot be read. Delete the Job")
            return Check((*account, job), refusal=Refusal([problem], FAILED))
    seen, live = snapshot.named(Job, name), [pod for pod in pods if not pod.finished]
    trouble = diagnose_pods(live, (), snapshot.now)
    pending = Cause(Reason.CHECKING_BUCKET, with_cause(f"Job {name} looks at {snapshot.spec.model.name}", trouble))
    if seen and not live and (seen.succeeded or seen.failed_at is not None):
        return Check(tuple(account), pending=pending)  # Its answer has gone with its pod, so it is made anew.
    if said := next((pod.last_exit for pod in live if pod.last_exit), ""):
        cause, reason = f"{said.rpartition('BucketError: ')[2].rstrip('.')}. Job {name} keeps trying", FAILED
    elif trouble and trouble.reason not in MAY_PASS:
        cause, reason = trouble.message, trouble.reason
    elif seen and not pods and snapshot.now > seen.created + _POD_PATIENCE:
        remedy = "`kubectl describe job` says why, such as a quota or a missing ServiceAccount"
        cause, reason = f"Job {name} has no pod. {remedy}", "PodsRejected"
    else:
        return Check((*account, job), pending=pending)
    return Check((*account, job), refusal=Refusal([Problem("", cause)], reason))
