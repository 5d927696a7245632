"""What the operator would do about an edit: the same freezing, deciding and rendering, with no write."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from tandem.api import keys
from tandem.api.history import COMPLETED
from tandem.api.problems import Problem, Refusal
from tandem.api.resource import InferenceDeployment
from tandem.api.revision import Revision
from tandem.api.site import DEFAULT_IMAGES, Site
from tandem.api.status import Status
from tandem.manifests import names, records, router, weights
from tandem.plan import admission, link_test
from tandem.plan.decisions import decide
from tandem.plan.forecast import Forecast, forecast
from tandem.plan.live_warnings import rename_warnings, spec_warnings
from tandem.plan.observed import Job, Pod, Workload, summarise
from tandem.plan.reconcile_plan import plan
from tandem.plan.snapshot import ProbeResults, Snapshot
from tandem.revision import fields, freeze, identity
from tandem.revision.edits import Edit
from tandem.revision.freeze import Lookups
from tandem.sizing import catalog

_NO_CLOCK = 0.0
"""The time of a snapshot that was not read from a cluster."""


@dataclass(frozen=True)
class FieldChange:
    change: fields.Change
    restarts_workers: bool
    restarts_routers: bool


@dataclass(frozen=True)
class Preview:
    changes: list[FieldChange]
    revision_before: str | None
    revision: str
    """The one that the workers end up on."""
    restarts_workers: bool
    restarts_routers: bool
    stops_workers: bool
    gpus: Forecast | None
    """None if only the operator can choose the layout."""
    peak_with_slow_drains: int | None
    notes: list[str]
    warnings: list[str]


def _with(snapshot: Snapshot, deployment: InferenceDeployment) -> Snapshot:
    return replace(snapshot, deployment=deployment, requested=freeze.revision_name(deployment))


def _edited(snapshot: Snapshot, **changes: object) -> Snapshot:
    """Only for fields that are no part of the revision."""
    spec = snapshot.spec.model_copy(update=changes)
    return replace(snapshot, deployment=snapshot.deployment.model_copy(update={"spec": spec}))


def _counted(snapshot: Snapshot) -> Snapshot:
    """Unpaused. With no clock, each pool has its highest scheduled floor, so that any day gives the same answer."""
    pools = {}
    for role, pool in snapshot.spec.pools.items():
        if snapshot.now == _NO_CLOCK and pool.autoscaling and pool.schedules:
            floor = max(pool.bounds[0], *(each.min_replicas for each in pool.schedules))
            scaling = pool.autoscaling.model_copy(update={"min_replicas": floor, "schedules": []})
            pools[role] = pool.model_copy(update={"autoscaling": scaling})
    return _edited(snapshot, paused=False, **pools)


def as_probed(snapshot: Snapshot) -> Snapshot:
    """For a caller that cannot ask the routers: they route to whatever is whole and shown to them."""
    hidden = admission.unseen(snapshot, snapshot.status.current_revision)
    whole = (name for name in snapshot.revisions if snapshot.can_serve(name) and name not in hidden)
    routes = frozenset(f"{names.dynamo_namespace(snapshot.owner.name)}-{name}" for name in whole)
    routers = dict.fromkeys((pod.name for pod in snapshot.pods(keys.ROUTER)), routes)
    return replace(snapshot, probes=ProbeResults(since=snapshot.now, routes=routers))


def _frozen(snapshot: Snapshot, lookups: Lookups) -> Snapshot:
    """With the spec's revision stored. Raises Refusal."""
    if not snapshot.needs_revision:
        return snapshot
    previous, deployment = snapshot.previous_revision, snapshot.deployment
    site = snapshot.site
    if previous:
        site = replace(site, images={**site.images, "router": previous.resolved.router_image})
        if previous.inputs.get(weights.MODEL) == identity.inputs(deployment)[weights.MODEL]:
            lookups = replace(lookups, facts=catalog.restore(previous.facts))
    revision = freeze.freeze(deployment, lookups, site, previous)
    sequence = 1 + max((stored.sequence for stored in snapshot.stored_revisions.values()), default=0)
    stored = summarise(records.build_controller_revision(snapshot.owner, revision, sequence))
    return replace(snapshot, children=[*snapshot.children, stored])


def _only_here(refusal: Refusal, lookups: Lookups) -> bool:
    """The operator asks the hub and reads the nodes, so it may well know what is missing here."""
    return refusal.reason == "ModelConfigUnavailable" or (refusal.reason == "GPUTypeUnknown" and lookups.nodes is None)


def _fetched(snapshot: Snapshot) -> Snapshot:
    """Past the download and, as it has no nodes, the pull of images. Neither holds a GPU."""
    name = names.pool(snapshot.owner.name, keys.DOWNLOAD, snapshot.update or "")
    others = [child for child in snapshot.children if child.name != name]
    return replace(snapshot, children=[*others, Job(kind="Job", name=name, succeeded=True)], nodes=())


def _nothing_yet(deployment: InferenceDeployment) -> Snapshot:
    return Snapshot(deployment, Status(), [], Site(), _NO_CLOCK, freeze.revision_name(deployment))


def at_rest(deployment: InferenceDeployment, lookups: Lookups) -> Snapshot:
    """A manifest as if it had been applied and rolled out. If it cannot be frozen here, it has no children."""
    empty = _nothing_yet(deployment)
    transfer = deployment.spec.kv_transfer.model_copy(update={"link_test": None})
    try:
        result = plan(_fetched(_counted(_frozen(_edited(empty, paused=False, kv_transfer=transfer), lookups))))
    except Refusal:
        return empty
    children = [summarise(body) for body in result.children.objects]
    pods = [
        Pod(
            kind="Pod",
            name=f"{one.name}-{index}",
            role=one.role,
            revision=one.revision,
            group=one.name,
            ready=True,
            node="any",
        )
        for one in children
        if isinstance(one, Workload)
        for index in range(one.replicas)
    ]
    status = Status(
        current_revision=empty.requested, update_revision=empty.requested, pools=dict(result.decisions.pools)
    )
    return as_probed(replace(empty, status=status, children=[*children, *pods]))


def _aim(snapshot: Snapshot) -> str:
    """The revision that the workers end up on. A spec that has yet to be frozen is taken to be accepted."""
    if snapshot.needs_revision:
        return snapshot.requested
    decisions = decide(_fetched(snapshot))
    stays = snapshot.spec.paused or (decisions.rollout and decisions.rollout.failure)
    return (decisions.stable if stays else None) or snapshot.update or snapshot.requested


def _routers(snapshot: Snapshot, aim: str, replicas: int = 1) -> str | None:
    """The stamp of the routers' Deployment, which differs for each pod template. None if they are refused."""
    stored = snapshot.stored_revisions.get(aim)
    revision = stored.open() if stored and stored.readable else snapshot.previous_revision
    image = revision.resolved.router_image if revision else DEFAULT_IMAGES["router"]
    with suppress(Refusal):
        body = router.build_deployment(snapshot.owner, snapshot.spec, snapshot.site, image, replicas)
        return str(body["metadata"]["annotations"][keys.STAMP_ANNOTATION])
    return None


def _restarts_routers(before: Snapshot, was: str, after: Snapshot, aim: str) -> bool:
    if after.spec.paused:
        return False
    rendered = _routers(before, was)
    live = before.named(Workload, names.part(before.owner.name, keys.ROUTER))
    if live and (before.spec.paused or rendered is None):  # The routers that run may be of an earlier spec.
        return _routers(after, aim, live.replicas) != live.stamp
    return _routers(after, aim) != rendered


def _forecasts(after: Snapshot) -> tuple[Forecast, int]:
    """Raises Refusal for what the operator refuses without freezing."""
    result = plan(_fetched(_counted(after)))
    if record := result.decisions.rollout:  # What waits for an earlier rollback is counted as if it did not.
        status = after.status.model_copy(update={"rollout": record.model_copy(update={"rolling_back": None})})
        result = plan(replace(result.snapshot, status=status)) if record.rolling_back else result
    stalled, planned = result.decisions.stalled, result.decisions.planned
    if result.children.refusals:
        raise result.children.refusals[0]
    if stalled and stalled.reason == "BudgetTooSmall":
        raise Refusal([Problem("", stalled.message)], stalled.reason)
    assert planned
    quick = forecast(planned)
    if after.spec.paused:
        return Forecast(quick.now, quick.now, quick.now, None), quick.now
    return quick, max(quick.peak, forecast(planned, slow_drains=True).peak)


def _undone(held: Revision, before: Snapshot, after: Snapshot) -> list[str]:
    """The fields that a rollback keeps from the workers, and that the edit leaves as they are."""
    if held.written is None:
        return []
    old, new = (fields.written(each.deployment) for each in (before, after))
    return [change.path for change in fields.changes(held.written, old) if new.get(change.path) == change.new]


def _notes(before: Snapshot | None, after: Snapshot, aim: str) -> Iterator[str]:
    spec, status = after.spec, after.status
    if spec.paused:
        yield "spec.paused is true, so nothing happens until it is false"
    elif spec.suspend and not (before and before.spec.suspend):
        yield "spec.suspend is true, so no worker runs: any that do drain and stop"
    if before is None:
        return
    rollout, moved = status.rollout, aim != status.update_revision and not spec.paused
    if before.rollback and after.rollback and aim == after.rollback.revision:
        yield f"The rollback to revision {aim} still holds, so the workers do not follow this spec"
    elif before.rollback:
        again = ", ".join(_undone(before.revisions[before.rollback.revision], before, after))
        yield f"This ends the rollback to revision {before.rollback.revision}" + (
            f", and so rolls out again what that undid: {again}" if again else ""
        )
    if rollout and rollout.failure and after.requested == rollout.revision:
        again = "is tried again" if aim == rollout.revision else "is not tried again"
        yield f"Revision {rollout.revision} has failed ({rollout.failure.reason}), and {again}"
    elif rollout and not rollout.failure and rollout.revision != status.current_revision:
        yield f"The rollout of revision {rollout.revision} is under way, and {'is given up' if moved else 'goes on'}"
    if moved and aim == status.current_revision and after.requested == aim:
        yield f"This returns to revision {aim}, and keeps those of its workers that still run"
    elif moved and aim != status.current_revision and aim in before.stored_revisions:
        past = next((each for each in status.history if each.revision == aim and each.outcome != COMPLETED), None)
        ended = f". Its last rollout did not complete: {past.message}" if past and past.message else ""
        yield f"This returns to the stored revision {aim}, with the weights, images and layout that it had{ended}"
    if moved and status.sleep and aim != status.current_revision:
        yield "The deployment is asleep, and wakes for the rollout"
    refresh = [each.owner.annotations.get(keys.REFRESH_ANNOTATION) for each in (before, after)]
    if refresh[0] != refresh[1] and aim not in before.stored_revisions and not spec.router.image:
        yield "A refresh also restarts the routers if the operator's default image for them has changed"
    if after.requested in after.stored_revisions and (decisions := decide(_fetched(after))).goal:
        test = link_test.step(after, decisions.goal, decisions.stable, decisions.pools).record
        if test and test.result in ("Waiting", "Running"):
            yield "A link test runs, whose GPUs are not counted here"


def preview(before: Snapshot | None, deployment: InferenceDeployment, lookups: Lookups) -> Preview:
    """`before` is None for a new deployment. Raises Refusal if the operator would."""
    after = _with(before or _nothing_yet(deployment), deployment)
    # A spec that the operator has refused already is not accepted by being applied again.
    stalled = after.status.condition("Stalled")
    refused = before and before.needs_revision and stalled and stalled.status == "True"
    if before and stalled and refused and after.deployment.spec == before.spec and after.requested == before.requested:
        raise Refusal([Problem("", f"the operator has refused this spec: {stalled.message}")], stalled.reason)
    gpus, slowly, notes, warnings = None, None, list[str](), list[str]()
    try:
        accepted = _frozen(_edited(after, paused=False), lookups)
        after = replace(accepted, deployment=deployment) if not deployment.spec.paused else after
        gpus, slowly = _forecasts(replace(accepted, deployment=deployment))
        warnings += spec_warnings(deployment.spec, accepted.stored_revisions[after.requested].open(), lookups.nodes)
    except Refusal as refusal:
        if not _only_here(refusal, lookups):
            raise
        notes.append(f"GPUs are not counted, and the spec is only partly checked: {refusal}")
    aim = _aim(after)
    notes += _notes(before, after, aim)
    if gpus and after.now == _NO_CLOCK and any(pool.autoscaling for pool in deployment.spec.pools.values()):
        notes.append("Autoscaled pools are counted at their first size, or at their highest scheduled floor")
    if before is None:
        return Preview([], None, aim, False, False, False, gpus, slowly, notes, warnings)
    if not before.children and not before.status.conditions and gpus:
        gpus, slowly = None, None
        notes.append("GPUs are not counted, as the earlier spec has not been frozen and cannot be here")

    def aim_of(each: InferenceDeployment) -> str:
        snapshot = _with(before, each)
        return (snapshot.update if refused and snapshot.requested == before.requested else None) or _aim(snapshot)

    def routers_of(base: Snapshot, each: InferenceDeployment) -> object:
        return each.spec.paused or _routers(_with(base, each), aim_of(each))

    was, edit = aim_of(before.deployment), Edit(before.deployment, deployment)
    others = any(members.asked for (name, _), members in before.members.items() if name != aim)
    idle = deployment.spec.paused or deployment.spec.suspend or before.spec.suspend
    workers = aim != was and not idle and (others or aim != before.status.current_revision)
    routers = _restarts_routers(before, was, after, aim)
    of_workers = edit.causes(aim_of) if workers else []
    of_routers = edit.causes(partial(routers_of, before)) if routers else []
    changes = [
        FieldChange(change, path in of_workers, path in of_routers)
        for path in edit.paths
        for change in edit.changes(path)
    ]
    if workers and (serving := before.revisions.get(before.status.current_revision or "")):
        warnings += rename_warnings(serving.served_name, deployment.spec.model.served)
    stops = deployment.spec.suspend and not deployment.spec.paused and (others or not before.spec.suspend)
    return Preview(changes, was, aim, workers, routers, stops, gpus, slowly, notes, warnings)
