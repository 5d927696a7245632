"""One pass over one InferenceEndpoint: observe, plan, apply, prune, write status.

It polls. Watching its Secrets would take the right to list them all, and endpoints are too few for a cache of children.
"""

import asyncio
import random
import time
from collections.abc import Callable, Sequence

from pydantic import ValidationError

from tandem.api import keys, units
from tandem.api.base import Json
from tandem.api.endpoint import EndpointStatus, InferenceEndpoint
from tandem.api.problems import Problem, Refusal
from tandem.api.site import Site
from tandem.api.spec import Spec
from tandem.controller import drift
from tandem.controller.cache import Cache
from tandem.controller.events import Events
from tandem.controller.stored_status import readable_part
from tandem.controller.sync import APPLY_PARAMS, ONLY_IF_ABSENT, rejection
from tandem.controller.workqueue import Result
from tandem.dataplane import http
from tandem.endpoint import plan, status, table
from tandem.kube import kinds
from tandem.kube.client import APPLY, JSON_PATCH, MERGE, Api, ApiError, Conflict
from tandem.kube.kinds import Key, Kind
from tandem.manifests import names, network
from tandem.manifests.collisions import Owner
from tandem.plan.observed import StoredRevision, Workload, is_ready, summarise

_SETTLED_SECONDS = 15
_UNSETTLED_SECONDS = 1
_PATIENCE_SECONDS = 60
"""After this long without being ready, it is polled as one that has settled."""
_SECRET, _SERVICE, _ROUTE = (kinds.KNOWN[name] for name in (("v1", "Secret"), ("v1", "Service"), network.ROUTE_API))
_CHILDREN = [
    kinds.KNOWN[name]
    for name in (
        ("v1", "ConfigMap"),
        ("v1", "Service"),
        ("apps/v1", "Deployment"),
        ("policy/v1", "PodDisruptionBudget"),
        ("networking.k8s.io/v1", "NetworkPolicy"),
    )
]


def _identity(body: Json) -> tuple[str, str]:
    return body["kind"], body["metadata"]["name"]


class EndpointReconciler:
    def __init__(self, api: Api, cache: Cache, events: Events, serves: Callable[[Kind], bool], site: Site) -> None:
        self._api, self._cache, self._events, self._serves, self._site = api, cache, events, serves, site
        self._http = http.client()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def reconcile(self, key: Key) -> Result:
        # Not from the cache: what the garbage collector does to children may be seen before their owner's deletion.
        body = await self._api.get(kinds.ENDPOINT.path(*key))
        if body is None or "deletionTimestamp" in body["metadata"]:
            return Result()
        before = _stored_status(body)
        try:
            endpoint = InferenceEndpoint.model_validate(body)
        except ValidationError as error:
            first, generation = error.errors()[0], body["metadata"]["generation"]
            problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
            await self._store(body, before, status.unreadable(before, problem, generation, time.time()))
            return Result()

        secrets = {name: await self._api.get(_SECRET.path(key[0], name)) for name in plan.secret_names(endpoint)}
        seen = plan.Observed(
            endpoint,
            {backend.name: await self._variant((key[0], backend.name)) for backend in endpoint.spec.deployments},
            self._site,
            [secret["metadata"]["resourceVersion"] if secret else "" for secret in secrets.values()],
            self._cache.endpoints.routes.warnings(Owner(keys.ENDPOINT_KIND, *key)),
            self._serves(_ROUTE),
        )
        wanted = plan.plan(seen)
        children, refusals = await self._sync(seen, wanted)
        pods = await self._list(kinds.POD, key)
        await self._nudge(pods, wanted.version)

        # Once ready, it stays so while news of its deployments and Secrets reaches the proxies.
        generation = endpoint.metadata.generation
        settled = any(
            (c.type, c.status, c.observed_generation) == ("Ready", "True", generation) for c in before.conditions
        )
        behind = not settled and await self._behind(pods, wanted.version)
        found = [summarise(child) for child in (*children, *pods)]
        refusals += plan.secret_problems(endpoint, secrets)
        after = status.build(seen, before, found, refusals, behind=behind, now=time.time())
        await self._store(body, before, after)
        changing = any(isinstance(child, Workload) and not child.complete for child in found)
        young = time.time() - units.epoch(after.conditions[0].last_transition_time) < _PATIENCE_SECONDS
        hurry = young and (changing or behind)
        return Result((_UNSETTLED_SECONDS if hurry else _SETTLED_SECONDS) * random.uniform(0.8, 1))

    async def _variant(self, key: Key) -> table.Variant:
        body = self._cache.deployments.items.get(key)
        if body is None or "deletionTimestamp" in body["metadata"]:
            return table.Variant()
        try:
            spec = Spec.model_validate(body["spec"])
        except ValidationError:
            return table.Variant()
        known, _ = readable_part(body.get("status") or {})
        summaries = (entry.summary for entry in self._cache.children(key).values())
        stored = {each.revision: each for each in summaries if isinstance(each, StoredRevision) and each.readable}
        revisions = [stored[name].open() for name in (known.update_revision, known.current_revision) if name in stored]
        service = await self._api.get(_SERVICE.path(key[0], names.service(key[1])))
        host = service["spec"]["clusterIP"] if service and drift.belongs_to(service) == key[1] else ""
        return table.variant(spec, known, revisions, host)

    async def _list(self, kind: Kind, key: Key) -> list[Json]:
        pages = self._api.pages(kind, key[0], f"{kinds.CHILD_SELECTOR},{keys.ENDPOINT_LABEL}={key[1]}")
        return [item async for items, _ in pages for item in items]

    async def _sync(self, seen: plan.Observed, wanted: plan.EndpointPlan) -> tuple[list[Json], list[Refusal]]:
        """Returns the children as they now are."""
        owner = seen.endpoint.metadata
        listed = [self._list(kind, (owner.namespace, owner.name)) for kind in _CHILDREN + [_ROUTE] * seen.serves_routes]
        live = {_identity(child): child for children in await asyncio.gather(*listed) for child in children}
        refusals = list(wanted.refusals)
        for child in wanted.objects:
            try:
                live[_identity(child)] = await self._ensure(child, live.get(_identity(child)))
            except Refusal as refusal:
                refusals.append(refusal)
            except ApiError as error:
                refusals.append(rejection(*_identity(child), error))
        # An old pod needs its ConfigMap if it has to start again, and a refused child has replaced nothing.
        rolled_out = any(isinstance(each, Workload) and each.complete for each in map(summarise, live.values()))
        for identity in live.keys() - map(_identity, wanted.objects):
            waits = identity[0] != _ROUTE.name and (refusals or (identity[0] == "ConfigMap" and not rolled_out))
            if not waits and (drift.controller(live[identity]) or {}).get("uid") == owner.uid:
                await self._write(
                    "DELETE", gone := live.pop(identity), {"preconditions": {"uid": gone["metadata"]["uid"]}}
                )
        return list(live.values()), refusals

    async def _ensure(self, child: Json, live: Json | None) -> Json:
        metadata, digest = child["metadata"], drift.digest(child)
        path = Kind.of(child).path(metadata["namespace"], metadata["name"])
        if live := live or await self._api.get(path):
            _check_ours(live, child)
            applied = live["metadata"].get("annotations", {}).get(drift.DIGEST_ANNOTATION)
            if applied == digest and drift.covers(drift.applied_fields(live), child):
                return live
        annotations = {**metadata.get("annotations", {}), drift.DIGEST_ANNOTATION: digest}
        precondition = {"uid": live["metadata"]["uid"]} if live else ONLY_IF_ABSENT
        body = {**child, "metadata": {**metadata, "annotations": annotations, **precondition}}
        try:
            return await self._api.request("PATCH", path, body, params=APPLY_PARAMS, content_type=APPLY)
        except ApiError as error:
            if error.status == 409:
                raise Conflict(error.message) from None
            raise

    async def _write(
        self, method: str, about: Json, body: object, media: str = "application/json", part: str = ""
    ) -> None:
        path = Kind.of(about).path(about["metadata"]["namespace"], about["metadata"]["name"], part)
        try:
            await self._api.request(method, path, body, content_type=media)
        except ApiError as error:
            if error.status in (404, 409):
                raise Conflict(error.message) from None
            raise

    async def _nudge(self, pods: Sequence[Json], version: str) -> None:
        """A kubelet refreshes a pod's volumes when the pod changes, and otherwise only every minute or so."""
        for pod in pods:
            metadata = pod["metadata"]
            if (
                "deletionTimestamp" not in metadata
                and metadata.get("annotations", {}).get(keys.NUDGE_ANNOTATION) != version
            ):
                await self._write("PATCH", pod, {"metadata": {"annotations": {keys.NUDGE_ANNOTATION: version}}}, MERGE)

    async def _behind(self, pods: Sequence[Json], version: str) -> bool:
        """A proxy that the operator cannot reach is taken to be current."""
        ips = [pod["status"]["podIP"] for pod in pods if is_ready(pod) and "deletionTimestamp" not in pod["metadata"]]
        replies = await asyncio.gather(*(self._http.get(http.url(ip, keys.SYSTEM_PORT, "/ready")) for ip in ips))
        return any(reply and reply.status == 200 and reply.body != version.encode() for reply in replies)

    async def _store(self, body: Json, before: EndpointStatus, after: EndpointStatus) -> None:
        if after != before:
            patch = [
                {"op": "replace", "path": "/metadata/resourceVersion", "value": body["metadata"]["resourceVersion"]},
                {"op": "add", "path": "/status", "value": after.to_json()},
            ]
            await self._write("PATCH", body, patch, JSON_PATCH, "status")
            for event in status.events(before, after):
                self._events.post(body, *event)


def _stored_status(body: Json) -> EndpointStatus:
    """It holds no decision, so one that cannot be read is simply made again."""
    try:
        return EndpointStatus.model_validate(body.get("status") or {})
    except ValidationError:
        return EndpointStatus()


def _check_ours(live: Json, child: Json) -> None:
    """An orphan with the endpoint's label is adopted."""
    ours, theirs = child["metadata"]["ownerReferences"][0], drift.controller(live)
    labelled = live["metadata"].get("labels", {}).get(keys.ENDPOINT_LABEL) == ours["name"]
    if theirs["uid"] == ours["uid"] if theirs else labelled:
        return
    if theirs and (theirs["kind"], theirs["name"]) == (ours["kind"], ours["name"]):
        raise Conflict(f"{' '.join(_identity(live))} of an earlier endpoint has yet to be deleted")
    whose = f"belongs to {theirs['kind']} {theirs['name']}" if theirs else "was not made for this endpoint"
    message = f"{' '.join(_identity(live))} already exists and {whose}; delete it, or give this endpoint another name"
    raise Refusal([Problem("metadata.name", message)], "NameConflict")
