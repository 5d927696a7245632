"""Every child that should exist now, in the order to create them. What is not listed is pruned."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from tandem.api import keys, limits
from tandem.api.base import Json
from tandem.api.problems import Problem, Refusal
from tandem.api.units import seconds
from tandem.autoscaling import cron
from tandem.manifests import (
    access,
    activator,
    adapters,
    common,
    devices,
    disruption,
    link_test,
    names,
    network,
    records,
    router,
    services,
    weights,
    workloads,
)
from tandem.plan import admission, bucket_check, closing, history, image_pull, multinode, scheduled
from tandem.plan.admission import Visibility
from tandem.plan.decisions import Decisions
from tandem.plan.diagnosis import is_stuck
from tandem.plan.observed import Job, PoolScale, StoredRevision, Workload
from tandem.plan.revision_state import eligible_nodes
from tandem.plan.snapshot import Snapshot

DOWNLOAD_RETRY = 300.0


@dataclass
class DesiredChildren:
    objects: list[Json] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    """Parts that could not be built."""
    router_stamp: str = ""
    keep: set[str] = field(default_factory=set)
    """Children, by name, to leave as they are."""


def _history(snapshot: Snapshot) -> Iterator[Json]:
    """Unopened, so that what a newer operator wrote is kept, adopted and put back whole."""
    for name in (*history.spare(snapshot), *snapshot.revisions):
        stored = snapshot.stored_revisions[name]
        body = common.child(snapshot.owner, "apps/v1", stored.kind, stored.name, revision=name)
        yield body | {"revision": stored.sequence, "data": stored.data}


def _pools(snapshot: Snapshot, decisions: Decisions, wanted: DesiredChildren) -> Iterator[Json]:
    for name, counts in decisions.counts.items():
        revision = snapshot.revisions[name]
        for role, count in counts.items():
            members = snapshot.members[name, role]
            if revision.resolved.pools[role].nodes > 1:
                allowed = count
                try:
                    limits.check_replicas(snapshot.spec, revision, role, count)
                except Refusal as refusal:
                    wanted.refusals.append(refusal)
                    allowed = min(count, len(members.active))
                chosen = multinode.choose_groups(
                    members, allowed, decisions.group_restarts.get(f"{name}/{role}"), snapshot.now
                )
                for index, stamp in sorted(chosen.items()):
                    group, *gang = workloads.build_multinode_replica(snapshot.owner, revision, role, index)
                    if stamp:
                        group["metadata"].setdefault("annotations", {})[keys.STAMP_ANNOTATION] = stamp
                    yield from (*gang, group)
            elif count or (members.workloads and (members.replicas or name == decisions.goal)):
                yield workloads.build_deployment(snapshot.owner, revision, role, count)


def _budgets(snapshot: Snapshot) -> Iterator[Json]:
    for role in sorted({keys.ROUTER, *(role for _, role in snapshot.members)}):
        yield disruption.build_pod_disruption_budget(
            snapshot.owner, role, sum(is_stuck(snapshot, pod) for pod in snapshot.pods(role))
        )


def _download(snapshot: Snapshot, decisions: Decisions, update: str) -> Iterator[Json]:
    revision = snapshot.revisions[update]
    job = snapshot.named(Job, names.pool(snapshot.owner.name, keys.DOWNLOAD, update))
    if job and job.failed_at is not None and snapshot.now > job.failed_at + DOWNLOAD_RETRY:
        return
    if decisions.downloading or (job and update != decisions.stable):
        yield weights.build_job(snapshot.owner, revision)


def _devices(snapshot: Snapshot, wanted: DesiredChildren) -> Iterator[Json]:
    for child in devices.build_all(snapshot.owner, snapshot.revisions.values()):
        if snapshot.serves(child["apiVersion"], child["kind"]):
            yield child
        elif not any(refusal.reason == "MissingCRD" for refusal in wanted.refusals):
            wanted.refusals.append(devices.missing(child))


def _link_test(snapshot: Snapshot, decisions: Decisions) -> Iterator[Json]:
    link, deadline = decisions.link, seconds(snapshot.spec.rollout.progress_deadline)
    if link.runs and link.record:
        revision = snapshot.revisions[link.record.revision]
        yield from link_test.build_jobs(snapshot.owner, revision, link.record, deadline, beside_workers=not link.gates)


def _discovery(snapshot: Snapshot, decisions: Decisions) -> Iterator[Json]:
    owner, record = snapshot.owner, decisions.rollout
    yield services.build_discovery_service(owner)
    if decisions.probing and record and admission.shows_placeholder(snapshot, record):
        yield services.build_placeholder_service(owner, record.revision)
    for name, revision in snapshot.revisions.items():
        visibility = admission.wanted(snapshot, name, decisions.stable, record, decisions.pools)
        if workloads.can_hide(revision) and visibility is not Visibility.HIDDEN:
            role = keys.DECODE if visibility is Visibility.WITHDRAWN else None
            yield services.build_revision_service(owner, name, role)


def _probe_routers(snapshot: Snapshot, decisions: Decisions, update: str) -> Iterator[Json]:
    owner, spec, stable = snapshot.owner, snapshot.spec, decisions.stable
    placeholder = admission.has_placeholder(snapshot, update)
    more_env = adapters.placeholder_env(snapshot.status.adapters, snapshot.revisions[update])
    yield router.build_canary_deployment(
        owner, spec, snapshot.site, snapshot.revisions[update], placeholder=placeholder, more_env=more_env
    )
    if stable and admission.wants_baseline(snapshot, stable):
        yield router.build_baseline_deployment(owner, spec, snapshot.site, snapshot.revisions[stable])


def _closed(snapshot: Snapshot, decisions: Decisions) -> Iterator[str]:
    """The revisions that have a placeholder. It stays until their last pair is no longer whole."""
    for name, counts in decisions.counts.items():
        going = name != decisions.goal and snapshot.can_serve(name) and not all(counts.values())
        if name in decisions.closing or (going and closing.placeholder(snapshot, name)):
            yield name


def _routers(snapshot: Snapshot, decisions: Decisions, update: str, wanted: DesiredChildren) -> None:
    owner, spec = snapshot.owner, snapshot.spec
    # A new image reaches the Service only with its revision's promotion, so a rollback has nothing to undo.
    image = snapshot.revisions[decisions.stable or update].resolved.router_image
    try:
        routers = router.build_deployment(
            owner, spec, snapshot.site, image, spec.router.replicas if decisions.sleep.routers else 0
        )
        wanted.router_stamp = routers["metadata"]["annotations"][keys.STAMP_ANNOTATION]
        wanted.objects.append(routers)
        if decisions.probing:
            wanted.objects += _probe_routers(snapshot, decisions, update)
        for name in _closed(snapshot, decisions):
            more_env = adapters.placeholder_env(snapshot.status.adapters, snapshot.revisions[name])
            wanted.objects.append(
                router.build_placeholder_deployment(
                    owner, spec, snapshot.site, image, snapshot.revisions[name], more_env
                )
            )
        if decisions.sleep.phase:
            served = snapshot.revisions[decisions.goal or update].served_name
            wanted.objects.append(activator.build_deployment(owner, spec, served, snapshot.site))
    except Refusal as refusal:
        wanted.refusals.append(refusal)
        wanted.keep.update(names.part(owner.name, role) for role in (keys.ROUTER, keys.ACTIVATOR))
        if decisions.probing:
            wanted.keep.update(workload.name for workload in snapshot.all(Workload, keys.CANARY))


def desired_children(snapshot: Snapshot, decisions: Decisions) -> DesiredChildren:
    owner, spec, update = snapshot.owner, snapshot.spec, snapshot.update
    wanted = DesiredChildren()
    if (requested := snapshot.stored_revisions.get(snapshot.requested)) and not requested.readable:
        wanted.refusals.append(_unreadable(requested))
    if faults := cron.problems(spec):
        wanted.refusals.append(Refusal(faults))
    wanted.objects += bucket_check.step(snapshot).children
    if update is None:
        # Whatever else is there has lost its revision, and may still be serving.
        wanted.keep.update(child.name for child in snapshot.children if child.role != keys.BUCKET_CHECK)
        return wanted
    found = wanted.objects
    found += _history(snapshot)
    watching = [adapters.watch_rule(owner)] if any(map(adapters.served_by, snapshot.revisions.values())) else []
    found += access.build_rbac(owner, (revision.service_account for revision in snapshot.revisions.values()), watching)
    testing = decisions.link.runs
    if spec.network_policy:
        try:
            found.append(network.build_network_policy(owner, spec.network_policy, snapshot.site, testing))
        except Refusal as refusal:
            wanted.refusals.append(refusal)
            wanted.keep.add(names.part(owner.name, "workers"))
    found += _discovery(snapshot, decisions)
    placements = (pool for revision in snapshot.revisions.values() for pool in revision.resolved.pools.values())
    if testing or any(pool.nodes > 1 for pool in placements):
        found.append(workloads.build_headless_service(owner))
    found += _devices(snapshot, wanted)
    found += _download(snapshot, decisions, update)
    _routers(snapshot, decisions, update, wanted)
    found.append(services.build_client_service(owner, spec.router, decisions.sleep.service_target))
    found += _budgets(snapshot)
    for role, pool in spec.pools.items():
        if pool.autoscaling and pool.autoscaling.mode == "External":
            desired = decisions.pools[role].desired_replicas if role in decisions.pools else 0
            # What only a schedule asks for must end with its window, and so is not the scale's first wish.
            own = desired if desired > scheduled.floor(snapshot, role).replicas else pool.bounds[0]
            found.append(records.build_pool_scale(owner, role, own))
    # The edit that removes a pool may yet fail, and its autoscaler must then still have a target.
    wanted.keep.update(names.pool_scale(owner.name, role) for _, role in snapshot.members if role not in spec.pools)
    if spec.router.gateway.parent_refs and snapshot.serves(*network.ROUTE_API):
        found.append(network.build_http_route(owner, spec.router.gateway))
    found += _link_test(snapshot, decisions)
    found += _pools(snapshot, decisions, wanted)  # Last, so that a name conflict shows before any GPU is held.
    found += image_pull.build_jobs(snapshot, decisions.pull, update)

    if not (
        spec.suspend or (decisions.goal and snapshot.can_serve(decisions.goal) and snapshot.routable(decisions.goal))
    ):
        wanted.keep.update(orphan.name for orphan in snapshot.orphans)
    gang = next((child for child in found if child["kind"] == "PodGroup"), None)
    if gang and not snapshot.serves(gang["apiVersion"], gang["kind"]):
        wanted.objects = [child for child in found if child["kind"] != "PodGroup"]
        wanted.refusals.append(missing_gang(gang["apiVersion"]))
    return wanted


def _unreadable(stored: StoredRevision) -> Refusal:
    message = (
        f"this spec is stored as ControllerRevision {stored.name}, which this operator cannot read. "
        "Upgrade the operator, or delete that ControllerRevision to have the spec resolved again"
    )
    return Refusal([Problem("", message)], "UnreadableRevision")


def missing_gang(api_version: str) -> Refusal:
    message = f"the cluster has no {api_version} PodGroup. Install that scheduler, or set gang: None"
    return Refusal([Problem("spec.scheduling.gang", message)], "MissingCRD")


def scale_statuses(snapshot: Snapshot, decisions: Decisions) -> Iterator[tuple[str, Json]]:
    """The InferencePoolScales whose status is out of date, with the right one."""
    for scale in snapshot.all(PoolScale):
        if scale.role in decisions.pools:
            pool, labels = decisions.pools[scale.role], common.selector(snapshot.owner, scale.role)
            if pool.nodes_per_replica > 1:
                labels["apps.kubernetes.io/pod-index"] = "0"
            selector = ",".join(f"{key}={value}" for key, value in labels.items())
            if (scale.granted, scale.selector) != (pool.desired_replicas, selector):
                yield scale.name, {"replicas": pool.desired_replicas, "selector": selector}


def pods_to_reclaim(snapshot: Snapshot, decisions: Decisions) -> Iterator[str]:
    """The old pods that a freeing step should take: on nodes that the new pods can use, and together on few."""
    if not (decisions.goal and decisions.rollout and decisions.rollout.freeing and decisions.rollout.freeing.before):
        return
    usable = set().union(*eligible_nodes(snapshot, decisions.goal).values())
    old = {key: members for key, members in snapshot.members.items() if key[0] != decisions.goal}
    crowd = Counter(pod.node for members in old.values() for pod in members.pods)
    for (name, role), members in old.items():
        pods = [pod for pod in members.pods if pod.node in usable and not pod.group]
        pods.sort(key=lambda pod: (-crowd[pod.node], pod.node, pod.name))
        yield from (pod.name for pod in pods[: max(0, members.asked - decisions.counts[name][role])])
