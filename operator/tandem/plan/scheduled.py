"""What `autoscaling.schedules` asks of one pass."""

import math
from dataclasses import replace

from tandem.api.schedule import Schedule
from tandem.api.status import PoolStatus, ScheduledFloor
from tandem.api.units import epoch, timestamp
from tandem.autoscaling import cron, schedules
from tandem.autoscaling.schedules import Floor
from tandem.plan.snapshot import Snapshot


def floor(snapshot: Snapshot, role: str) -> Floor:
    pool, status = snapshot.spec.pools.get(role), snapshot.status
    if not (pool and pool.schedules):
        return Floor(pool.bounds[0] if pool else 1)
    own = status.pools.get(role)
    startup = own.startup_seconds if own else None
    if status.sleep:  # Nothing is served until the slowest pool has woken.
        startup = max(filter(None, (each.startup_seconds for each in status.pools.values())), default=None)
    ordered, taken = own and own.schedule, (own and own.scheduled_startup_seconds) or {}

    # The newest replica may have found a warm node, while each morning's must wait for new ones.
    def slowest(schedule: Schedule) -> float | None:
        return max(filter(None, (startup, taken.get(schedule.key))), default=None)

    found = schedules.floor(pool, snapshot.now, slowest, epoch(ordered.start_time) if ordered else -math.inf)
    # A refused edit stops nothing, so a typo during a window leaves that window's floor until its end.
    if ordered and any(map(cron.fault, pool.schedules)) and ordered.min_replicas >= found.replicas:
        count = min(ordered.min_replicas, pool.bounds[1])
        kept = pool.schedules[0].model_copy(update={"min_replicas": count, "time_zone": "UTC"})
        window = cron.Window(epoch(ordered.start_time), epoch(ordered.end_time), kept)
        if snapshot.now < window.end:
            return replace(found, replicas=kept.min_replicas, window=window, until=min(found.until, window.end))
    return found


def record(snapshot: Snapshot, role: str, found: Floor, count: int) -> tuple[ScheduledFloor | None, dict[str, int]]:
    """The floor of a pool that gets `count` replicas, and how long each of its schedules' replicas last took."""
    pool, before = snapshot.spec.pools.get(role), snapshot.status.pools.get(role, PoolStatus())
    written = {each.key for each in pool.schedules} if pool else set()
    taken = {key: seconds for key, seconds in (before.scheduled_startup_seconds or {}).items() if key in written}
    if not ((window := found.window) and count):
        return None, taken
    start, needed = timestamp(window.start), min(count, found.replicas)
    ordered = None
    if before.schedule and (before.schedule.start_time, before.schedule.min_replicas) == (start, found.replicas):
        ordered = before.schedule.order_time
    elif before.desired_replicas < needed and window.start > snapshot.now:
        ordered = timestamp(snapshot.now)
    ready = sorted(
        max(pod.since for pod in replica.pods)
        for (_, of), members in snapshot.members.items()
        if of == role
        for replica in members.ready
    )
    if ordered and len(ready) >= needed:
        if (seconds := round(ready[needed - 1] - epoch(ordered))) > 0:
            taken[window.schedule.key] = seconds
        ordered = None
    times = {"start_time": start, "end_time": timestamp(window.end), "order_time": ordered}
    return ScheduledFloor.model_validate(times | {"min_replicas": found.replicas}), taken


def keeps_awake(snapshot: Snapshot) -> bool:
    return any(floor(snapshot, role).window for role in snapshot.spec.pools)


def seconds_to_next_edge(snapshot: Snapshot) -> float:
    return min(floor(snapshot, role).until for role in snapshot.spec.pools) - snapshot.now
