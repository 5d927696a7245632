"""`tandem promote`."""

import click

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.status import RolloutStatus, Status
from tandem.cli import kube, target
from tandem.cli.errors import InputError
from tandem.plan import hold


@click.command("promote")
@click.argument("name")
@click.option("-n", "--namespace", metavar="NAME", help="Default: the context's.")
@click.option("--revision", metavar="NAME", help="Refuse, unless this is the revision that is being rolled out.")
@kube.options
def command(
    name: str, namespace: str | None, revision: str | None, kubeconfig: str | None, context: str | None
) -> None:
    """End the canary's hold, and let the rollout go on. Live traffic is still judged, and can still roll it back.

    This sets one annotation. It does not change the spec.
    """
    found = target.find(name, namespace, kubeconfig, context)
    body = found.read()
    record = _rollout(found, body, revision)
    subject = f"{keys.KIND.lower()}.{keys.GROUP}/{found.name}"
    if record.hold_passed_time:
        click.echo(f"{subject} unchanged: revision {record.revision} is past its hold")
        return
    found.cluster.patch(found.path, {"metadata": {"annotations": {keys.PROMOTE_ANNOTATION: hold.promotion(record)}}})
    click.echo(f"{subject} promoted to revision {record.revision}")
    if body["spec"].get("paused"):
        click.echo("It goes on once spec.paused is false.", err=True)
    elif hold.began(record) is None:
        click.echo("It goes on once its first pair has passed the probe.", err=True)
    elif record.doubt_time:
        click.echo(f"It goes on once live traffic has settled a doubt: see `tandem status {found.name}`.", err=True)


def _rollout(found: target.Target, body: Json, revision: str | None) -> RolloutStatus:
    status = Status.model_validate(body.get("status") or {})
    record = status.rollout
    if status.observed_generation < body["metadata"].get("generation", 0):
        raise InputError(f"the operator has not seen the latest spec of {found}; try again, or run `tandem doctor`")
    if record is None or status.current_revision in (None, record.revision):
        raise InputError(f"{found} has no canary to promote; `tandem status {found.name}` shows its state")
    if revision not in (None, record.revision):
        raise InputError(f"{found} is rolling out revision {record.revision}, not {revision}")
    if record.failure:
        raise InputError(
            f"revision {record.revision} of {found} has failed: {record.failure.message.rstrip('. ')}. "
            f"Change the spec, or set the annotation {keys.RETRY_ANNOTATION} to a new value to try again"
        )
    return record
