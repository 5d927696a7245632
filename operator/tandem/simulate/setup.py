"""Turns a manifest into a job. `tandem simulate` and `tandem tune` both do it here, so they cannot disagree."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from tandem.api.problems import Problem, Refusal
from tandem.api.spec import Spec
from tandem.autoscaling import schedules
from tandem.autoscaling.gpu_budget import fit
from tandem.autoscaling.prior import empty_itl
from tandem.simulate import engines, traffic
from tandem.simulate.job import Job, PolicyName
from tandem.simulate.traces import Request, too_long
from tandem.sizing import fleet, workload
from tandem.sizing.facts import ModelFacts

STARTUP = "120s"
TRACE_START = datetime(2026, 1, 5)
"""A Monday. Fixed, so that a replay can be repeated."""
_MOST_REQUESTS = 300_000
_REQUESTS, _LEAST_SECONDS, _MOST_SECONDS = 12_000, 600, 3600


@dataclass(frozen=True)
class Setup:
    facts: ModelFacts | None
    model: str
    """What the simulator is told: a hub id, or a folder with config.json."""
    startup_seconds: float
    trace_start: datetime = TRACE_START

    def begins(self, spec: Spec) -> datetime:
        """When the first request comes, in the zone of the first schedule. A time without an offset is in that zone."""
        zone = ZoneInfo(next((each.time_zone for pool in spec.pools.values() for each in pool.schedules), "UTC"))
        return self.trace_start.astimezone(zone) if self.trace_start.tzinfo else self.trace_start.replace(tzinfo=zone)

    def when(self, spec: Spec) -> str:
        begins = self.begins(spec)
        return f"{begins:%a %Y-%m-%d at %H:%M} ({begins.tzinfo})"

    def _floors(self, spec: Spec) -> dict[str, schedules.Floor]:
        now = self.begins(spec).timestamp()
        return {role: schedules.floor(pool, now, lambda _: self.startup_seconds) for role, pool in spec.pools.items()}

    def job(self, spec: Spec, trace: Path, policy: PolicyName = "tandem") -> Job:
        """Raises Refusal."""
        settings, gpus = engines.describe(spec, self.facts, self.model)
        return Job(
            spec=spec,
            trace=str(trace),
            policy=policy,
            start=self._first_size(spec, gpus, scheduled=policy != "static"),
            trace_start=self.begins(spec).timestamp(),
            startup_seconds=self.startup_seconds,
            engines=settings,
            gpus=gpus,
            empty_itl=empty_itl(engines.as_timed(spec), self.facts, engines.planned(spec, self.facts).pools),
        )

    def _first_size(self, spec: Spec, gpus: dict[str, int], *, scheduled: bool) -> dict[str, int]:
        """As the operator starts a new deployment."""
        least = {role: pool.bounds[0] for role, pool in spec.pools.items()}
        timed = engines.as_timed(spec)
        floors = {role: floor.replicas for role, floor in self._floors(spec).items()} if scheduled else least
        needed = fleet.needed(timed, self.facts, engines.planned(timed, self.facts).pools)
        counts = needed.replicas if needed else floors
        wanted = {role: min(max(counts[role], low), spec.pools[role].bounds[1]) for role, low in floors.items()}
        granted = fit(wanted, floors, gpus, spec.gpu.budget, {})
        return {role: max(granted[role], low) for role, low in least.items()}

    def made_up(self, spec: Spec, *, seed: int = 0) -> list[Request]:
        """Steady traffic as `spec.workload` describes it. Raises Refusal."""
        if not (asked := spec.workload) or not (rate := asked.requests_per_second):
            path = "spec.workload.requestsPerSecond" if asked else "spec.workload"
            example = "workload: {inputTokens: 4000, outputTokens: 500, requestsPerSecond: 5}"
            raise Refusal([Problem(path, f"is needed without --trace; give a trace, or write `{example}`")])
        seconds = min(max(_REQUESTS / rate, _LEAST_SECONDS), _MOST_SECONDS)
        if rate * seconds > _MOST_REQUESTS:
            remedy = "simulate a fraction of the rate, and multiply the replicas"
            message = f"at most {_MOST_REQUESTS / seconds:.0f} a second can be simulated; {remedy}"
            raise Refusal([Problem("spec.workload.requestsPerSecond", message)])
        mix = traffic.Mix(
            asked.input_tokens, asked.output_tokens, asked.shared_prefix_percentage, context=self.context(spec)
        )
        return traffic.generate(mix, rate, max(seconds, 100 / rate), seed)

    def context(self, spec: Spec) -> int | None:
        return workload.of(engines.as_timed(spec), self.facts).context if self.facts else None

    def warnings(self, spec: Spec, requests: Sequence[Request]) -> list[str]:
        """How a cluster would differ."""
        found = [f"not simulated: {setting}" for setting in engines.left_out(spec)]
        begins, length = self.begins(spec), requests[-1].millisecond / 1000 if requests else 0
        for role, floor in self._floors(spec).items():
            if not floor.window and begins.timestamp() + length < floor.until < math.inf:
                found.append(
                    f"no window of spec.{role}.autoscaling.schedules falls within the traffic, which starts on "
                    f"{self.when(spec)}; set --trace-start"
                )
        context = self.context(spec)
        if not spec.model.max_context_length and (longer := too_long(requests, context)):
            found.append(
                f"{longer:,} requests are longer than the model's context of {context:,} tokens; the simulator "
                "serves them, and an engine would refuse them unless you extend its context"
            )
        return found
