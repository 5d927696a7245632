"""Turns pods and nodes into the counts that the planner works with."""

from tandem.api.revision import Placement, Revision
from tandem.plan import closing
from tandem.plan.replicas import PoolReplicas
from tandem.plan.snapshot import Snapshot
from tandem.rollout.node_fit import could_run
from tandem.rollout.state import PoolCounts, RevisionState
from tandem.sizing.hardware import DEFAULT_RESOURCE

_NO_DEVICES = "cannot allocate all claims"


def _starved_since(members: PoolReplicas, resource: str) -> float | None:
    times = [
        pod.since
        for pod in members.pods
        if pod.diagnosis
        and pod.diagnosis.reason == "Unschedulable"
        and any(sign in pod.diagnosis.message for sign in (f"Insufficient {resource}", _NO_DEVICES))
    ]
    return min(times, default=None)


def _gpus_of(pool: Placement) -> str:
    """A DeviceClass may hand out the same GPUs as the usual resource."""
    return DEFAULT_RESOURCE if pool.device_class else pool.gpu_resource


def _in_rack(revision: Revision) -> bool:
    return revision.resolved.fabric is not None and revision.resolved.fabric.transport == "NVLink"


def eligible_nodes(snapshot: Snapshot, revision: str) -> dict[str, set[str]]:
    """For each role, the nodes that could run its pods."""
    frozen, found = snapshot.revisions[revision], {}
    for role, pool in frozen.resolved.pools.items():
        claimed = {pool.gpu_resource: pool.gpus_per_pod} if pool.device_class else {}
        found[role] = {node.name for node in could_run(frozen.templates[role]["spec"], snapshot.nodes, claimed)}
    return found


def revision_states(snapshot: Snapshot, goal: str) -> dict[str, RevisionState]:
    # Matching pods to nodes matters only between revisions, and costs a walk over every node.
    usable = eligible_nodes(snapshot, goal) if len(snapshot.revisions) > 1 else {}
    result = {}
    for name, revision in snapshot.revisions.items():
        pools = {}
        for role, placement in revision.resolved.pools.items():
            members = snapshot.members[name, role]
            placeable = name != goal or bool(usable.get(role, True))
            present = [replica for replica in members.replicas if not replica.lost(snapshot.nodes)]
            stuck = sum(replica.stuck(snapshot.now) for replica in present)
            pools[role] = PoolCounts(
                gpus=placement.layout.gpus,
                occupied=placement.nodes * (placement.gpus_per_node or 0) if _in_rack(revision) else 0,
                hardware=f"{placement.gpu_resource} {placement.gpu_type}",
                replicas=members.asked,
                active=len(members.active),
                scheduled=sum(replica.scheduled for replica in members.active),
                ready=len(members.ready),
                leaving=len(present) - len(members.active) - stuck,
                stuck=stuck,
                starved_since=_starved_since(members, placement.gpu_resource) if placeable else None,
                placeable=placeable,
                usable_by={
                    taker: sum(any(pod.node in nodes for pod in replica.pods) for replica in members.active)
                    for taker, nodes in usable.items()
                    if _gpus_of(snapshot.revisions[goal].resolved.pools[taker]) == _gpus_of(placement)
                },
            )
        result[name] = RevisionState(pools, snapshot.routable(name), closing.is_open(snapshot, name))
    return result
