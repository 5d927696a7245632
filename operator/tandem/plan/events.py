"""The Events for a change of status. Only transitions post one, so an idle deployment posts none."""

from collections.abc import Iterator
from typing import NamedTuple

from tandem.api.status import Scale, Status

_SLEEP = {
    "Asleep": ("Asleep", "the workers are stopping, until the next request"),
    "Waking": ("Waking", "the workers are starting"),
}
_ALARMING = {"Stalled": "True", "SLOMet": "False", "KVTransferHealthy": "False", "GatewayRouteReady": "False"}
_ALARMING["AdaptersReady"] = "False"


class Event(NamedTuple):
    type: str
    reason: str
    message: str


def scales(before: Status, after: Status) -> Iterator[tuple[str, Scale]]:
    for role, pool in after.pools.items():
        if pool.last_scale and role in before.pools and pool.last_scale != before.pools[role].last_scale:
            yield role, pool.last_scale


def _rollout(before: Status, after: Status) -> Iterator[Event]:
    old, new = before.rollout, after.rollout
    if (held := after.rollback) and held.request != (before.rollback and before.rollback.request):
        yield Event("Normal", "RollbackStarted", f"holding revision {held.revision} in place of {held.spec_revision}")
    if before.rollback and not after.rollback:
        yield Event("Normal", "RollbackEnded", f"revision {before.rollback.revision} is no longer held")
    if after.update_revision != before.update_revision:
        yield Event("Normal", "RolloutStarted", f"rolling out revision {after.update_revision}")
    if new and new.canary_passed_time and not (old and old.canary_passed_time):
        yield Event("Normal", "CanaryPassed", f"the first pair of revision {new.revision} answered its probe")
    if new and new.hold_passed_time and not (old and old.hold_passed_time):
        finished = new.traffic.new.finished if new.traffic else 0
        yield Event("Normal", "Promoted", f"revision {new.revision} goes on, after {finished:,.0f} live requests")
    if new and new.freeing and new.freeing.before and not (old and old.freeing and old.freeing.before):
        yield Event("Normal", "FreeingGPUs", f"stopping old replicas to make room for revision {new.revision}")
    if before.current_revision and after.current_revision != before.current_revision:
        yield Event(
            "Normal", "RolloutComplete", f"revision {after.current_revision} replaced {before.current_revision}"
        )


def _stopped(status: Status) -> bool:
    return status.sleep is not None or not any(pool.desired_replicas for pool in status.pools.values())


def events(before: Status, after: Status) -> Iterator[Event]:
    yield from _rollout(before, after)
    yield from (Event("Warning", "Caution", warning) for warning in after.warnings if warning not in before.warnings)
    for role, scale in scales(before, after):
        reason = "ScaledUp" if scale.to > scale.previous else "ScaledDown"
        yield Event("Normal", reason, f"{role} from {scale.previous} to {scale.to} ({scale.reason}): {scale.message}")
    if (link := after.link_test) and link.result == "Passed" and link != before.link_test:
        yield Event("Normal", "LinkTestPassed", link.message)
    if after.sleep != before.sleep and after.sleep in _SLEEP:
        yield Event("Normal", *_SLEEP[after.sleep])
    for now in after.conditions:
        was = before.condition(now.type)
        if was and (was.status, was.reason) == (now.status, now.reason):
            continue
        if _ALARMING.get(now.type) == now.status:
            yield Event("Warning", now.reason, now.message)
        elif now.type == "Ready" and now.status == "True":
            yield Event("Normal", "Ready", now.message)
        elif now.type == "Available" and was and (was.status, now.status) == ("True", "False") and not _stopped(after):
            yield Event("Warning", "Unavailable", now.message)
