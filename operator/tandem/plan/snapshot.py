"""Everything that one pass knows about one deployment, and ways to look at it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

from tandem.api import keys
from tandem.api.adapters import HeldAdapter
from tandem.api.fidelity import FidelityStatus
from tandem.api.history import RollbackRequest
from tandem.api.problems import Refusal
from tandem.api.resource import InferenceDeployment, Metadata
from tandem.api.revision import Revision
from tandem.api.roles import ROLES
from tandem.api.site import Node, Site
from tandem.api.spec import Spec
from tandem.api.status import Failure, Status
from tandem.api.traffic import LiveTraffic
from tandem.autoscaling.policy import Recommendation
from tandem.manifests import names
from tandem.plan import rollback_request
from tandem.plan.conditions import ConditionState
from tandem.plan.observed import Child, Pod, Service, StoredRevision, Workload
from tandem.plan.replicas import PoolReplicas, pool_replicas

C = TypeVar("C", bound=Child)
PoolKey = tuple[str, str]
"""A revision and a role."""


class Attempt(NamedTuple):
    """One try at rolling out a revision."""

    revision: str
    attempt: str


@dataclass(frozen=True)
class CanaryResult:
    failure: Failure | None = None
    warning: str | None = None
    fidelity: FidelityStatus | None = None


@dataclass(frozen=True)
class ProbeResults:
    """What the deployment's pods have told the operator."""

    since: float = 0.0
    """When this operator began to probe."""
    routes: Mapping[str, frozenset[str] | None] = field(default_factory=dict)
    """By router pod: the Dynamo namespaces that it can route to, or None if it does not answer."""
    recommendations: Mapping[str, Recommendation] = field(default_factory=dict)
    utilization_sources: Mapping[str, str] = field(default_factory=dict)
    idle: bool = False
    """No request for `idleTimeout`."""
    demand: bool = False
    """The activator holds a request."""
    canaries: Mapping[Attempt, CanaryResult] = field(default_factory=dict)
    prepared: Attempt | None = None
    """Every live router has built its route to this attempt's revision."""
    closed: frozenset[str] = frozenset()
    """Revisions that have a placeholder, and no request on its way to them."""
    transfer: ConditionState | None = None
    """The KVTransferHealthy condition."""
    slo: ConditionState | None = None
    """The SLOMet condition."""
    traffic: Mapping[Attempt, LiveTraffic] = field(default_factory=dict)
    adapters: Mapping[str, Mapping[str, HeldAdapter]] = field(default_factory=dict)
    """By worker pod's uid, and then by name."""
    offered: frozenset[str] = frozenset()
    """The models that every router lists. Only asked where there are adapters."""


@dataclass(frozen=True)
class Snapshot:
    deployment: InferenceDeployment
    status: Status
    children: Sequence[Child]
    site: Site
    now: float
    requested: str
    """The revision that the spec describes. It is missing from the children if it was refused."""
    refusal: Refusal | None = None
    nodes: Sequence[Node] = ()
    probes: ProbeResults = ProbeResults()
    serves: Callable[[str, str], bool] = lambda api_version, kind: True
    adapter_commits: Mapping[str, str | Failure] = field(default_factory=dict)
    """By version: what the hub said of the adapters that the status has yet to pin."""
    missing_claims: Sequence[str] = ()
    """Looked up only before old replicas are freed."""
    collisions: Sequence[str] = ()
    """Warnings about other routes that claim this one's host name."""

    @property
    def owner(self) -> Metadata:
        return self.deployment.metadata

    @property
    def spec(self) -> Spec:
        return self.deployment.spec

    def all(self, kind: type[C], role: str | None = None) -> list[C]:
        return [child for child in self.children if isinstance(child, kind) and role in (None, child.role)]

    def named(self, kind: type[C], name: str) -> C | None:
        return next((child for child in self.all(kind) if child.name == name and not child.terminating), None)

    def pods(self, role: str) -> list[Pod]:
        return sorted((pod for pod in self.all(Pod, role) if not pod.finished), key=lambda pod: pod.name)

    def ready_pods(self, role: str) -> list[Pod]:
        return [pod for pod in self.pods(role) if pod.ready and not pod.terminating]

    @cached_property
    def stored_revisions(self) -> dict[str, StoredRevision]:
        """Oldest first."""
        return {found.revision: found for found in sorted(self.all(StoredRevision), key=lambda found: found.sequence)}

    @cached_property
    def rollback_verdict(self) -> rollback_request.Verdict:
        if not (value := self.owner.annotations.get(keys.ROLLBACK_ANNOTATION)):
            return rollback_request.Verdict()
        running = {name for name, _ in self._workers}
        return rollback_request.judge(value, self.status, self.requested, self.stored_revisions, running)

    @property
    def rollback(self) -> RollbackRequest | None:
        """The rollback by hand that holds."""
        return self.rollback_verdict.holds

    @cached_property
    def update(self) -> str | None:
        """The revision that a rollback holds, or else that of the latest spec that was accepted."""
        if self.rollback:
            return self.rollback.revision
        stored = self.stored_revisions
        known = (self.requested, self.status.update_revision, *reversed(stored))
        return next((name for name in known if name in stored and stored[name].readable), None)

    @property
    def needs_revision(self) -> bool:
        """The spec has yet to be frozen."""
        return self.requested not in self.stored_revisions and not self.spec.paused

    @property
    def previous_revision(self) -> Revision | None:
        """The one that resolved values carry over from: the latest, or the last good one if the latest has failed."""
        failed = self.status.rollout and self.status.rollout.failure
        return self.revisions.get((self.status.current_revision if failed else self.update) or "")

    def with_pods(self, pods: Iterable[Child]) -> "Snapshot":
        """The same, with `pods` in place of those from the cache."""
        return replace(self, children=[*(child for child in self.children if not isinstance(child, Pod)), *pods])

    @cached_property
    def _workers(self) -> dict[PoolKey, list[Child]]:
        found: dict[PoolKey, list[Child]] = defaultdict(list)
        for child in self.children:
            if isinstance(child, Pod | Workload) and child.role in ROLES:
                found[child.revision, child.role].append(child)
        return found

    @cached_property
    def revisions(self) -> dict[str, Revision]:
        """Those that matter now, oldest first: the rest are only history."""
        rollout = self.status.rollout
        live = {self.update, self.status.current_revision, *(revision for revision, _ in self._workers)}
        if rollout:
            live.update([rollout.revision], (name for name, counts in rollout.kept.items() if any(counts.values())))
        return {name: found.open() for name, found in self.stored_revisions.items() if name in live}

    @cached_property
    def members(self) -> dict[PoolKey, PoolReplicas]:
        return {
            (name, role): pool_replicas(self._workers.get((name, role), ()), placement.nodes)
            for name, revision in self.revisions.items()
            for role, placement in revision.resolved.pools.items()
        }

    @cached_property
    def orphans(self) -> list[Child]:
        """Workers and workloads whose frozen revision was deleted."""
        return [
            child for (name, _), found in self._workers.items() if name not in self.stored_revisions for child in found
        ]

    @property
    def service_target(self) -> str | None:
        """The role that the clients' Service selects."""
        service = self.named(Service, names.service(self.owner.name))
        return service.selects if service else None

    def routers_of(self, revision: str) -> list[Pod]:
        """The serving routers that can route to a revision."""
        namespace = f"{names.dynamo_namespace(self.owner.name)}-{revision}"
        return [pod for pod in self.ready_pods(keys.ROUTER) if namespace in (self.probes.routes.get(pod.name) or ())]

    def routable(self, revision: str) -> bool:
        return 0 < len(self.routers_of(revision)) == len(self.ready_pods(keys.ROUTER))

    def ready_replicas(self, role: str) -> int:
        """Over all revisions."""
        return sum(len(members.ready) for (_, of), members in self.members.items() if of == role)

    def can_serve(self, revision: str) -> bool:
        return all(self.members[revision, role].ready for role in self.revisions[revision].templates)
