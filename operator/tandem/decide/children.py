"""Every child that should exist now, in the order to create them. What is not listed is pruned."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.problems import Problem, Refusal
from tandem.decide import groups, trouble
from tandem.decide.course import Course
from tandem.decide.fleets import homes
from tandem.decide.observed import Job, PoolScale
from tandem.decide.world import World
from tandem.manifests import (
    access,
    activator,
    common,
    disruption,
    names,
    network,
    records,
    router,
    services,
    weights,
    workloads,
)

HISTORY = 5
"""Frozen revisions kept beside those in use, so that a revert finds what it resolved before."""
DOWNLOAD_RETRY = 300.0


@dataclass
class Wanted:
    children: list[Json] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    """Parts that could not be built."""
    router_stamp: str = ""
    keep: set[str] = field(default_factory=set)
    """Children, by name, to leave as they are."""


def _history(world: World) -> Iterator[Json]:
    spare = [name for name in world.frozen if name not in world.revisions][-HISTORY:]
    for name in (*spare, *world.revisions):
        yield records.controller_revision(world.owner, world.frozen[name].open(), world.frozen[name].sequence)


def _pools(world: World, course: Course) -> Iterator[Json]:
    for name, counts in course.counts.items():
        revision = world.revisions[name]
        for role, count in counts.items():
            members = world.members[name, role]
            if revision.resolved.pools[role].nodes > 1:
                chosen = groups.choose(members, count, course.crashes.get(f"{name}/{role}"), world.now)
                for index, stamp in sorted(chosen.items()):
                    group, *gang = workloads.group(world.owner, revision, role, index)
                    if stamp:
                        group["metadata"].setdefault("annotations", {})[keys.STAMP_ANNOTATION] = stamp
                    yield from (*gang, group)
            elif count or (members.workloads and (members.replicas or name == course.goal)):
                yield workloads.pool(world.owner, revision, role, count)


def _budgets(world: World) -> Iterator[Json]:
    for role in sorted({keys.ROUTER, *(role for _, role in world.members)}):
        yield disruption.budget(world.owner, role, sum(trouble.stuck(world, pod) for pod in world.pods(role)))


def _download(world: World, course: Course, update: str) -> Iterator[Json]:
    revision = world.revisions[update]
    job = world.named(Job, names.pool(world.owner.name, keys.DOWNLOAD, update))
    if job and job.failed_at is not None and world.now > job.failed_at + DOWNLOAD_RETRY:
        return
    if course.downloading or (job and update != course.stable):
        yield weights.job(world.owner, revision)


def _routers(world: World, course: Course, update: str, wanted: Wanted) -> None:
    owner, spec = world.owner, world.spec
    # A new image reaches the Service only with its revision's promotion, so a rollback has nothing to undo.
    image = world.revisions[course.stable or update].resolved.router_image
    try:
        routers = router.serving(owner, spec, image, spec.router.replicas if course.sleep.routers else 0)
        wanted.router_stamp = routers["metadata"]["annotations"][keys.STAMP_ANNOTATION]
        wanted.children.append(routers)
        if course.probing:
            wanted.children.append(router.canary(owner, spec, world.revisions[update].resolved.router_image, update))
        if course.sleep.phase:
            served = world.revisions[course.goal or update].served_name
            wanted.children.append(activator.deployment(owner, spec, served, world.site))
    except Refusal as refusal:
        wanted.refusals.append(refusal)
        wanted.keep.update(names.part(owner.name, role) for role in (keys.ROUTER, keys.CANARY, keys.ACTIVATOR))


def children(world: World, course: Course) -> Wanted:
    owner, spec, update = world.owner, world.spec, world.update
    wanted = Wanted()
    if update is None:
        return wanted
    found = wanted.children
    found += _history(world)
    found += access.discovery_access(owner, (revision.service_account for revision in world.revisions.values()))
    if spec.network_policy:
        found.append(network.policy(owner, spec.network_policy, world.site))
    found.append(services.discovery(owner))
    if any(pool.nodes > 1 for revision in world.revisions.values() for pool in revision.resolved.pools.values()):
        found.append(workloads.members_service(owner))
    found += _download(world, course, update)
    _routers(world, course, update, wanted)
    found.append(services.front(owner, spec.router, course.sleep.front))
    found += _budgets(world)
    for role, pool in spec.pools.items():
        if pool.autoscaling and pool.autoscaling.mode == "External":
            desired = course.pools[role].desired_replicas if role in course.pools else 0
            found.append(records.pool_scale(owner, role, max(desired, pool.bounds[0])))
    if spec.router.gateway.parent_refs and world.serves(*network.ROUTE_API):
        found.append(network.route(owner, spec.router.gateway))
    found += _pools(world, course)  # Last, so that a name conflict shows before any GPU is held.

    if not (spec.suspend or (course.goal and world.whole(course.goal) and world.routable(course.goal))):
        wanted.keep.update(orphan.name for orphan in world.orphans)
    gang = next((child for child in found if child["kind"] == "PodGroup"), None)
    if gang and not world.serves(gang["apiVersion"], gang["kind"]):
        wanted.children = [child for child in found if child["kind"] != "PodGroup"]
        wanted.refusals.append(missing_gang(gang["apiVersion"]))
    return wanted


def missing_gang(api_version: str) -> Refusal:
    message = f"the cluster has no {api_version} PodGroup. Install that scheduler, or set gang: None"
    return Refusal([Problem("spec.scheduling.gang", message)], "MissingCRD")


def scale_statuses(world: World, course: Course) -> Iterator[tuple[str, Json]]:
    """The InferencePoolScales whose status is out of date, with the right one."""
    for scale in world.all(PoolScale):
        if scale.role in course.pools:
            pool, labels = course.pools[scale.role], common.selector(world.owner, scale.role)
            if pool.nodes_per_replica > 1:
                labels["apps.kubernetes.io/pod-index"] = "0"
            selector = ",".join(f"{key}={value}" for key, value in labels.items())
            if (scale.granted, scale.selector) != (pool.desired_replicas, selector):
                yield scale.name, {"replicas": pool.desired_replicas, "selector": selector}


def first_to_free(world: World, course: Course) -> Iterator[str]:
    """The old pods that a freeing step should take: on nodes that the new pods can use, and together on few."""
    if not (course.goal and course.rollout and course.rollout.freeing and course.rollout.freeing.before):
        return
    usable = set().union(*homes(world, course.goal).values())
    old = {key: members for key, members in world.members.items() if key[0] != course.goal}
    crowd = Counter(pod.node for members in old.values() for pod in members.pods)
    for (name, role), members in old.items():
        pods = [pod for pod in members.pods if pod.node in usable and not pod.group]
        pods.sort(key=lambda pod: (-crowd[pod.node], pod.node, pod.name))
        yield from (pod.name for pod in pods[: max(0, members.asked - course.counts[name][role])])
