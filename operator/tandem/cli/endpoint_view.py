"""What `tandem plan` and `tandem status` show of an InferenceEndpoint. No I/O."""

from collections.abc import Sequence

from rich.console import Group, RenderableType

from tandem.api.base import Json
from tandem.api.endpoint import BackendStatus, EndpointStatus
from tandem.api.status import Status
from tandem.cli.status_view import condition_rows, state
from tandem.cli.terminal import plain, table


def routes(backends: Sequence[BackendStatus], *, live: bool) -> RenderableType:
    """In the order that a request tries them."""
    pairs = [(model, each) for each in backends for model in each.models or ["-"]]
    pairs.sort(key=lambda pair: (pair[0], pair[1].context_length is None, pair[1].context_length))
    rows = [
        (model, f"{each.context_length:,}" if each.context_length else "unknown", each.weight, each.name, each.state)
        for model, each in pairs
    ]
    headers = ("MODEL", "CONTEXT", "WEIGHT", "DEPLOYMENT", "STATE")[: 4 + live]
    return table(headers, (row[: len(headers)] for row in rows))


def tenants(spec: Json) -> RenderableType:
    if not spec.get("tenants"):
        return plain("There are no tenants, so no key is needed.")
    rows = (
        (
            each["name"],
            each.get("priority", "Normal"),
            each.get("maxConcurrent", "-"),
            each.get("requestsPerMinute", "-"),
        )
        for each in spec["tenants"]
    )
    return table(("TENANT", "PRIORITY", "AT ONCE", "A MINUTE"), rows)


def view(body: Json, now: float | None) -> Group:
    status = EndpointStatus.model_validate(body.get("status") or {})
    common = Status(observed_generation=status.observed_generation, conditions=status.conditions)
    summary = [
        ("Endpoint", f"{body['metadata']['namespace']}/{body['metadata']['name']}"),
        ("State", state(body, common)),
        ("URL", status.url or "-"),
        ("Proxies", f"{status.ready_replicas} ready"),
    ]
    sections = [
        table(("KEY", "VALUE"), summary, show_header=False),
        *("", routes(status.deployments, live=True), "", tenants(body["spec"]), ""),
        table(("CONDITION", "STATUS", "REASON", "SINCE", "MESSAGE"), condition_rows(common, now)),
    ]
    if status.warnings:
        sections += ["", table(("WARNINGS",), ((plain(warning, "yellow"),) for warning in status.warnings))]
    return Group(*sections)
