"""What `autoscaling.schedules` asks of one pass."""

import math
from dataclasses import replace

from tandem.api.status import ScheduledFloor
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
    ordered = own and own.schedule
    found = schedules.floor(pool, snapshot.now, startup, epoch(ordered.start_time) if ordered else -math.inf)
    # A refused edit stops nothing, so a typo during a window leaves that window's floor until its end.
    if ordered and any(map(cron.fault, pool.schedules)) and ordered.min_replicas >= found.replicas:
        kept = pool.schedules[0].model_copy(update={"min_replicas": min(ordered.min_replicas, pool.bounds[1])})
        window = cron.Window(epoch(ordered.start_time), epoch(ordered.end_time), kept)
        if snapshot.now < window.end:
            return replace(found, replicas=kept.min_replicas, window=window, until=min(found.until, window.end))
    return found


def record(found: Floor) -> ScheduledFloor | None:
    if not (window := found.window):
        return None
    return ScheduledFloor(
        min_replicas=found.replicas, start_time=timestamp(window.start), end_time=timestamp(window.end)
    )


def keeps_awake(snapshot: Snapshot) -> bool:
    return any(floor(snapshot, role).window for role in snapshot.spec.pools)


def seconds_to_next_edge(snapshot: Snapshot) -> float:
    return min(floor(snapshot, role).until for role in snapshot.spec.pools) - snapshot.now
