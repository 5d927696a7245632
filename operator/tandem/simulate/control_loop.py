"""Stands where the operator's loop would: samples, asks a policy, and keeps its answer within bounds and budget."""

import math
from collections.abc import Mapping
from typing import Any

from tandem.api.base import Json
from tandem.api.keys import DECODE, PREFILL
from tandem.api.status import Learned
from tandem.autoscaling import schedules
from tandem.autoscaling.gpu_budget import fit, is_recent
from tandem.autoscaling.policy import PoolState, Recommendation, Scaler
from tandem.autoscaling.signals import PERIOD, Sample
from tandem.simulate.hpa import Hpa
from tandem.simulate.job import Change, Job
from tandem.simulate.sampler import Sampler


class ControlLoop:
    """The simulator's `scaling_policy`. `planner` is Dynamo's Planner behind the same hook, on its own clock."""

    def __init__(self, job: Job, planner: Any = None) -> None:
        self._job = job
        self._planner = planner
        self._planner_due = planner.initial_tick_ms() if planner else math.inf
        self._policy = Scaler() if job.policy == "tandem" else Hpa() if job.policy == "hpa" else None
        self._sampler = Sampler(list(job.spec.pools), dcgm=job.dcgm)
        self._desired = dict(job.start)
        self._scaled_at: dict[str, float] = {}
        self._learned: dict[str, Learned | None] = {}
        self._restart_at = math.inf if job.restart_at is None else job.restart_at
        self._floors = {role: self._floor(role, 0) for role in job.spec.pools}
        # A pool that is scaled externally has no autoscaler here, and is asked for its first size throughout.
        self._external = {
            role: job.start[role] if job.start[role] > self._floors[role].replicas else pool.bounds[0]
            for role, pool in job.spec.pools.items()
            if job.policy == "tandem" and pool.autoscaling and pool.schedules and pool.autoscaling.mode == "External"
        }
        self.timeline: list[tuple[Sample, dict[str, int]]] = []
        self.changes: list[Change] = []

    def on_telemetry(self, frame: Json) -> None:
        self._sampler.feed(frame)
        if frame["kind"] == "periodic" and frame["sample_ordinal"] % PERIOD == 0:
            sample = self._sampler.sample()
            now = self._job.trace_start + sample.at
            self._floors |= {role: self._floor(role, sample.at) for role, f in self._floors.items() if f.until <= now}
            if self._policy:
                if isinstance(self._policy, Scaler) and sample.at >= self._restart_at:
                    self._policy, self._restart_at = Scaler(), math.inf
                self._policy.observe(sample)
                decisions = self._policy.decide(self._states(), self._job.spec.slo, sample.at)
                self._learned |= {role: decision.learned for role, decision in decisions.items()}
                self._adopt(decisions, sample.at)
            self.timeline.append((sample, self._desired))

    def _floor(self, role: str, second: float) -> schedules.Floor:
        job = self._job
        return schedules.floor(job.spec.pools[role], job.trace_start + second, lambda _: job.startup_seconds)

    def _states(self) -> dict[str, PoolState]:
        return {
            role: PoolState(
                self._floors[role].under(pool.autoscaling),
                self._desired[role],
                self._scaled_at.get(role),
                self._job.startup_seconds,
                learned=self._learned.get(role),
                empty_itl=self._job.empty_itl,
            )
            for role, pool in self._job.spec.pools.items()
        }

    def initial_tick_ms(self) -> float:
        return self._planner_due if self._planner else PERIOD * 1000 + 1  # just after a sample

    def on_tick(self, tick: Json) -> Json:
        due = tick["now_ms"] + PERIOD * 1000
        if self._planner:
            answer = self._planner.on_tick(tick)
            due = answer.get("next_tick_ms")
            targets = {role: answer.get(f"target_{role}") for role in self._desired}
            decisions = {
                role: Recommendation(count, "Planner", "") for role, count in targets.items() if count is not None
            }
            self._adopt(decisions, tick["now_ms"] / 1000)
        counts = self._affordable(tick)
        return {"next_tick_ms": due, "target_prefill": counts.get(PREFILL), "target_decode": counts[DECODE]}

    def _adopt(self, decisions: Mapping[str, Recommendation], now: float) -> None:
        bounds = {role: (self._floors[role].replicas, pool.bounds[1]) for role, pool in self._job.spec.pools.items()}
        asked = self._desired | self._external | {role: decision.replicas for role, decision in decisions.items()}
        wanted = {role: min(max(asked[role], low), high) for role, (low, high) in bounds.items()}
        floors = {role: low for role, (low, _) in bounds.items()}
        startup = self._job.startup_seconds
        recent = {role: self._desired[role] for role, at in self._scaled_at.items() if is_recent(now - at, startup)}
        granted = fit(wanted, floors, self._job.gpus, self._job.spec.gpu.budget, recent)
        for role, count in granted.items():
            if count != self._desired[role]:
                why = decisions.get(role)
                if (floor := self._floors[role]).window and wanted[role] == floor.replicas:
                    why = Recommendation(count, schedules.REASON, floor.message)
                elif role in self._external:
                    why = Recommendation(count, "External", "back to its first size")
                if why is None or count != wanted[role]:
                    why = Recommendation(count, "GPUBudget", f"wants {wanted[role]}")
                self._scaled_at[role] = now
                self.changes.append(
                    Change(second=now, role=role, replicas=count, reason=why.reason, message=why.message)
                )
        self._desired = granted

    def _affordable(self, tick: Json) -> dict[str, int]:
        """The desired counts, but a pool grows only into GPUs that draining replicas have let go of."""
        budget, gpus = self._job.spec.gpu.budget, self._job.gpus
        if budget is None:
            return self._desired
        free = budget - sum(tick[f"total_{role}_count"] * gpus[role] for role in gpus)
        counts = {}
        for role, desired in self._desired.items():
            held = tick[f"non_draining_{role}_count"]
            counts[role] = min(desired, held + max(0, free) // gpus[role])
            free -= max(0, counts[role] - held) * gpus[role]
        return counts
