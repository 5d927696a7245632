"""The status of a deployment: conditions as kstatus reads them, each saying what is wrong and what to change."""

from collections.abc import Iterator, Sequence

from pydantic import ValidationError

from tandem.api import keys
from tandem.api.adapters import AdapterStatus
from tandem.api.base import Json
from tandem.api.problems import Refusal
from tandem.api.spec import Spec
from tandem.api.status import Condition, Failure, ResolvedStatus, Status
from tandem.api.units import timestamp
from tandem.manifests import names, network, services
from tandem.plan import adapters, bucket_check, history, hold, image_pull, link_test, racks, rollback, slo
from tandem.plan.conditions import Cause, ConditionState, Reason
from tandem.plan.decisions import Decisions
from tandem.plan.diagnosis import (
    MAY_PASS,
    diagnose_component,
    diagnose_pool,
    diagnose_revision,
    diagnose_routing,
    is_stuck,
    with_cause,
)
from tandem.plan.live_warnings import rename_warnings, spec_warnings
from tandem.plan.observed import Route, Workload
from tandem.plan.snapshot import Snapshot

MAX_MESSAGE = 2000


def _stalled(snapshot: Snapshot, decisions: Decisions, refusals: Sequence[Refusal]) -> Failure | None:
    refusal = snapshot.refusal or next(iter(refusals), None)
    if refusal:
        return Failure(reason=refusal.reason, message=str(refusal))
    if decisions.stalled:
        return decisions.stalled
    parts = (keys.ROUTER, keys.ACTIVATOR, keys.CANARY, keys.DOWNLOAD)
    found = [diagnose_component(snapshot, role) for role in parts]
    if decisions.goal:
        # Beside ready replicas, a pod in trouble costs capacity and no more.
        empty = [role for role in decisions.pools if not snapshot.members[decisions.goal, role].ready]
        found[:0] = [diagnose_pool(snapshot, decisions.goal, role, decisions.group_restarts) for role in empty]
    return next((failure for failure in found if failure and failure.reason not in MAY_PASS), None)


def _replicas(snapshot: Snapshot, decisions: Decisions, goal: str) -> str:
    counts = [
        f"{role} {len(snapshot.members[goal, role].ready)}/{p.desired_replicas}" for role, p in decisions.pools.items()
    ]
    return with_cause(
        f"revision {goal} has {', '.join(counts)} ready", diagnose_revision(snapshot, goal, decisions.group_restarts)
    )


def _routers_pending(snapshot: Snapshot, goal: str, stamp: str) -> Cause | None:
    routers = snapshot.named(Workload, names.part(snapshot.owner.name, keys.ROUTER))
    ready = snapshot.ready_pods(keys.ROUTER)
    if not (routers and routers.complete and routers.stamp == stamp and len(ready) == routers.replicas):
        return Cause(
            Reason.ROUTERS_NOT_READY, with_cause("the routers are starting", diagnose_component(snapshot, keys.ROUTER))
        )
    cause = diagnose_routing(snapshot, goal)
    return Cause(cause.reason, cause.message) if cause else None


def _wake_hangs(snapshot: Snapshot, decisions: Decisions) -> bool:
    pods = (pod for role in (keys.ROUTER, *decisions.pools) for pod in snapshot.pods(role))
    return decisions.sleep.phase == "Waking" and any(is_stuck(snapshot, pod) for pod in pods)


def _pending(snapshot: Snapshot, decisions: Decisions, stamp: str) -> Cause | None:
    """What keeps the spec from being rolled out and routable."""
    goal, record = decisions.goal, decisions.rollout
    if checking := bucket_check.step(snapshot).pending:
        return checking
    if goal is None or (snapshot.spec.paused and (goal != snapshot.requested or record)):
        return Cause(Reason.PENDING, "the spec has not been rolled out")
    if snapshot.spec.paused and snapshot.service_target is None:
        return Cause(Reason.PENDING, "its Service is missing")
    if snapshot.spec.paused and decisions.sleep.phase and not (snapshot.can_serve(goal) and snapshot.routable(goal)):
        return Cause(Reason.PENDING, "no request can wake the sleeping workers")
    if decisions.downloading:
        job = names.pool(snapshot.owner.name, keys.DOWNLOAD, snapshot.update or goal)
        return Cause(
            Reason.DOWNLOADING,
            with_cause(f"Job {job} fetches the weights", diagnose_component(snapshot, keys.DOWNLOAD)),
        )
    if decisions.pull.nodes:
        return Cause(Reason.PULLING_IMAGES, decisions.pull.progress)
    if decisions.link.gates and decisions.link.record:
        return Cause(Reason.TESTING_LINK, link_test.progress(snapshot, decisions.link.record))
    if record and record.rolling_back:
        first = f"revision {record.revision} waits for the rollback of {record.rolling_back}"
        return Cause(Reason.ROLLING_OUT, f"{first}: {_replicas(snapshot, decisions, goal)}")
    if record and decisions.stable:
        if decisions.probing and snapshot.can_serve(goal):
            return Cause(Reason.CANARY, f"probing the first pair of revision {goal}")
        if goal != decisions.stable and snapshot.can_serve(goal) and (held := hold.explain(snapshot, record)):
            return held
        return Cause(Reason.ROLLING_OUT, _replicas(snapshot, decisions, goal))
    if decisions.sleep.phase and not _wake_hangs(snapshot, decisions):
        return None
    for role, pool in decisions.pools.items():
        asked = snapshot.spec.pools.get(role)
        least = asked.bounds[0] if asked else 1
        needed = least if snapshot.spec.paused else min(least, pool.desired_replicas)
        if len(snapshot.members[goal, role].ready) < needed:
            return Cause(Reason.WORKERS_NOT_READY, _replicas(snapshot, decisions, goal))
    return _routers_pending(snapshot, goal, stamp)


def _revisions(names: Sequence[str]) -> str:
    return f"revisions {', '.join(names[:-1])} and {names[-1]}" if names[1:] else f"revision {names[0]}"


def _last_known(snapshot: Snapshot, kind: str, otherwise: ConditionState) -> ConditionState:
    known = snapshot.status.condition(kind)
    return ConditionState(known.status, known.reason, known.message) if known else otherwise


def _available(snapshot: Snapshot, decisions: Decisions) -> ConditionState:
    can_wake = not (snapshot.spec.paused or _wake_hangs(snapshot, decisions))
    if decisions.sleep.phase and snapshot.ready_pods(keys.ACTIVATOR) and can_wake:
        return ConditionState("True", Reason.SLEEPING, "a request is held until the workers have started")
    answering = [name for name in snapshot.revisions if snapshot.can_serve(name) and snapshot.routers_of(name)]
    if answering:
        return ConditionState("True", Reason.SERVING, f"{_revisions(answering)} can answer")
    return ConditionState("False", Reason.NOT_SERVING, "no revision can answer")


def route_state(served: bool, route: Route | None, field: str) -> ConditionState:
    if not served:
        return ConditionState(
            "False",
            Reason.MISSING_CRD,
            f"the cluster has no HTTPRoute. Install the Gateway API, or remove {field}",
        )
    if route is None or route.accepted is None:
        return ConditionState(
            "Unknown", Reason.PENDING, f"no Gateway has accepted the route yet. Check {field}.parentRefs"
        )
    return (
        ConditionState("True", Reason.ACCEPTED)
        if route.accepted
        else ConditionState("False", Reason.NOT_ACCEPTED, route.message)
    )


def _states(
    snapshot: Snapshot,
    decisions: Decisions,
    stamp: str,
    refusals: Sequence[Refusal],
    served: list[AdapterStatus] | None,
) -> dict[str, ConditionState]:
    spec = snapshot.spec
    stalled = None if spec.paused else _stalled(snapshot, decisions, refusals)
    pending = _pending(snapshot, decisions, stamp) or (None if decisions.sleep.phase else adapters.loading(served))
    reconciling = ConditionState("False", Reason.IDLE)
    if stalled:
        ready = ConditionState("False", stalled.reason, stalled.message)
    elif spec.paused and pending:
        ready = ConditionState("False", Reason.PAUSED, f"spec.paused is true, and {pending.message}")
    elif spec.suspend:
        draining = any(not r.stuck(snapshot.now) for members in snapshot.members.values() for r in members.replicas)
        ready = ConditionState(
            "False",
            Reason.SUSPENDED,
            "spec.suspend is true; " + ("workers are draining" if draining else "no GPU is held"),
        )
        if draining:
            reconciling = ConditionState("True", Reason.SUSPENDING, ready.message)
    elif pending:
        ready, reconciling = ConditionState("False", *pending), ConditionState("True", *pending)
    elif decisions.sleep.phase == "Waking" and decisions.goal:
        ready = ConditionState(
            "True", Reason.WAKING, f"requests are held while {_replicas(snapshot, decisions, decisions.goal)}"
        )
    elif decisions.sleep.phase:
        ready = ConditionState(
            "True", Reason.SLEEPING, f"no request for {spec.idle_timeout}; the next one wakes the workers"
        )
    elif snapshot.rollback:
        message = f"revision {decisions.goal} is serving in place of the spec's, after `tandem rollback`"
        ready = ConditionState("True", Reason.ROLLED_BACK, message)
    else:
        ready = ConditionState(
            "True",
            Reason.SERVING,
            f"revision {decisions.goal} is serving" + (", and spec.paused is true" * spec.paused),
        )

    states = {
        "Ready": ready,
        "Available": _available(snapshot, decisions),
        "Reconciling": reconciling,
        "Stalled": ConditionState("True", stalled.reason, stalled.message)
        if stalled
        else ConditionState("False", Reason.NOT_STALLED),
    }
    if held := rollback.record(snapshot):
        states["RolledBack"] = rollback.condition(held, snapshot)
    if rollback.is_disaggregated(snapshot):
        last_known = _last_known(snapshot, "KVTransferHealthy", ConditionState("Unknown", Reason.NO_EVIDENCE))
        states["KVTransferHealthy"] = snapshot.probes.transfer or last_known
    if spec.slo.ttft or spec.slo.itl:
        measured = states["Available"].reason == Reason.SERVING and not spec.paused
        last_known = _last_known(snapshot, "SLOMet", slo.NO_TRAFFIC)
        states["SLOMet"] = (snapshot.probes.slo or last_known) if measured else slo.NO_TRAFFIC
    if served:
        states["AdaptersReady"] = adapters.condition(served)
    if spec.router.gateway.parent_refs:
        route = next(iter(snapshot.all(Route)), None)
        states["GatewayRouteReady"] = route_state(snapshot.serves(*network.ROUTE_API), route, "spec.router.gateway")
    return states


def condition(before: Status, kind: str, state: ConditionState, generation: int, now: float) -> Condition:
    known = before.condition(kind)
    since = known.last_transition_time if known and known.status == state.status else timestamp(now)
    fields = {"type": kind, "status": state.status, "reason": str(state.reason), "message": state.message[:MAX_MESSAGE]}
    return Condition.model_validate(fields | {"lastTransitionTime": since, "observedGeneration": generation})


def _warnings(snapshot: Snapshot, decisions: Decisions) -> Iterator[str]:
    yield from rollback.warnings(snapshot)
    if snapshot.update and not snapshot.rollback:  # These take the spec and the revision to belong together.
        # While no worker is wanted, the nodes may well have been scaled away.
        nodes = snapshot.nodes if any(pool.desired_replicas for pool in decisions.pools.values()) else None
        yield from spec_warnings(snapshot.spec, snapshot.revisions[snapshot.update], nodes)
        yield from racks.warnings(snapshot)
        yield from adapters.warnings(snapshot.spec)
    yield from snapshot.collisions
    yield from link_test.warnings(snapshot, decisions.link)
    yield from image_pull.warnings(decisions.rollout)
    if decisions.rollout and decisions.stable:
        old, new = (snapshot.revisions[name].served_name for name in (decisions.stable, decisions.rollout.revision))
        yield from rename_warnings(old, new)
        if snapshot.now >= hold.paused_until(decisions.rollout) > 0 and not decisions.rollout.failure:
            yield f"Live traffic has left a doubt about revision {decisions.rollout.revision}, but no proof. It goes on"
        if decisions.rollout.canary_warning:
            yield decisions.rollout.canary_warning
    for members in snapshot.members.values():
        for pod in (replica.pods[0] for replica in members.replicas if replica.stuck(snapshot.now)):
            if any(node.dead for node in snapshot.nodes if node.name == pod.node):
                continue
            yield (
                f"Pod {pod.name} is stuck terminating on node {pod.node}, and its GPUs count against the budget. "
                "If the node is dead, delete the node"
            )
    for role, pool in decisions.pools.items():
        if pool.wanted_replicas:
            yield (
                f"spec.gpu.budget of {snapshot.spec.gpu.budget} GPUs binds: {role} wants {pool.wanted_replicas} "
                f"replicas and gets {pool.desired_replicas}"
            )


def _resolved(snapshot: Snapshot, update: str) -> ResolvedStatus:
    resolved = snapshot.revisions[update].resolved
    return ResolvedStatus(
        model_commit=resolved.model_commit,
        draft_commit=resolved.draft_commit,
        engine_image=resolved.engine_image,
        router_image=snapshot.spec.router.image or resolved.router_image,
        transport=resolved.fabric and resolved.fabric.transport,
        transport_reason=resolved.fabric and resolved.fabric.why,
    )


def build_status(snapshot: Snapshot, decisions: Decisions, router_stamp: str, refusals: Sequence[Refusal]) -> Status:
    generation, served = snapshot.owner.generation, adapters.statuses(snapshot)
    states = _states(snapshot, decisions, router_stamp, refusals, served)
    measured = (result.fidelity for result in snapshot.probes.canaries.values() if result.fidelity)
    return Status(
        observed_generation=generation,
        conditions=[
            condition(snapshot.status, kind, state, generation, snapshot.now) for kind, state in states.items()
        ],
        url=services.url(snapshot.owner) if snapshot.update else None,
        current_revision=decisions.stable,
        update_revision=snapshot.update,
        resolved=_resolved(snapshot, snapshot.update) if snapshot.update else None,
        pools=dict(decisions.pools),
        warnings=list(_warnings(snapshot, decisions)),
        rollout=decisions.rollout,
        history=history.advance(snapshot, decisions),
        rollback=rollback.record(snapshot),
        ended_rollback=snapshot.rollback_verdict.ended,
        fidelity=next(measured, snapshot.status.fidelity),
        adapters=served,
        link_test=snapshot.status.link_test if snapshot.spec.paused else decisions.link.record,
        sleep=decisions.sleep.phase,
        group_restarts=dict(decisions.group_restarts),
    )


def durable_decisions(status: Status, spec: Spec) -> object:
    """The part of a status that cannot be observed again, and so has to be stored before it is acted on."""
    fixed = {role for role, pool in spec.pools.items() if pool.autoscaling is None}
    counts = {role: pool.desired_replicas for role, pool in status.pools.items() if role not in fixed}
    rollouts = status.current_revision, status.rollout, status.rollback, status.ended_rollback
    return counts, rollouts, status.sleep, status.group_restarts, status.link_test


def unreadable_spec_status(before: Status, body: Json, error: ValidationError, now: float) -> Status:
    """For a spec that the CRD let in but this operator cannot read, as when the CRD is newer. Nothing is changed."""
    generation, first = body["metadata"].get("generation", 0), error.errors()[0]
    message = (
        f"{'.'.join(map(str, first['loc']))}: {first['msg']}. Correct it, or upgrade the operator to match the CRD"
    )
    invalid = ConditionState("False", Reason.INVALID_SPEC, message)
    states = {"Ready": invalid, "Reconciling": invalid, "Stalled": invalid._replace(status="True")}
    changed = [condition(before, kind, state, generation, now) for kind, state in states.items()]
    others = [known for known in before.conditions if known.type not in states]
    return before.model_copy(update={"observed_generation": generation, "conditions": [*changed, *others]})
