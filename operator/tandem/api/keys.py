"""The API's fixed words: group, kinds, labels, annotations, roles and ports."""

GROUP = "serving.tandem.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "InferenceDeployment"
PLURAL = "inferencedeployments"
SCALE_KIND = "InferencePoolScale"
SCALE_PLURAL = "inferencepoolscales"

MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"
MANAGER = "tandem"
DEPLOYMENT_LABEL = f"{GROUP}/deployment"
ROLE_LABEL = f"{GROUP}/role"
REVISION_LABEL = f"{GROUP}/revision"
REPLICA_LABEL = f"{GROUP}/replica"
"""On a multi-node replica's StatefulSet and pods: the StatefulSet's name."""
DISCOVERABLE_LABEL = f"{GROUP}/discoverable"
"""On the pods that the deployment's discovery Service selects: the serving routers, and workers from release 0.1.0."""
DYNAMO_DISCOVERY_LABEL = "nvidia.com/dynamo-discovery-enabled"
"""Dynamo watches the EndpointSlices that have it or, in container mode, the pods."""

RESTART_ANNOTATION = f"{GROUP}/restart"
REFRESH_ANNOTATION = f"{GROUP}/refresh"
RETRY_ANNOTATION = f"{GROUP}/retry"
PROMOTE_ANNOTATION = f"{GROUP}/promote"
LINK_TEST_ANNOTATION = f"{GROUP}/link-test"
STAMP_ANNOTATION = f"{GROUP}/stamp"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
"""On the routers' Deployment, a digest of its spec. On a StatefulSet, a digest of the pods that started together."""

PREFILL = "prefill"
DECODE = "decode"
ROUTER = "router"
CANARY = "canary"
PLACEHOLDER = "placeholder"
ACTIVATOR = "activator"
DOWNLOAD = "download"
LINK_TEST = "link-test"

CONTAINER = "main"
HTTP_PORT = 8000
SYSTEM_PORT = 9090
ACTIVATOR_ADMIN_PORT = 8001
