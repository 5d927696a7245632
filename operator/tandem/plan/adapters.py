"""Each adapter's state. A new version goes in two steps, so that no request reaches a worker that lacks it:

    not released    workers fetch and load it, and go on with the version before, if there is one
    released        every worker has it or has given up. They switch to it, and announce it to the routers

Workers act on the stored status alone, so each decision here is stored before it is acted on.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from tandem.api import keys
from tandem.api.adapters import AdapterStatus, HeldAdapter
from tandem.api.digest import digest
from tandem.api.model import Adapter
from tandem.api.spec import Spec
from tandem.api.status import Failure
from tandem.manifests import adapters, workloads
from tandem.plan.conditions import Cause, ConditionState
from tandem.plan.observed import Pod
from tandem.plan.snapshot import Snapshot

_MAX_MESSAGE = 600


def version(snapshot: Snapshot, adapter: Adapter) -> str:
    refresh = snapshot.owner.annotations.get(keys.REFRESH_ANNOTATION, "") if adapter.on_hub else ""
    return digest([adapter.name, adapters.source(adapter), adapter.revision, adapter.base_model, refresh])


def unpinned(snapshot: Snapshot) -> list[Adapter]:
    """Those whose commit the hub has to be asked for."""
    stored = {entry.version for entry in snapshot.status.adapters or ()}
    listed = () if snapshot.spec.paused else snapshot.spec.model.adapters or ()
    return [adapter for adapter in listed if adapter.on_hub and version(snapshot, adapter) not in stored]


def workers(snapshot: Snapshot, revision: str | None = None) -> list[Pod]:
    """The ready pods that hold adapters."""
    return [
        pod
        for (name, role), members in snapshot.members.items()
        if revision in (None, name) and adapters.served_by(snapshot.revisions[name], role)
        for replica in members.ready
        for pod in replica.pods
        if pod.rank < workloads.serving_members(snapshot.revisions[name], role)
    ]


def _pin(snapshot: Snapshot, adapter: Adapter, stored: AdapterStatus | None) -> AdapterStatus:
    wanted = version(snapshot, adapter)
    if stored and stored.version == wanted:
        return stored
    commit = snapshot.adapter_commits.get(wanted, Failure(reason="HubUnreachable", message="its commit is not known"))
    if adapter.on_hub and isinstance(commit, Failure):
        if commit.reason == "HubUnreachable":  # An outage takes nothing away.
            waiting = {"state": "Pending", "reason": None, "message": commit.message}
            return (stored or AdapterStatus(name=adapter.name)).model_copy(update=waiting)
        return AdapterStatus(name=adapter.name, state="Failed", reason=commit.reason, message=commit.message)
    return AdapterStatus(
        name=adapter.name,
        source=adapters.source(adapter),
        commit=commit if isinstance(commit, str) else None,
        base_model=adapter.base_model,
        version=wanted,
    )


def _judge(snapshot: Snapshot, entry: AdapterStatus, pods: Sequence[Pod]) -> AdapterStatus:
    heard = snapshot.probes.adapters
    reports = {pod.name: heard[pod.uid].get(entry.name) for pod in pods if pod.uid in heard}
    held = {pod: each for pod, each in reports.items() if each and each.version == entry.version}
    unloaded = [
        pod.name for pod in pods if pod.name not in held or not (held[pod.name].checksum or held[pod.name].reason)
    ]
    entry = entry.model_copy(update={"released": entry.released or not unloaded})
    if entry.state in ("Ready", "Failed") and pods and not reports:
        return entry  # As after a restart of the operator.

    def becomes(state: str, message: str | None = None, reason: str | None = None) -> AdapterStatus:
        found = {"state": state, "reason": reason, "message": message and message[:_MAX_MESSAGE]}
        return entry.model_copy(update=found | {"workers": sum(each.active for each in held.values())})

    if not pods:
        asleep = entry.state in ("Ready", "Failed")
        return becomes(entry.state, entry.message, entry.reason) if asleep else becomes("Pending", "no worker is ready")
    if failed := sorted(pod for pod, each in held.items() if each.reason):
        first, where = held[failed[0]], "" if len(failed) == len(reports) else f"on pod {failed[0]}, "
        return becomes("Failed", where + first.message, first.reason)
    if len({each.checksum for each in held.values() if each.checksum}) > 1:
        message = "its files were overwritten, and workers hold different ones. Set its revision to a new value"
        return becomes("Failed", message, "FilesChanged")
    # A worker loads its adapters before it turns ready, so one that has yet to be asked undoes nothing.
    judged = reports if entry.state == "Ready" else [pod.name for pod in pods]
    if behind := unloaded if not entry.released else [pod for pod in judged if not (pod in held and held[pod].active)]:
        return becomes("Loading", f"waiting for pod {min(behind)}")
    if entry.state != "Ready" and entry.name not in snapshot.probes.offered:
        return becomes("Loading", "waiting for the routers")
    return becomes("Ready")


def statuses(snapshot: Snapshot) -> list[AdapterStatus] | None:
    listed = snapshot.spec.model.adapters
    if snapshot.spec.paused or not listed:
        return snapshot.status.adapters if snapshot.spec.paused else None
    stored = {entry.name: entry for entry in snapshot.status.adapters or ()}
    serving = snapshot.revisions.get(snapshot.status.current_revision or "")
    served_with = serving.served_name if serving and adapters.served_by(serving) else None
    pods, found, slugs = workers(snapshot), [], dict[str, str]()
    for adapter in listed:
        entry = _pin(snapshot, adapter, stored.get(adapter.name))
        # Dynamo files a worker's adapters under such a spelling.
        if (twin := slugs.setdefault(re.sub("[./]", "_", adapter.name.lower()), adapter.name)) != adapter.name:
            message = f"the routers cannot tell its name from {twin}. Rename it"
            entry = AdapterStatus(name=adapter.name, state="Failed", reason="NameTaken", message=message)
        elif entry.version == version(snapshot, adapter):
            entry = _judge(snapshot, entry, pods)
        found.append(entry.model_copy(update={"served_with": served_with}))
    return found


def loading(entries: Sequence[AdapterStatus] | None) -> Cause | None:
    waiting = [f"adapter {entry.name} is {entry.message}" for entry in entries or () if entry.state == "Loading"]
    return Cause("LoadingAdapters", waiting[0]) if waiting else None


def condition(entries: Sequence[AdapterStatus]) -> ConditionState:
    for state, status in (("Failed", "False"), ("Loading", "Unknown"), ("Pending", "Unknown")):
        if found := [entry for entry in entries if entry.state == state]:
            message = "; ".join(f"{entry.name}: {entry.message}" for entry in found)
            return ConditionState("False" if status == "False" else "Unknown", found[0].reason or state, message)
    return ConditionState("True", "Loaded", "every adapter is served")


def lost(old: Sequence[Mapping[str, HeldAdapter]], new: Sequence[Mapping[str, HeldAdapter]]) -> Failure | None:
    """An adapter that the last good revision's workers serve, and a new revision's cannot."""
    serving = {(name, each.version) for report in old for name, each in report.items() if each.active}
    for name, each in (item for report in new for item in report.items()):
        if each.reason and (name, each.version) in serving:
            return Failure(reason="AdapterFailed", message=f"adapter {name}: {each.message[:_MAX_MESSAGE]}")
    return None


def warnings(spec: Spec) -> Iterator[str]:
    for claim in sorted({*spec.model.adapter_claims} - {*spec.model.adapter_room.claim_names}):
        yield (
            f"spec.model.adapterSettings.claimNames: removing the last adapter on claim {claim} would restart the "
            "workers; list the claim here, which restarts none"
        )
