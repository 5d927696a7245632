"""What the planner is told, and what it answers. All counts are in replicas, however many pods a replica has."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tandem.api.status import Counts, Failure, Freeing


@dataclass(frozen=True)
class PoolCounts:
    gpus: int
    """Per replica."""
    occupied: int = 0
    """If a replica keeps others off its nodes, as in an NVLink rack: all their GPUs."""
    hardware: str = ""
    replicas: int = 0
    """What Kubernetes was last asked for."""
    active: int = 0
    """Existing and not terminating."""
    scheduled: int = 0
    ready: int = 0
    leaving: int = 0
    stuck: int = 0
    """Terminating long past their grace period."""
    starved_since: float | None = None
    """Since when a replica has been unschedulable for lack of GPUs."""
    placeable: bool = True
    """Some existing node could run its pods, were it empty."""
    usable_by: Mapping[str, int] = field(default_factory=dict)
    """For each role of the goal: how many of these replicas hold GPUs that it could use."""

    @property
    def held(self) -> int:
        return (max(self.replicas, self.active) + self.leaving + self.stuck) * self.gpus

    @property
    def draining(self) -> bool:
        return self.leaving > 0 or self.active > self.replicas


@dataclass(frozen=True)
class RevisionState:
    """The pools of one revision."""

    pools: Mapping[str, PoolCounts]
    routable: bool = False
    """Every router can route to it."""
    open: bool = False
    """Requests may be on their way to it."""

    @property
    def can_serve(self) -> bool:
        return all(min(pool.ready, pool.replicas) > 0 for pool in self.pools.values())

    @property
    def serving(self) -> bool:
        return self.routable and self.can_serve

    @property
    def counts(self) -> dict[str, int]:
        return {role: pool.replicas for role, pool in self.pools.items()}

    def alike(self, other: "RevisionState") -> bool:
        """One replica of it does the work of one replica of the other."""
        mine, theirs = (
            {role: (p.gpus, p.hardware) for role, p in revision.pools.items()} for revision in (self, other)
        )
        return mine == theirs


@dataclass(frozen=True, kw_only=True)
class RolloutInput:
    revisions: Mapping[str, RevisionState]
    goal: str
    """The revision to end up with."""
    targets: Mapping[str, int]
    """Its replicas, already within the budget. All zero to free every GPU."""
    now: float
    stable: str | None = None
    """The last good revision."""
    proven: bool = True
    """The goal has passed its canary, or needs none."""
    probed: bool = True
    """It has passed the canary's probe and its first live requests, if not yet its hold."""
    pinned: frozenset[str] = frozenset()
    """Revisions to leave as they are."""
    condemned: frozenset[str] = frozenset()
    """Revisions whose answers are wrong."""
    budget: int | None = None
    settled: bool = True
    """Kubernetes has acted on every count, so the pods seen are all the pods."""
    baseline: Counts = field(default_factory=dict)
    kept: Counts = field(default_factory=dict)
    freeing: Freeing | None = None
    quiet_since: float = 0.0
    """When a pod was last scheduled or gone: the scheduler needs a moment to catch up."""
    capacity_wait: float = 600.0
    allow_downtime: bool = False
    obstacle: Failure | None = None
    """Why the goal's pods would stay pending even with GPUs."""

    @property
    def old(self) -> list[str]:
        return [name for name in self.revisions if name != self.goal and name not in self.pinned]


@dataclass(frozen=True)
class RolloutStep:
    counts: Counts
    """What to ask of Kubernetes now."""
    kept: Counts = field(default_factory=dict)
    """With `freeing`: to be stored before acting, and given back in the next input."""
    freeing: Freeing | None = None
    blocked: Failure | None = None
    """Why the rollout cannot go on."""
    closing: frozenset[str] = frozenset()
    """Revisions that are to get no new request, and keep one replica of each role until none is on its way."""
