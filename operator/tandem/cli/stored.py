"""A running deployment as the operator sees it, for the commands that reason about its revisions."""

from collections.abc import Iterable

from pydantic import ValidationError

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.resource import InferenceDeployment
from tandem.api.site import Site
from tandem.cli import kube
from tandem.cli.errors import InputError
from tandem.cli.target import Target
from tandem.controller import drift
from tandem.controller.stored_status import readable_part
from tandem.kube import kinds
from tandem.plan.observed import summarise
from tandem.plan.snapshot import Snapshot
from tandem.revision.edits import Resource
from tandem.revision.identity import revision_name

REVISIONS = kinds.KNOWN["apps/v1", "ControllerRevision"]


def children(found: Target, wanted: Iterable[kinds.Kind]) -> list[Json]:
    """Without what other controllers make with the same labels, such as a StatefulSet's own ControllerRevisions."""
    selector, bodies = f"{kinds.CHILD_SELECTOR},{keys.DEPLOYMENT_LABEL}={found.name}", list[Json]()
    for kind in wanted:
        items = found.cluster.items(kind.path(found.namespace), labelSelector=selector)
        if items is None:
            raise kube.Forbidden(
                f"you may not list {kind.plural} in the namespace {found.namespace!r}; ask an administrator for that "
                "permission, which the role `view` has"
            )
        bodies += (item for item in items if drift.belongs_to(item) == found.name)
    return bodies


def resource(shape: type[Resource], found: Target, body: Json) -> Resource:
    try:
        return shape.model_validate(body)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InputError(f"{found}: {where}: {first['msg']}; use the tandem of the operator's version") from None


def snapshot(found: Target, body: Json, bodies: Iterable[Json]) -> Snapshot:
    parsed, (status, _) = resource(InferenceDeployment, found, body), readable_part(body.get("status") or {})
    return Snapshot(parsed, status, [*map(summarise, bodies)], Site(), found.cluster.now(), revision_name(parsed))
