"""`tandem doctor --link`: asks the operator for a link test, and waits for its result."""

import secrets
import time

import click

from tandem.api import keys
from tandem.api.link_test import LinkTestStatus
from tandem.api.resource import InferenceDeployment
from tandem.api.status import Status
from tandem.api.units import seconds
from tandem.cli import kube, target
from tandem.cli.doctor_checks import Finding
from tandem.cli.errors import InputError
from tandem.plan import link_test, link_verdict

_POLL_SECONDS = 1.0
_ANSWER_SECONDS = 90.0


def only_deployment(cluster: kube.Kube, namespace: str | None) -> str:
    namespace = namespace or cluster.namespace
    listed = cluster.get(f"/apis/{keys.API_VERSION}/namespaces/{namespace}/{keys.PLURAL}") or {}
    names = sorted(item["metadata"]["name"] for item in listed.get("items", ()))
    if len(names) != 1:
        found = f"has {', '.join(names)}" if names else f"has no {keys.KIND}"
        raise InputError(
            f"the namespace {namespace!r} {found}; name one, as in `tandem doctor --link NAME -n NAMESPACE`"
        )
    return str(names[0])


def _record(found: target.Target, request: str) -> LinkTestStatus | None:
    body = found.read()
    if body["metadata"].get("annotations", {}).get(keys.LINK_TEST_ANNOTATION) != request:
        raise InputError(f"the annotation {keys.LINK_TEST_ANNOTATION} of {found} was changed meanwhile; try again")
    record = Status.model_validate(body.get("status") or {}).link_test
    return record if record and record.inputs.get(link_test.REQUEST) == request else None


def _outcome(found: target.Target, request: str, deadline: float) -> LinkTestStatus:
    start, record = time.monotonic(), None
    while time.monotonic() < start + _ANSWER_SECONDS + (deadline if record else 0):
        before, record = record, _record(found, request)
        if record and record.result != "Running":
            return record
        if record and not before:
            click.echo(f"Testing the link with two pods like the workers of {found}...", err=True)
        time.sleep(_POLL_SECONDS)
    # Withdrawn, or it would take GPUs whenever an operator comes to see it.
    found.cluster.patch(found.path, {"metadata": {"annotations": {keys.LINK_TEST_ANNOTATION: None}}})
    raise InputError(f"the operator has not answered for {found}; check it and its CRDs with `tandem doctor`")


def examine(found: target.Target) -> Finding:
    body = found.read()
    spec = InferenceDeployment.model_validate(body).spec
    if spec.paused:
        raise InputError(f"{found} has spec.paused set, so the operator starts no pod for it")
    if body.get("status") and not body["status"].get("updateRevision"):
        raise InputError(f"{found} has no accepted revision to test; `tandem status {found.name}` says why")
    request = secrets.token_hex(4)
    found.cluster.patch(found.path, {"metadata": {"annotations": {keys.LINK_TEST_ANNOTATION: request}}})
    record = _outcome(found, request, seconds(spec.rollout.progress_deadline))
    message = link_verdict.finding(record, spec.kv_transfer.link_test)
    if record.result == "Passed":
        return Finding("ok", "Link", f"{message}; every byte arrived intact")
    if record.result == "Failed":
        return Finding("fail", "Link", message, link_verdict.remedy(record))
    later = f"it runs when it can: see `tandem status {found.name}`" if record.result == "Waiting" else ""
    return Finding("skip", "Link", message, later)
