"""Which multi-node replicas exist. A broken one is deleted whole, and another takes its place."""

from collections.abc import Mapping
from itertools import count, islice

from tandem.api.status import Counts, GroupRestarts
from tandem.api.units import epoch, timestamp
from tandem.plan.replicas import PoolReplicas, Replica
from tandem.plan.snapshot import Snapshot

_FIRST_BACKOFF, _MAX_BACKOFF = 5.0, 300.0


def index_of(replica: Replica) -> int:
    return int(replica.name.rpartition("-")[2])


def count_restarts(snapshot: Snapshot) -> dict[str, GroupRestarts]:
    """Counts crashes of groups, as their pods' own counts end with each restart."""
    result = {}
    for (revision, role), members in snapshot.members.items():
        key = f"{revision}/{role}"
        known = snapshot.status.group_restarts.get(key)
        crashed = [
            replica
            for replica in members.active
            if replica.group and replica.broken and any(pod.restarts for pod in replica.pods)
            if known is None or replica.group.created > epoch(known.time)
        ]
        if crashed:
            times = known.count + 1 if known else 1
            result[key] = GroupRestarts(count=times, time=timestamp(snapshot.now), message=crashed[0].broken)
        elif known and not (members.ready and len(members.ready) == len(members.active) >= _desired(snapshot, role)):
            result[key] = known
    return result


def without_retired(
    snapshot: Snapshot, group_restarts: Mapping[str, GroupRestarts], counts: Counts, goal: str
) -> dict[str, GroupRestarts]:
    """A revision that has been given up never becomes ready, which is what otherwise clears its count."""
    retired = {
        f"{name}/{role}"
        for (name, role), members in snapshot.members.items()
        if name != goal and not (members.replicas or any(counts[name].values()))
    }
    return {key: known for key, known in group_restarts.items() if key not in retired}


def _desired(snapshot: Snapshot, role: str) -> int:
    pool = snapshot.status.pools.get(role)
    return pool.desired_replicas if pool and not snapshot.status.rollout else 1


def choose_groups(
    members: PoolReplicas, wanted: int, group_restarts: GroupRestarts | None, now: float
) -> dict[int, str]:
    """The groups that should exist, by index, each with its stamp. The least useful are the first to go."""
    sound = [replica for replica in members.active if not replica.broken]
    sound.sort(key=lambda replica: (not replica.ready, not replica.scheduled, index_of(replica)))
    chosen = {index_of(replica): replica.stamp for replica in sound[:wanted]}
    if group_restarts and now < epoch(group_restarts.time) + min(
        _MAX_BACKOFF, _FIRST_BACKOFF * 2 ** min(group_restarts.count - 1, 10)
    ):
        return chosen
    # A broken group holds its place in the budget until it has been deleted. Its successor gets another name, so that
    # no new member can join an old leader and nothing waits for a dead node.
    occupied = {index_of(replica) for replica in members.replicas}
    vacancies = islice((index for index in count() if index not in occupied), max(0, wanted - len(members.active)))
    return chosen | dict.fromkeys(vacancies, "")
