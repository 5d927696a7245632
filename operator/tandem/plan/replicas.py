"""A pool's pods, seen as replicas: one pod each, or a group of pods that live and die together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tandem.api.digest import digest
from tandem.api.site import Node
from tandem.plan.observed import Child, Pod, Workload

_OVERDUE = 60.0


@dataclass(frozen=True)
class Replica:
    name: str
    pods: tuple[Pod, ...]
    size: int = 1
    group: Workload | None = None
    leaving: bool = False

    @property
    def scheduled(self) -> bool:
        return len(self.pods) == self.size and all(pod.node for pod in self.pods)

    @property
    def ready(self) -> bool:
        return not (self.leaving or self.broken) and len(self.pods) == self.size and all(p.ready for p in self.pods)

    def lost(self, nodes: Sequence[Node]) -> bool:
        """Only pods evicted from dead nodes are left of it. Those never finish, so it holds none of the budget."""
        if not (self.leaving and self.pods and all(pod.terminating for pod in self.pods)):
            return False
        return {pod.node for pod in self.pods} <= {node.name for node in nodes if node.dead}

    def stuck(self, now: float) -> bool:
        """It should be gone by now. Unless it is lost it still counts against the budget, but nothing waits for it."""
        return self.leaving and bool(self.pods) and all(pod.due and now > pod.due + _OVERDUE for pod in self.pods)

    @property
    def stamp(self) -> str:
        """Names the pods that started together. Once stored on the group, it shows that a member was replaced."""
        if self.group and self.group.stamp:
            return self.group.stamp
        return self._present if len(self.pods) == self.size else ""

    @property
    def _present(self) -> str:
        return digest([pod.uid for pod in self.pods])

    @cached_property
    def broken(self) -> str:
        """Why a group has to start again as a whole, if it does."""
        if self.group is None or self.leaving:
            return ""
        for pod in self.pods:
            if pod.restarts or pod.finished:
                return f"pod {pod.name}: {pod.last_exit or 'its container ended'}"
        if any(pod.terminating for pod in self.pods) or self.group.stamp not in ("", self._present):
            return f"a pod of {self.name} was deleted"
        return ""


@dataclass(frozen=True)
class PoolReplicas:
    workloads: tuple[Workload, ...]
    replicas: tuple[Replica, ...]
    asked: int
    """The replicas that Kubernetes was asked for."""

    @cached_property
    def active(self) -> list[Replica]:
        return [replica for replica in self.replicas if not replica.leaving]

    @cached_property
    def ready(self) -> list[Replica]:
        return [replica for replica in self.replicas if replica.ready]

    @property
    def pods(self) -> list[Pod]:
        return [pod for replica in self.active for pod in replica.pods]


def pool_replicas(children: Sequence[Child], size: int) -> PoolReplicas:
    workloads = tuple(child for child in children if isinstance(child, Workload) and not child.terminating)
    pods = sorted((child for child in children if isinstance(child, Pod)), key=lambda pod: (pod.rank, pod.name))
    if size == 1:
        alone = tuple(Replica(pod.name, (pod,), leaving=pod.terminating) for pod in pods if not pod.finished)
        return PoolReplicas(workloads, alone, sum(workload.replicas for workload in workloads))

    grouped: dict[str, list[Pod]] = defaultdict(
        list, {child.name: [] for child in children if isinstance(child, Workload)}
    )
    for pod in pods:
        grouped[pod.group].append(pod)
    groups = {workload.name: workload for workload in workloads}
    replicas = tuple(
        Replica(name, tuple(found), size, groups.get(name), leaving=name not in groups)
        for name, found in sorted(grouped.items())
    )
    return PoolReplicas(workloads, replicas, len(groups))
