"""Whether the annotation that `tandem rollback` set still holds."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from tandem.api import keys
from tandem.api.history import RollbackRequest
from tandem.api.status import Status
from tandem.plan.observed import StoredRevision

_REMEDY = "Run `tandem rollback`, with --cancel to remove it"


class Verdict(NamedTuple):
    holds: RollbackRequest | None = None
    ended: str | None = None
    """The request, once it is over. It is stored, so that a later return to the same spec does not revive it."""
    warning: str | None = None


def judge(
    value: str, status: Status, requested: str, stored: Mapping[str, StoredRevision], running: Collection[str]
) -> Verdict:
    """`requested` is the spec's revision, and `running` are those that have workloads."""
    request = RollbackRequest.parse(value)
    if request is None:
        return Verdict(warning=f"The annotation {keys.ROLLBACK_ANNOTATION} cannot be read, and is ignored. {_REMEDY}")
    target, rollout = request.revision, status.rollout
    held = status.rollback if status.rollback and status.rollback.request == value else None
    if requested == target:
        # Git has caught up. The gates stay off until the rollback is through.
        over = not (held and rollout and rollout.revision == target and not rollout.failure)
    elif held:
        over = requested != held.spec_revision and requested in stored  # An edit that is refused changes nothing.
    else:
        restored = status.update_revision is None
        over = requested != request.spec_revision or (restored and requested in running and target not in running)
    if over or value == status.ended_rollback:
        return Verdict(ended=value)
    if target not in stored or not stored[target].readable:
        why = "cannot be read by this operator" if target in stored else "is not stored"
        return Verdict(warning=f"The rollback to revision {target} is ignored, as that revision {why}. {_REMEDY}")
    return Verdict(request)
