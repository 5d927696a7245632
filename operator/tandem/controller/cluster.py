"""The cluster as a pass sees it: reads from the cache, and writes that go through to it."""

import builtins
from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar

from tandem.api.base import Json
from tandem.api.problems import Refusal
from tandem.api.site import Node
from tandem.controller.cache import Cache
from tandem.controller.events import Events
from tandem.controller.sync import APPLY_PARAMS, Sync
from tandem.controller.workqueue import Pass, Priority, Result, WorkQueue
from tandem.kube import kinds
from tandem.kube.client import APPLY, JSON_PATCH, MERGE, Api, ApiError, Conflict
from tandem.kube.kinds import Key, Kind
from tandem.manifests.collisions import Owner
from tandem.plan.observed import Child

__all__ = ["ApiError", "Cluster", "Conflict", "Key"]

# Nothing that we watch says when a quota is raised or a foreign object removed.
_RETRY_REFUSED = 15
_READ: ContextVar[dict[Key, str]] = ContextVar("read")
"""The resourceVersion that this pass works from. Reads by background tasks do not move it."""


class Cluster:
    def __init__(
        self, api: Api, cache: Cache, queue: WorkQueue, events: Events, serves: Callable[[Kind], bool]
    ) -> None:
        self._api = api
        self._cache = cache
        self._queue = queue
        self._events = events
        self._serves = serves

    async def run_pass(self, reconcile: Pass, key: Key) -> Result:
        _READ.set({})
        return await reconcile(key)

    def deployment(self, key: Key) -> Json | None:
        """The cached body itself: do not change it."""
        body = self._cache.deployments.items.get(key)
        if body is not None:
            _READ.get({})[key] = body["metadata"]["resourceVersion"]
        return body

    def children(self, key: Key) -> builtins.list[Child]:
        return [entry.summary for entry in self._cache.children(key).values()]

    def nodes(self) -> tuple[Node, ...]:
        return self._cache.nodes()

    def serves(self, api_version: str, kind: str) -> bool:
        return self._serves(kinds.KNOWN[api_version, kind])

    def collisions(self, key: Key) -> builtins.list[str]:
        return self._cache.endpoints.routes.warnings(Owner(kinds.DEPLOYMENT.name, *key))

    def edits_waiting(self) -> bool:
        return self._queue.edits_waiting()

    def enqueue(self, key: Key) -> None:
        self._queue.add(key, Priority.CHANGE)

    def post_event(self, key: Key, type: str, reason: str, message: str) -> None:
        if owner := self._living(key):
            self._events.post(owner, type, reason, message)

    async def sync(
        self, key: Key, desired: Sequence[Json], *, prune: bool = True, keep: Collection[str] = ()
    ) -> builtins.list[Refusal]:
        """Applies what differs, in order, then deletes owned children that are not desired.

        See docs/reference/operator.md.
        """
        owner = self._living(key)
        refusals = await Sync(self._api, self._cache, owner).run(desired, prune=prune, keep=keep) if owner else []
        if refusals:
            self._queue.add_after(key, _RETRY_REFUSED)
        return refusals

    async def write_status(self, key: Key, status: Json) -> None:
        """Replaces the status, or raises Conflict if the deployment has changed since this pass read or wrote it."""
        read, owner = _READ.get({}), self._living(key)
        if owner is None or read.get(key) != owner["metadata"]["resourceVersion"]:
            raise Conflict("the deployment has changed")
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": read[key]},
            {"op": "add", "path": "/status", "value": status},
        ]
        try:
            live = await self._api.request(
                "PATCH", kinds.DEPLOYMENT.path(*key, "status"), patch, content_type=JSON_PATCH
            )
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            # The watch may be the thing that is behind.
            if newer := await self._api.get(kinds.DEPLOYMENT.path(*key)):
                self._cache.put(newer)
            raise Conflict(error.message) from None
        read[key] = live["metadata"]["resourceVersion"]
        self._cache.put(live)

    async def get(self, api_version: str, kind: str, namespace: str, name: str) -> Json | None:
        return await self._api.get(kinds.KNOWN[api_version, kind].path(namespace, name)) if name else None

    async def list(self, api_version: str, kind: str, namespace: str, selector: str) -> builtins.list[Json]:
        pages = self._api.pages(kinds.KNOWN[api_version, kind], namespace, selector)
        return [item async for items, _ in pages for item in items]

    async def patch(
        self, api_version: str, kind: str, namespace: str, name: str, body: Json, subresource: str = ""
    ) -> None:
        """A merge patch. An object that is gone is no error."""
        path = kinds.KNOWN[api_version, kind].path(namespace, name, subresource)
        try:
            self._cache.put(await self._api.request("PATCH", path, body, content_type=MERGE))
        except ApiError as error:
            if error.status == 409:
                raise Conflict(error.message) from None
            if error.status != 404:
                raise

    async def dry_run(self, obj: Json) -> Json:
        """The object as the server would store it. Raises ApiError if the server would refuse to apply it."""
        path = Kind.of(obj).path(obj["metadata"]["namespace"], obj["metadata"]["name"])
        return await self._api.request("PATCH", path, obj, params={**APPLY_PARAMS, "dryRun": "All"}, content_type=APPLY)

    def _living(self, key: Key) -> Json | None:
        body = self._cache.deployments.items.get(key)
        return None if body is None or "deletionTimestamp" in body["metadata"] else body
