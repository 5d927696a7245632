"""A new revision on live traffic: how long its first pair is held, when a later wave waits, and when it has failed."""

from tandem.api import keys
from tandem.api.spec import Spec
from tandem.api.status import Failure, RolloutStatus
from tandem.api.traffic import LiveTraffic
from tandem.api.units import epoch, seconds, timestamp
from tandem.plan.admission import CANARY_FAILED
from tandem.plan.conditions import Cause, Reason
from tandem.plan.snapshot import Attempt, Snapshot
from tandem.rollout.live.judge import ENOUGH, Finding, judge

REGRESSED = "Regressed"
"""A failure in a later wave. The revision still answers most requests, so it serves until the old one is back."""
SHORTEST = 12.0
"""Time for two rounds of latency."""
LONGEST = 600.0
"""Thin traffic, or a doubt that is never settled, holds a rollout for no longer than this."""
_STORE_EVERY = 10.0
_UNWATCHED = 60.0


def is_judged(snapshot: Snapshot, record: RolloutStatus, stable: str | None) -> bool:
    """Revisions that serve different names do not share their traffic, so there is nothing to compare."""
    if record.failure or stable is None or stable == record.revision or snapshot.rollback:
        return False
    return snapshot.revisions[stable].served_name == snapshot.revisions[record.revision].served_name


def began(record: RolloutStatus) -> float | None:
    """When the first pair began to take live traffic."""
    return epoch(record.admitted_time) if record.admitted_time else None


def promotion(record: RolloutStatus) -> str:
    """The annotation's value that promotes this try at this revision, and no later one."""
    return f"{record.revision}@{record.start_time}"


def _promoted(snapshot: Snapshot, record: RolloutStatus) -> bool:
    return snapshot.owner.annotations.get(keys.PROMOTE_ANNOTATION) in (record.revision, promotion(record))


def _resumed(record: RolloutStatus) -> float:
    return epoch(record.resumed_time) if record.resumed_time else 0.0


def paused_until(record: RolloutStatus) -> float:
    """When a doubt stops holding the rollout back."""
    return max(epoch(record.doubt_time), _resumed(record)) + LONGEST if record.doubt_time else 0.0


def may_advance(record: RolloutStatus, now: float) -> bool:
    return record.hold_passed_time is not None and now >= paused_until(record)


def _checked(traffic: LiveTraffic) -> float:
    return traffic.new.finished - traffic.new.unchecked


def has_enough(traffic: LiveTraffic) -> bool:
    return _checked(traffic) >= ENOUGH and traffic.time - traffic.first_reply >= SHORTEST


def may_grow(record: RolloutStatus, spec: Spec) -> bool:
    """The autoscaler's new replicas may be of this revision, as nothing but `canary.duration` is left to wait for."""
    enough = record.traffic is None or has_enough(record.traffic)
    waits = spec.rollout.canary.manual or record.doubt_time or not enough
    return record.hold_passed_time is not None or (began(record) is not None and not waits)


def _never_answers(traffic: LiveTraffic) -> Finding | None:
    if traffic.due < ENOUGH or traffic.new.finished or traffic.ttft.new or not traffic.old.finished:
        return None
    message = f"it answered none of about {traffic.due:,.0f} live requests in {LONGEST / 60:.0f} minutes"
    return Finding(True, f"{message}, while the old revision finished {traffic.old.finished:,.0f}")


def _to_store(stored: LiveTraffic | None, seen: LiveTraffic) -> LiveTraffic | None:
    """Every reading would be a write, so the status follows at a distance, and not at all while nothing happens."""
    known = stored or LiveTraffic(earlier=seen.earlier, cache_miss=seen.cache_miss, usual_itl=seen.usual_itl)
    same = seen.model_copy(update={"time": known.time, "quiet": known.quiet}) == known
    return stored if same or seen.time - known.time < _STORE_EVERY else seen


def advance(snapshot: Snapshot, record: RolloutStatus, stable: str | None) -> RolloutStatus:
    """Takes in what live traffic has shown. A failure is only noted: the caller acts on it."""
    now, since, judged = snapshot.now, began(record), is_judged(snapshot, record, stable)
    seen = snapshot.probes.traffic.get(Attempt(record.revision, record.attempt)) if judged else None
    if seen:
        record = record.model_copy(update={"traffic": _to_store(record.traffic, seen)})
    if since is None:
        return record
    if snapshot.rollback:
        return record.model_copy(
            update={"hold_passed_time": record.hold_passed_time or timestamp(now), "doubt_time": None}
        )
    since_watched = max(since, _resumed(record))
    if judged and seen is None:
        # Time in which nobody looked must not run the hold or a doubt out.
        unwatched = now - max(since_watched, record.traffic.time if record.traffic else 0) > _UNWATCHED
        return record.model_copy(update={"resumed_time": timestamp(now)}) if unwatched else record

    overdue = now - since_watched >= LONGEST
    finding = seen and ((overdue and _never_answers(seen)) or judge(seen, snapshot.spec))
    if finding and finding.proven:
        reason = REGRESSED if record.hold_passed_time and not finding.severe else CANARY_FAILED
        return record.model_copy(update={"traffic": seen, "failure": Failure(reason=reason, message=finding.message)})
    if finding and not record.doubt_time:
        record = record.model_copy(update={"traffic": seen, "doubt_time": timestamp(now)})
    elif record.doubt_time and not finding:
        record = record.model_copy(update={"traffic": seen, "doubt_time": None, "progress_time": None})
    if record.hold_passed_time or now < paused_until(record) or not snapshot.can_serve(record.revision):
        return record

    canary = snapshot.spec.rollout.canary
    enough = seen is None or seen.quiet or overdue or has_enough(seen)
    if _promoted(snapshot, record) or (enough and not canary.manual and now - since >= seconds(canary.duration)):
        return record.model_copy(update={"traffic": record.traffic and seen, "hold_passed_time": timestamp(now)})
    return record


def doubt(snapshot: Snapshot, record: RolloutStatus) -> str | None:
    finding = judge(record.traffic, snapshot.spec) if record.doubt_time and record.traffic else None
    return finding.message if finding else None


def explain(snapshot: Snapshot, record: RolloutStatus) -> Cause | None:
    """What the rollout waits for, if it is held."""
    since, canary = began(record), snapshot.spec.rollout.canary
    if since is None or record.failure or may_advance(record, snapshot.now):
        return None
    if snapshot.now < paused_until(record):
        reason = Reason.ROLLING_OUT if record.hold_passed_time else Reason.CANARY
        why = doubt(snapshot, record) or "it may be worse than the old one"
        return Cause(reason, f"holding revision {record.revision} until live traffic settles a doubt: {why}")
    holding, ends = f"holding the first pair of revision {record.revision}", since + seconds(canary.duration)
    if canary.manual:
        command = f"tandem promote {snapshot.owner.name} -n {snapshot.owner.namespace}"
        return Cause(Reason.AWAITING_PROMOTION, f"{holding} until you run `{command}`")
    if snapshot.now < ends:
        return Cause(Reason.CANARY, f"{holding} until {timestamp(ends)}")
    finished = min(ENOUGH, _checked(record.traffic) if record.traffic else 0)
    return Cause(Reason.CANARY, f"{holding} until it has finished {ENOUGH} live requests: {finished:.0f} so far")
