"""The InferenceEndpoints that the operator knows, and which changes call for a pass over one."""

from tandem.api import keys
from tandem.api.base import Json
from tandem.controller.store import Store
from tandem.controller.workqueue import Priority, WorkQueue
from tandem.kube.kinds import Key
from tandem.manifests.collisions import Owner, Routes

PREFIX = "iep/"
"""Before an endpoint's name in the work queue, which it shares with the deployments."""


def _of_interest(deployment: Json | None) -> object:
    status = (deployment or {}).get("status", {})
    available = [(c["status"], c["reason"]) for c in status.get("conditions", ()) if c["type"] == "Available"]
    return deployment and deployment["spec"], available, status.get("currentRevision"), status.get("updateRevision")


class EndpointCache:
    def __init__(self, queue: WorkQueue) -> None:
        self._queue = queue
        self.store: Store[Json] = Store(lambda body, _: body, self._changed)
        self.routes = Routes()

    def enqueue_all(self) -> None:
        for key in self.store.items:
            self._enqueue(Owner(keys.ENDPOINT_KIND, *key), Priority.ROUTINE)

    def deployment_changed(self, key: Key, old: Json | None, new: Json | None) -> None:
        self._claim(Owner(keys.KIND, *key), new)
        for place, body in self.store.items.items():
            listed = place[0] == key[0] and any(each["name"] == key[1] for each in body["spec"]["deployments"])
            if listed and _of_interest(old) != _of_interest(new):
                self._enqueue(Owner(keys.ENDPOINT_KIND, *place), Priority.CHANGE)

    def _changed(self, key: Key, old: Json | None, new: Json | None) -> None:
        self._claim(owner := Owner(keys.ENDPOINT_KIND, *key), new)
        if new and not (old and all(old["metadata"][name] == new["metadata"][name] for name in ("uid", "generation"))):
            self._enqueue(owner, Priority.EDIT)

    def _claim(self, owner: Owner, body: Json | None) -> None:
        for other in self.routes.put(owner, body["spec"] if body else {}):
            self._enqueue(other, Priority.ROUTINE)

    def _enqueue(self, owner: Owner, priority: Priority) -> None:
        self._queue.add((owner.namespace, PREFIX * (owner.kind == keys.ENDPOINT_KIND) + owner.name), priority)
