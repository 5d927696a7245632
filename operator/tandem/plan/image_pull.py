"""Pulls a rollout's new images on the nodes whose replicas it will free. Until then the last good revision stays."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.startup import ImagePull
from tandem.api.status import Failure, RolloutStatus
from tandem.api.units import epoch, seconds, timestamp
from tandem.manifests import image_pull as jobs
from tandem.plan import rollout_status
from tandem.plan.observed import Pod
from tandem.plan.pod_times import Pull
from tandem.plan.revision_state import eligible_nodes
from tandem.plan.snapshot import Snapshot

SILENCE = 120.0
"""Seconds for a node to report anything of its pod."""
STRAGGLING = 900.0
"""Seconds for a node to finish, once it is known from another that the images can be pulled."""
_REMEDY = "Check the image's name, and imagePullSecrets in the podTemplate. To leave out one faulty node, cordon it"


@dataclass(frozen=True)
class PullStep:
    nodes: Mapping[str, list[str]] = field(default_factory=dict)
    """Where a Job should pull, and for which roles. The rollout waits for as long as there are any."""
    progress: str = ""
    stalled: Failure | None = None


def _nodes(snapshot: Snapshot, update: str) -> dict[str, list[str]]:
    """Elsewhere, a new pod pulls for itself while the old ones still serve."""
    revision, present = snapshot.revisions[update], defaultdict[str, set[str]](set)
    for (name, role), members in snapshot.members.items():
        held = jobs.images(snapshot.revisions[name], role)
        for pod in members.pods:
            present[pod.node] |= held if pod.ready else set()
    known = set[str]().union(*present.values())
    wanted = {role: jobs.images(revision, role) for role in revision.templates}
    if all(images <= known for images in wanted.values()):
        return {}
    found = defaultdict(list)
    for role, eligible in eligible_nodes(snapshot, update).items():
        # A pool that moves to other nodes still has to show that its images exist.
        for node in sorted(eligible & present.keys()) or sorted(eligible)[:1]:
            if wanted[role] - present.get(node, set()):
                found[node].append(role)
    return dict(found)


def _reports(snapshot: Snapshot, update: str, nodes: Mapping[str, list[str]]) -> dict[str, Pull]:
    """From the nodes that have pulled, or are still at it."""
    found = {}
    for pod in sorted(snapshot.all(Pod, keys.PULL), key=lambda pod: bool(pod.pull and pod.pull.done)):
        if pod.revision == update and pod.node in nodes and pod.pull and (pod.pull.done or not pod.finished):
            found[pod.node] = pod.pull
    return found


def _due(snapshot: Snapshot, record: RolloutStatus, stable: str | None) -> bool:
    update = record.revision
    if stable in (None, update) or record.failure or record.rolling_back or record.freeing or snapshot.spec.suspend:
        return False
    started = any(snapshot.members[update, role].workloads for role in snapshot.revisions[update].templates)
    ended = record.image_pull and record.image_pull.end_time
    return not (started or ended) and any(map(snapshot.can_serve, snapshot.revisions))


def step(snapshot: Snapshot, record: RolloutStatus, stable: str | None) -> tuple[RolloutStatus, PullStep]:
    update = record.revision
    if not (_due(snapshot, record, stable) and (nodes := _nodes(snapshot, update))):
        return record, PullStep()
    pull = record.image_pull or ImagePull(start_time=timestamp(snapshot.now))
    reports = _reports(snapshot, update, nodes)
    pull = pull.model_copy(update={"answered": pull.answered or bool(reports)})
    record, age = record.model_copy(update={"image_pull": pull}), snapshot.now - epoch(pull.start_time)
    done = {node for node, report in reports.items() if report.done}
    progress = f"{len(done)} of {len(nodes)} nodes have pulled the images of revision {update}"
    error = next((f"node {node}: {one.error}" for node, one in sorted(reports.items()) if one.error), "")
    deadline = snapshot.spec.rollout.progress_deadline
    late = age >= seconds(deadline)

    left = sorted(nodes.keys() - done)
    awaited = not late and any(age < (STRAGGLING if node in reports else SILENCE) for node in left)
    # Also after a pod that could not pull is deleted. Only where no such pod can run at all is no proof asked for.
    unproven = pull.answered and not done
    if not (error or awaited or unproven):
        ended = {"end_time": timestamp(snapshot.now), "skipped_nodes": left[:8]}
        return record.model_copy(update={"image_pull": pull.model_copy(update=ended)}), PullStep()
    cause = f"{error.rstrip('. ')}. No old replica was freed. {_REMEDY}" if error else ""
    if late:
        failure = Failure(reason="ProgressDeadlineExceeded", message=f"no progress for {deadline}: {cause or progress}")
        return rollout_status.fail(record, failure), PullStep()
    return record, PullStep(nodes, progress, Failure(reason="ImagePullFailed", message=cause) if error else None)


def build_jobs(snapshot: Snapshot, pull: PullStep, update: str) -> Iterator[Json]:
    for node, roles in pull.nodes.items():
        yield jobs.build_job(snapshot.owner, snapshot.revisions[update], node, roles)


def warnings(record: RolloutStatus | None) -> Iterator[str]:
    if record and record.image_pull and (nodes := record.image_pull.skipped_nodes):
        yield (
            f"The rollout went on before these nodes had pulled its images: {', '.join(nodes)}. "
            "Check them, and that the namespace's quota and policy allow a small Job"
        )
