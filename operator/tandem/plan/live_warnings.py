"""The warnings about a spec. What can change under a frozen revision is worked out anew on each pass."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from tandem.api.keys import CLIQUE_LABEL
from tandem.api.revision import Placement, Revision
from tandem.api.site import Node
from tandem.api.spec import Spec
from tandem.autoscaling import schedules
from tandem.engines import parsers, server_flags, transport
from tandem.engines.base import BLIND
from tandem.manifests import queueing, router
from tandem.plan import expected
from tandem.revision.identity import slo_digest
from tandem.sizing.hardware import Hardware, gpu_path

# Release 0.1.0 froze these into its revisions.
_FROZEN_CAPACITY = re.compile(
    r"spec[.\w]*: (the least replicas need|no node offers|no node has the label|the nodes have room for) "
)


def spec_warnings(spec: Spec, revision: Revision, nodes: Sequence[Node] | None) -> Iterator[str]:
    """`revision` is the latest that was accepted. With `nodes` None, nothing is said about them."""
    yield from _about_budget(spec, revision)
    yield from schedules.warnings(spec, {role: pool.layout.gpus for role, pool in _pools(spec, revision).items()})
    if nodes is not None:
        yield from dict.fromkeys(_about_nodes(spec, revision, nodes))
    yield from _still_true(spec, revision)
    if spec.network_policy and any(pod["spec"].get("hostNetwork") for pod in revision.templates.values()):
        yield "spec.networkPolicy: with hostNetwork, it does not close the workers' ports"
    yield from expected.warnings(spec, revision, offline=nodes is None)
    if spec.kv_transfer.link_test and not revision.resolved.fabric:
        yield "spec.kvTransfer.linkTest: there is no link to test without a prefill pool or a replica that spans nodes"
    yield from router.warnings(spec.router)
    yield from queueing.warnings(spec, revision)
    yield from parsers.router_warnings(spec)
    yield from server_flags.warnings(spec)


def _still_true(spec: Spec, revision: Revision) -> Iterator[str]:
    slo = slo_digest(spec)
    same_slo = slo is not None and revision.inputs.get("slo", slo) == slo
    for warning in revision.warnings:
        moot = (warning.startswith("spec.slo") and not same_slo) or (
            warning.endswith(BLIND) and spec.router.mode != "KV"
        )
        if not (moot or _FROZEN_CAPACITY.match(warning)):
            yield warning


def _pools(spec: Spec, revision: Revision) -> dict[str, Placement]:
    return {role: placement for role, placement in revision.resolved.pools.items() if role in spec.pools}


def _about_budget(spec: Spec, revision: Revision) -> Iterator[str]:
    needed = sum(pool.layout.gpus * spec.pools[role].bounds[0] for role, pool in _pools(spec, revision).items())
    if spec.gpu.budget and needed > spec.gpu.budget:
        yield f"spec.gpu.budget: the least replicas need {needed} GPUs, so with {spec.gpu.budget} some will not start"


def _about_nodes(spec: Spec, revision: Revision, nodes: Sequence[Node]) -> Iterator[str]:
    pools, fabric = _pools(spec, revision), revision.resolved.fabric
    hosts = {role: transport.hosts_of(placement, nodes) for role, placement in pools.items()}
    if revision.engine != "mocker":
        for role, placement in pools.items():
            yield from _about_gpus(spec, role, placement, hosts[role])
    if fabric is None:
        return
    for name, count in fabric.resources.items():
        if not all(any(node.allocatable.get(name, 0) >= count for node in some or nodes) for some in hosts.values()):
            yield f"spec.kvTransfer.resources: no node offers {count} of {name}; pods wait until one does"
    if fabric.transport == "NVLink":
        yield from _about_racks(spec, pools, {node.name: node for some in hosts.values() for node in some}.values())
    if (label := spec.kv_transfer.topology_key) and not any(label in node.labels for node in nodes):
        yield f"spec.kvTransfer.topologyKey: no node has the label {label}; pods wait for one"


def _about_racks(spec: Spec, pools: dict[str, Placement], hosts: Iterable[Node]) -> Iterator[str]:
    """A node takes one worker, and a replica stays in one rack."""
    racks = Counter(node.labels[CLIQUE_LABEL] for node in hosts if CLIQUE_LABEL in node.labels)
    if not racks:
        yield f"spec.kvTransfer.transport: no node has the label {CLIQUE_LABEL} of an NVLink rack; pods wait for one"
        return
    free = sorted(racks.values(), reverse=True)[: 1 if spec.kv_transfer.topology_key == CLIQUE_LABEL else None]
    for role, pool in sorted(pools.items(), key=lambda item: -item[1].nodes):
        left = least = spec.pools[role].bounds[0]
        for index, nodes in enumerate(free):
            taken = min(left, nodes // pool.nodes)
            free[index], left = nodes - taken * pool.nodes, left - taken
        if left:
            yield (
                f"spec.{role}: the racks have room for {least - left} of {least} replicas of {pool.nodes} whole "
                f"node{'s' * (pool.nodes > 1)}; the rest will be Pending"
            )


def _about_gpus(spec: Spec, role: str, pool: Placement, hosts: Sequence[Node]) -> Iterator[str]:
    present = tuple(node.allocatable[pool.gpu_resource] for node in hosts)
    hardware = Hardware(pool.gpu_type, pool.gpus_per_node or pool.gpus_per_pod, pool.gpu_resource, present)
    if not hosts:
        how = f" in the DeviceClass {pool.device_class}" if pool.device_class else ""
        yield (
            f"{gpu_path(spec, role, 'type')}: no node offers {pool.gpu_type or pool.gpu_resource} GPUs{how} yet; "
            f"pods will be Pending until one joins, taken to have {hardware.per_node} GPUs (spec.gpu.perNode)"
        )
    elif (room := hardware.room_for(pool.layout) or 0) < (least := spec.pools[role].bounds[0]):
        yield (
            f"spec.{role}: the nodes have room for {room} of {least} replicas of {pool.nodes} x "
            f"{pool.gpus_per_pod} GPUs; the rest will be Pending until more nodes join"
        )


def rename_warnings(old: str, new: str) -> Iterator[str]:
    if old != new:
        yield (
            f"The served model name changes from {old} to {new}: clients that ask for the old name get 404 once "
            f"the rollout ends. To keep it, set spec.model.servedName to {old}"
        )
