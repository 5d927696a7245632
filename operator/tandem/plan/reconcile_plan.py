"""The entry point of planning, for the reconciler, `tandem render` and the tests' virtual cluster alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tandem.api import keys
from tandem.api.problems import Refusal
from tandem.api.status import Status
from tandem.plan import requeue, scheduled
from tandem.plan.children import DesiredChildren, desired_children
from tandem.plan.decisions import Decisions, decide
from tandem.plan.observed import Job
from tandem.plan.snapshot import Snapshot
from tandem.plan.status import build_status


@dataclass(frozen=True)
class ReconcilePlan:
    """What one pass should do.

    Before acting on it, a caller that has a cluster answers `needs_live_pods` and then `claims_to_check`, and plans
    again after each. So the children and the status are built only when they are asked for.
    """

    snapshot: Snapshot
    decisions: Decisions

    @property
    def needs_live_pods(self) -> bool:
        """It raises a count under a GPU budget, which a cache that misses a pod would overrun."""
        if self.decisions.link.runs and not self.snapshot.all(Job, keys.LINK_TEST):
            return self.snapshot.spec.gpu.budget is not None
        return self.snapshot.spec.gpu.budget is not None and any(
            count > self.snapshot.members[name, role].asked
            for name, counts in self.decisions.counts.items()
            for role, count in counts.items()
        )

    @property
    def claims_to_check(self) -> list[str]:
        """The claims of the pods for which this pass begins to free old replicas.

        Under a full budget those pods do not exist yet, so the scheduler cannot have said that a claim is missing.
        """
        goal = self.decisions.goal
        stored, step = (record and record.freeing for record in (self.snapshot.status.rollout, self.decisions.rollout))
        if not (goal and step and step.before) or (stored and stored.before == step.before):
            return []
        pods = [template["spec"] for template in self.snapshot.revisions[goal].templates.values()]
        claims = [volume.get("persistentVolumeClaim", {}) for pod in pods for volume in pod.get("volumes", ())]
        return sorted({claim["claimName"] for claim in claims if "claimName" in claim})

    @cached_property
    def children(self) -> DesiredChildren:
        return desired_children(self.snapshot, self.decisions)

    def status(self, rejected: Sequence[Refusal] = ()) -> Status:
        """`rejected` has the API server's refusals of children."""
        refusals = [*self.children.refusals, *rejected]
        return build_status(self.snapshot, self.decisions, self.children.router_stamp, refusals)

    def requeue_after(self, rejected: Sequence[Refusal] = ()) -> float:
        refused = bool(self.snapshot.refusal or self.children.refusals or rejected)
        refused = refused or self.snapshot.needs_revision  # It waits for the check of a bucket.
        edge = max(requeue.SOONEST, scheduled.seconds_to_next_edge(self.snapshot))
        return min(edge, requeue.requeue_after(self.snapshot, self.decisions, refused=refused))


def plan(snapshot: Snapshot) -> ReconcilePlan:
    return ReconcilePlan(snapshot, decide(snapshot))
