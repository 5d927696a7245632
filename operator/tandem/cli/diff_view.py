"""What `tandem diff` prints. No I/O."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.console import Group, RenderableType

from tandem.api.base import Json
from tandem.cli.terminal import plain, table
from tandem.plan.preview import Preview
from tandem.revision.fields import Change

_WIDEST = 100
_REMOVED = "is not in the new file. If it is pruned, all its pods stop"


class Outcome(NamedTuple):
    namespace: str
    name: str
    preview: Preview | None
    """None for one that only the old file has."""

    @property
    def action(self) -> str:
        if self.preview is None:
            return "Remove"
        return "Create" if self.preview.revision_before is None else "Update" if self.preview.changes else "None"


def change_json(change: Change) -> Json:
    return {"path": change.path, "from": change.old, "to": change.new}


def change_text(change: Change) -> str:
    def shown(value: object) -> str:
        text = value if isinstance(value, str) and value and value.isprintable() else json.dumps(value)
        return "(unset)" if value is None else text if len(text) <= _WIDEST else f"{text[: _WIDEST - 3]}..."

    old, new = change.old, change.new
    if isinstance(old, list) and isinstance(new, list) and len(json.dumps([old, new])) > _WIDEST:
        # In a long command line, only the part that differs.
        for end in (0, -1):
            while old and new and old[end] == new[end]:
                old, new = (each[1:] if end == 0 else each[:-1] for each in (old, new))
        return f"... {shown(old)} -> {shown(new)} ..."
    return f"{shown(old)} -> {shown(new)}"


def _notes(found: Preview) -> list[str]:
    blocked = found.gpus and found.gpus.blocked
    return [*found.notes, *([f"The rollout would stall: {blocked.message}"] if blocked else [])]


def _json(outcome: Outcome) -> Json:
    found = outcome.preview
    gpus = found.gpus if found else None
    return {
        "name": outcome.name,
        "namespace": outcome.namespace,
        "action": outcome.action,
        "restartsWorkers": bool(found and found.restarts_workers),
        "restartsRouters": bool(found and found.restarts_routers),
        "changes": [
            change_json(each.change)
            | {"restartsWorkers": each.restarts_workers, "restartsRouters": each.restarts_routers}
            for each in (found.changes if found else ())
        ],
        "revision": found and {"from": found.revision_before, "to": found.revision},
        "gpus": found
        and gpus
        and {
            "now": gpus.now,
            "peak": gpus.peak,
            "peakWithSlowDrains": found.peak_with_slow_drains,
            "after": gpus.after,
        },
        "notes": _notes(found) if found else [f"It {_REMOVED}"],
        "warnings": found.warnings if found else [],
    }


def as_json(outcomes: Sequence[Outcome]) -> Json:
    each = [_json(outcome) for outcome in outcomes]
    peaks = [one["gpus"] and one["gpus"]["peak"] for one in each if one["action"] != "Remove"]
    return {
        "restartsWorkers": any(one["restartsWorkers"] for one in each),
        "restartsRouters": any(one["restartsRouters"] for one in each),
        "peakGpus": None if None in peaks else sum(peaks),
        "deployments": each,
    }


def _summary(found: Preview) -> Iterator[tuple[str, object]]:
    if found.revision_before is None:
        yield "Workers", f"start, as revision {found.revision}"
    else:
        rollout = f"restart, by a rollout from revision {found.revision_before} to {found.revision}"
        yield "Workers", plain(rollout, "bold yellow") if found.restarts_workers else "no restart"
        yield "Routers", plain("restart", "bold yellow") if found.restarts_routers else "no restart"
    if gpus := found.gpus:
        slowly = found.peak_with_slow_drains
        more = f" ({slowly} if old workers drain slowly)" if slowly != gpus.peak else ""
        yield "GPUs", f"{gpus.now} now, {gpus.peak} at the peak{more}, {gpus.after} afterwards"
    yield from (("Note", note) for note in _notes(found))
    yield from (("Warning", plain(warning, "yellow")) for warning in found.warnings)


def view(outcomes: Sequence[Outcome]) -> Group:
    parts: list[RenderableType] = []
    for outcome in outcomes:
        said = {"Create": "is new", "Update": "changes", "None": "does not change", "Remove": _REMOVED}[outcome.action]
        parts += ("", plain(f"{outcome.namespace}/{outcome.name} {said}", "bold"))
        if (found := outcome.preview) is None:
            continue
        rows = [
            (
                each.change.path,
                ", ".join(["workers"] * each.restarts_workers + ["routers"] * each.restarts_routers) or "-",
                change_text(each.change),
            )
            for each in found.changes
        ]
        parts += ("", table(("FIELD", "RESTARTS", "CHANGE"), rows), "") if rows else ()
        parts.append(table(("KEY", "VALUE"), _summary(found), show_header=False))
    return Group(*parts[1:])
