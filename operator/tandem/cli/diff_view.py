"""What `tandem diff` prints. No I/O."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rich.console import Group, RenderableType

from tandem.api import keys
from tandem.api.base import Json
from tandem.cli import change_view
from tandem.cli.terminal import plain, table
from tandem.endpoint.preview import EndpointPreview
from tandem.kube.kinds import Key
from tandem.plan.preview import Preview
from tandem.revision.fields import Change

WORKERS, ROUTERS, PROXIES = "workers", "routers", "proxies"
_PODS = {keys.KIND: (WORKERS, ROUTERS), keys.ENDPOINT_KIND: (PROXIES,)}
_SAID = {
    "Create": "is new",
    "Update": "changes",
    "None": "does not change",
    "Remove": "is not in the new file. If it is pruned, all its pods stop",
}
Restarts = Mapping[str, bool]


@dataclass(frozen=True)
class Outcome:
    kind: str
    key: Key
    action: str
    changes: Sequence[tuple[Change, Restarts]] = ()
    restarts: Restarts = field(default_factory=dict)
    preview: Preview | None = None
    """A deployment's, unless it is removed."""
    notes: Sequence[str] = ()

    def stops(self, pods: str) -> bool:
        suspended = pods == WORKERS and self.preview is not None and self.preview.stops_workers
        return suspended or (self.action == "Remove" and pods in _PODS[self.kind])

    def disturbs(self, pods: str) -> bool:
        return self.restarts.get(pods, False) or self.stops(pods)


def _action(new: bool, changes: Sequence[object]) -> str:
    return "Create" if new else "Update" if changes else "None"


def of_deployment(key: Key, found: Preview) -> Outcome:
    changes = [
        (each.change, {WORKERS: each.restarts_workers, ROUTERS: each.restarts_routers}) for each in found.changes
    ]
    restarts = {WORKERS: found.restarts_workers, ROUTERS: found.restarts_routers}
    blocked = found.gpus and found.gpus.blocked
    notes = [*found.notes, *([f"The rollout would stall: {blocked.message}"] if blocked else [])]
    return Outcome(keys.KIND, key, _action(found.revision_before is None, changes), changes, restarts, found, notes)


def of_endpoint(key: Key, found: EndpointPreview, *, new: bool) -> Outcome:
    changes = [(change, {PROXIES: restarts}) for change, restarts in found.changes]
    return Outcome(keys.ENDPOINT_KIND, key, _action(new, changes), changes, {PROXIES: found.restarts_proxies})


def _json(outcome: Outcome) -> Json:
    def flags(restarts: Restarts) -> Json:
        return {f"restarts{pods.title()}": restarts.get(pods, False) for pods in _PODS[outcome.kind]}

    (namespace, name), found = outcome.key, outcome.preview
    common = {
        "name": name,
        "namespace": namespace,
        "action": outcome.action,
        **flags(outcome.restarts),
        "changes": [change_view.as_json(change) | flags(restarts) for change, restarts in outcome.changes],
        "notes": list(outcome.notes),
    }
    if outcome.kind == keys.ENDPOINT_KIND:
        return common
    gpus = None
    if found and (held := found.gpus):
        gpus = {"now": held.now, "peak": held.peak, "peakWithSlowDrains": found.peak_with_slow_drains}
        gpus["after"] = held.after
    return common | {
        "stopsWorkers": outcome.stops(WORKERS),
        "revision": found and {"from": found.revision_before, "to": found.revision},
        "gpus": gpus,
        "warnings": found.warnings if found else [],
    }


def as_json(outcomes: Sequence[Outcome]) -> str:
    peaks = [each.preview.gpus for each in outcomes if each.preview]
    report = {
        **{
            f"restarts{pods.title()}": any(each.restarts.get(pods) for each in outcomes)
            for pods in (WORKERS, ROUTERS, PROXIES)
        },
        "stopsWorkers": any(each.stops(WORKERS) for each in outcomes),
        "peakGpus": None if None in peaks else sum(gpus.peak for gpus in peaks if gpus),
        "deployments": [_json(each) for each in outcomes if each.kind == keys.KIND],
        "endpoints": [_json(each) for each in outcomes if each.kind == keys.ENDPOINT_KIND],
    }
    return json.dumps(report, indent=2)


def _effects(outcome: Outcome) -> Iterator[tuple[str, object]]:
    found = outcome.preview
    for pods, restarts in outcome.restarts.items() if outcome.action == "Update" else ():
        said = "stop" if outcome.stops(pods) else "restart" if restarts else None
        if restarts and found and pods == WORKERS:
            said = f"restart, by a rollout from revision {found.revision_before} to {found.revision}"
        yield pods.title(), plain(said, "bold yellow") if said else "no restart"
    if found is None:
        return
    if outcome.action == "Create":
        yield "Workers", f"start, as revision {found.revision}"
    if gpus := found.gpus:
        slowly = found.peak_with_slow_drains
        more = f" ({slowly} if old workers drain slowly)" if slowly != gpus.peak else ""
        yield "GPUs", f"{gpus.now} now, {gpus.peak} at the peak{more}, {gpus.after} afterwards"


def view(outcomes: Sequence[Outcome]) -> Group:
    """What does not change takes one line, and its notes, so that an edit stands out in a fleet."""
    parts: list[RenderableType] = []
    for outcome in outcomes:
        name = "/".join(outcome.key) + (" (endpoint)" if outcome.kind == keys.ENDPOINT_KIND else "")
        parts += ("", plain(f"{name} {_SAID[outcome.action]}", "bold"))
        rows = [
            (change.path, ", ".join(pods for pods in restarts if restarts[pods]) or "-", change_view.as_text(change))
            for change, restarts in outcome.changes
        ]
        parts += ("", table(("FIELD", "RESTARTS", "CHANGE"), rows), "") if rows else ()
        summary: list[tuple[str, object]] = [("Note", note) for note in outcome.notes]
        if outcome.action != "None":
            warnings = outcome.preview.warnings if outcome.preview else ()
            summary = [*_effects(outcome), *summary, *(("Warning", plain(each, "yellow")) for each in warnings)]
        parts += (table(("KEY", "VALUE"), summary, show_header=False),) if summary else ()
    return Group(*parts[1:])
