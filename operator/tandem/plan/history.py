"""One record for each stored revision, oldest first, and which revisions stay stored.

A revision moves to the end when the spec returns to it. A rollback moves none, so a second one goes further back.
"""

from tandem.api.history import COMPLETED, FAILED, IN_PROGRESS, MANUAL, ROLLED_BACK, SUPERSEDED, RevisionRecord
from tandem.api.status import Failure, RolloutStatus
from tandem.api.units import timestamp
from tandem.plan.decisions import Decisions
from tandem.plan.snapshot import Snapshot

RECENT = 10
"""Revisions kept beside those in use."""
GOOD = 3
"""Completed ones kept however old, so that a row of failed edits leaves something to go back to."""
_MAX_MESSAGE = 300


def _with(record: RevisionRecord, outcome: str, why: Failure | None, now: float | None) -> RevisionRecord:
    if (record.outcome, record.reason) == (outcome, why and why.reason):
        return record
    said = {"reason": why and why.reason, "message": why and why.message[:_MAX_MESSAGE]}
    return record.model_copy(update={"outcome": outcome, "time": now and timestamp(now), **said})


def _latest(
    record: RevisionRecord, stable: str | None, rollout: RolloutStatus | None, undone: bool, now: float | None
) -> RevisionRecord:
    if rollout and rollout.revision == record.revision and rollout.failure:
        return _with(record, ROLLED_BACK if undone else FAILED, rollout.failure, now)
    return _with(record, COMPLETED if record.revision == stable else IN_PROGRESS, None, now)


def records(snapshot: Snapshot) -> dict[str, RevisionRecord]:
    """As of the last pass. Of revisions without a record, as from release 0.1.0, the status knows the last two."""
    status, undone = snapshot.status, snapshot.spec.rollout.auto_rollback
    current, update = status.current_revision, status.update_revision
    names = sorted(snapshot.stored_revisions, key=lambda name: (name == update, name == current))
    found = {record.revision: record for record in status.history if record.revision in names}
    for name in names:
        if name not in found:
            found[name] = RevisionRecord(revision=name)
            if name in (current, update):
                found[name] = _latest(found[name], current, status.rollout, undone, None)
    return found


def advance(snapshot: Snapshot, decisions: Decisions) -> list[RevisionRecord]:
    known, now, stable = records(snapshot), snapshot.now, decisions.stable
    update, before = snapshot.update, snapshot.status.update_revision
    if update is None:
        return list(known.values())
    if before != update and (left := known.get(before or "")):
        if snapshot.rollback and left.outcome in (IN_PROGRESS, COMPLETED):
            why = Failure(reason=MANUAL, message=f"by `tandem rollback`, to {update}")
            known[left.revision] = _with(left, ROLLED_BACK, why, now)
        elif left.outcome == IN_PROGRESS:
            known[left.revision] = _with(left, SUPERSEDED, None, now)
    if before != update and not snapshot.rollback and update != snapshot.status.current_revision:
        known[update] = known.pop(update).model_copy(update={"previous": before})
    latest = _latest(known[update], stable, decisions.rollout, snapshot.spec.rollout.auto_rollback, now)
    if latest.outcome != IN_PROGRESS or not snapshot.rollback:  # A rollback that is cut short leaves its target good.
        known[update] = latest
    counts = {role: pool.desired_replicas for role, pool in decisions.pools.items()}
    if update == stable and counts and all(counts.values()) and not snapshot.spec.paused:
        known[update] = known[update].model_copy(update={"replicas": counts})
    return list(known.values())


def spare(snapshot: Snapshot) -> list[str]:
    """The revisions to keep beside those in use. Under a rollback, the spec's own is one of them."""
    names = [name for name in snapshot.stored_revisions if name not in snapshot.revisions]
    if len(names) <= RECENT:
        return names
    known = [record for record in records(snapshot).values() if record.revision in names]
    good = [record for record in known if record.outcome == COMPLETED]
    kept = {snapshot.requested, *(record.revision for record in (*known[-RECENT:], *good[-GOOD:]))}
    return [name for name in names if name in kept]
