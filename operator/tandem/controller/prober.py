"""Probes one deployment's pods between passes, and asks for a pass when a result calls for one."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence

from tandem.api import keys
from tandem.api.roles import ROLES
from tandem.api.spec import Spec
from tandem.api.status import Status
from tandem.api.units import epoch, seconds
from tandem.autoscaling import prior
from tandem.autoscaling.policy import PoolState, Recommendation, Scaler
from tandem.autoscaling.signals import PERIOD, Sample
from tandem.controller import adapter_watch, closing_watch, traffic_watch
from tandem.controller.canary_run import CanaryRun
from tandem.controller.fidelity import ReadConfigMap, no_config_map
from tandem.controller.pool_metrics import Findings
from tandem.dataplane import demand, routing
from tandem.dataplane.collector import Collector, Targets, Worker
from tandem.dataplane.dcgm import GpuSource
from tandem.dataplane.http import Http
from tandem.dataplane.targets import ready_workers, to_sample
from tandem.dataplane.transfer import TransferWatch
from tandem.plan import bottleneck, figures, scheduled
from tandem.plan.conditions import ConditionState
from tandem.plan.decisions import Decisions
from tandem.plan.slo import SloWatch
from tandem.plan.snapshot import ProbeResults, Snapshot

log = logging.getLogger(__name__)

ROUTES_FRESH = 20.0
MISSES_FORGIVEN = 2
"""A router that has answered keeps its last answer through this many silences, so that one slow reply flaps nothing."""
_TRANSFER_PERIOD = 30.0
_DEMAND_PERIOD = 1.0
_CANARY_PERIOD = 0.25


class Prober:
    def __init__(
        self,
        http: Http,
        gpus: GpuSource,
        clock: Callable[[], float],
        wake: Callable[[], None],
        config_map: ReadConfigMap = no_config_map,
    ) -> None:
        self._http, self._clock, self._wake = http, clock, wake
        self._collector, self._scaler, self._transfers = Collector(http, gpus), Scaler(), TransferWatch(http)
        self._loops: dict[str, asyncio.Task[None]] = {}
        self._traffic, self._slo = traffic_watch.TrafficWatch(http, clock), SloWatch()
        self._since = clock()
        self.sample: Sample | None = None
        self._recent: list[Sample] = []

        self._routes: dict[str, frozenset[str] | None] = {}
        self._misses: dict[str, int] = {}
        self._routes_at = 0.0
        self._recommendations: Mapping[str, Recommendation] = {}
        self._quiet_since: float | None = None
        self._idle = self._demand = False
        self._transfer: ConditionState | None = None

        self._targets = Targets("", {}, (), {})
        self._paired: list[Worker] = []
        self._pools: dict[str, PoolState] = {}
        self._status = Status()
        self._spec: Spec | None = None
        self._idle_timeout: float | None = None
        self._activators: list[str] = []
        self._closing = closing_watch.ClosingWatch(http, wake)
        self.adapters = adapter_watch.AdapterWatch(http, clock, wake)
        self._canary = CanaryRun(http, wake, config_map)

    def results(self) -> ProbeResults:
        pools, canary = self.sample.pools if self.sample else {}, self._canary
        return ProbeResults(
            since=self._since,
            routes=self._routes,
            recommendations=self._recommendations,
            utilization_sources={role: p.utilization_source for role, p in pools.items() if p.utilization_source},
            idle=self._idle,
            demand=self._demand,
            canaries={canary.key: canary.result} if canary.key and canary.result else {},
            closed=self._closing.closed,
            prepared=canary.key if canary.prepared else None,
            transfer=self._transfer,
            slo=self._slo.state,
            traffic=self._traffic.results,
            adapters=self.adapters.reports,
            offered=self.adapters.offered,
        )

    def findings(self) -> Findings:
        if self._spec is None:
            return Findings()
        seen = figures.of(self._recent, self._spec.engine.name) if self._recent else None
        verdict = bottleneck.judge(self._spec, self._status, seen, self._clock())
        return Findings(self.sample, verdict, seen.transfer_seconds if seen else None)

    async def ask_routers(self, snapshot: Snapshot) -> bool:
        """Brings the routes up to date where the pass depends on them. True if they changed."""
        routers = snapshot.ready_pods(keys.ROUTER)
        whole = [name for name in snapshot.revisions if snapshot.can_serve(name)]
        steady = snapshot.status.rollout is None and all(map(snapshot.routable, whole))
        if whole and steady and snapshot.now - self._routes_at < ROUTES_FRESH:
            return False
        served = {snapshot.revisions[name].served_name for name in whole}
        answers = await asyncio.gather(*(self._routes_of(pod.ip, served) for pod in routers))
        before, misses = self._routes, self._misses
        self._routes, self._misses, self._routes_at = {}, {}, snapshot.now
        for pod, answer in zip(routers, answers, strict=True):
            self._routes[pod.name] = answer
            if answer is None:
                self._misses[pod.name] = misses.get(pod.name, 0) + 1
                if self._misses[pod.name] <= MISSES_FORGIVEN:
                    self._routes[pod.name] = before.get(pod.name)
        return self._routes != before

    async def _routes_of(self, ip: str, served: set[str]) -> frozenset[str] | None:
        answers = [await routing.routable(self._http, ip, name) for name in served]
        return None if None in answers else frozenset().union(*filter(None, answers))

    def follow(self, snapshot: Snapshot, decisions: Decisions, status: Status) -> None:
        """Takes the pods and the stored status from a pass, and runs the loops that they call for."""
        spec, serving = snapshot.spec, any(map(snapshot.routable, snapshot.revisions))
        stopped = not any(pool.desired_replicas for pool in status.pools.values())
        # What was asked for before a sleep would otherwise be asked for again by the first small request.
        if stopped or _sizes(status) != _sizes(self._status):
            self._scaler, self._recommendations = Scaler(), {}
        if not serving or (self._spec and self._spec.slo != spec.slo):
            self._slo = SloWatch()
        self._status, self._spec = status, spec
        self._idle_timeout = seconds(spec.idle_timeout) if spec.decode.sleeps else None
        self._activators = [pod.ip for pod in snapshot.ready_pods(keys.ACTIVATOR)] if decisions.sleep.phase else []
        if not serving or (decisions.rollout and not decisions.rollout.failure) or decisions.sleep.phase == "Waking":
            self._quiet_since, self._idle = None, False

        self._pools = {}
        for role, pool in status.pools.items():
            active = [
                replica for (_, of), members in snapshot.members.items() if of == role for replica in members.active
            ]
            autoscaling = spec.pools[role].autoscaling if role in spec.pools else None
            self._pools[role] = PoolState(
                autoscaling=scheduled.floor(snapshot, role).under(autoscaling),
                desired=pool.desired_replicas,
                last_scale_at=epoch(pool.last_scale.time) if pool.last_scale else None,
                startup_seconds=pool.startup_seconds,
                unschedulable=sum(not replica.scheduled for replica in active),
                learned=pool.learned,
                empty_itl=prior.of_revision(spec, snapshot.revisions.get(decisions.goal or ""), role),
            )
        self._targets = to_sample(snapshot, status)
        # An aggregated revision, as in a rollout that adds prefill, computes every prompt by design.
        paired = [name for name, revision in snapshot.revisions.items() if keys.PREFILL in revision.templates]
        self._paired = [worker for name in paired for worker in ready_workers(snapshot, name)]
        if self._canary.follow(snapshot, decisions, lambda revision: _decoders(ready_workers(snapshot, revision))):
            self._run("canary", self._canary.probe, _CANARY_PERIOD, wanted=False)
            self._run("admission", self._canary.await_routers, _CANARY_PERIOD, wanted=False)

        awake = all(pool.desired for pool in self._pools.values()) and not spec.paused
        scaling = any(pool.autoscaling for pool in self._pools.values())
        sampling = awake and bool(self._targets.routers) and bool(scaling or spec.slo.ttft or spec.slo.itl)
        if not sampling:
            self.sample, self._recent, self._recommendations = None, [], {}
        if not self._activators:
            self._demand = False
        self._run("sample", self._sample, PERIOD, sampling)
        judging = self._traffic.follow(snapshot, decisions, lambda revision: ready_workers(snapshot, revision))
        self._run("traffic", self._traffic.read, traffic_watch.PERIOD, judging)
        self._run("transfer", self._check_transfers, _TRANSFER_PERIOD, spec.disaggregated and serving)
        self._run("demand", self._check_demand, _DEMAND_PERIOD, bool(self._activators))
        self._run("canary", self._canary.probe, _CANARY_PERIOD, self._canary.probing)
        self._run("admission", self._canary.await_routers, _CANARY_PERIOD, self._canary.preparing)
        self._run("adapters", self.adapters.listen, adapter_watch.PERIOD, self.adapters.follow(snapshot, status))
        self._closing.follow(snapshot, lambda revision: ready_workers(snapshot, revision))
        self._run("closing", self._closing.check, closing_watch.PERIOD, self._closing.waiting)

    def stop(self) -> None:
        for task in self._loops.values():
            task.cancel()
        self._loops.clear()

    def _run(self, name: str, step: Callable[[], Awaitable[None]], period: float, wanted: bool) -> None:
        if wanted and name not in self._loops:
            self._loops[name] = asyncio.create_task(_every(period, step), name=name)
        elif not wanted and name in self._loops:
            self._loops.pop(name).cancel()

    async def _sample(self) -> None:
        before, now = self.results(), self._clock()
        sample = self.sample = await self._collector.sample(self._targets, now)
        self._recent = figures.recent(self._recent, sample)
        assert self._spec
        self._slo.observe(sample, self._spec, self._status)
        self._scaler.observe(sample)
        self._recommendations = self._scaler.decide(self._pools, self._spec.slo, now)
        # Missing data is never idleness.
        quiet = sample.in_flight == 0 and sample.requests_per_second == 0
        self._quiet_since = (self._quiet_since or now) if quiet else None
        self._idle = bool(self._idle_timeout and self._quiet_since and now - self._quiet_since >= self._idle_timeout)

        stored = {role: pool.wanted_replicas or pool.desired_replicas for role, pool in self._status.pools.items()}
        moved = any(each.replicas != stored.get(role) for role, each in self._recommendations.items())
        moved = moved or self._slo.state != before.slo
        moved = moved or any(each.learned != self._pools[role].learned for role, each in self._recommendations.items())
        if moved or self._idle != before.idle or self.results().utilization_sources != before.utilization_sources:
            self._wake()

    async def _check_transfers(self) -> None:
        health = await self._transfers.check(self._paired)
        before, self._transfer = self._transfer, health
        if self._transfer != before:
            self._wake()

    async def _check_demand(self) -> None:
        if not self._demand and any(await asyncio.gather(*(demand.held(self._http, ip) for ip in self._activators))):
            self._demand, self._idle, self._quiet_since = True, False, None
            self._wake()


def _sizes(status: Status) -> dict[str, int]:
    return {role: pool.gpus_per_replica for role, pool in status.pools.items()}


def _decoders(workers: Sequence[Worker]) -> list[Worker]:
    return [worker for worker in workers if ROLES[worker.role].generates and worker.serves]


async def _every(period: float, step: Callable[[], Awaitable[None]]) -> None:
    loop = asyncio.get_running_loop()
    # A random phase keeps a thousand deployments from scraping in the same instant after a restart.
    due = loop.time() + random.uniform(0, min(period, PERIOD))
    while True:
        await asyncio.sleep(due - loop.time())
        try:
            await step()
        except Exception:
            log.exception("listening to a deployment's pods failed")
        due = max(due + period, loop.time())
