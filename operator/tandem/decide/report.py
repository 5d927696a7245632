"""The status of a deployment: conditions as kstatus reads them, each saying what is wrong and what to change."""

from collections.abc import Iterator, Sequence

from pydantic import ValidationError

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.problems import Refusal
from tandem.api.spec import Spec
from tandem.api.status import Condition, Failure, ResolvedStatus, Status
from tandem.api.units import timestamp
from tandem.decide import rollout, trouble
from tandem.decide.course import Course
from tandem.decide.observed import Route, Workload
from tandem.decide.world import World
from tandem.engines import parsers
from tandem.manifests import names, network, services

MAX_MESSAGE = 2000
State = tuple[str, str, str]
"""A condition's status, reason and message."""
Why = tuple[str, str]


def _stalled(world: World, course: Course, refusals: Sequence[Refusal]) -> Failure | None:
    refusal = world.refusal or next(iter(refusals), None)
    if refusal:
        return Failure(reason=refusal.reason, message=str(refusal))
    if course.stalled:
        return course.stalled
    parts = (keys.ROUTER, keys.ACTIVATOR, keys.CANARY, keys.DOWNLOAD)
    found = [trouble.of_part(world, role) for role in parts]
    if course.goal:
        # Beside ready replicas, a pod in trouble costs capacity and no more.
        empty = [role for role in course.pools if not world.members[course.goal, role].ready]
        found[:0] = [trouble.of_pool(world, course.goal, role, course.crashes) for role in empty]
    return next((failure for failure in found if failure and failure.reason != "Unschedulable"), None)


def _replicas(world: World, course: Course, goal: str) -> str:
    counts = [f"{role} {len(world.members[goal, role].ready)}/{p.desired_replicas}" for role, p in course.pools.items()]
    return trouble.because(
        f"revision {goal} has {', '.join(counts)} ready", trouble.of_revision(world, goal, course.crashes)
    )


def _routers_pending(world: World, goal: str, stamp: str) -> Why | None:
    routers = world.named(Workload, names.part(world.owner.name, keys.ROUTER))
    ready = world.ready_pods(keys.ROUTER)
    if not (routers and routers.complete and routers.stamp == stamp and len(ready) == routers.replicas):
        return "RoutersNotReady", trouble.because("the routers are starting", trouble.of_part(world, keys.ROUTER))
    cause = trouble.of_routing(world, goal)
    return (cause.reason, cause.message) if cause else None


def _wake_hangs(world: World, course: Course) -> bool:
    pods = (pod for role in (keys.ROUTER, *course.pools) for pod in world.pods(role))
    return course.sleep.phase == "Waking" and any(trouble.stuck(world, pod) for pod in pods)


def _pending(world: World, course: Course, stamp: str) -> Why | None:
    """What keeps the spec from being rolled out and routable."""
    goal, record = course.goal, course.rollout
    if goal is None or (world.spec.paused and (goal != world.requested or record)):
        return "Pending", "the spec has not been rolled out"
    if world.spec.paused and world.front is None:
        return "Pending", "its Service is missing"
    if world.spec.paused and course.sleep.phase and not (world.whole(goal) and world.routable(goal)):
        return "Pending", "no request can wake the sleeping workers"
    if course.downloading:
        job = names.pool(world.owner.name, keys.DOWNLOAD, world.update or goal)
        return "Downloading", trouble.because(f"Job {job} fetches the weights", trouble.of_part(world, keys.DOWNLOAD))
    if record and course.stable:
        hold = rollout.hold_ends(world, record)
        if course.probing and world.whole(goal):
            return "Canary", f"probing the first pair of revision {goal}"
        if hold and hold > world.now:
            return "Canary", f"holding the first pair of revision {goal} until {timestamp(hold)}"
        return "RollingOut", _replicas(world, course, goal)
    if course.sleep.phase and not _wake_hangs(world, course):
        return None
    for role, pool in course.pools.items():
        asked = world.spec.pools.get(role)
        least = asked.bounds[0] if asked else 1
        if len(world.members[goal, role].ready) < (least if world.spec.paused else min(least, pool.desired_replicas)):
            return "WorkersNotReady", _replicas(world, course, goal)
    return _routers_pending(world, goal, stamp)


def _available(world: World, course: Course) -> State:
    can_wake = not (world.spec.paused or _wake_hangs(world, course))
    if course.sleep.phase and world.ready_pods(keys.ACTIVATOR) and can_wake:
        return "True", "Sleeping", "a request is held until the workers have started"
    answering = [name for name in world.revisions if world.whole(name) and world.routers_of(name)]
    if answering:
        return "True", "Serving", f"revision {' and '.join(answering)} can answer"
    return "False", "NotServing", "no revision can answer"


def _gateway(world: World) -> State:
    if not world.serves(*network.ROUTE_API):
        return (
            "False",
            "MissingCRD",
            "the cluster has no HTTPRoute. Install the Gateway API, or remove spec.router.gateway",
        )
    route = next(iter(world.all(Route)), None)
    if route is None or route.accepted is None:
        return "Unknown", "Pending", "no Gateway has accepted the route yet. Check spec.router.gateway.parentRefs"
    return ("True", "Accepted", "") if route.accepted else ("False", "NotAccepted", route.message)


def _states(world: World, course: Course, stamp: str, refusals: Sequence[Refusal]) -> dict[str, State]:
    spec = world.spec
    stalled = None if spec.paused else _stalled(world, course, refusals)
    pending = _pending(world, course, stamp)
    reconciling: State = ("False", "Idle", "")
    if stalled:
        ready = ("False", stalled.reason, stalled.message)
    elif spec.paused and pending:
        ready = ("False", "Paused", f"spec.paused is true, and {pending[1]}")
    elif spec.suspend:
        draining = any(not r.stuck(world.now) for members in world.members.values() for r in members.replicas)
        ready = (
            "False",
            "Suspended",
            "spec.suspend is true; " + ("workers are draining" if draining else "no GPU is held"),
        )
        reconciling = ("True", "Suspending", ready[2]) if draining else reconciling
    elif pending:
        ready, reconciling = ("False", *pending), ("True", *pending)
    elif course.sleep.phase == "Waking" and course.goal:
        ready = ("True", "Waking", f"requests are held while {_replicas(world, course, course.goal)}")
    elif course.sleep.phase:
        ready = ("True", "Sleeping", f"no request for {spec.idle_timeout}; the next one wakes the workers")
    else:
        ready = ("True", "Serving", f"revision {course.goal} is serving" + (", and spec.paused is true" * spec.paused))

    states = {
        "Ready": ready,
        "Available": _available(world, course),
        "Reconciling": reconciling,
        "Stalled": ("True", stalled.reason, stalled.message) if stalled else ("False", "NotStalled", ""),
    }
    if spec.disaggregated:
        known = world.status.condition("KVTransferHealthy")
        unheard = (known.status, known.reason, known.message) if known else ("Unknown", "NoEvidence", "")
        states["KVTransferHealthy"] = world.heard.transfer or unheard
    if spec.router.gateway.parent_refs:
        states["GatewayRouteReady"] = _gateway(world)
    return states


def condition(before: Status, kind: str, state: State, generation: int, now: float) -> Condition:
    known = before.condition(kind)
    since = known.last_transition_time if known and known.status == state[0] else timestamp(now)
    fields = {"type": kind, "status": state[0], "reason": state[1], "message": state[2][:MAX_MESSAGE]}
    return Condition.model_validate(fields | {"lastTransitionTime": since, "observedGeneration": generation})


def _warnings(world: World, course: Course) -> Iterator[str]:
    if world.update:
        yield from world.revisions[world.update].warnings
    yield from services.warnings(world.spec.router)
    yield from parsers.router_warnings(world.spec)
    if course.rollout and course.stable:
        old, new = (world.revisions[name].served_name for name in (course.stable, course.rollout.revision))
        if old != new:
            yield (
                f"The served model name changes from {old} to {new}: clients that ask for the old name get 404 once "
                f"the rollout ends. To keep it, set spec.model.servedName to {old}"
            )
        if course.rollout.canary_warning:
            yield course.rollout.canary_warning
    for members in world.members.values():
        for pod in (replica.pods[0] for replica in members.replicas if replica.stuck(world.now)):
            yield (
                f"Pod {pod.name} is stuck terminating on node {pod.node}, and its GPUs count against the budget. "
                "If the node is dead, delete the node"
            )
    for role, pool in course.pools.items():
        if pool.wanted_replicas:
            yield (
                f"spec.gpu.budget of {world.spec.gpu.budget} GPUs binds: {role} wants {pool.wanted_replicas} replicas "
                f"and gets {pool.desired_replicas}"
            )


def _resolved(world: World, update: str) -> ResolvedStatus:
    resolved = world.revisions[update].resolved
    return ResolvedStatus(
        model_commit=resolved.model_commit,
        draft_commit=resolved.draft_commit,
        engine_image=resolved.engine_image,
        router_image=world.spec.router.image or resolved.router_image,
        transport=resolved.fabric and resolved.fabric.transport,
        transport_reason=resolved.fabric and resolved.fabric.why,
    )


def status(world: World, course: Course, router_stamp: str, refusals: Sequence[Refusal]) -> Status:
    generation = world.owner.generation
    states = _states(world, course, router_stamp, refusals)
    return Status(
        observed_generation=generation,
        conditions=[condition(world.status, kind, state, generation, world.now) for kind, state in states.items()],
        url=services.url(world.owner) if world.update else None,
        current_revision=course.stable,
        update_revision=world.update,
        resolved=_resolved(world, world.update) if world.update else None,
        pools=dict(course.pools),
        warnings=list(_warnings(world, course)),
        rollout=course.rollout,
        sleep=course.sleep.phase,
        group_restarts=dict(course.crashes),
    )


def decisions(status: Status, spec: Spec) -> object:
    """The part of a status that cannot be observed again, and so has to be stored before it is acted on."""
    fixed = {role for role, pool in spec.pools.items() if pool.autoscaling is None}
    counts = {role: pool.desired_replicas for role, pool in status.pools.items() if role not in fixed}
    return counts, status.current_revision, status.rollout, status.sleep, status.group_restarts


def unreadable(before: Status, body: Json, error: ValidationError, now: float) -> Status:
    """For a spec that the CRD let in but this operator cannot read, as when the CRD is newer. Nothing is changed."""
    generation, first = body["metadata"].get("generation", 0), error.errors()[0]
    message = (
        f"{'.'.join(map(str, first['loc']))}: {first['msg']}. Correct it, or upgrade the operator to match the CRD"
    )
    states = {"Ready": "False", "Reconciling": "False", "Stalled": "True"}
    changed = [
        condition(before, kind, (state, "InvalidSpec", message), generation, now) for kind, state in states.items()
    ]
    others = [known for known in before.conditions if known.type not in states]
    return before.model_copy(update={"observed_generation": generation, "conditions": [*changed, *others]})
