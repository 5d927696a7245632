"""What is wrong with a deployment's pods, in their own words, with what to change."""

from collections.abc import Iterable, Mapping

from tandem.api import keys
from tandem.api.status import Failure, GroupRestarts
from tandem.api.units import seconds
from tandem.plan.observed import CRASH_LOOP_RESTARTS, Job, Pod, Workload
from tandem.plan.snapshot import Snapshot

_REMEDIES = {
    "CrashLoopBackOff": "Fix the image or its arguments. While the pod exists, `kubectl logs --previous` has more",
    "ImagePullFailed": "Check the image's name, and imagePullSecrets in the podTemplate",
    "CreateContainerConfigError": "Create what the pod refers to, or correct the reference",
    "CreateContainerError": "Check the image and the podTemplate",
    "SandboxUnsupported": "A real cluster has no such limit",
    "ClaimNotFound": "Create the claim, or correct its name",
    "PodsRejected": "Change the podTemplate, or the namespace's quota or policy",
    "Unschedulable": "Add nodes that fit, or check the GPU type, selectors and claims",
    "WaitingForAdmission": (
        "`kubectl describe workloads` says why. Raise the quota, or set spec.gpu.budget to the GPUs that it allows, "
        "so that a rollout stops old replicas to make room"
    ),
    "SchedulingGated": "Check the controller that should remove the gate, or schedulingGates in the podTemplate",
}
MAY_PASS = ("Unschedulable", "WaitingForAdmission", "SchedulingGated")
"""A node may join, and a queue move on."""


def _failure(reason: str, message: str) -> Failure:
    return Failure(reason=reason, message=f"{message.rstrip('. ')}. {_REMEDIES[reason]}")


def with_cause(message: str, cause: Failure | None) -> str:
    return f"{message}; {cause.message}" if cause else message


def is_stuck(snapshot: Snapshot, pod: Pod) -> bool:
    """It has had all the time that a node to boot, or a model to load, is given."""
    if pod.ready or pod.terminating:
        return False
    if pod.diagnosis_at(snapshot.now):
        return snapshot.now - pod.created > seconds(snapshot.spec.rollout.capacity_wait)
    return snapshot.now - pod.since > seconds(snapshot.spec.rollout.progress_deadline)


def diagnose_routing(snapshot: Snapshot, revision: str) -> Failure | None:
    """Why routers that are ready cannot route to a revision that is whole."""
    silent = [pod.name for pod in snapshot.ready_pods(keys.ROUTER) if snapshot.probes.routes.get(pod.name) is None]
    if silent:
        message = (
            f"router {silent[0]} does not answer the operator on port {keys.HTTP_PORT}. Check that no NetworkPolicy "
            f"blocks the namespace {snapshot.site.operator_namespace}, and that the operator can reach pod addresses"
        )
    else:
        message = f"not every router can route to revision {revision}. If this lasts, see the routers' logs"
    return (
        Failure(reason="NotRoutable", message=message)
        if snapshot.can_serve(revision) and not snapshot.routable(revision)
        else None
    )


def diagnose_pods(pods: Iterable[Pod], workloads: Iterable[Workload], now: float) -> Failure | None:
    """The gravest trouble. What may pass by itself comes last."""
    found = [
        _failure(diagnosis.reason, f"pod {pod.name}: {diagnosis.message}")
        for pod in pods
        if (diagnosis := pod.diagnosis_at(now)) and not pod.terminating
    ]
    found += [_failure("PodsRejected", f"{w.name}: {w.failure}") for w in workloads if w.failure]
    return min(found, key=lambda failure: list(_REMEDIES).index(failure.reason), default=None)


def diagnose_pool(
    snapshot: Snapshot, revision: str, role: str, group_restarts: Mapping[str, GroupRestarts]
) -> Failure | None:
    members, known = snapshot.members[revision, role], group_restarts.get(f"{revision}/{role}")
    if known and known.count >= CRASH_LOOP_RESTARTS:
        return _failure("CrashLoopBackOff", known.message)
    return diagnose_pods(members.pods, members.workloads, snapshot.now)


def diagnose_revision(snapshot: Snapshot, revision: str, group_restarts: Mapping[str, GroupRestarts]) -> Failure | None:
    found = filter(
        None,
        (diagnose_pool(snapshot, revision, role, group_restarts) for role in snapshot.revisions[revision].templates),
    )
    return min(found, key=lambda failure: list(_REMEDIES).index(failure.reason), default=None)


def diagnose_component(snapshot: Snapshot, role: str) -> Failure | None:
    """For the routers, the canary's router, the activator and the download."""
    return diagnose_pods(snapshot.pods(role), snapshot.all(Workload, role), snapshot.now)


def diagnose_claims(snapshot: Snapshot) -> Failure | None:
    if not snapshot.missing_claims:
        return None
    missing = f"there is no PersistentVolumeClaim {snapshot.missing_claims[0]}"
    return _failure("ClaimNotFound", f"{missing}, so no old replica is freed for the new pods that mount it")


def diagnose_download(snapshot: Snapshot, job: Job) -> Failure:
    pods = sorted(snapshot.all(Pod, keys.DOWNLOAD), key=lambda pod: -pod.created)
    said = next((pod.last_exit for pod in pods if pod.revision == job.revision and pod.last_exit), job.failure)
    remedy = (
        "Check model.name, model.revision, credentials and the claim's free space; it is tried again every 5 minutes"
    )
    return Failure(reason="DownloadFailed", message=f"Job {job.name}: {said.rstrip('. ')}. {remedy}")
