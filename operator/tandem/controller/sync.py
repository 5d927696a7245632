"""Makes one deployment's children match what is desired, writing only where they differ."""

import logging
from collections.abc import Collection, Sequence

import orjson

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.problems import Problem, Refusal
from tandem.api.roles import ROLES
from tandem.controller import drift
from tandem.controller.cache import Cache, Entry
from tandem.controller.store import key_of
from tandem.kube import kinds
from tandem.kube.client import APPLY, MERGE, Api, ApiError, Conflict
from tandem.kube.kinds import Key, Kind
from tandem.plan.observed import Child

log = logging.getLogger(__name__)

# An apply refuses unknown fields by itself. Validation would parse the body again, only to look for duplicate keys.
APPLY_PARAMS = {"fieldManager": keys.MANAGER, "force": "true", "fieldValidation": "Ignore"}
# No object has this version, so an apply that names it creates the object or fails with 409.
ONLY_IF_ABSENT = {"resourceVersion": "1"}
_NAME_CONFLICT = "NameConflict"
_WORKLOADS = ("Deployment", "StatefulSet")


class Sync:
    """One pass's writes for one owner."""

    def __init__(self, api: Api, cache: Cache, owner: Json) -> None:
        self._api = api
        self._cache = cache
        self._key: Key = key_of(owner)
        self._uid: str = owner["metadata"]["uid"]
        self._confirmed = False

    async def run(self, desired: Sequence[Json], *, prune: bool, keep: Collection[str]) -> list[Refusal]:
        refusals: list[Refusal] = []
        for child in desired:
            if any(refusal.reason == _NAME_CONFLICT for refusal in refusals) and self._is_first_pool(child):
                continue  # The remedy may be another name, and then these workers would have loaded for nothing.
            try:
                await self._ensure(Kind.of(child), child)
            except Refusal as refusal:
                refusals.append(refusal)
            except ApiError as error:
                refusals.append(rejection(child["kind"], child["metadata"]["name"], error))
        if prune:
            refusals += await self._prune(desired, keep, refused=bool(refusals))
        return refusals

    def _is_first_pool(self, child: Json) -> bool:
        if child["kind"] not in _WORKLOADS or child["metadata"]["labels"][keys.ROLE_LABEL] not in ROLES:
            return False
        known = (entry.summary for entry in self._cache.children(self._key).values())
        return not any(summary.kind in _WORKLOADS and summary.role in ROLES for summary in known)

    def _entry(self, kind: Kind, name: str) -> Entry | None:
        return self._cache.children(self._key).get((kind, name))

    def _path(self, kind: Kind, name: str) -> str:
        return kind.path(self._key[0], name)

    async def _ensure(self, kind: Kind, child: Json) -> None:
        if (drift.controller(child) or {}).get("uid") != self._uid:
            raise Conflict("the deployment was replaced")
        entry = self._entry(kind, child["metadata"]["name"])
        if entry is None:
            if self._key not in self._cache.just_created:
                await self._confirm_owner()
            done = await self._apply(kind, child, ONLY_IF_ABSENT)
        elif entry.summary.terminating:
            done = True  # Its deletion brings the next pass.
        elif entry.owner_uid != self._uid or entry.additions:
            done = False
        elif kind in kinds.CREATE_ONLY:
            done = child["metadata"]["labels"].items() <= orjson.loads(entry.fields).items()
        else:
            done = _is_current(entry, child) or await self._apply(kind, child, {"uid": entry.summary.uid})
        if not done:
            await self._repair(kind, child)

    async def _repair(self, kind: Kind, child: Json) -> None:
        """The slow way, from the live object: it may be someone else's, an orphan, added to, or gone."""
        name = child["metadata"]["name"]
        entry = self._entry(kind, name)
        live = await self._api.get(self._path(kind, name))
        if live is None:
            if entry:
                self._forget(kind, name, entry.summary.uid)
            raise Conflict(f"{kind.name} {name} has vanished")
        self._cache.put(live)
        if drift.belongs_to(live) != self._key[1]:
            raise _name_conflict(live)
        await self._confirm_owner()
        if "deletionTimestamp" in live["metadata"]:
            raise Conflict(f"{kind.name} {name} is being deleted")
        labelled = child["metadata"]["labels"].items() <= live["metadata"].get("labels", {}).items()
        if not labelled or (drift.controller(live) or {}).get("uid") != self._uid:
            live = await self._merge(kind, name, drift.adoption(live, child))
            log.info("Adopted %s %s", kind.name, name)
        if kind in kinds.CREATE_ONLY:
            return
        if drift.has_additions(live):
            live = await self._merge(kind, name, drift.takeover(live))
        if not await self._apply(kind, child, {"uid": live["metadata"]["uid"]}):
            raise Conflict(f"{kind.name} {name} was replaced")

    async def _confirm_owner(self) -> None:
        """What the garbage collector does to children can reach us before the owner's deletion does."""
        if not self._confirmed:
            live = await self._api.get(self._path(kinds.DEPLOYMENT, self._key[1]))
            if live is None:
                self._check_owner()
                self._cache.deployments.mark_deleted(self._key, self._uid)
            else:
                self._cache.put(live)
            self._confirmed = True
        self._check_owner()

    def _check_owner(self) -> None:
        metadata = self._cache.deployments.items.get(self._key, {}).get("metadata", {})
        if metadata.get("uid") != self._uid or "deletionTimestamp" in metadata:
            raise Conflict("the deployment is being deleted")

    async def _apply(self, kind: Kind, child: Json, precondition: Json) -> bool:
        """False if the precondition did not hold."""
        self._check_owner()
        name, digest = child["metadata"]["name"], drift.digest(child)
        annotations = {**child["metadata"].get("annotations", {}), drift.DIGEST_ANNOTATION: digest}
        body = {**child, "metadata": {**child["metadata"], "annotations": annotations, **precondition}}
        try:
            live = await self._api.request(
                "PATCH", self._path(kind, name), body, params=APPLY_PARAMS, content_type=APPLY
            )
        except ApiError as error:
            if error.status == 409 or (error.status == 422 and "metadata.uid" in error.message):
                return False
            raise
        log.debug("Applied %s %s", kind.name, name)
        self._cache.put(live)
        # Whatever fields the server granted are all that it will grant: asking again would never end.
        entry = self._entry(kind, name)
        if entry and entry.digest == digest and entry.fields == orjson.dumps(drift.applied_fields(live)).decode():
            entry.verified = True
        return True

    async def _merge(self, kind: Kind, name: str, patch: Json) -> Json:
        try:
            live = await self._api.request("PATCH", self._path(kind, name), patch, content_type=MERGE)
        except ApiError as error:
            if error.status in (404, 409):
                raise Conflict(error.message) from None
            raise
        self._cache.put(live)
        return live

    async def _prune(self, desired: Sequence[Json], keep: Collection[str], *, refused: bool) -> list[Refusal]:
        """What a refused child was to replace has to stay. Some go all the same: see `_never_replaced`."""
        wanted = {(Kind.of(child), child["metadata"]["name"]) for child in desired}
        refusals = []
        for (kind, name), entry in list(self._cache.children(self._key).items()):
            stays = (kind, name) in wanted or name in keep or (refused and not _never_replaced(entry.summary))
            if entry.owner_uid == self._uid and not stays and not entry.summary.terminating:
                try:
                    await self._delete(kind, name, entry.summary.uid)
                except ApiError as error:
                    refusals.append(rejection(kind.name, name, error))
        return refusals

    async def _delete(self, kind: Kind, name: str, uid: str) -> None:
        self._check_owner()
        options = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        try:
            answer = await self._api.request("DELETE", self._path(kind, name), options)
            log.info("Deleted %s %s", kind.name, name)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            answer = {}
        if answer.get("metadata", {}).get("finalizers"):
            self._cache.put(answer)
        else:
            self._forget(kind, name, uid)

    def _forget(self, kind: Kind, name: str, uid: str) -> None:
        entry = self._entry(kind, name)
        if entry and entry.summary.uid == uid:
            self._cache.child_stores[kind].mark_deleted((self._key[0], name), uid)


def _never_replaced(child: Child) -> bool:
    """Multi-node replicas and link tests hold GPUs, and the others decide which revisions get requests."""
    discovery = child.kind == "Service" and bool(child.revision)
    return child.kind == "StatefulSet" or discovery or child.role in (keys.CANARY, keys.PLACEHOLDER, keys.LINK_TEST)


def _is_current(entry: Entry, child: Json) -> bool:
    if entry.digest != drift.digest(child):
        return False
    entry.verified = entry.verified or drift.covers(orjson.loads(entry.fields), child)
    return entry.verified


def rejection(kind: str, name: str, error: ApiError) -> Refusal:
    """Raises the error again unless it is about this one child."""
    about_child = 400 <= error.status < 500 and error.status not in (401, 408, 429)
    if not about_child and "failed calling webhook" not in error.message:
        raise error
    return Refusal([Problem("", f"the API server refused {kind} {name}: {error.message}")], "ChildRejected")


def _name_conflict(live: Json) -> Refusal:
    owner = drift.controller(live)
    whose = f"belongs to {owner['kind']} {owner['name']}" if owner else "was not made for this deployment"
    message = (
        f"{live['kind']} {live['metadata']['name']} already exists and {whose}; "
        "delete it, or give this InferenceDeployment another name"
    )
    return Refusal([Problem("metadata.name", message)], _NAME_CONFLICT)
