"""The optional ways in: an HTTPRoute to the routers, and a NetworkPolicy around the workers."""

from tandem.api import keys, limits
from tandem.api.base import Json
from tandem.api.resource import Metadata
from tandem.api.roles import ROLES
from tandem.api.router import Gateway
from tandem.api.site import Site
from tandem.api.spec import NetworkPolicy
from tandem.manifests import common, names

ROUTE_API = ("gateway.networking.k8s.io/v1", "HTTPRoute")


def build_http_route(owner: Metadata, gateway: Gateway) -> Json:
    rule = {
        "matches": [{"path": {"type": "PathPrefix", "value": "/v1"}}],
        "backendRefs": [{"name": names.service(owner.name), "port": keys.HTTP_PORT}],
        # Zero turns a timeout off. Envoy's default of 15 s would cut streams, and requests held for a sleeping model.
        "timeouts": {"request": "0s", "backendRequest": "0s"},
    }
    spec: Json = {"parentRefs": [parent.to_json() for parent in gateway.parent_refs], "rules": [rule]}
    if gateway.hostnames:
        spec["hostnames"] = list(gateway.hostnames)
    return common.child(owner, *ROUTE_API, names.part(owner.name, keys.ROUTER), keys.ROUTER) | {"spec": spec}


def operator_peer(site: Site) -> Json:
    return {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": site.operator_namespace}},
        "podSelector": {"matchLabels": {"app.kubernetes.io/name": "tandem"}},
    }


def build_network_policy(owner: Metadata, wanted: NetworkPolicy, site: Site, link_test: bool = False) -> Json:
    limits.check_peers(wanted)
    roles = [*ROLES, keys.LINK_TEST] if link_test else list(ROLES)
    workers = [{"key": keys.ROLE_LABEL, "operator": "In", "values": roles}]
    body = common.child(owner, "networking.k8s.io/v1", "NetworkPolicy", names.part(owner.name, "workers"))
    body["spec"] = {
        "podSelector": {"matchLabels": common.selector(owner), "matchExpressions": workers},
        "policyTypes": ["Ingress"],
        "ingress": [
            # Dynamo, NIXL and NCCL pick their ports at start, so all are open inside the deployment.
            {"from": [{"podSelector": {"matchLabels": common.selector(owner)}}]},
            {"from": [operator_peer(site), *wanted.peers], "ports": [{"protocol": "TCP", "port": keys.SYSTEM_PORT}]},
        ],
    }
    return body
