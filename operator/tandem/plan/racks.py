"""Which NVLink rack each worker is in. Dynamo's routers pair prefill with decode by that."""

from collections import defaultdict
from collections.abc import Iterator

from tandem.api import keys
from tandem.plan.observed import Pod
from tandem.plan.snapshot import Snapshot


def _workers(snapshot: Snapshot) -> Iterator[Pod]:
    for (name, role), members in snapshot.members.items():
        resolved = snapshot.revisions[name].resolved
        paired = keys.PREFILL in resolved.pools and role != keys.ENCODE
        if resolved.fabric and resolved.fabric.transport == "NVLink" and paired:
            yield from members.pods


def unlabelled(snapshot: Snapshot) -> dict[str, str]:
    """By pod, the rack that its label should name."""
    if not (pods := [pod for pod in _workers(snapshot) if pod.node and not pod.rack]):
        return {}
    racks = {node.name: node.labels.get(keys.CLIQUE_LABEL) for node in snapshot.nodes}
    return {pod.name: rack for pod in pods if (rack := racks.get(pod.node))}


def warnings(snapshot: Snapshot) -> Iterator[str]:
    roles = defaultdict(set)
    for pod in _workers(snapshot):
        if pod.rack and pod.revision == snapshot.update:
            roles[pod.rack].add(pod.role)
    lone = sorted(rack for rack, found in roles.items() if len(found) == 1)
    if lone and len(set().union(*roles.values())) > 1:
        yield (
            f"spec.kvTransfer.transport: the rack {lone[0]} has only {min(roles[lone[0]])} workers, so their KV leaves"
            f" NVLink for the NICs or TCP; to keep all workers in one rack, set topologyKey to {keys.CLIQUE_LABEL}"
        )
