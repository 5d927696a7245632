"""What the operator knows of the cluster, and which changes call for a pass."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.devices import DeviceClass, Slice, with_devices
from tandem.api.site import Node
from tandem.controller import drift
from tandem.controller.endpoint_cache import EndpointCache
from tandem.controller.store import Store
from tandem.controller.workqueue import Priority, WorkQueue
from tandem.kube import kinds
from tandem.kube.kinds import Key, Kind
from tandem.plan.observed import Child, summarise


@dataclass(slots=True)
class Entry:
    """One child. The rest of its body is not kept."""

    summary: Child
    deployment: str
    owner_uid: str = ""
    digest: str = ""
    """Of what was last applied."""
    fields: str = ""
    """Our managedFields entry as JSON; for a create-only kind, the labels."""
    additions: bool = False
    verified: bool = False
    """`fields` is known to cover the object that `digest` stands for."""

    @property
    def applied(self) -> tuple[str, str, str, str, bool]:
        return self.summary.uid, self.owner_uid, self.digest, self.fields, self.additions


class Cache:
    def __init__(self, queue: WorkQueue) -> None:
        self._queue = queue
        self.deployments: Store[Json] = Store(_trimmed, self._deployment_changed)
        self.endpoints = EndpointCache(queue)
        self._nodes: Store[Node] = Store(lambda body, _: Node.of(body), self._node_changed)
        self._classes: Store[DeviceClass] = Store(lambda body, _: DeviceClass.of(body), self._node_changed)
        self._slices: Store[Slice] = Store(lambda body, _: Slice.of(body), self._node_changed)
        self._node_list: tuple[Node, ...] | None = None
        self._children: dict[Key, dict[tuple[Kind, str], Entry]] = {}
        self.just_created: set[Key] = set()
        """Deployments that have no status yet and have lost no child: nothing hints at a deletion under way."""
        self.child_stores: dict[Kind, Store[Entry]] = {
            kind: Store(partial(_entry, kind), partial(self._child_changed, kind)) for kind in kinds.CHILDREN
        }
        self.stores: dict[Kind, Store[Any]] = {
            kinds.DEPLOYMENT: self.deployments,
            kinds.ENDPOINT: self.endpoints.store,
            kinds.NODE: self._nodes,
            kinds.DEVICE_CLASS: self._classes,
            kinds.RESOURCE_SLICE: self._slices,
            **self.child_stores,
        }

    def put(self, body: Json) -> None:
        kind = kinds.KNOWN.get((body.get("apiVersion", ""), body.get("kind", "")))
        if kind in self.stores:
            self.stores[kind].put(body)

    def children(self, key: Key) -> dict[tuple[Kind, str], Entry]:
        return self._children.get(key, {})

    def nodes(self) -> tuple[Node, ...]:
        if self._node_list is None:
            nodes = (node for _, node in sorted(self._nodes.items.items()))
            self._node_list = tuple(with_devices(nodes, self._classes.items.values(), self._slices.items.values()))
        return self._node_list

    def enqueue_all(self) -> None:
        for key, body in self.deployments.items.items():
            self._queue.add(key, Priority.EDIT if _unobserved(body) else Priority.ROUTINE)
        self.endpoints.enqueue_all()

    def _deployment_changed(self, key: Key, old: Json | None, new: Json | None) -> None:
        self.endpoints.deployment_changed(key, old, new)
        if old is None and new is not None and new.get("status", {}).get("observedGeneration", -1) < 0:
            self.just_created.add(key)
        else:
            self.just_created.discard(key)
        if new is None:
            self._queue.add(key, Priority.CHANGE)
        elif old is None:
            self._queue.add(key, Priority.EDIT if _unobserved(new) else Priority.ROUTINE)
        elif any(
            old["metadata"].get(name) != new["metadata"].get(name) for name in ("uid", "generation", "annotations")
        ):
            self._queue.add(key, Priority.EDIT)
        else:
            self._queue.add(key, Priority.CHANGE)

    def _node_changed(self, _: Key, old: object, new: object) -> None:
        if old != new:
            self._node_list = None
            self.enqueue_all()

    def _child_changed(self, kind: Kind, key: Key, old: Entry | None, new: Entry | None) -> None:
        namespace, name = key
        if old and not (new and new.deployment == old.deployment):
            self.just_created.discard((namespace, old.deployment))
            family = self._children[namespace, old.deployment]
            del family[kind, name]
            if not family:
                del self._children[namespace, old.deployment]
            self._queue.add((namespace, old.deployment), Priority.CHANGE)
            old = None
        if new:
            self._children.setdefault((namespace, new.deployment), {})[kind, name] = new
            if old is None or old.summary != new.summary or old.applied != new.applied:
                self._queue.add((namespace, new.deployment), Priority.CHANGE)


def _unobserved(body: Json) -> bool:
    return bool(body.get("status", {}).get("observedGeneration") != body["metadata"].get("generation"))


def _trimmed(body: Json, _: Json | None) -> Json:
    metadata = {name: value for name, value in body["metadata"].items() if name != "managedFields"}
    metadata["annotations"] = {k: v for k, v in metadata.get("annotations", {}).items() if k != keys.LAST_APPLIED}
    return {**body, "metadata": metadata}


def _entry(kind: Kind, body: Json, previous: Entry | None) -> Entry | None:
    """None also for what other controllers make with our labels, such as a StatefulSet's own ControllerRevisions."""
    metadata = body["metadata"]
    deployment = drift.belongs_to(body)
    if deployment is None or metadata.get("labels", {}).get(keys.MANAGED_BY_LABEL) != keys.MANAGER:
        return None
    entry = Entry(summarise(body), deployment)
    if kind == kinds.POD:
        return entry
    entry.owner_uid = (drift.controller(body) or {}).get("uid", "")
    if kind in kinds.CREATE_ONLY:
        entry.fields = orjson.dumps(metadata["labels"]).decode()
        return entry
    entry.digest = metadata.get("annotations", {}).get(drift.DIGEST_ANNOTATION, "")
    entry.fields = orjson.dumps(drift.applied_fields(body)).decode()
    entry.additions = drift.has_additions(body)
    entry.verified = previous is not None and previous.verified and previous.applied == entry.applied
    return entry
