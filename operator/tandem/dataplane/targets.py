"""Which of a deployment's pods to read."""

from collections import Counter

from tandem.api import keys
from tandem.api.status import Status
from tandem.dataplane.collector import Targets
from tandem.dataplane.workers import Worker
from tandem.manifests import workloads
from tandem.plan.diagnosis import diagnose_pool
from tandem.plan.snapshot import Snapshot


def ready_workers(snapshot: Snapshot, revision: str | None = None) -> list[Worker]:
    return [
        Worker(
            pod=pod.name,
            ip=pod.ip,
            node=pod.node,
            role=role,
            replica=replica.name,
            ready=True,
            serves=pod.rank < workloads.serving_members(snapshot.revisions[name], role),
            engine=snapshot.revisions[name].engine,
        )
        for (name, role), members in snapshot.members.items()
        if revision in (None, name)
        for replica in members.ready
        for pod in replica.pods
    ]


def to_sample(snapshot: Snapshot, status: Status) -> Targets:
    starting, troubles = Counter[str](), {}
    for (name, role), members in snapshot.members.items():
        starting[role] += len(members.active) - len(members.ready)
        if len(members.ready) < members.asked and (found := diagnose_pool(snapshot, name, role, status.group_restarts)):
            troubles[role] = found.reason
    # A draining router still carries requests, and they count.
    routers = {pod.name: pod.ip for pod in snapshot.pods(keys.ROUTER) if pod.ready}
    pools = {role: starting[role] for role in status.pools}
    return Targets(snapshot.owner.namespace, routers, ready_workers(snapshot), pools, troubles)
