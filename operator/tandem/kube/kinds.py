"""The kinds that Tandem uses, and where the API server keeps them."""

from typing import NamedTuple
from urllib.parse import quote

from tandem.api import keys
from tandem.api.base import Json

Key = tuple[str, str]
"""Namespace and name."""


class Kind(NamedTuple):
    api_version: str
    name: str
    plural: str

    @staticmethod
    def of(body: Json) -> "Kind":
        return KNOWN[body["apiVersion"], body["kind"]]

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        parts = [*(("namespaces", namespace) if namespace else ()), self.plural, name, subresource]
        root = "apis" if "/" in self.api_version else "api"
        return f"/{root}/{self.api_version}/" + "/".join(_segment(part) for part in parts if part)


def _segment(text: str) -> str:
    # A name from a spec must never reach another path.
    return quote(text, safe="") if text.strip(".") else text.replace(".", "%2E")


DEPLOYMENT = Kind(keys.API_VERSION, keys.KIND, keys.PLURAL)
ENDPOINT = Kind(keys.API_VERSION, keys.ENDPOINT_KIND, keys.ENDPOINT_PLURAL)
NODE = Kind("v1", "Node", "nodes")
POD = Kind("v1", "Pod", "pods")
ENDPOINT_SLICE = Kind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
EVENT = Kind("v1", "Event", "events")
LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases")
DEVICE_CLASS = Kind("resource.k8s.io/v1", "DeviceClass", "deviceclasses")
RESOURCE_SLICE = Kind("resource.k8s.io/v1", "ResourceSlice", "resourceslices")
CLUSTER_WIDE = (NODE, DEVICE_CLASS, RESOURCE_SLICE)
_CLAIMS = (
    Kind("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates"),
    Kind("resource.nvidia.com/v1beta1", "ComputeDomain", "computedomains"),
)

READ_BY_NAME = (
    Kind("v1", "Secret", "secrets"),
    Kind("v1", "ConfigMap", "configmaps"),
    Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
)
CREATE_ONLY = (
    Kind(keys.API_VERSION, keys.SCALE_KIND, keys.SCALE_PLURAL),
    Kind("apps/v1", "ControllerRevision", "controllerrevisions"),
    Kind("batch/v1", "Job", "jobs"),
    *_CLAIMS,
)
_ADD_ONS = (
    Kind("gateway.networking.k8s.io/v1", "HTTPRoute", "httproutes"),
    Kind("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups"),
    Kind("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups"),
)
OPTIONAL = (*_ADD_ONS, *_CLAIMS, DEVICE_CLASS, RESOURCE_SLICE, ENDPOINT)
"""A cluster may lack these."""
CHILDREN = (
    POD,
    Kind("v1", "Service", "services"),
    Kind("v1", "ServiceAccount", "serviceaccounts"),
    Kind("apps/v1", "Deployment", "deployments"),
    Kind("apps/v1", "StatefulSet", "statefulsets"),
    Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
    Kind("rbac.authorization.k8s.io/v1", "Role", "roles"),
    Kind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings"),
    Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"),
    *CREATE_ONLY,
    *_ADD_ONS,
)
CHILD_SELECTOR = f"{keys.MANAGED_BY_LABEL}={keys.MANAGER}"

KNOWN = {
    (kind.api_version, kind.name): kind
    for kind in (DEPLOYMENT, ENDPOINT, *CLUSTER_WIDE, ENDPOINT_SLICE, EVENT, LEASE, *READ_BY_NAME, *CHILDREN)
}
"""By apiVersion and kind. A plural cannot be derived from those, so any kind that Tandem uses is listed here."""
