"""What the operator would do about an edit of an endpoint."""

from contextlib import suppress
from typing import NamedTuple

from tandem.api.endpoint import InferenceEndpoint
from tandem.api.problems import Refusal
from tandem.api.site import Site
from tandem.endpoint import children, plan, table
from tandem.revision.edits import Edit
from tandem.revision.fields import Change


class EndpointPreview(NamedTuple):
    changes: list[tuple[Change, bool]]
    """Each with whether it restarts the proxies."""
    restarts_proxies: bool


def _proxies(endpoint: InferenceEndpoint) -> object:
    with suppress(Refusal):
        return children.build_deployment(endpoint, Site())["spec"]["template"]
    return None


def preview(before: InferenceEndpoint | None, endpoint: InferenceEndpoint) -> EndpointPreview:
    """`before` is None for a new endpoint. Raises Refusal if the operator would."""
    variants = {backend.name: table.Variant() for backend in endpoint.spec.deployments}
    if refusals := plan.plan(plan.Observed(endpoint, variants)).refusals:
        raise refusals[0]
    if before is None:
        return EndpointPreview([], False)
    edit, restarts = Edit(before, endpoint), _proxies(before) != _proxies(endpoint)
    causes = edit.causes(_proxies) if restarts else []
    return EndpointPreview([(each, path in causes) for path in edit.paths for each in edit.changes(path)], restarts)
