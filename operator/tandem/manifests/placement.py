"""Which nodes a worker may take, and which other workers it keeps near or away from."""

from collections.abc import Iterable, Sequence

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.resource import Metadata
from tandem.api.site import Node
from tandem.engines.base import Worker
from tandem.manifests import common
from tandem.sizing.gpus import node_affinity

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_TOPOLOGY = "tandem-topology"
RACK_MOUNT = {"name": _TOPOLOGY, "mountPath": "/etc/dynamo/topology", "readOnly": True}
RACK_VOLUME = {
    "name": _TOPOLOGY,
    "downwardAPI": {"items": [{"path": "rack", "fieldRef": {"fieldPath": f"metadata.labels['{keys.RACK_LABEL}']"}}]},
}
RACK_ENV = {
    "DYN_TOPOLOGY_ENABLED": "true",
    "DYN_KV_TRANSFER_DOMAIN": "rack",
    # Required, it would fail every request whose prefill worker is in a rack that has just lost its decode workers.
    "DYN_KV_TRANSFER_ENFORCEMENT": "preferred",
    "DYN_KV_TRANSFER_PREFERRED_WEIGHT": "1",
}


def takes_gpus(worker: Worker) -> bool:
    gpu = worker.spec.gpu_of(worker.role)
    return worker.spec.engine.name != "mocker" or bool(gpu.to_json() or worker.placement.device_class)


def pairs_by_rack(worker: Worker) -> bool:
    """Whether the routers must be told each worker's rack."""
    spec = worker.spec
    return worker.in_rack and spec.disaggregated and spec.kv_transfer.topology_key != keys.CLIQUE_LABEL


def affinity(owner: Metadata, revision: str, worker: Worker, nodes: Sequence[Node] | None) -> Json:
    def near(key: str, roles: Iterable[str]) -> Json:
        peers = {
            "matchLabels": common.selector(owner, revision=revision),
            "matchExpressions": [{"key": keys.ROLE_LABEL, "operator": "In", "values": list(roles)}],
        }
        return {"topologyKey": key, "labelSelector": peers}

    found: Json = {}
    others = [role for role in worker.spec.language_pools if role != worker.role]
    if takes_gpus(worker) and (of_type := node_affinity(worker.placement.gpu_type, nodes)):
        found["nodeAffinity"] = of_type
    # The first pod matches its own term, and so may go anywhere.
    together = [near(key, worker.spec.pools)] if (key := worker.spec.kv_transfer.topology_key) else []
    if worker.in_rack:
        terms = found.setdefault("nodeAffinity", {_REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": []}]}})
        terms[_REQUIRED]["nodeSelectorTerms"][0]["matchExpressions"].append(
            {"key": keys.CLIQUE_LABEL, "operator": "Exists"}
        )
        # A pod counts only if it matches every term, so beside this one the first would hold nothing together.
        if worker.placement.nodes > 1 and not together:
            together.append(near(keys.CLIQUE_LABEL, [worker.role]) | {"matchLabelKeys": [keys.REPLICA_LABEL]})
    if together:
        found["podAffinity"] = {_REQUIRED: together}
    if pairs_by_rack(worker):
        rack = {"weight": 100, "podAffinityTerm": near(keys.CLIQUE_LABEL, others)}
        found.setdefault("podAffinity", {})[_PREFERRED] = [rack]
    if worker.efa and others:
        apart = {"weight": 100, "podAffinityTerm": near("kubernetes.io/hostname", others)}
        found["podAntiAffinity"] = {_PREFERRED: [apart]}
    return found
