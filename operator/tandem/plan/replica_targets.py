"""How many replicas each pool should have: from the spec, the autoscaler or an external one, within the budget."""

from collections.abc import Mapping
from math import ceil
from statistics import median

from tandem.api.pool import Pool
from tandem.api.status import Learned, PoolStatus, Scale
from tandem.api.units import epoch, timestamp
from tandem.autoscaling import schedules
from tandem.autoscaling.gpu_budget import fit, is_recent
from tandem.manifests import names
from tandem.plan import expected, scheduled, startup
from tandem.plan.conditions import Cause
from tandem.plan.observed import PoolScale
from tandem.plan.snapshot import Snapshot

_FIXED = Cause("SpecChanged", "the spec sets this count")


def last_count(pool: PoolStatus) -> int:
    """Its count, or the one that it had before it was suspended."""
    suspended = pool.last_scale is not None and pool.last_scale.reason == "Suspended"
    return pool.last_scale.previous if pool.last_scale and suspended else pool.desired_replicas


def _current_count(snapshot: Snapshot, role: str, gpus: int) -> int:
    """The count in force, in replicas of `gpus` each. With no status, as after a restore, it is the children's."""
    pool = snapshot.status.pools.get(role)
    if pool is None:
        return max((members.asked for (_, of), members in snapshot.members.items() if of == role), default=0)
    return ceil(last_count(pool) * (pool.gpus_per_replica or gpus) / gpus)


def _first_count(snapshot: Snapshot, goal: str, role: str) -> int | None:
    """What `spec.workload` needs, for a pool that has never had a replica. One that wakes is not new."""
    before = snapshot.status.pools.get(role)
    if snapshot.status.sleep or (before and before.last_scale):
        return None
    fleet = expected.fleet_for(snapshot.spec, snapshot.revisions[goal])
    return fleet.replicas.get(role) if fleet else None


def _requested_count(snapshot: Snapshot, goal: str, role: str, pool: Pool, gpus: int) -> tuple[int, Cause]:
    least, most = pool.bounds
    before, current = snapshot.status.pools.get(role), _current_count(snapshot, role, gpus)
    count, cause = current, Cause("Bounds", f"kept between {least} and {most} replicas")
    if pool.autoscaling is None:
        return least, _FIXED
    if not current and (first := _first_count(snapshot, goal, role)):
        count, cause, before = first, Cause("Workload", f"spec.workload needs about {first} replicas"), None
    if pool.autoscaling.mode == "External":
        scale = snapshot.named(PoolScale, names.pool_scale(snapshot.owner.name, role))
        if scale and scale.wanted is not None:
            count, cause = scale.wanted, Cause("External", f"InferencePoolScale {scale.name} asks for {scale.wanted}")
    elif before and before.gpus_per_replica != gpus:
        cause = Cause("LayoutChanged", f"the same GPUs in replicas of {gpus}")
    elif recommended := snapshot.probes.recommendations.get(role):
        count, cause = recommended.replicas, Cause(recommended.reason, recommended.message)
    elif before:
        count = before.wanted_replicas or current
    return min(most, max(least, count)), cause


def _startup_seconds(snapshot: Snapshot, goal: str, role: str, known: int | None) -> int | None:
    """Measured on the newest replicas, soon after they became ready: a later flap would stretch the figure."""
    times = [
        (max(pod.since for pod in replica.pods), min(pod.created for pod in replica.pods))
        for replica in snapshot.members[goal, role].ready
        if not any(pod.restarts for pod in replica.pods)
    ]
    youngest = max((created for _, created in times), default=0.0)
    taken = [ready - created for ready, created in times if created == youngest]
    if not taken or (known is not None and median(taken) > 4 * max(known, 150)):
        return known
    return max(1, round(median(taken)))


def _learned(snapshot: Snapshot, role: str, gpus: int) -> Learned | None:
    """It is about replicas of one size. Until a new operator has a recommendation, the stored one stands."""
    before = snapshot.status.pools.get(role)
    if before is None or before.gpus_per_replica != gpus:
        return None
    return snapshot.probes.recommendations.get(role, before).learned


def _resized_lately(snapshot: Snapshot, gpus: Mapping[str, int]) -> dict[str, int]:
    return {
        role: pool.desired_replicas
        for role, pool in snapshot.status.pools.items()
        if pool.gpus_per_replica == gpus.get(role)
        and pool.last_scale
        and is_recent(snapshot.now - epoch(pool.last_scale.time), pool.startup_seconds)
    }


def decide_targets(
    snapshot: Snapshot, goal: str, *, held: Mapping[str, int] | None, stopped: Cause | None
) -> dict[str, PoolStatus]:
    """Each pool's status. `held` replaces fixed counts that the spec wrote for some other layout than the goal's."""
    placements = snapshot.revisions[goal].resolved.pools
    gpus = {role: placement.layout.gpus for role, placement in placements.items()}
    wanted, causes, floors = {}, {}, {}
    least = {role: scheduled.floor(snapshot, role) for role in placements}
    for role in placements:
        pool, current = snapshot.spec.pools.get(role), _current_count(snapshot, role, gpus[role])
        if stopped:
            wanted[role], causes[role] = 0, stopped
        elif pool is None or (held is not None and pool.autoscaling is None):
            wanted[role] = (held or {}).get(role) or current or 1
            causes[role] = Cause("Held", f"revision {goal} keeps its size while the spec is not rolled out")
        else:
            wanted[role], causes[role] = _requested_count(snapshot, goal, role, pool, gpus[role])
            if current == 0 and snapshot.status.sleep:
                causes[role] = Cause("Woken", "the deployment is waking")
            if least[role].window and wanted[role] <= least[role].replicas:
                wanted[role], causes[role] = least[role].replicas, Cause(schedules.REASON, least[role].message)
        floors[role] = least[role].replicas

    budget = snapshot.spec.gpu.budget
    if budget is not None and budget < sum(gpus.values()):  # Refused, and like any refused edit it stops nothing.
        given = {role: min(count, max(1, _current_count(snapshot, role, gpus[role]))) for role, count in wanted.items()}
    else:
        given = fit(wanted, floors, gpus, budget, _resized_lately(snapshot, gpus))
    result = {}
    for role, placement in placements.items():
        before = snapshot.status.pools.get(role)
        last, (reason, message) = before.last_scale if before else None, causes[role]
        if given[role] < wanted[role]:
            reason, message = "BudgetLimited", f"wants {wanted[role]} ({message}), but spec.gpu.budget is {budget} GPUs"
        if before and before.desired_replicas != given[role]:
            change = {"time": timestamp(snapshot.now), "from": before.desired_replicas, "to": given[role]}
            last = Scale.model_validate(change | {"reason": reason, "message": message})
        pool = snapshot.spec.pools.get(role)
        builtin = pool and pool.autoscaling and pool.autoscaling.mode == "Builtin"
        schedule, taken = scheduled.record(snapshot, role, least[role], given[role])
        result[role] = PoolStatus(
            desired_replicas=given[role],
            ready_replicas=snapshot.ready_replicas(role),
            updated_replicas=len(members.active)
            if (members := snapshot.members.get((snapshot.update or goal, role)))
            else 0,
            gpus_per_replica=gpus[role],
            nodes_per_replica=placement.nodes,
            parallelism=placement.layout,
            last_scale=last,
            wanted_replicas=wanted[role] if given[role] < wanted[role] else None,
            startup_seconds=_startup_seconds(snapshot, goal, role, before.startup_seconds if before else None),
            startup=startup.measure(snapshot.members[goal, role], before.startup if before else None),
            utilization_source=snapshot.probes.utilization_sources.get(
                role, before.utilization_source if before else None
            )
            if builtin
            else None,
            learned=_learned(snapshot, role, gpus[role]) if builtin else None,
            schedule=schedule,
            scheduled_startup_seconds=taken or None,
        )
    return result
