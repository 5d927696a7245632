"""The record of a rollout: when it starts, whether it makes progress, its canary, and when it has failed."""

from collections.abc import Mapping

from tandem.api import keys
from tandem.api.digest import digest
from tandem.api.status import Failure, GroupRestarts, RolloutStatus
from tandem.api.units import epoch, seconds, timestamp
from tandem.plan import admission, closing, hold, replica_targets
from tandem.plan.diagnosis import diagnose_component, diagnose_pool, diagnose_revision, diagnose_routing
from tandem.plan.observed import Pod
from tandem.plan.snapshot import Attempt, Snapshot
from tandem.rollout.live.judge import SLOW_ROUNDS
from tandem.rollout.state import RevisionState, RolloutStep

CANARY_FAILED = admission.CANARY_FAILED
_CANARY_FIELDS = ("canary_passed_time", "admitted_time", "canary_warning")
_HOLD_FIELDS = ("start_time", "hold_passed_time", "doubt_time", "resumed_time", "traffic")
_MOST_DEADLINES = 3
_CATCH_UP = 300.0


def last_good(snapshot: Snapshot) -> str | None:
    if snapshot.status.current_revision in snapshot.revisions:
        return snapshot.status.current_revision
    if snapshot.status.update_revision:
        return None
    # No status, as after a restore from backup, where the pods may all be starting again. The oldest revision that has
    # workloads is the one to fall back on; if that is the update revision, it has nothing to prove only while asleep.
    for name, revision in snapshot.revisions.items():
        if all(snapshot.members[name, role].workloads for role in revision.templates) and name != snapshot.update:
            return name
    return snapshot.update if snapshot.service_target == keys.ACTIVATOR else None


def _slo_digest(snapshot: Snapshot) -> str:
    return digest([snapshot.spec.slo.ttft, snapshot.spec.slo.itl])[:8]


def resume(snapshot: Snapshot, update: str) -> RolloutStatus:
    """The stored rollout, or a new one if the revision changed, or something that may let a failed one succeed."""
    spec, stored = snapshot.spec, snapshot.status.rollout
    retry = snapshot.owner.annotations.get(keys.RETRY_ANNOTATION)
    attempt = digest([spec.rollout.model_dump(exclude_defaults=True), spec.gpu.budget, retry])[:8]
    if snapshot.rollback:
        attempt = digest([attempt, str(snapshot.rollback)])[:8]
    if stored and stored.revision == update and stored.attempt.startswith(attempt):
        if stored.failed_slo in (None, _slo_digest(snapshot)):
            return stored
        attempt += digest(stored.attempt)[:4]
    sizes = {
        name: {role: snapshot.members[name, role].asked for role in revision.templates}
        for name, revision in snapshot.revisions.items()
    }
    if (stable := snapshot.status.current_revision) in sizes and not any(sizes[stable].values()):
        sizes[stable] = {role: replica_targets.last_count(pool) for role, pool in snapshot.status.pools.items()}
    baseline = {name: (stored.baseline if stored else {}).get(name, sizes[name]) for name in sizes if name != update}
    failed = (stored.revision if stored.failure else stored.rolling_back) if stored else None
    fresh = RolloutStatus(
        revision=update,
        attempt=attempt,
        start_time=timestamp(snapshot.now),
        baseline=baseline,
        rolling_back=None if failed == update else failed,
    )
    if stored and stored.revision == update and not stored.failure:
        return fresh.model_copy(update={field: getattr(stored, field) for field in (*_CANARY_FIELDS, *_HOLD_FIELDS)})
    return fresh


def check_rollback(snapshot: Snapshot, rollout: RolloutStatus, stable: str | None) -> RolloutStatus:
    """Ends the wait for an earlier rollback once that is done, or if the last good revision does not come back."""
    failed = rollout.rolling_back
    if failed is None:
        return rollout
    serves = failed in snapshot.revisions and failed not in admission.unseen(snapshot, stable)
    restoring = stable is not None and stable != rollout.revision and snapshot.can_serve(stable)
    began = epoch(rollout.start_time) if rollout.start_time else 0.0
    late = snapshot.now - began >= seconds(snapshot.spec.rollout.progress_deadline)
    if serves and snapshot.can_serve(failed) and restoring and not late:
        return rollout
    return rollout.model_copy(update={"rolling_back": None, "kept": {}, "freeing": None, "progress_time": None})


def check_new_revision(
    snapshot: Snapshot, rollout: RolloutStatus, group_restarts: Mapping[str, GroupRestarts]
) -> RolloutStatus:
    """Takes in the canary's verdict, and fails a revision that cannot start."""
    result = snapshot.probes.canaries.get(Attempt(rollout.revision, rollout.attempt))
    if result and result.failure:
        return fail(rollout, Failure(reason=CANARY_FAILED, message=result.failure.message))
    if result and rollout.canary_passed_time is None:
        passed = {"canary_passed_time": timestamp(snapshot.now), "canary_warning": result.warning}
        rollout = rollout.model_copy(update=passed)
    for role in snapshot.revisions[rollout.revision].templates:
        found = diagnose_pool(snapshot, rollout.revision, role, group_restarts)
        # Beside ready replicas, one that crashes points at its node. The deadline deals with that.
        if found and found.reason == "CrashLoopBackOff" and not snapshot.members[rollout.revision, role].ready:
            return fail(rollout, found)
    return admission.advance(snapshot, rollout)


def check_live_traffic(snapshot: Snapshot, rollout: RolloutStatus, stable: str | None) -> RolloutStatus:
    rollout = rollout if rollout.failure else hold.advance(snapshot, rollout, stable)
    if (failure := rollout.failure) is None:
        return rollout
    if rollout.traffic and max(rollout.traffic.ttft.score, rollout.traffic.itl.score) >= SLOW_ROUNDS:
        rollout = rollout.model_copy(update={"failed_slo": _slo_digest(snapshot)})
    return fail(rollout, failure)


def fail(rollout: RolloutStatus, failure: Failure) -> RolloutStatus:
    return rollout.model_copy(update={"failure": failure, "kept": {}, "freeing": None, "progress_time": None})


def _pods(snapshot: Snapshot, revision: str) -> list[Pod]:
    return [pod for role in snapshot.revisions[revision].templates for pod in snapshot.members[revision, role].pods]


def track_progress(
    snapshot: Snapshot, rollout: RolloutStatus, states: Mapping[str, RevisionState], goal: str
) -> RolloutStatus:
    """Progress is a new pod scheduled, downloaded or ready, or an old one gone. Flapping sets no new best."""
    steps = sum(pool.scheduled + pool.ready for pool in states[goal].pools.values())
    steps -= sum(p.active + p.leaving for name, state in states.items() if name != goal for p in state.pools.values())
    steps += sum(pod.initialized for pod in _pods(snapshot, goal))
    if rollout.progress_time and steps <= rollout.progress:
        return rollout
    return rollout.model_copy(update={"progress": steps, "progress_time": timestamp(snapshot.now)})


def check_deadline(
    snapshot: Snapshot,
    rollout: RolloutStatus,
    states: Mapping[str, RevisionState],
    step: RolloutStep,
    group_restarts: Mapping[str, GroupRestarts],
) -> Failure | None:
    waits = (step.blocked and step.blocked.reason == "NoSpareCapacity") or any(
        pool.draining for name, state in states.items() if name != rollout.revision for pool in state.pools.values()
    )
    held = hold.began(rollout) is not None and not rollout.hold_passed_time
    waits = waits or (held and states[rollout.revision].serving)
    if waits or rollout.progress_time is None or any(pod.downloading for pod in _pods(snapshot, rollout.revision)):
        return None
    deadline = snapshot.spec.rollout.progress_deadline
    allowed = seconds(deadline)
    last = max(epoch(rollout.hold_passed_time or rollout.progress_time), epoch(rollout.progress_time))
    last = max(last, hold.paused_until(rollout), *(closing.ends(snapshot, name) for name in snapshot.revisions))
    if held:  # A first pair that goes down during a long hold has a whole deadline in which to return.
        pods = _pods(snapshot, rollout.revision)
        last = max(
            last, min((pod.since for pod in pods if not pod.ready), default=max((p.since for p in pods), default=0))
        )
    # A pod that replaces a preempted one has to load from the start, but an endless row of them is no progress.
    newest = max(
        (pod.created for pod in _pods(snapshot, rollout.revision) if pod.node and not pod.diagnosis), default=0
    )
    last = min(max(last, newest), last + (_MOST_DEADLINES - 1) * allowed)
    # After an outage, the operator first has to catch up with what the pods did meanwhile.
    if snapshot.now - last < allowed or snapshot.now - snapshot.probes.since < min(allowed, _CATCH_UP):
        return None
    cause = (
        step.blocked
        or diagnose_revision(snapshot, rollout.revision, group_restarts)
        or diagnose_component(snapshot, keys.ROUTER)
        or diagnose_component(snapshot, keys.CANARY)
        or diagnose_routing(snapshot, rollout.revision)
    )
    why = cause.message if cause else "the new pods did not become ready and routable. See their logs, or allow longer"
    return Failure(reason="ProgressDeadlineExceeded", message=f"no progress for {deadline}: {why}")
