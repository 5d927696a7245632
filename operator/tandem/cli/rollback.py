"""`tandem rollback`."""

import time
from collections.abc import Iterator, Mapping

import click

from tandem.api import keys
from tandem.api.history import COMPLETED, MANUAL, SUPERSEDED, RevisionRecord, RollbackRequest
from tandem.api.units import timestamp
from tandem.cli import change_view, kube, stored, target
from tandem.cli import history as history_command
from tandem.cli.errors import InputError
from tandem.cli.terminal import plain
from tandem.manifests import workloads
from tandem.plan import history
from tandem.plan.snapshot import Snapshot

PATIENCE = 10.0
"""Seconds to wait for the operator. An annotation does not change the generation, so `kubectl wait` would not."""


@click.command("rollback")
@click.argument("name")
@click.option("-n", "--namespace", metavar="NAME", help="Default: the context's.")
@click.option("--to", metavar="REVISION", help="A stored revision, or its first digits. Default: the last good one.")
@click.option("--force", is_flag=True, help="Allow a revision whose rollout failed.")
@click.option("--cancel", is_flag=True, help="End the hold, and roll out the spec again.")
@click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
@kube.options
def command(
    name: str,
    namespace: str | None,
    to: str | None,
    force: bool,
    cancel: bool,
    dry_run: bool,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Return the workers to an earlier revision, and hold them there until an edit of the spec reaches the workers.

    This sets one annotation. It does not change the spec.
    """
    if cancel and (to is not None or force):
        raise click.UsageError("--cancel returns to the spec, so it takes neither --to nor --force")
    found = target.find(name, namespace, kubeconfig, context)
    snapshot = stored.snapshot(found, found.read(), stored.children(found, [stored.REVISIONS]))
    subject = f"{keys.KIND.lower()}.{keys.GROUP}/{found.name}"
    revision = snapshot.requested if cancel else choose(snapshot, to, force=force)
    suffix = " (dry run)" if dry_run else ""
    if revision == snapshot.requested:
        if keys.ROLLBACK_ANNOTATION in snapshot.owner.annotations and not dry_run:
            _annotate(found, None)
        done = "is no longer held, and follows" if snapshot.rollback else "unchanged: it follows"
        click.echo(f"{subject} {done} its spec, revision {revision}{suffix}")
    elif _taken_up(snapshot) and snapshot.update == revision and not _failed(snapshot):
        click.echo(f"{subject} unchanged: revision {revision} is held already")
    else:
        if not dry_run:
            _annotate(found, str(RollbackRequest(revision, snapshot.requested, timestamp(snapshot.now))))
        click.echo(f"{subject} rolling back to revision {revision}{suffix}")
        for note in notes(snapshot, revision):
            click.echo(plain(note).plain, err=True)


def _annotate(found: target.Target, request: str | None) -> None:
    found.cluster.patch(found.path, {"metadata": {"annotations": {keys.ROLLBACK_ANNOTATION: request}}})
    deadline = time.monotonic() + PATIENCE
    while (status := found.read().get("status") or {}).get("rollback", {}).get("request") != request:
        if request and status.get("endedRollback") == request:
            raise InputError(f"the spec of {found} has just changed, which ends a rollback; run this again")
        if time.monotonic() > deadline:
            raise InputError(
                f"the request is stored on {found}, but the operator has not taken it up. It may be down, or it or its "
                "CRD may be too old for this: run `tandem doctor`"
            )
        time.sleep(0.1)


def _taken_up(snapshot: Snapshot) -> bool:
    held = snapshot.status.rollback
    return held is not None and held.request == str(snapshot.rollback)


def _failed(snapshot: Snapshot) -> bool:
    return bool(_taken_up(snapshot) and snapshot.status.rollout and snapshot.status.rollout.failure)


def _ancestors(records: Mapping[str, RevisionRecord], name: str | None) -> list[str]:
    """The revision, the one that it followed, and so on. A revert can make that a circle."""
    found: list[str] = []
    while name is not None and name in records and name not in found:
        found.append(name)
        name = records[name].previous
    return found


def _last_good(snapshot: Snapshot, listing: str) -> str:
    status, records = snapshot.status, history.records(snapshot)
    current = status.current_revision or ""
    arrived = _taken_up(snapshot) and snapshot.update == current and not status.rollout
    if snapshot.rollback and not (arrived or _failed(snapshot)):
        return snapshot.rollback.revision  # Asked twice in a hurry, it goes back once.
    if not snapshot.rollback and current in records and snapshot.requested != current:
        return current  # The last edit is under way, has failed or was refused.
    names = list(records)
    earlier = [records[name] for name in names[: names.index(snapshot.update) if snapshot.update in records else 0]]
    # After `--to`, the revision that served before this one is not the one above it in the list.
    line = [records[name] for name in _ancestors(records, snapshot.update) if records[name] in earlier]
    usable = [record for record in (*earlier, *line[::-1]) if snapshot.stored_revisions[record.revision].readable]
    for wanted in (COMPLETED, None):
        if good := [record.revision for record in usable if record.outcome == wanted]:
            return good[-1]
    raise InputError(f"{snapshot.owner.name} has no earlier revision that was rolled out whole; {listing}")


def choose(snapshot: Snapshot, to: str | None, *, force: bool) -> str:
    """Raises InputError."""
    owner, records = snapshot.owner, history.records(snapshot)
    listing = f"`tandem history {owner.name} -n {owner.namespace}` lists those that --to can name"
    if to is None:
        return _last_good(snapshot, listing)
    prefix = to.strip().lower()
    matches = [name for name in records if prefix and name.startswith(prefix)]
    if not matches:
        raise InputError(f"{owner.name} has no stored revision {to!r}; {listing}. For an older one, apply its manifest")
    if matches[1:]:
        raise InputError(f"{to!r} could mean {' or '.join(matches)}; give more digits")
    record = records[matches[0]]
    if not snapshot.stored_revisions[record.revision].readable:
        raise InputError(f"a newer version stored revision {record.revision}; use the tandem of that version")
    if record.reason not in (None, MANUAL):
        failure = f"revision {record.revision} has failed: {plain(record.message).plain.rstrip('. ')}"
        if record.revision == snapshot.requested and not snapshot.rollback:
            raise InputError(
                f"{failure}. It is the spec's own: to try it again, set the annotation {keys.RETRY_ANNOTATION}"
            )
        if not force:
            raise InputError(f"{failure}. To return to it all the same, add --force")
    return record.revision


def notes(snapshot: Snapshot, revision: str) -> Iterator[str]:
    record = history.records(snapshot)[revision]
    current = snapshot.revisions.get(snapshot.status.current_revision or "")
    for line in change_view.in_brief(history_command.changes(snapshot, snapshot.update, revision) or ()):
        yield f"  {line}"
    if record.outcome in (None, SUPERSEDED):
        said = history_command.outcome(record)
        yield f"Its last rollout is {said}, so it may never have served."
    frozen = snapshot.stored_revisions[revision].open()
    if not workloads.can_hide(frozen) and revision != snapshot.status.current_revision:
        lost = ", and a few of the first can get 503" if keys.PREFILL in frozen.templates else ""
        yield f"Release 0.1.0 stored it, so it takes requests as soon as it is ready, before its probe{lost}."
    served = frozen.served_name
    if current and served != current.served_name:
        yield f"It serves the model as {served}, so clients that ask for {current.served_name} will get 404."
    if snapshot.spec.paused or snapshot.spec.suspend:
        yield f"It starts once spec.{'paused' if snapshot.spec.paused else 'suspend'} is false."
    yield "It holds until an edit of the spec reaches the workers. `tandem status` shows its progress."
