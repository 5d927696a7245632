"""`tandem history`."""

import json
from collections.abc import Iterator

import click

from tandem.api.base import Json
from tandem.api.history import COMPLETED, FAILED, IN_PROGRESS, MANUAL, ROLLED_BACK, SUPERSEDED, RevisionRecord
from tandem.cli import change_view, kube, stored, target
from tandem.cli.status_view import when
from tandem.cli.terminal import plain, show, table
from tandem.plan import history
from tandem.plan.snapshot import Snapshot
from tandem.revision import fields

_OUTCOMES = {
    IN_PROGRESS: "in progress",
    COMPLETED: "completed",
    SUPERSEDED: "superseded",
    ROLLED_BACK: "rolled back",
    FAILED: "failed",
    None: "not recorded",
}


@click.command("history")
@click.argument("name")
@click.option("-n", "--namespace", metavar="NAME", help="Default: the context's.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)
@kube.options
def command(name: str, namespace: str | None, output: str, kubeconfig: str | None, context: str | None) -> None:
    """List a deployment's stored revisions, oldest first, with what changed and how each rollout ended."""
    found = target.find(name, namespace, kubeconfig, context)
    body, bodies = found.read(), stored.children(found, [stored.REVISIONS])
    snapshot = stored.snapshot(found, body, bodies)
    created = {each["metadata"]["name"]: each["metadata"]["creationTimestamp"] for each in bodies}
    listed = [_entry(snapshot, record, earlier, created) for record, earlier in pairs(snapshot)]
    if output == "json":
        click.echo(json.dumps({"name": found.name, "namespace": found.namespace, "revisions": listed}, indent=2))
    elif not listed:
        click.echo(f"{found} has no revision yet; `tandem status {found.name}` says why", err=True)
    else:
        _show(listed, snapshot.now)


def outcome(record: RevisionRecord) -> str:
    words = _OUTCOMES.get(record.outcome, str(record.outcome))
    return f"{words} by hand" if record.reason == MANUAL else f"{words} ({record.reason})" if record.reason else words


def pairs(snapshot: Snapshot) -> Iterator[tuple[RevisionRecord, str | None]]:
    """Each record, and the revision to compare it with."""
    records, earlier = history.records(snapshot), None
    for record in records.values():
        yield record, record.previous if record.previous in records else earlier
        earlier = record.revision


def changes(snapshot: Snapshot, earlier: str | None, name: str) -> list[fields.Change] | None:
    old, new = snapshot.stored_revisions.get(earlier or ""), snapshot.stored_revisions[name]
    return fields.between(old.open(), new.open()) if old and old.readable and new.readable else None


def _entry(snapshot: Snapshot, record: RevisionRecord, earlier: str | None, created: dict[str, str]) -> Json:
    name, held = record.revision, snapshot.status.rollback
    changed = changes(snapshot, earlier, name)
    return {
        "revision": name,
        "creationTime": created[snapshot.stored_revisions[name].name],
        "current": name == snapshot.status.current_revision,
        "held": bool(held and held.revision == name),
        "inSpec": name == snapshot.requested,
        "readable": snapshot.stored_revisions[name].readable,
        "outcome": record.outcome or "NotRecorded",
        "summary": outcome(record),
        "reason": record.reason,
        "message": record.message,
        "outcomeTime": record.time,
        "previous": earlier,
        "changes": None if changed is None else [change_view.as_json(change) for change in changed],
    }


def _changes_text(entry: Json, above: str | None) -> str:
    if not entry["readable"]:
        return "stored by a newer operator"
    if entry["changes"] == []:
        return "none that was recorded"
    lines = change_view.in_brief([fields.Change(*each.values()) for each in entry["changes"] or ()])
    since = f"from {entry['previous']}: " if lines and entry["previous"] != above else ""
    return since + ("; ".join(lines) or "-")


def _show(listed: list[Json], now: float) -> None:
    rows = [
        (
            entry["revision"],
            when(entry["creationTime"], now).removesuffix(" ago"),
            ", ".join(
                word for word, key in (("current", "current"), ("held", "held"), ("spec", "inSpec")) if entry[key]
            )
            or "-",
            entry["summary"],
            _changes_text(entry, above),
        )
        for entry, above in zip(listed, [None, *(each["revision"] for each in listed)], strict=False)
    ]
    show(table(("REVISION", "AGE", "STATE", "ROLLOUT", "CHANGES"), rows))
    if failures := [
        (each["revision"], plain(each["message"])) for each in listed if each["reason"] not in (None, MANUAL)
    ]:
        click.echo()
        show(table(("REVISION", "WHY IT FAILED"), failures))
