"""The Service that clients call, and the one through which Dynamo's pods find each other."""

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


def build_discovery_service(owner: Metadata) -> Json:
    body = common.child(owner, "v1", "Service", names.discovery_service(owner.name))
    # Dynamo watches the EndpointSlices that inherit this label, and routes only to pods that are ready in them.
    body["metadata"]["labels"]["nvidia.com/dynamo-discovery-enabled"] = "true"
    body["spec"] = {
        "clusterIP": "None",
        "selector": common.selector(owner) | {keys.DISCOVERABLE_LABEL: "true"},
        "ports": [_port("system", keys.SYSTEM_PORT), _port("http", keys.HTTP_PORT)],
    }
    return body
