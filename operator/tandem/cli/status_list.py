"""`tandem status` with no name: a row for each deployment and endpoint."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from rich.console import Group, RenderableType

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.endpoint import EndpointStatus
from tandem.api.roles import ROLES
from tandem.cli import kube, status_json, target
from tandem.cli.errors import InputError
from tandem.cli.terminal import plain, table
from tandem.controller.stored_status import readable_part


@dataclass(frozen=True)
class Scope:
    cluster: kube.Kube
    namespace: str | None
    """None for all."""

    def read(self) -> Json:
        """`endpoints` is None where they may not be listed."""
        if (deployments := self._list(keys.PLURAL)) is None:
            server = self.cluster.server
            raise InputError(
                f"the cluster at {server} does not know {keys.KIND}; check --context, or run `tandem doctor`"
            )
        endpoints = None
        with suppress(kube.Forbidden):
            endpoints = self._list(keys.ENDPOINT_PLURAL) or []
        return {"deployments": deployments, "endpoints": endpoints}

    def _list(self, plural: str) -> list[Json] | None:
        where = f"/namespaces/{self.namespace}" if self.namespace else ""
        listed = self.cluster.get(f"/apis/{keys.API_VERSION}{where}/{plural}")
        return listed["items"] if listed else None


def scope(namespace: str | None, everywhere: bool, kubeconfig: str | None, context: str | None) -> Scope:
    found = target.find("any", namespace, kubeconfig, context)
    return Scope(found.cluster, None if everywhere else found.namespace)


def as_json(listed: Json) -> Json:
    endpoints = listed["endpoints"]
    return {
        "deployments": [status_json.deployment(body) for body in listed["deployments"]],
        "endpoints": endpoints and [status_json.endpoint(body) for body in endpoints],
    }


def view(scope: Scope, listed: Json) -> RenderableType:
    sections: list[RenderableType] = []

    def section(bodies: list[Json] | None, headers: Sequence[str], cells: Callable[[Json], Sequence[object]]) -> None:
        skip = 1 if scope.namespace else 0
        rows = [(body["metadata"]["namespace"], body["metadata"]["name"], *cells(body))[skip:] for body in bodies or ()]
        if rows:
            sections.extend(("", table(("NAMESPACE", *headers)[skip:], rows)))

    section(listed["deployments"], ("DEPLOYMENT", "MODEL", "READY", "GPUS", "SLO", "STATE"), _deployment)
    section(listed["endpoints"], ("ENDPOINT", "PROXIES", "SERVING", "STATE"), _endpoint)
    if not sections:
        where = f"the namespace {scope.namespace!r}; -A looks in all" if scope.namespace else "any namespace"
        sections.extend(("", plain(f"There are no deployments in {where}.")))
    if listed["endpoints"] is None:
        sections.extend(("", plain(f"Endpoints are not shown: you may not list {keys.ENDPOINT_PLURAL} here.", "dim")))
    return Group(*sections[1:])


def _deployment(body: Json) -> tuple[object, ...]:
    status = readable_part(body.get("status") or {})[0]
    pools = {role: status.pools[role] for role in (*ROLES, *status.pools) if role in status.pools}
    ready = ", ".join(f"{role} {pool.ready_replicas}/{pool.desired_replicas}" for role, pool in pools.items())
    gpus = sum(pool.desired_replicas * pool.gpus_per_replica for pool in pools.values())
    judged = condition.status if (condition := status.condition("SLOMet")) else "Unknown"
    slo = {"True": plain("met", "green"), "False": plain("missed", "red"), "Unknown": "-"}[judged]
    return body["spec"]["model"]["name"], ready or "-", gpus, slo, status_json.state_of(body)


def _endpoint(body: Json) -> tuple[object, ...]:
    status = EndpointStatus.model_validate(body.get("status") or {})
    serving = sum(backend.state == "Serving" for backend in status.deployments)
    return status.ready_replicas, f"{serving}/{len(body['spec']['deployments'])}", status_json.state_of(body)
