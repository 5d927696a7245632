"""The scaling policy: one Scaler for each deployment, in memory, with no clock and no I/O."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tandem.api.pool import Autoscaling
from tandem.api.spec import Slo
from tandem.api.status import Learned
from tandem.api.units import seconds
from tandem.autoscaling.demand import Limits
from tandem.autoscaling.needs import Needs, targets
from tandem.autoscaling.prior import Prior
from tandem.autoscaling.signals import PERIOD, Sample
from tandem.autoscaling.windows import Windows

DEFAULT_STARTUP = 120.0
DEFAULT_TTFT = 5.0
STALE = 6 * PERIOD
STEP_WHILE_STARTING = 1.25
"""While replicas load, more are ordered only for rising traffic, or for a need this many times the order."""
RECORD_EVERY = 300.0
"""Seconds between changes to what status holds of bursts, as each is a write."""


@dataclass(frozen=True, slots=True)
class PoolState:
    """What status holds about a pool, and so what outlives the operator."""

    autoscaling: Autoscaling | None
    desired: int
    last_scale_at: float | None
    startup_seconds: float | None
    unschedulable: int = 0
    learned: Learned | None = None
    empty_itl: Prior = ()


@dataclass(frozen=True, slots=True)
class Recommendation:
    replicas: int
    reason: str
    message: str
    learned: Learned | None = None
    """What status should hold for the next operator."""


class Scaler:
    def __init__(self) -> None:
        self._unread: deque[Sample] = deque(maxlen=120)
        self._pools: dict[str, _Pool] = {}

    def observe(self, sample: Sample) -> None:
        self._unread.append(sample)

    def decide(self, pools: Mapping[str, PoolState], slo: Slo, now: float) -> Mapping[str, Recommendation]:
        """The replicas that each pool with Builtin autoscaling should have, whatever the GPU budget allows."""
        limits = Limits(seconds(slo.ttft) if slo.ttft else DEFAULT_TTFT, seconds(slo.itl) if slo.itl else None)
        known, self._pools, decisions = self._pools, {}, {}
        for role, state in pools.items():
            scaling = state.autoscaling
            if scaling is None or scaling.mode != "Builtin":
                continue
            pool = self._pools[role] = known.get(role) or _Pool(role, state.learned)
            startup = DEFAULT_STARTUP if state.startup_seconds is None else state.startup_seconds
            windows = Windows(startup, any(targets(scaling)))
            for sample in self._unread:
                pool.read(sample, state, scaling, limits, windows)
            decisions[role] = pool.decide(state, scaling, limits, windows, now)
        self._unread.clear()
        return decisions


def _bounded(decision: Recommendation, scaling: Autoscaling) -> Recommendation:
    if decision.replicas > scaling.max_replicas:
        message = f"{decision.message}; wants {decision.replicas}, but maxReplicas is {scaling.max_replicas}"
        return Recommendation(scaling.max_replicas, decision.reason, message)
    return replace(decision, replicas=max(decision.replicas, scaling.min_replicas, 1))


class _Pool:
    """Paces one pool's needs: it grows at once and in one step, and shrinks only on lasting, complete evidence."""

    def __init__(self, role: str, learned: Learned | None) -> None:
        self._role = role
        self._needs = Needs(role, learned)
        self._recorded, self._recorded_at = learned or Learned(), -math.inf
        self._read_at = -math.inf
        self._ready = 0
        self._missing = ""
        self._watched = 0.0
        self._asked = 0
        """The latest decision. It is more than the pool has if the budget refused it."""
        self._recommendations: deque[tuple[float, Recommendation]] = deque()
        """The last cooldown's advice, less whatever a later and no smaller one has replaced."""

    def read(self, sample: Sample, state: PoolState, scaling: Autoscaling, limits: Limits, windows: Windows) -> None:
        pool = sample.pools.get(self._role)
        if pool is None or not pool.ready:
            self._ready = 0
            return
        if sample.at - self._read_at > max(windows.memory, STALE):  # asleep or unseen for longer than anything is kept
            self._needs, self._watched = Needs(self._role, self._recorded), 0.0
        if sample.at - self._read_at > STALE:
            self._asked = 0
        self._read_at, self._ready, sample = sample.at, pool.ready, sample.seen_by(self._role)
        self._needs.read(sample, pool, scaling, limits, windows, desired=state.desired, prior=state.empty_itl)
        self._missing = ", ".join(self._needs.missing(sample, pool, scaling))
        # What was learned during an outage is too low, so it is watched out again, for up to a warm-up.
        self._watched = (
            max(min(self._watched, windows.warm_up) - PERIOD, 0) if self._missing else self._watched + PERIOD
        )

    def decide(
        self, state: PoolState, scaling: Autoscaling, limits: Limits, windows: Windows, now: float
    ) -> Recommendation:
        decision = _bounded(self._paced(state, scaling, limits, windows, now), scaling)
        self._asked = decision.replicas
        return replace(decision, learned=self._record(now))

    def _record(self, now: float) -> Learned | None:
        """Changes seldom, and never under a load that stays as it is."""
        old, new = self._recorded, self._needs.learned
        then, spare = old.spare_replicas or 0, new.spare_replicas or 0
        moved = abs(spare - then) >= max(0.5, then / 4) or (then and not spare)
        moved = moved or abs((new.itl_correction or 1) - (old.itl_correction or 1)) >= 0.15
        if new.overload_time != old.overload_time or (moved and now - self._recorded_at >= RECORD_EVERY):
            self._recorded, self._recorded_at = new, now
        return self._recorded if self._recorded != Learned() else None

    def _paced(
        self, state: PoolState, scaling: Autoscaling, limits: Limits, windows: Windows, now: float
    ) -> Recommendation:
        since_scaled = math.inf if state.last_scale_at is None else now - state.last_scale_at
        advice = self._advise(state, scaling, limits, windows, now, since_scaled)
        while self._recommendations and self._recommendations[-1][1].replicas <= advice.replicas:
            self._recommendations.pop()
        self._recommendations.append((now, advice))
        while self._recommendations[0][0] <= now - windows.cooldown:
            self._recommendations.popleft()
        highest = self._recommendations[0][1]
        if highest.replicas > state.desired:  # a request that the budget refused stands for a cooldown too
            return highest
        if advice.replicas == state.desired:
            return advice
        if self._watched < windows.warm_up:
            return Recommendation(
                state.desired, "WarmingUp", f"watched for {self._watched:.0f}s of {windows.warm_up:.0f}s"
            )
        # A replica that has no node serves nobody, so no cooldown protects it.
        protected = state.desired - state.unschedulable if since_scaled < windows.cooldown + self._needs.stay else 0
        if highest.replicas >= state.desired or protected >= state.desired:
            return Recommendation(
                state.desired, "Cooldown", f"{advice.message}; shrinks if that lasts {windows.cooldown:.0f}s"
            )
        return replace(highest, replicas=max(highest.replicas, protected))

    def _advise(
        self, state: PoolState, scaling: Autoscaling, limits: Limits, windows: Windows, now: float, since_scaled: float
    ) -> Recommendation:
        desired = state.desired
        if not self._ready or now - self._read_at > STALE:
            return Recommendation(desired, "MissingMetrics", "no ready replica has reported")
        starting = desired - self._ready - state.unschedulable > 0
        ready_in = max(windows.startup - since_scaled, 0) if starting else windows.startup
        needs = self._needs.assess(scaling, limits, windows, ready_in)
        need = max(needs, key=lambda need: need.grow)
        # The budget is shared by what each pool asks for, so to hold is to keep asking. Else it would lose replicas.
        held = max(desired, self._asked)
        if self._missing and _whole(need.grow) < held > desired:
            return Recommendation(held, "MissingMetrics", f"will not ask for less without {self._missing}")
        if _whole(need.grow) > desired:
            if starting and not self._needs.rising and need.grow < desired * STEP_WHILE_STARTING:
                return Recommendation(
                    min(held, _whole(need.grow)), "Starting", f"{need.message}; replicas are still loading"
                )
            return Recommendation(_whole(need.grow), need.reason, need.message)
        if starting and ready_in:  # so that a cooldown also follows their arrival
            return Recommendation(desired, "Starting", "replicas are still loading")
        if self._missing:
            return Recommendation(desired, "MissingMetrics", f"will not shrink without {self._missing}")
        need = max(needs, key=lambda need: max(need.grow, need.keep))
        kept = max(_whole(max(need.grow, need.keep)), scaling.min_replicas, 1)
        return Recommendation(min(kept, desired), need.reason, need.message)


def _whole(replicas: float) -> int:
    return math.ceil(replicas - 1e-3)  # a mean that decays towards a whole number never quite arrives
