"""One pass's decisions: which revision to aim for, with how many replicas, awake or asleep."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tandem.api import keys
from tandem.api.status import Counts, Failure, GroupRestarts, PoolStatus, RolloutStatus
from tandem.api.units import epoch, seconds
from tandem.manifests import names
from tandem.plan import (
    admission,
    hold,
    image_pull,
    link_test,
    multinode,
    replica_targets,
    rollback,
    rollout_status,
    sleep,
)
from tandem.plan.conditions import Cause
from tandem.plan.diagnosis import diagnose_claims, diagnose_download, diagnose_pods, diagnose_revision, with_cause
from tandem.plan.image_pull import PullStep
from tandem.plan.link_test import LinkStep
from tandem.plan.observed import Job
from tandem.plan.revision_state import revision_states
from tandem.plan.sleep import Sleep
from tandem.plan.snapshot import Snapshot
from tandem.rollout import planner
from tandem.rollout.state import RevisionState, RolloutInput, RolloutStep


@dataclass(frozen=True)
class Decisions:
    goal: str | None = None
    """The update revision, or the last good one while that has failed or is being fetched."""
    stable: str | None = None
    counts: Counts = field(default_factory=dict)
    pools: Mapping[str, PoolStatus] = field(default_factory=dict)
    rollout: RolloutStatus | None = None
    sleep: Sleep = field(default_factory=Sleep)
    group_restarts: Mapping[str, GroupRestarts] = field(default_factory=dict)
    downloading: bool = False
    probing: bool = False
    """The canary has yet to pass its probe, or to be admitted."""
    closing: frozenset[str] = frozenset()
    """Revisions whose last replicas wait until no request is on its way to them."""
    stalled: Failure | None = None
    link: LinkStep = field(default_factory=LinkStep)
    pull: PullStep = field(default_factory=PullStep)
    planned: RolloutInput | None = None
    """What the planner was told, from which `forecast` goes on."""

    @property
    def fetching(self) -> bool:
        """The update revision waits for its weights or its images."""
        return self.downloading or bool(self.pull.nodes)


def _download(snapshot: Snapshot, update: str) -> tuple[bool, Failure | None]:
    """Whether the update revision still waits for its weights, and why they cannot come."""
    revision = snapshot.revisions[update]
    started = any(snapshot.members[update, role].workloads for role in revision.templates)
    job = snapshot.named(Job, names.pool(snapshot.owner.name, keys.DOWNLOAD, update))
    if revision.download is None or started or update == snapshot.status.current_revision or (job and job.succeeded):
        return False, None
    if job and job.failed_at is not None:
        return True, diagnose_download(snapshot, job)
    # No deadline runs during a download, so one that cannot even start has to be reported here.
    late = snapshot.now - seconds(snapshot.spec.rollout.capacity_wait)
    return True, diagnose_pods((pod for pod in snapshot.pods(keys.DOWNLOAD) if pod.created < late), (), snapshot.now)


def _held_counts(
    snapshot: Snapshot, goal: str, record: RolloutStatus, states: Mapping[str, RevisionState]
) -> Mapping[str, int] | None:
    """The counts to keep when those in the spec were written for a layout that is not running."""
    if snapshot.rollback and goal == record.revision:
        return rollback.held_counts(snapshot)
    if snapshot.requested in states and states[snapshot.requested].alike(states[goal]):
        return None
    return {} if goal == record.revision else record.baseline.get(goal, {})


def _over_budget(snapshot: Snapshot, pools: Mapping[str, PoolStatus]) -> Failure | None:
    budget, least = snapshot.spec.gpu.budget, sum(pool.gpus_per_replica for pool in pools.values())
    if budget is None or least <= budget:
        return None
    message = f"spec.gpu.budget: one replica of each pool takes {least} GPUs, but the budget is {budget}. Raise it"
    return Failure(reason="BudgetTooSmall", message=f"{message} to {least}, or choose a smaller layout")


def _rollout_input(
    snapshot: Snapshot, decisions: Decisions, states: Mapping[str, RevisionState], goal: str, record: RolloutStatus
) -> RolloutInput:
    spec = snapshot.spec
    failed = frozenset([record.revision] if record.failure else [])
    pinned = frozenset() if spec.rollout.auto_rollback else failed
    # With a budget, the wait is also what lets a node boot for the replicas that were freed.
    urgent = record.failure or record.rolling_back or (snapshot.rollback and spec.gpu.budget is None)
    return RolloutInput(
        revisions=states,
        goal=goal,
        targets={role: pool.desired_replicas for role, pool in decisions.pools.items()},
        now=snapshot.now,
        stable=decisions.stable,
        proven=decisions.stable in (None, goal) or hold.may_advance(record, snapshot.now),
        probed=decisions.stable in (None, goal) or hold.may_grow(record, spec),
        pinned=frozenset(states) - {goal, record.rolling_back} if decisions.fetching else pinned,
        condemned=admission.unseen(snapshot, decisions.stable)
        | (failed if record.failure and record.failure.reason == rollout_status.CANARY_FAILED else frozenset()),
        budget=spec.gpu.budget,
        settled=not snapshot.orphans
        and all(workload.settled for members in snapshot.members.values() for workload in members.workloads),
        baseline=record.baseline,
        kept=record.kept,
        freeing=record.freeing,
        quiet_since=epoch(record.progress_time) if record.progress_time else snapshot.now,
        # A rollback takes back GPUs that it held a moment ago, so it waits for no new nodes.
        capacity_wait=0.0 if urgent else seconds(spec.rollout.capacity_wait),
        allow_downtime=spec.rollout.allow_downtime,
        obstacle=diagnose_claims(snapshot),
    )


def _decide_counts(snapshot: Snapshot, decisions: Decisions, record: RolloutStatus) -> Decisions:
    update, stable = record.revision, decisions.stable
    goal = stable if stable and (record.failure or record.rolling_back or decisions.fetching) else update
    states = revision_states(snapshot, goal)
    sleep_state = sleep.step(snapshot, rolled_out=goal == stable)
    stopped = None
    if snapshot.spec.suspend:
        stopped = Cause("Suspended", "spec.suspend is true")
    elif sleep_state.phase == "Asleep":
        stopped = Cause("Idle", f"no request for {snapshot.spec.idle_timeout}")
    if stopped:
        decisions = replace(decisions, group_restarts={})
    pools = replica_targets.decide_targets(
        snapshot, goal, held=_held_counts(snapshot, goal, record, states), stopped=stopped
    )
    decisions = replace(
        decisions, goal=goal, pools=pools, sleep=sleep_state, stalled=decisions.stalled or _over_budget(snapshot, pools)
    )

    link = link_test.step(snapshot, goal, stable, pools)
    waiting = bool(stopped) or decisions.fetching or link.gates
    if waiting:
        record = record.model_copy(update={"progress_time": None, "freeing": None})
    else:
        record = rollout_status.track_progress(snapshot, record, states, goal)
        if goal not in record.baseline and len(states) > 1:
            aim = {role: pool.desired_replicas for role, pool in pools.items()}
            record = record.model_copy(update={"baseline": record.baseline | {goal: aim}})
    rollout_input = _rollout_input(snapshot, decisions, states, goal, record)
    if link.gates:
        step = RolloutStep({name: dict.fromkeys(state.counts, 0) for name, state in states.items()})
    elif decisions.downloading and goal == update and not stopped:
        step = RolloutStep({name: state.counts for name, state in states.items()})
    elif link.holds and not stopped:
        step = RolloutStep({name: state.counts for name, state in states.items()}, record.kept, record.freeing)
    else:
        step = planner.next_step(rollout_input)

    replacing = any(any(counts.values()) for name, counts in step.counts.items() if name != goal)
    rolling = goal == update and (goal != stable or replacing)
    late = rollout_status.check_deadline(snapshot, record, states, step, decisions.group_restarts) if rolling else None
    if late and stable not in (None, update):
        return _decide_counts(snapshot, decisions, rollout_status.fail(record, late))
    if states[goal].serving and rollout_input.proven and not replacing:
        stable = goal
    blocked = step.blocked
    if blocked and blocked.reason == "InsufficientCapacity":
        cause = diagnose_revision(snapshot, goal, decisions.group_restarts)
        blocked = Failure(reason=blocked.reason, message=with_cause(blocked.message, cause))
    done = update == stable and not replacing
    return replace(
        decisions,
        stable=stable,
        counts=step.counts,
        closing=step.closing,
        group_restarts=multinode.without_retired(snapshot, decisions.group_restarts, step.counts, goal),
        rollout=None if done else record.model_copy(update={"kept": step.kept, "freeing": step.freeing}),
        probing=not waiting and stable not in (None, goal) and record.admitted_time is None,
        stalled=decisions.stalled
        or _explain_failure(snapshot, record, stable, decisions)
        or blocked
        or (None if done else late)
        or link.stalled,
        link=link,
        planned=rollout_input,
    )


def _explain_failure(
    snapshot: Snapshot, record: RolloutStatus, stable: str | None, decisions: Decisions
) -> Failure | None:
    if record.failure is None or stable is None:
        return None
    if snapshot.can_serve(stable):
        outcome = "serves" if snapshot.spec.rollout.auto_rollback else "serves beside it (autoRollback is off)"
    else:
        blocker = diagnose_revision(snapshot, stable, decisions.group_restarts)
        outcome = "is being restored and does not serve yet" + (f" ({blocker.message})" if blocker else "")
    cause = record.failure.message.rstrip(". ")
    return Failure(
        reason=record.failure.reason,
        message=f"Revision {record.revision} failed: {cause}. Revision {stable} {outcome}. "
        f"Change the spec, or set the annotation {keys.RETRY_ANNOTATION} to a new value to try again",
    )


def _paused(snapshot: Snapshot) -> Decisions:
    status = snapshot.status
    pools = {}
    for role, pool in status.pools.items():
        pools[role] = pool.model_copy(update={"ready_replicas": snapshot.ready_replicas(role)})
    stable = status.current_revision if status.current_revision in snapshot.revisions else None
    # The deadline starts again when the pause ends.
    record = status.rollout and status.rollout.model_copy(update={"progress_time": None})
    sleep_state = Sleep(status.sleep, routers=status.sleep != "Asleep")
    return Decisions(
        stable, stable, pools=pools, rollout=record, sleep=sleep_state, group_restarts=status.group_restarts
    )


def decide(snapshot: Snapshot) -> Decisions:
    if snapshot.spec.paused:
        return _paused(snapshot)
    if snapshot.update is None:
        return Decisions()
    downloading, stalled = _download(snapshot, snapshot.update)
    decisions = Decisions(
        stable=rollout_status.last_good(snapshot),
        group_restarts=multinode.count_restarts(snapshot),
        downloading=downloading,
        stalled=stalled,
    )
    record = rollout_status.check_rollback(snapshot, rollout_status.resume(snapshot, snapshot.update), decisions.stable)
    stored = snapshot.status.rollout
    if stored and (stored.revision, stored.attempt) != (record.revision, record.attempt):
        group_restarts = {
            key: known for key, known in decisions.group_restarts.items() if not key.startswith(record.revision)
        }
        decisions = replace(decisions, group_restarts=group_restarts)
    if decisions.stable not in (None, snapshot.update) and not record.failure:
        record = rollout_status.check_new_revision(snapshot, record, decisions.group_restarts)
        record = rollout_status.check_live_traffic(snapshot, record, decisions.stable)
    record, pull = image_pull.step(snapshot, record, decisions.stable)
    decisions = replace(decisions, pull=pull, stalled=decisions.stalled or pull.stalled)
    return _decide_counts(snapshot, decisions, record)
