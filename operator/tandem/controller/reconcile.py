"""One pass over one deployment: observe, plan, store the decisions, apply, prune, write status."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from prometheus_client import REGISTRY
from pydantic import ValidationError

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.problems import Refusal
from tandem.api.resource import InferenceDeployment
from tandem.api.status import Status
from tandem.api.units import seconds
from tandem.controller.cluster import Cluster, Key
from tandem.controller.lookups import RevisionResolver, missing_claims
from tandem.controller.options import Options
from tandem.controller.pool_metrics import DeploymentMetrics, Findings, PoolMetrics
from tandem.controller.prober import Prober
from tandem.controller.stored_status import readable_part
from tandem.controller.workqueue import Result
from tandem.dataplane import http
from tandem.dataplane.dcgm import GpuSource
from tandem.manifests import records
from tandem.plan import bucket_check, children, events, racks, requeue
from tandem.plan.observed import StoredRevision, summarise
from tandem.plan.reconcile_plan import ReconcilePlan, plan
from tandem.plan.snapshot import Snapshot
from tandem.plan.status import durable_decisions, unreadable_spec_status
from tandem.revision.freeze import revision_name

_FIRST_TO_GO = {"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-1"}}}


@dataclass(frozen=True)
class _CachedRefusal:
    """For which inputs, and until when, a refusal stands without asking the hub again."""

    inputs: object
    until: float
    refusal: Refusal


@dataclass(frozen=True)
class _ParsedSpec:
    """Most passes find the spec as the last one did. `version` changes whenever the rest may."""

    version: object
    deployment: InferenceDeployment
    revision: str


@dataclass
class _DeploymentState:
    """What is kept between passes. Losing it costs a few requests and changes no decision."""

    uid: str
    prober: Prober
    reported: DeploymentMetrics = field(default_factory=DeploymentMetrics)
    stored_revisions: list[StoredRevision] = field(default_factory=list)
    refused: _CachedRefusal | None = None
    rejected: list[Refusal] = field(default_factory=list)
    parsed: _ParsedSpec | None = None

    def parse(self, body: Json) -> _ParsedSpec:
        metadata = body["metadata"]
        # Not the generation alone: it goes back, and is then used again, when etcd is restored from a backup.
        version = (metadata.get("generation"), metadata.get("annotations"), body.get("spec"))
        if self.parsed is None or self.parsed.version != version:
            deployment = InferenceDeployment.model_validate(body)
            self.parsed = _ParsedSpec(version, deployment, revision_name(deployment))
        return self.parsed


class Reconciler:
    def __init__(self, cluster: Cluster, options: Options, clock: Callable[[], float] = time.time) -> None:
        self._cluster, self._options, self._clock = cluster, options, clock
        self._http = http.client()
        self._gpus = GpuSource(self._http, options.prometheus_url, self._exporters)
        self._resolver = RevisionResolver(cluster, options.site)
        self._states: dict[Key, _DeploymentState] = {}

    async def run(self) -> None:
        """Serves the deployments' metrics, and lets their probers run, until cancelled."""
        metrics = PoolMetrics(self._reported)
        REGISTRY.register(metrics)
        try:
            await asyncio.Event().wait()
        finally:
            REGISTRY.unregister(metrics)
            for key in list(self._states):
                self._forget(key)

    async def aclose(self) -> None:
        await self._http.aclose()
        await self._resolver.aclose()

    async def reconcile(self, key: Key) -> Result:
        body = self._cluster.deployment(key)
        if body is None or "deletionTimestamp" in body["metadata"]:
            self._forget(key)
            return Result()
        state = self._remember(key, body["metadata"]["uid"])
        stored = await self._read_status(key, body.get("status") or {})
        try:
            parsed = state.parse(body)
        except ValidationError as error:
            await self._store(key, stored, unreadable_spec_status(stored, body, error, self._clock()), state)
            return Result()

        result = await self._plan(await self._observe(key, parsed, stored, state))
        snapshot, status = result.snapshot, result.status(state.rejected)

        if not snapshot.spec.paused:
            # A first pass decides nothing that the next could not work out again, which saves a write.
            if stored.pools and durable_decisions(status, snapshot.spec) != durable_decisions(stored, snapshot.spec):
                stored = await self._store(key, stored, status, state)
            rejected = await self._act(key, result)
            if list(map(str, rejected)) != list(map(str, state.rejected)):
                state.rejected = rejected
                status = result.status(rejected)
        first_status = snapshot.stored_revisions and not (stored.conditions or state.stored_revisions)
        if first_status and self._cluster.edits_waiting():
            self._cluster.enqueue(key)  # In a burst of new deployments, the others' children go before a first status.
        else:
            await self._store(key, stored, status, state)

        state.prober.follow(snapshot, result.decisions, status)
        state.stored_revisions = [snapshot.stored_revisions[name] for name in snapshot.revisions]
        _measure(state.reported, snapshot, status)
        return Result(requeue_after=result.requeue_after(state.rejected) * random.uniform(0.8, 1.0))

    async def _read_status(self, key: Key, written: Json) -> Status:
        """Drops the fields that this operator cannot read, as a newer one may write. The pass works them out again."""
        status, dropped = readable_part(written)
        if dropped:
            await self._cluster.write_status(key, status.to_json())
        for path, value in dropped.items():
            message = f"{path} is rebuilt, as this operator cannot read it. Upgrade the operator to match the CRD"
            self._cluster.post_event(key, "Warning", "StatusRebuilt", f"{message}. It was: {value}")
        return status

    async def _observe(self, key: Key, parsed: _ParsedSpec, stored: Status, state: _DeploymentState) -> Snapshot:
        found = self._cluster.children(key)
        # A frozen revision that someone deleted is put back as it was: freezing it anew might restart its workers.
        names = {child.name for child in found if isinstance(child, StoredRevision)}
        snapshot = Snapshot(
            deployment=parsed.deployment,
            status=stored,
            children=[*found, *(frozen for frozen in state.stored_revisions if frozen.name not in names)],
            site=self._options.site,
            now=self._clock(),
            requested=parsed.revision,
            nodes=self._cluster.nodes(),
            probes=state.prober.results(),
            serves=self._cluster.serves,
            collisions=self._cluster.collisions(key),
        )
        if snapshot.needs_revision:
            snapshot = await self._freeze(key, snapshot, state)
        pin = partial(self._resolver.adapter_commit, parsed.deployment)
        if commits := await state.prober.adapters.commits(snapshot, pin):
            snapshot = replace(snapshot, adapter_commits=commits)
        if await state.prober.ask_routers(snapshot):
            snapshot = replace(snapshot, probes=state.prober.results())
        return snapshot

    async def _freeze(self, key: Key, snapshot: Snapshot, state: _DeploymentState) -> Snapshot:
        bucket = bucket_check.step(snapshot)
        if bucket.pending or bucket.refusal:
            return replace(snapshot, refusal=bucket.refusal)
        inputs = (snapshot.requested, snapshot.owner.generation, snapshot.nodes)
        if state.refused and state.refused.inputs == inputs and snapshot.now < state.refused.until:
            return replace(snapshot, refusal=state.refused.refusal)
        try:
            revision = await self._resolver.freeze(snapshot.deployment, snapshot.previous_revision, bucket.contents)
        except Refusal as refusal:
            state.refused = _CachedRefusal(inputs, self._clock() + requeue.REFUSED / 2, refusal)
            return replace(snapshot, refusal=refusal)
        sequence = 1 + max((frozen.sequence for frozen in snapshot.stored_revisions.values()), default=0)
        record = records.build_controller_revision(snapshot.owner, revision, sequence)
        rejected = await self._cluster.sync(key, [record], prune=False)
        # Read back, as an earlier leader may have stored this revision first.
        created = [child for child in self._cluster.children(key) if child.name == record["metadata"]["name"]]
        return replace(snapshot, children=[*snapshot.children, *created], refusal=next(iter(rejected), None))

    async def _plan(self, snapshot: Snapshot) -> ReconcilePlan:
        result, owner = plan(snapshot), snapshot.owner
        if result.needs_live_pods:
            selector = f"{keys.MANAGED_BY_LABEL}={keys.MANAGER},{keys.DEPLOYMENT_LABEL}={owner.name}"
            pods = await self._cluster.list("v1", "Pod", owner.namespace, selector)
            result = plan(snapshot.with_pods(summarise(pod | {"kind": "Pod"}) for pod in pods))
        if missing := await missing_claims(self._cluster, owner.namespace, result.claims_to_check):
            result = plan(replace(result.snapshot, missing_claims=missing))
        return result

    async def _act(self, key: Key, result: ReconcilePlan) -> list[Refusal]:
        snapshot, decisions, wanted = result.snapshot, result.decisions, result.children
        if not wanted.objects:
            return []
        for name in children.pods_to_reclaim(snapshot, decisions):
            await self._cluster.patch("v1", "Pod", key[0], name, _FIRST_TO_GO)
        for name, rack in racks.unlabelled(snapshot).items():
            await self._cluster.patch("v1", "Pod", key[0], name, {"metadata": {"labels": {keys.RACK_LABEL: rack}}})
        rejected = await self._cluster.sync(key, wanted.objects, keep=wanted.keep)
        for name, status in children.scale_statuses(snapshot, decisions):
            await self._cluster.patch(keys.API_VERSION, keys.SCALE_KIND, key[0], name, {"status": status}, "status")
        return rejected

    async def _store(self, key: Key, stored: Status, status: Status, state: _DeploymentState) -> Status:
        if status != stored:
            await self._cluster.write_status(key, status.to_json())
            for event in events.events(stored, status):
                self._cluster.post_event(key, *event)
            for role, scale in events.scales(stored, status):
                state.reported.decisions[role, "up" if scale.to > scale.previous else "down", scale.reason] += 1
        return status

    def _remember(self, key: Key, uid: str) -> _DeploymentState:
        if key not in self._states or self._states[key].uid != uid:
            self._forget(key)
            prober = Prober(
                self._http,
                self._gpus,
                self._clock,
                lambda: self._cluster.enqueue(key),
                lambda name: self._cluster.get("v1", "ConfigMap", key[0], name),
            )
            self._states[key] = _DeploymentState(uid, prober)
        return self._states[key]

    def _forget(self, key: Key) -> None:
        if state := self._states.pop(key, None):
            state.prober.stop()
            self._resolver.forget(state.uid)

    def _reported(self) -> Iterator[tuple[Key, DeploymentMetrics, Findings]]:
        return ((key, state.reported, state.prober.findings()) for key, state in list(self._states.items()))

    async def _exporters(self) -> dict[str, str]:
        options = self._options
        if not options.dcgm_namespace:
            return {}
        pods: list[Json] = await self._cluster.list("v1", "Pod", options.dcgm_namespace, options.dcgm_selector)
        return {
            pod["spec"]["nodeName"]: str(http.url(ip, options.dcgm_port, "/metrics"))
            for pod in pods
            if (ip := pod.get("status", {}).get("podIP"))
        }


def _measure(reported: DeploymentMetrics, snapshot: Snapshot, status: Status) -> None:
    reported.status = status
    reported.max_replicas = {role: pool.bounds[1] for role, pool in snapshot.spec.pools.items()}
    reported.slo = {latency: seconds(duration) for latency, duration in snapshot.spec.slo if duration}
    gpus = Counter[str]()
    for (name, role), members in snapshot.members.items():
        pods = sum(len(replica.pods) for replica in members.replicas)
        gpus[role] += pods * snapshot.revisions[name].resolved.pools[role].gpus_per_pod
    reported.gpus = gpus
