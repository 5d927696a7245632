"""The kinds that the operator watches, and where the API server keeps any kind."""

from typing import NamedTuple
from urllib.parse import quote

from tandem.api import keys
from tandem.api.base import Json

Key = tuple[str, str]
"""Namespace and name."""


class Kind(NamedTuple):
    api_version: str
    name: str

    @classmethod
    def of(cls, body: Json) -> "Kind":
        return cls(body["apiVersion"], body["kind"])

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        plural = f"{self.name.lower()}s".replace("cys", "cies")
        parts = [*(("namespaces", namespace) if namespace else ()), plural, name, subresource]
        root = "apis" if "/" in self.api_version else "api"
        return f"/{root}/{self.api_version}/" + "/".join(_segment(part) for part in parts if part)


def _segment(text: str) -> str:
    # A name from a spec must never reach another path.
    return quote(text, safe="") if text.strip(".") else text.replace(".", "%2E")


DEPLOYMENT = Kind(keys.API_VERSION, keys.KIND)
NODE = Kind("v1", "Node")
POD = Kind("v1", "Pod")
ENDPOINT_SLICE = Kind("discovery.k8s.io/v1", "EndpointSlice")
EVENT = Kind("v1", "Event")
LEASE = Kind("coordination.k8s.io/v1", "Lease")

CREATE_ONLY = (
    Kind(keys.API_VERSION, keys.SCALE_KIND),
    Kind("apps/v1", "ControllerRevision"),
    Kind("batch/v1", "Job"),
)
OPTIONAL = (
    Kind("gateway.networking.k8s.io/v1", "HTTPRoute"),
    Kind("scheduling.volcano.sh/v1beta1", "PodGroup"),
    Kind("scheduling.x-k8s.io/v1alpha1", "PodGroup"),
)
CHILDREN = (
    POD,
    Kind("v1", "Service"),
    Kind("v1", "ServiceAccount"),
    Kind("apps/v1", "Deployment"),
    Kind("apps/v1", "StatefulSet"),
    Kind("policy/v1", "PodDisruptionBudget"),
    Kind("rbac.authorization.k8s.io/v1", "Role"),
    Kind("rbac.authorization.k8s.io/v1", "RoleBinding"),
    Kind("networking.k8s.io/v1", "NetworkPolicy"),
    *CREATE_ONLY,
    *OPTIONAL,
)
CHILD_SELECTOR = f"{keys.MANAGED_BY_LABEL}={keys.MANAGER}"
