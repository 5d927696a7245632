"""The Service that clients call, and those through which Dynamo's pods find each other."""

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.resource import Metadata
from tandem.api.router import Router
from tandem.manifests import common, names


def _port(name: str, number: int) -> Json:
    return {"name": name, "port": number, "targetPort": name}


def url(owner: Metadata) -> str:
    return f"http://{names.service(owner.name)}.{owner.namespace}:{keys.HTTP_PORT}"


def build_client_service(owner: Metadata, router: Router, selects: str) -> Json:
    body = common.child(owner, "v1", "Service", names.service(owner.name), keys.ROUTER)
    if router.service.annotations:
        body["metadata"]["annotations"] = dict(router.service.annotations)
    ports = [_port("http", keys.HTTP_PORT)]
    return body | {"spec": {"type": router.service.type, "selector": common.selector(owner, selects), "ports": ports}}


def warnings(router: Router) -> list[str]:
    if router.service.type == "ClusterIP":
        return []
    return [
        f"spec.router.service.type: {router.service.type} publishes the routers outside the cluster, and they have no "
        "authentication: whoever reaches them can use the model and read /metrics. Limit who can, or use ClusterIP "
        "and spec.router.gateway with a Gateway that authenticates"
    ]


def _discovery(body: Json, selector: dict[str, str], ports: list[Json]) -> Json:
    # Dynamo watches the EndpointSlices that inherit this label, and routes only to pods that are ready in them.
    body["metadata"]["labels"][keys.DYNAMO_DISCOVERY_LABEL] = "true"
    return body | {"spec": {"clusterIP": "None", "selector": selector, "ports": ports}}


def build_discovery_service(owner: Metadata) -> Json:
    body = common.child(owner, "v1", "Service", names.discovery_service(owner.name))
    ports = [_port("system", keys.SYSTEM_PORT), _port("http", keys.HTTP_PORT)]
    return _discovery(body, common.selector(owner) | {keys.DISCOVERABLE_LABEL: "true"}, ports)


def build_revision_service(owner: Metadata, revision: str, role: str | None = None) -> Json:
    """Shows the live routers a revision's workers, or only those of one role."""
    body = common.child(owner, "v1", "Service", names.revision_service(owner.name, revision), revision=revision)
    selector = common.selector(owner, role, revision) | {keys.DYNAMO_DISCOVERY_LABEL: "true"}
    return _discovery(body, selector, [_port("system", keys.SYSTEM_PORT)])


def build_placeholder_service(owner: Metadata, revision: str) -> Json:
    """Shows the live routers what the canary's pod announces."""
    body = common.child(owner, "v1", "Service", names.revision_service(owner.name, keys.CANARY), keys.CANARY)
    return _discovery(body, common.selector(owner, keys.CANARY, revision), [_port("http", keys.HTTP_PORT)])
