"""When a link test runs, and what waits for it.

Only a first revision's workers wait. Beside workers, the test takes what the budget has spare and gives way to them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tandem.api import keys
from tandem.api.digest import digest
from tandem.api.link_test import LinkTestStatus
from tandem.api.revision import Revision
from tandem.api.status import Failure, PoolStatus
from tandem.api.units import epoch, seconds, timestamp
from tandem.engines.checks import main_container
from tandem.manifests import link_test as jobs
from tandem.plan import link_verdict
from tandem.plan.diagnosis import MAY_PASS, diagnose_component, with_cause
from tandem.plan.observed import Child, Job, Pod
from tandem.plan.snapshot import Snapshot

REQUEST, _TRY, _LINK = "request", "try", "link"
NO_LINK = "nothing crosses between nodes, as there is no prefill pool and a replica fits one node"
_LINK_VARIABLES = ("UCX_", "FI_", "NIXL_")
_OVERDUE = 60.0


@dataclass(frozen=True)
class LinkStep:
    record: LinkTestStatus | None = None
    runs: bool = False
    """Its Jobs should exist."""
    gates: bool = False
    """No worker may start until it has passed."""
    holds: bool = False
    """Pods of a test that is over still have GPUs that the workers need, so no count may change yet."""
    stalled: Failure | None = None


def _link(revision: Revision) -> str:
    """A pass holds for later revisions for as long as this does."""
    fabric, ends = revision.resolved.fabric, []
    for role in jobs.pools(revision).values():
        template = revision.templates[role]
        env = [item for item in main_container(template).get("env", ()) if item["name"].startswith(_LINK_VARIABLES)]
        ends.append([env, revision.resolved.pools[role].gpu_type, template["spec"].get("hostNetwork")])
    return digest([revision.resolved.engine_image, fabric and [fabric.transport, fabric.resources], ends])[:8]


def _current(snapshot: Snapshot, revision: Revision) -> LinkTestStatus | None:
    """The stored test, or one that is due."""
    annotations, wish, stored = (
        snapshot.owner.annotations,
        snapshot.spec.kv_transfer.link_test,
        snapshot.status.link_test,
    )
    request = annotations.get(keys.LINK_TEST_ANNOTATION, "")[:64]
    if not (request or (wish and revision.resolved.fabric)):
        return None
    attempt = digest([revision.name, annotations.get(keys.RETRY_ANNOTATION)])[:8]
    inputs = {REQUEST: request, _TRY: attempt, _LINK: _link(revision)}
    if stored and request in ("", stored.inputs.get(REQUEST)):
        stored = link_verdict.against(stored, wish)
        decisive = _LINK if stored.result == "Passed" else _TRY
        # Without the field, a request is answered once.
        answered = not wish and stored.result not in ("Waiting", "Running")
        if answered or stored.inputs.get(decisive) == inputs[decisive]:
            return stored
    return LinkTestStatus(revision=revision.name, inputs=inputs, result="Waiting")


def _obstacle(snapshot: Snapshot, goal: str, stable: str | None, pools: Mapping[str, PoolStatus]) -> str:
    """Why the test may have no pods now. The replicas that `pools` are to have come first."""
    if snapshot.spec.suspend:
        return "spec.suspend is true"
    others = any(members.replicas or members.asked for (name, _), members in snapshot.members.items() if name != goal)
    if others or snapshot.orphans or stable not in (None, goal):
        return "a rollout is under way"
    budget, revision = snapshot.spec.gpu.budget, snapshot.revisions[goal]
    if budget is None:
        return ""
    taken = 0
    for role, placement in revision.resolved.pools.items():
        members, desired = snapshot.members[goal, role], pools[role].desired_replicas if role in pools else 0
        leaving = sum(replica.leaving and not replica.lost(snapshot.nodes) for replica in members.replicas)
        taken += placement.layout.gpus * (max(members.asked, len(members.active), desired) + leaving)
    needed = sum(jobs.gpus(revision))
    if taken + needed > budget:
        return f"it needs {needed} GPUs, and the workers leave {max(0, budget - taken)} of spec.gpu.budget"
    return ""


def _unfinished(snapshot: Snapshot, record: LinkTestStatus, ends: Mapping[str, Pod | None], gates: bool) -> str:
    """Why the test has to be given up for a reason that says nothing about the link."""
    rollout, age = snapshot.spec.rollout, snapshot.now - epoch(record.start_time or timestamp(snapshot.now))
    cause = diagnose_component(snapshot, keys.LINK_TEST)
    if age >= seconds(rollout.progress_deadline):
        return with_cause(f"it did not finish in {rollout.progress_deadline}", cause)
    for name, pod in ends.items():
        job = snapshot.named(Job, name)
        if (pod and pod.terminating) or (job and job.failed_at is not None and not pod):
            return f"the pod of Job {name} was deleted"
        if age >= seconds(rollout.capacity_wait):
            if job and not pod:
                return f"Job {name} has no pod after {rollout.capacity_wait}; `kubectl describe job` says why"
            if pod and not pod.node and not gates:
                return with_cause(f"it found no two nodes with room in {rollout.capacity_wait}", cause)
    return ""


def _follow(snapshot: Snapshot, revision: Revision, record: LinkTestStatus, gates: bool) -> LinkTestStatus:
    pods = snapshot.all(Pod, keys.LINK_TEST)
    ends = {name: next((pod for pod in pods if pod.name.startswith(name)), None) for name in _names(snapshot, record)}
    source, reader = ends.values()
    if reader and reader.report and revision.resolved.fabric:
        record = link_verdict.measured(record, reader, source, revision.resolved.fabric.transport)
        return link_verdict.against(record, snapshot.spec.kv_transfer.link_test)
    if why := _unfinished(snapshot, record, ends, gates):
        if gates:
            return link_verdict.failed(record, link_verdict.BROKEN, why)
        return record.model_copy(update={"result": "NotRun", "message": why})
    if ended := next((pod for pod in (source, reader) if pod and pod.last_exit), None):
        message = f"pod {ended.name} on {ended.node}: {ended.last_exit}"
        return link_verdict.failed(record, link_verdict.BROKEN, message)
    return record


def _names(snapshot: Snapshot, record: LinkTestStatus) -> tuple[str, ...]:
    return tuple(jobs.job_name(snapshot.owner, record, end) for end in (jobs.SOURCE, jobs.READER))


def _leftovers(snapshot: Snapshot, record: LinkTestStatus | None) -> list[Child]:
    """What may still hold GPUs for a test that is not running. Nothing waits for a pod that is stuck terminating."""
    own = _names(snapshot, record) if record and record.result == "Running" else ()
    pods = [pod for pod in snapshot.pods(keys.LINK_TEST) if pod.due is None or snapshot.now < pod.due + _OVERDUE]
    return [child for child in (*snapshot.all(Job, keys.LINK_TEST), *pods) if not child.name.startswith(own)]


def _stalled(snapshot: Snapshot, record: LinkTestStatus, gates: bool) -> Failure | None:
    wish = snapshot.spec.kv_transfer.link_test
    if wish and record.result == "Failed":
        outcome = "No worker starts" if gates else "The workers keep running"
        message = (
            f"Link test: {link_verdict.finding(record, wish)}. {outcome}. {link_verdict.remedy(record)}. "
            f"To test again, run `tandem doctor --link` or set the annotation {keys.RETRY_ANNOTATION} to a new value"
        )
        return Failure(reason=record.reason or link_verdict.BROKEN, message=message)
    found = diagnose_component(snapshot, keys.LINK_TEST) if gates else None
    return found if found and found.reason not in MAY_PASS else None


def step(snapshot: Snapshot, goal: str, stable: str | None, pools: Mapping[str, PoolStatus]) -> LinkStep:
    revision = snapshot.revisions[goal]
    record, first = _current(snapshot, revision), False
    if record and not revision.resolved.fabric:
        record = LinkTestStatus(revision=goal, inputs=record.inputs, result="NotRun", message=NO_LINK)
    elif record and snapshot.spec.kv_transfer.link_test and stable is None:
        started = any(snapshot.members[goal, role].workloads for role in revision.templates)
        first = not (started or snapshot.orphans or any(map(snapshot.can_serve, snapshot.revisions)))
    if record and record.result == "Running":
        record = _follow(snapshot, revision, record, first)
    if record and record.result in ("Waiting", "Running"):
        if obstacle := _obstacle(snapshot, goal, stable, {} if first else pools):
            record = record.model_copy(update={"result": "Waiting", "message": obstacle, "start_time": None})
        elif record.result == "Waiting":
            began = {"result": "Running", "message": "", "start_time": timestamp(snapshot.now)}
            record = record.model_copy(update=began)
    leftovers = _leftovers(snapshot, record)
    holds = bool(leftovers and snapshot.spec.gpu.budget) and (
        any(child.revision != goal for child in leftovers) or bool(_obstacle(snapshot, goal, stable, pools))
    )
    if record is None:
        return LinkStep(holds=holds)
    gates = first and record.result != "Passed"
    # The Jobs' names come from the record, so they follow only once it has been stored.
    runs = record.result == "Running" and record == snapshot.status.link_test and not leftovers
    return LinkStep(record, runs, gates, holds, _stalled(snapshot, record, gates))


def progress(snapshot: Snapshot, record: LinkTestStatus) -> str:
    """What a first revision is waiting for."""
    if record.result == "Waiting":
        return f"the link test waits: {record.message}"
    return with_cause("testing the link between two nodes", diagnose_component(snapshot, keys.LINK_TEST))


def warnings(snapshot: Snapshot, link: LinkStep) -> Iterator[str]:
    record, wish = link.record, snapshot.spec.kv_transfer.link_test
    if record is None or link.gates or record.message == NO_LINK or snapshot.spec.suspend:
        return
    if wish and record.result in ("Waiting", "NotRun"):
        yield f"spec.kvTransfer.linkTest: the link has not been tested: {record.message}"
    elif not wish and record.result == "Failed":
        yield f"The link test of {record.start_time} failed: {record.message}"
