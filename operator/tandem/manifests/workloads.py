"""What runs a frozen revision: a Deployment for each pool, or a StatefulSet for each multi-node replica."""

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.resource import Metadata
from tandem.api.revision import Revision
from tandem.manifests import common, names

SERVING_ENV = "TANDEM_SERVING"
KUEUE_LABEL = "kueue.x-k8s.io/queue-name"


def build_deployment(owner: Metadata, revision: Revision, role: str, replicas: int) -> Json:
    deployment = _workload(owner, revision, role, "Deployment", names.pool(owner.name, role, revision.name))
    deployment["spec"] = {
        "replicas": replicas,
        "selector": {"matchLabels": common.selector(owner, role, revision.name)},
        # The template never changes. If someone edits it, no pod leaves before the operator has put it back.
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "revisionHistoryLimit": 1,
        # Kubernetes' way to say "no deadline": the operator keeps its own.
        "progressDeadlineSeconds": 2**31 - 1,
        "template": revision.templates[role],
    }
    return deployment


def build_multinode_replica(owner: Metadata, revision: Revision, role: str, index: int) -> list[Json]:
    """One multi-node replica: its StatefulSet, then its PodGroup if it is gang-scheduled."""
    name = names.group(owner.name, role, revision.name, index)
    nodes = revision.resolved.pools[role].nodes
    # Only the metadata differs, so a pool's replicas share the rest in memory.
    metadata = common.copy(revision.templates[role]["metadata"])
    template = revision.templates[role] | {"metadata": metadata}
    metadata["labels"][keys.REPLICA_LABEL] = name
    members = _workload(owner, revision, role, "StatefulSet", name)
    members["spec"] = {
        "replicas": nodes,
        "serviceName": names.members_service(owner.name),
        "podManagementPolicy": "Parallel",
        "updateStrategy": {"type": "OnDelete"},
        "revisionHistoryLimit": 1,
        "selector": {"matchLabels": {**common.selector(owner, role, revision.name), keys.REPLICA_LABEL: name}},
        "template": template,
    }
    children = [members]
    if revision.gang != "None":
        gang: Json = {"minMember": nodes}
        if revision.gang == "Volcano":
            api_version = "scheduling.volcano.sh/v1beta1"
            metadata.setdefault("annotations", {})["scheduling.k8s.io/group-name"] = name
            wishes = {"queue": revision.queue_name, "priorityClassName": revision.priority_class_name}
            gang |= {key: value for key, value in wishes.items() if value}
        else:
            api_version = "scheduling.x-k8s.io/v1alpha1"
            metadata["labels"]["scheduling.x-k8s.io/pod-group"] = name
        children.append(common.child(owner, api_version, "PodGroup", name, role, revision.name) | {"spec": gang})
    for child in children:
        child["metadata"]["labels"][keys.REPLICA_LABEL] = name
    return children


def build_headless_service(owner: Metadata) -> Json:
    service = common.child(owner, "v1", "Service", names.members_service(owner.name))
    # Members meet before any of them is ready.
    service["spec"] = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": common.selector(owner)}
    return service


def can_hide(revision: Revision) -> bool:
    """Workers that release 0.1.0 froze are in the deployment's own discovery Service, and cannot work outside it."""
    return keys.DISCOVERABLE_LABEL not in revision.templates[keys.DECODE]["metadata"]["labels"]


def serving_members(revision: Revision, role: str) -> int:
    """How many pods of a replica, from rank 0, register with Dynamo and answer on the system port."""
    containers = revision.templates[role]["spec"]["containers"]
    main = next(container for container in containers if container["name"] == keys.CONTAINER)
    return next((int(item["value"]) for item in main.get("env", ()) if item["name"] == SERVING_ENV), 1)


def _workload(owner: Metadata, revision: Revision, role: str, kind: str, name: str) -> Json:
    workload = common.child(owner, "apps/v1", kind, name, role, revision.name)
    if revision.queue_name and revision.gang != "Volcano":
        workload["metadata"]["labels"][KUEUE_LABEL] = revision.queue_name
    return workload
