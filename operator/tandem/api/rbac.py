"""Every permission that Tandem uses. The chart and the sandbox are both built from these."""

from tandem.api.base import Json
from tandem.api.keys import ENDPOINT_PLURAL, GROUP, PLURAL, SCALE_PLURAL

_OWN = ["get", "list", "watch", "create", "patch", "delete"]


def _rule(group: str, resources: list[str], verbs: list[str]) -> Json:
    return {"apiGroups": [group], "resources": resources, "verbs": verbs}


DISCOVERY_RULES = [
    _rule("nvidia.com", ["dynamoworkermetadatas"], ["list", "watch", "create", "patch", "delete"]),
    _rule("discovery.k8s.io", ["endpointslices"], ["list", "watch"]),
    _rule("", ["pods"], ["list", "watch"]),
]
"""What Dynamo's pods need to find each other. In container mode they watch pods, and at start delete their own old
registration."""

NAMESPACED_RULES = [
    _rule(GROUP, [PLURAL], ["get", "list", "watch"]),
    _rule(GROUP, [f"{PLURAL}/status", f"{SCALE_PLURAL}/status"], ["patch"]),
    # Setting blockOwnerDeletion on a child needs this where OwnerReferencesPermissionEnforcement is on.
    _rule(GROUP, [f"{PLURAL}/finalizers"], ["update"]),
    _rule(GROUP, [SCALE_PLURAL], _OWN),
    _rule("", ["services", "serviceaccounts"], _OWN),
    _rule("", ["pods"], ["list", "watch", "patch"]),
    _rule("", ["secrets", "configmaps", "persistentvolumeclaims"], ["get"]),
    _rule("", ["events"], ["create"]),
    _rule("apps", ["deployments", "statefulsets", "controllerrevisions"], _OWN),
    _rule("batch", ["jobs"], _OWN),
    _rule("policy", ["poddisruptionbudgets"], _OWN),
    _rule("rbac.authorization.k8s.io", ["roles", "rolebindings"], _OWN),
    _rule("networking.k8s.io", ["networkpolicies"], _OWN),
    _rule("gateway.networking.k8s.io", ["httproutes"], _OWN),
    _rule("scheduling.volcano.sh", ["podgroups"], _OWN),
    _rule("scheduling.x-k8s.io", ["podgroups"], _OWN),
    _rule("resource.k8s.io", ["resourceclaimtemplates"], _OWN),
    _rule("resource.nvidia.com", ["computedomains"], _OWN),
    _rule(GROUP, [ENDPOINT_PLURAL], ["get", "list", "watch"]),
    _rule(GROUP, [f"{ENDPOINT_PLURAL}/status"], ["patch"]),
    _rule("", ["configmaps"], ["list", "create", "patch", "delete"]),
    # Kubernetes lets the operator grant only what it holds itself.
    *DISCOVERY_RULES,
]
"""In each namespace that the operator serves."""

CLUSTER_RULES = [
    _rule("", ["nodes"], ["list", "watch"]),
    _rule("resource.k8s.io", ["deviceclasses", "resourceslices"], ["list", "watch"]),
]
"""Cluster-wide, also when the operator serves listed namespaces."""

LEASE_RULES = [_rule("coordination.k8s.io", ["leases"], ["get", "create", "update"])]
"""In the operator's own namespace."""

DCGM_RULES = [_rule("", ["pods"], ["list"])]
"""In dcgm-exporter's namespace, to find its pods."""
