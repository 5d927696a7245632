"""A rollback by hand: the held revision stands in for the spec's, and the rest of the spec applies as usual.

It is a rollout like any other, with the probe, so a revision that no longer works replaces nothing. It has none of the
gates that compare it with the revision that it replaces, which is the one in doubt.
"""

from collections.abc import Iterator, Mapping
from math import ceil

from tandem.api import keys
from tandem.api.history import MANUAL, RollbackStatus
from tandem.api.revision import Revision
from tandem.manifests import adapters
from tandem.plan.conditions import ConditionState
from tandem.plan.snapshot import Snapshot


def _shape(revision: Revision) -> object:
    return {role: (pool.layout.gpus, pool.gpu_type) for role, pool in revision.resolved.pools.items()}


def _former_counts(snapshot: Snapshot, target: str) -> dict[str, int]:
    """Those that it last had. Failing a record of that, as many GPUs as are in use now."""
    status, pools = snapshot.status, snapshot.revisions[target].resolved.pools
    recorded = next((record.replicas for record in status.history if record.revision == target), None)
    if counts := recorded or (status.rollout and status.rollout.baseline.get(target)):
        return counts
    gpus = {role: pool.desired_replicas * pool.gpus_per_replica for role, pool in status.pools.items()}
    if not any(gpus.values()):
        return {}
    language = [role for role in pools if role != keys.ENCODE]
    if (keys.PREFILL in gpus) != (keys.PREFILL in pools):
        gpus |= dict.fromkeys(language, ceil((gpus.get(keys.PREFILL, 0) + gpus[keys.DECODE]) / len(language)))
    return {role: max(1, ceil(gpus.get(role, 0) / pool.layout.gpus)) for role, pool in pools.items()}


def record(snapshot: Snapshot) -> RollbackStatus | None:
    request, stored = snapshot.rollback, snapshot.status.rollback
    if request is None:
        return None
    if stored is None or stored.request != str(request):
        return RollbackStatus(
            request=str(request),
            revision=request.revision,
            spec_revision=request.spec_revision,
            replicas=_former_counts(snapshot, request.revision),
        )
    caught_up = snapshot.requested == request.revision
    return stored.model_copy(update={"spec_revision": request.revision}) if caught_up else stored


def held_counts(snapshot: Snapshot) -> Mapping[str, int] | None:
    """The held revision's counts, or None if the spec's were written for replicas like its own."""
    if (held := record(snapshot)) is None:
        return None
    written = snapshot.stored_revisions.get(snapshot.requested)
    alike = written and written.readable and _shape(written.open()) == _shape(snapshot.revisions[held.revision])
    return None if alike else held.replicas


def is_disaggregated(snapshot: Snapshot) -> bool:
    held = snapshot.rollback
    return snapshot.spec.disaggregated and (not held or keys.PREFILL in snapshot.revisions[held.revision].templates)


def condition(held: RollbackStatus, snapshot: Snapshot) -> ConditionState:
    if held.spec_revision == held.revision:
        return ConditionState("True", MANUAL, f"the spec now names revision {held.revision} too")
    command = f"tandem rollback {snapshot.owner.name} -n {snapshot.owner.namespace} --cancel"
    return ConditionState(
        "True",
        MANUAL,
        f"revision {held.revision} is held in place of the spec's {held.spec_revision}, until an edit that reaches "
        f"the workers, or `{command}`",
    )


def warnings(snapshot: Snapshot) -> Iterator[str]:
    if warning := snapshot.rollback_verdict.warning:
        yield warning
    if (held := snapshot.rollback) is None:
        return
    if held_counts(snapshot) is not None:
        yield (
            f"The spec's fixed counts are not for the layout of revision {held.revision}, which keeps a size of its "
            "own while the rollback holds. To resize it, apply its manifest"
        )
    if snapshot.spec.model.adapters and not adapters.served_by(snapshot.revisions[held.revision]):
        yield f"spec.model.adapters: revision {held.revision} has no room for adapters, and serves none of them"
