"""Which revisions the live routers may see. They see a revision through a discovery Service of its own.

A new revision goes through these stages, each stored in the status before it is acted on:

    probe not passed    no Service     only the canary's router sees it
    canaryPassedTime    its Service    the live routers build their routes, but the placeholder keeps requests away
    admittedTime        its Service    the placeholder goes with the canary's router, and requests arrive
    failure             decode only    no new request starts, and those in prefill still find a decode worker
"""

from collections.abc import Mapping
from enum import Enum, auto

from tandem.api import keys
from tandem.api.status import PoolStatus, RolloutStatus
from tandem.api.units import timestamp
from tandem.manifests import names, workloads
from tandem.plan.observed import Service
from tandem.plan.snapshot import Attempt, Snapshot

CANARY_FAILED = "CanaryFailed"


class Visibility(Enum):
    HIDDEN = auto()
    SHOWN = auto()
    WITHDRAWN = auto()


def observed(snapshot: Snapshot, revision: str) -> Visibility:
    if not workloads.can_hide(snapshot.revisions[revision]):
        return Visibility.SHOWN
    service = snapshot.named(Service, names.revision_service(snapshot.owner.name, revision))
    if service is None:
        return Visibility.HIDDEN
    return Visibility.WITHDRAWN if service.selects else Visibility.SHOWN


def unseen(snapshot: Snapshot, stable: str | None) -> frozenset[str]:
    """The revisions that carry no load, however many ready replicas they have."""
    return frozenset(
        name for name in snapshot.revisions if name != stable and observed(snapshot, name) is not Visibility.SHOWN
    )


def _still_needed(snapshot: Snapshot, stable: str, record: RolloutStatus, targets: Mapping[str, PoolStatus]) -> bool:
    """A revision that failed after its canary has replaced capacity, and serves until the last good one has it back."""
    if not (record.failure and record.failure.reason != CANARY_FAILED and record.admitted_time):
        return False
    short = any(len(snapshot.members[stable, role].ready) < pool.desired_replicas for role, pool in targets.items())
    return short or not snapshot.routable(stable)


def wanted(
    snapshot: Snapshot,
    revision: str,
    stable: str | None,
    record: RolloutStatus | None,
    targets: Mapping[str, PoolStatus],
) -> Visibility:
    now = observed(snapshot, revision)
    if revision == stable or (stable is None and revision == snapshot.update):
        return Visibility.SHOWN
    if stable and record and record.revision == revision:
        # A revert may find the revision still serving, and takes no capacity away.
        serving = now is Visibility.SHOWN and snapshot.can_serve(revision)
        if not record.failure and (record.canary_passed_time or serving):
            return Visibility.SHOWN
        if now is Visibility.SHOWN and not _still_needed(snapshot, stable, record, targets):
            now = Visibility.WITHDRAWN
    paired = keys.PREFILL in snapshot.revisions[revision].templates
    if now is Visibility.WITHDRAWN and not (paired and snapshot.members[revision, keys.DECODE].replicas):
        return Visibility.HIDDEN
    return now


def has_placeholder(snapshot: Snapshot, revision: str) -> bool:
    """Only a route through prefill takes a router time to build."""
    frozen = snapshot.revisions[revision]
    return workloads.can_hide(frozen) and keys.PREFILL in frozen.templates


def shows_placeholder(snapshot: Snapshot, record: RolloutStatus) -> bool:
    """Never for a revision that was serving when its probe began."""
    began_hidden = record.canary_passed_time or observed(snapshot, record.revision) is not Visibility.SHOWN
    return has_placeholder(snapshot, record.revision) and bool(began_hidden)


def wants_baseline(snapshot: Snapshot, stable: str) -> bool:
    """Whether the probe gets a router to the last good revision alone. The mocker has no answers to compare."""
    return snapshot.revisions[stable].engine != "mocker" and snapshot.can_serve(stable) and not snapshot.rollback


def advance(snapshot: Snapshot, record: RolloutStatus) -> RolloutStatus:
    """Admits a revision that has passed its probe, once every router has built its route there."""
    if record.admitted_time or not record.canary_passed_time:
        return record
    if not has_placeholder(snapshot, record.revision):
        return record.model_copy(update={"admitted_time": record.canary_passed_time})
    if snapshot.routable(record.revision) or snapshot.probes.prepared == Attempt(record.revision, record.attempt):
        return record.model_copy(update={"admitted_time": timestamp(snapshot.now)})
    return record
