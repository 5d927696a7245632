"""What holds a deployment back, and what to change. `tandem top`, the operator's metrics and SLOMet all ask here."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from tandem.api.keys import DECODE, PREFILL, ROUTER
from tandem.api.spec import Spec
from tandem.api.status import PoolStatus, Status
from tandem.api.units import epoch, format_latency, seconds
from tandem.plan.conditions import Reason
from tandem.plan.figures import Figures
from tandem.sizing.counts import MISSES

Symptom = Literal["ttft", "itl", "refusals"]

_KV_FULL = 0.9
_FAILING = 0.05
_REFUSING = 0.01
"""Shares of the requests."""
_PART = 0.25
"""What takes this share of a latency may be blamed for it."""
_ROUTER_BEHIND = 0.02
"""Seconds. An idle router's tasks start about 1 ms late."""
_HOT = 3
"""Times the load of the other replicas."""
_SETTLING = 60.0
"""Seconds after a new replica is ready in which the old ones still hold the backlog."""
_SHARING = 20
"""Percent. With less, even perfect caching would change little."""
_WASTE = 2.0
"""Times the work that prompts would take if the expected share were cached."""


class Remedy(NamedTuple):
    """Both parts become labels of a metric, so neither may hold a figure or a name from the cluster."""

    advice: str
    field: str = ""


@dataclass(frozen=True)
class Verdict:
    reason: str
    evidence: str
    remedy: Remedy
    role: str = ""

    def __str__(self) -> str:
        where = f" ({self.role})" if self.role else ""
        return f"{self.reason}{where}: {self.evidence.rstrip('. ')}. {self.remedy.advice}"


def _change(advice: str, field: str) -> Remedy:
    return Remedy(advice.format(f"spec.{field}"), f"spec.{field}")


_NOTHING = Remedy("Nothing to change")


def judge(spec: Spec, status: Status, figures: Figures | None, now: float, late: float = 0) -> Verdict:
    """`figures` is None if nobody reads the pods. `late` is the share of first tokens known to have missed the slo."""
    if stopped := _not_serving(spec, status):
        return stopped
    if figures is None:
        if spec.paused:
            return Verdict("NotMeasured", "it is paused", _change("Run tandem top, or clear {}", "paused"))
        if not (spec.slo.ttft or spec.slo.itl or any(pool.autoscaling for pool in spec.pools.values())):
            return Verdict("NotMeasured", "it has no slo", _change("Run tandem top, or set {}", "slo"))
    if figures is None or figures.requests_per_second is None:
        advice = "If this lasts, check that the routers can be reached on port 8000"
        return Verdict("MissingData", "not every router has been read twice", Remedy(advice), ROUTER)
    if not (figures.requests_per_second or figures.in_flight or figures.output_tokens_per_second):
        return Verdict(Reason.NO_TRAFFIC, "there are no requests", Remedy("Send some, as with tandem bench"))
    return _faulty(status, figures) or _Case(spec, status, figures, now).judge(late)


def explain(symptom: Symptom, spec: Spec, status: Status, figures: Figures, now: float) -> Verdict:
    """The cause of a symptom that the caller has found for itself."""
    return _Case(spec, status, figures, now).explain(symptom)


def over_slo(symptom: Symptom, measured: float, spec: Spec) -> str:
    words = "time to first token" if symptom == "ttft" else "time between tokens"
    return f"the mean {words} is {format_latency(measured)}, and spec.slo.{symptom} is {getattr(spec.slo, symptom)}"


def _not_serving(spec: Spec, status: Status) -> Verdict | None:
    available, ready = status.condition("Available"), status.condition("Ready")
    floor = "decode.autoscaling.minReplicas"
    if spec.suspend:
        return Verdict(Reason.SUSPENDED, "it takes no requests", _change("To serve again, clear {}", "suspend"))
    if not (available and ready):
        return Verdict(Reason.NOT_SERVING, "it has no status yet", Remedy("If this lasts, run tandem doctor"))
    if available.status != "True":
        empty = next((role for role, pool in status.pools.items() if not pool.ready_replicas), "")
        return Verdict(Reason.NOT_SERVING, ready.message, Remedy("See tandem status"), empty)
    if status.sleep == "Waking":
        remedy = _change("To avoid the wait, raise spec.idleTimeout, or {} and that of the other pools", floor)
        return Verdict(Reason.WAKING, "requests are held until the workers have started", remedy)
    if status.sleep:
        remedy = _change("To keep it awake, raise {} and that of the other pools", floor)
        return Verdict(Reason.SLEEPING, "the next request waits for the workers to start", remedy)
    return None


def _faulty(status: Status, figures: Figures) -> Verdict | None:
    transfer = status.condition("KVTransferHealthy")
    # KV also expires behind a decode backlog, which is then the better answer.
    if transfer and transfer.status == "False" and transfer.reason != "KVExpiring":
        remedy = _change("Run tandem doctor --link, and check {}", "kvTransfer")
        return Verdict("KVTransferFailing", transfer.message.partition(". ")[0], remedy, DECODE)
    if figures.failed_per_second and figures.failed_per_second > _FAILING * (figures.requests_per_second or 0):
        evidence = f"{figures.failed_per_second:,.2f} requests a second fail"
        return Verdict("RequestsFailing", evidence, Remedy("Read the errors with tandem logs"))
    return None


@dataclass(frozen=True)
class _Case:
    spec: Spec
    status: Status
    figures: Figures
    now: float

    def judge(self, late: float) -> Verdict:
        spec, figures = self.spec, self.figures
        if (figures.refused_per_second or 0) > _REFUSING * (figures.requests_per_second or 0):
            return self.explain("refusals")
        latencies: dict[Symptom, float | None] = {"ttft": figures.ttft_seconds, "itl": figures.itl_seconds}
        met: list[Symptom] = []
        for symptom, measured in latencies.items():
            if (limit := getattr(spec.slo, symptom)) and measured is not None:
                if measured > seconds(limit):
                    cause = self.explain(symptom)
                    return replace(cause, evidence=f"{over_slo(symptom, measured, spec)}: {cause.evidence}")
                met.append(symptom)
        # With no promise to measure by, or no first token to measure, only saturation counts.
        if "ttft" not in met and (found := self._saturated()):
            return found
        if (figures.in_flight or 0) >= 1 and figures.output_tokens_per_second == 0:
            remedy = Remedy("Unless their prompts are very long, read tandem logs")
            return Verdict("NoTokens", "requests are in flight, and no token has come", remedy)
        if "ttft" in met and late > MISSES:
            return self._slow_tail(late)
        if met:
            promises = " and ".join(f"spec.slo.{symptom}" for symptom in met)
            return Verdict("Healthy", f"mean latency is within {promises}", _NOTHING)
        remedy = _NOTHING if spec.slo.ttft or spec.slo.itl else _change("To have latency judged, set {}", "slo")
        return Verdict("Healthy", "no queue or cache is full", remedy)

    def explain(self, symptom: Symptom) -> Verdict:
        if symptom == "refusals":
            return self._shedding()
        return self._slow_first_token() if symptom == "ttft" else self._slow_tokens()

    def _saturated(self) -> Verdict | None:
        role = self._longest_queue()
        pool = self.figures.pool(role)
        if (pool.waiting or 0) >= max(1, pool.ready):
            return self._queueing(role)
        return self._kv_full() or self._router_behind(0) or self._unread(*self.spec.pools)

    def _shedding(self) -> Verdict:
        role = self._longest_queue()
        refused = f"{self.figures.refused_per_second or 0:,.1f} requests a second are refused"
        grow = self._grow(Reason.SHEDDING, f"{refused}, as the queue for {role} is full", role)
        limit, ttft = self.spec.slo.ttft, self.figures.ttft_seconds
        if self.spec.router.queue.limit and limit and ttft is not None and ttft < seconds(limit) / 2:
            advice = f"{grow.remedy.advice}. If it is only bursts, raise spec.router.queue.limit"
            return replace(grow, remedy=grow.remedy._replace(advice=advice))
        return grow

    def _slow_first_token(self) -> Verdict:
        if queued := self._queued():
            return queued
        figures, ttft = self.figures, self.figures.ttft_seconds or 0
        reader = self._reader
        if found := (
            self._router_behind(ttft)
            or self._slow_tokenizer(ttft)
            or self._slow_transfer(ttft)
            or self._kv_full()
            or self._unread(*self.spec.pools)
            or self._cache_missed(reader, self._times_too_slow)
        ):
            return found
        if reader == PREFILL and (batch := self._batch(reader)) >= 2:
            evidence = f"each prefill replica reads {batch:,.0f} prompts at once"
            return self._hot(reader) or self._grow(Reason.SLOW_PREFILL, evidence, reader)
        if crowded := self._crowded(reader):
            return crowded
        prompts = f"prompts of {figures.prompt_tokens:,.0f} tokens take" if figures.prompt_tokens else "a prompt takes"
        remedy = _change("More replicas will not help: raise {} or spec.slo.ttft", f"{reader}.parallelism")
        return Verdict(Reason.SLOW_PREFILL, f"{prompts} that long with no queue", remedy, reader)

    def _queued(self) -> Verdict | None:
        """By Little's law, the mean wait is the queue over the rate."""
        figures, role = self.figures, self._longest_queue()
        admitted = (figures.requests_per_second or 0) - (figures.refused_per_second or 0)
        least = max(0.5, _PART * (figures.ttft_seconds or 0) * admitted)
        return self._queueing(role) if (figures.pool(role).waiting or 0) >= least else None

    def _crowded(self, role: str) -> Verdict | None:
        """A wait is counted when it ends, so a burst stays in the mean for longer than its queue does."""
        crowd = self.figures.crowd or 0
        if crowd < 2 * self._ranks(role) * max(1, self.figures.pool(role).ready):
            return None
        evidence = f"{crowd:,.0f} or more requests awaited a first token at once"
        if (self.figures.in_flight or 0) < crowd / 2:
            return Verdict(Reason.QUEUEING, evidence, Remedy("That burst has passed; look again during the next"))
        return self._grow(Reason.SLOW_PREFILL, evidence, role)

    def _slow_tail(self, late: float) -> Verdict:
        evidence = f"the mean time to first token is within spec.slo.ttft, but at least {late:.0%} of requests are over"
        if cause := self._queued() or self._hot(self._reader):
            return replace(cause, evidence=f"{evidence}: {cause.evidence}")
        advice = "Look for bursts with --window 5s; if it is the long prompts, raise {}"
        return Verdict("SlowTail", evidence, _change(advice, f"{self._reader}.parallelism"))

    def _slow_tokens(self) -> Verdict:
        if found := self._router_behind(self.figures.itl_seconds or 0) or self._kv_full() or self._hot(DECODE):
            return found
        if (batch := self._batch(DECODE)) >= 2:
            return self._grow(Reason.SLOW_DECODE, f"each decode replica holds {batch:,.0f} requests", DECODE)
        remedy = _change("More replicas will not help: raise {} or spec.slo.itl", "decode.parallelism")
        alone = Verdict(Reason.SLOW_DECODE, "decode is that slow with hardly any load", remedy, DECODE)
        return self._unread(DECODE) or alone

    @property
    def _times_too_slow(self) -> float:
        limit = seconds(self.spec.slo.ttft) if self.spec.slo.ttft else 0
        return (self.figures.ttft_seconds or 0) / limit if limit else _WASTE

    @property
    def _reader(self) -> str:
        return PREFILL if self.spec.disaggregated else DECODE

    def _pool(self, role: str) -> PoolStatus:
        return self.status.pools.get(role, PoolStatus())

    def _batch(self, role: str) -> float:
        """0 unless data ranks have to share: up to one request each costs nothing."""
        batch = self.figures.pool(role).batch or 0
        return batch if batch >= 2 * self._ranks(role) else 0

    def _ranks(self, role: str) -> int:
        layout = self._pool(role).parallelism
        return layout.data if layout else 1

    def _longest_queue(self) -> str:
        """Decode takes the blame for a tie. On SGLang, prefill's queue also grows while it waits for decode."""
        if self.spec.engine.name == "sglang" and (self.figures.pool(DECODE).waiting or 0) >= 1:
            return DECODE
        return max(reversed(self.spec.pools), key=lambda role: self.figures.pool(role).waiting or 0)

    def _queueing(self, role: str) -> Verdict:
        waiting = self.figures.pool(role).waiting or 0
        evidence = f"{waiting:,.{0 if waiting >= 1.5 else 1}f} requests wait for {role}"
        full = self._kv_full() if role == DECODE else None
        if found := full or self._hot(role):
            return replace(found, evidence=f"{evidence}; {found.evidence}")
        if found := self._cache_missed(role):
            remedy = found.remedy._replace(advice=f"{found.remedy.advice}. Or else: {self._more_replicas(role).advice}")
            return replace(found, evidence=f"{evidence}; {found.evidence}", remedy=remedy)
        return self._grow(Reason.QUEUEING, evidence, role)

    def _kv_full(self) -> Verdict | None:
        used = self.figures.pool(DECODE).kv_utilization or 0
        if used < _KV_FULL:
            return None
        full = self._grow(Reason.KV_CACHE_FULL, f"decode's KV cache is {used:.0%} full", DECODE)
        if self.spec.kv_cache.dtype:
            return full
        advice = f"{full.remedy.advice}. With spec.kvCache.dtype fp8, twice as much fits"
        return replace(full, remedy=full.remedy._replace(advice=advice))

    def _router_behind(self, latency: float) -> Verdict | None:
        delay = self.figures.router_delay_seconds or 0
        if delay < max(_ROUTER_BEHIND, _PART * latency):
            return None
        remedy = _change("Raise {}, or the CPU in spec.router.podTemplate", "router.replicas")
        return Verdict("RouterBusy", f"the routers' work starts {format_latency(delay)} late", remedy, ROUTER)

    def _slow_tokenizer(self, ttft: float) -> Verdict | None:
        taken = self.figures.tokenizing_seconds or 0
        if not taken or taken < 2 * _PART * ttft:
            return None
        remedy = _change("Raise the CPU in {}, or spec.router.replicas", "router.podTemplate")
        return Verdict("RouterBusy", f"the routers take {format_latency(taken)} to prepare a prompt", remedy, ROUTER)

    def _slow_transfer(self, ttft: float) -> Verdict | None:
        taken = self.figures.transfer_seconds or 0
        if not self.spec.disaggregated or not taken or taken < 2 * _PART * ttft:
            return None
        remedy = _change("Run tandem doctor --link, and keep the pools close with {}", "kvTransfer.topologyKey")
        if self.status.resolved and self.status.resolved.transport == "TCP":
            remedy = _change("It goes by TCP: set {} to RDMA or EFA, or remove spec.prefill", "kvTransfer.transport")
        return Verdict("SlowKVTransfer", f"a prompt's KV takes {format_latency(taken)} to move", remedy, DECODE)

    def _cache_missed(self, role: str, enough: float = _WASTE) -> Verdict | None:
        """Only if the misses multiply the work on prompts by `enough`, or by _WASTE: else caching is no cure."""
        spec, hits = self.spec, self.figures.cache_hits
        shared = spec.workload.shared_prefix_percentage if spec.workload else 0
        if role != self._reader or hits is None or shared < _SHARING or 100 * hits >= shared / 2:
            return None
        if 1 - hits < min(enough, _WASTE) * (1 - shared / 100):
            return None
        alone = self.figures.pool(role).ready < 2
        if spec.router.mode != "KV" and not alone:
            remedy = _change("Set {} to KV", "router.mode")
        elif spec.router.cache_credit is not None and spec.router.cache_credit < 1 and not alone:
            remedy = _change("Raise {}", "router.cacheCredit")
        elif self._unsettled(role):
            return None
        else:
            advice = "Keep more prefixes with {}, or check that prompts begin alike"
            remedy = _change(advice, "kvCache.offload.cpuMemory")
        evidence = f"{hits:.0%} of prompt tokens are cached, and spec.workload expects {shared}%"
        return Verdict("LowCacheHits", evidence, remedy, role)

    def _hot(self, role: str) -> Verdict | None:
        """One replica is to blame only if it holds half of the pool's queue, or with no queue a quarter of its load."""
        pool, router = self.figures.pool(role), self.spec.router
        if len(pool.replicas) < 2 or self._unsettled(role):
            return None
        name, most = max(pool.replicas.items(), key=lambda item: item[1])
        total = sum(pool.replicas.values())
        others = (total - most) / (len(pool.replicas) - 1)
        if most < _HOT * max(others, 1) or most - others < max((pool.waiting or 0) / 2, _PART * total):
            return None
        if router.mode in ("RoundRobin", "Random"):
            remedy = _change("Set {} to KV, which follows each worker's load", "router.mode")
        elif router.mode == "KV" and role == self._reader and (self.figures.cache_hits or 0) >= _PART:
            remedy = _change("A cached prefix draws requests to it: lower {}", "router.cacheCredit")
        else:
            remedy = Remedy("Read its log with tandem logs, and delete the pod if its node is slow")
        return Verdict("HotWorker", f"{name} holds {most:,.0f} requests, and the others {others:,.1f}", remedy, role)

    def _unsettled(self, role: str) -> bool:
        """New replicas start with no load and no cache."""
        pool, rollout = self._pool(role), self.status.rollout
        if self.figures.pool(role).ready < pool.desired_replicas or (rollout and not rollout.failure):
            return True
        scale = pool.last_scale
        grown = self.now - epoch(scale.time) if scale and scale.to > scale.previous else None
        return grown is not None and grown < (pool.startup_seconds or 0) + _SETTLING

    def _unread(self, *roles: str) -> Verdict | None:
        """A queue that was not seen is not an empty one."""
        for role in roles:
            pool = self.figures.pool(role)
            if pool.ready and (pool.waiting is None or pool.in_flight is None):
                remedy = Remedy("Check that its pods can be reached on port 9090")
                return Verdict("MissingData", f"the load of {role} could not be read", remedy, role)
        return None

    def _grow(self, reason: str, evidence: str, role: str) -> Verdict:
        pool, seen = self._pool(role), self.figures.pool(role)
        if seen.ready < pool.desired_replicas:
            why = f" ({seen.trouble})" if seen.trouble else ""
            evidence += f", and only {seen.ready} of its {pool.desired_replicas} replicas are ready{why}"
        elif pool.wanted_replicas:
            evidence += f", and it wants {pool.wanted_replicas} replicas"
        return Verdict(reason, evidence, self._more_replicas(role), role)

    def _more_replicas(self, role: str) -> Remedy:
        spec, pool, seen = self.spec, self._pool(role), self.figures.pool(role)
        scaling, floor = spec.pools[role].autoscaling, f"{role}.autoscaling.minReplicas"
        schedules, raise_floor = f"{role}.autoscaling.schedules", "raise {}"
        # Below a scheduled floor, a higher minReplicas changes nothing.
        if scaling and pool.schedule and pool.schedule.min_replicas > scaling.min_replicas:
            floor, raise_floor = schedules, "raise the minReplicas of the open window in {}"
        if spec.paused:
            return _change("Clear {}, so that the pool can grow", "paused")
        if seen.ready < pool.desired_replicas:
            if seen.trouble == "Unschedulable":
                return _change("No node has room: add GPU nodes, or check {}", "gpu.type")
            if seen.trouble:
                return Remedy("See tandem status for why the others do not start")
            starting = "The others are starting"
            if pool.schedule and pool.desired_replicas <= pool.schedule.min_replicas:
                return _change(f"{starting}; to be ready sooner, move start forward in {{}}", schedules)
            return _change(f"{starting}; to be ready sooner, {raise_floor}", floor) if scaling else Remedy(starting)
        if pool.wanted_replicas:
            return _change("Raise {}", "gpu.budget")
        held = sum(each.desired_replicas * each.gpus_per_replica for each in self.status.pools.values())
        budget = " and spec.gpu.budget" if spec.gpu.budget and held + pool.gpus_per_replica > spec.gpu.budget else ""
        if scaling is None:
            return _change(f"Raise {{}}{budget}, or set spec.{role}.autoscaling", f"{role}.replicas")
        if pool.desired_replicas >= scaling.max_replicas:
            return _change(f"Raise {{}}{budget}", f"{role}.autoscaling.maxReplicas")
        who = "Your HPA or KEDA" if scaling.mode == "External" else "The autoscaler"
        return _change(f"{who} has room to add replicas; if it does not, {raise_floor}{budget}", floor)
