"""The SLOMet condition: whether the last half minute's latency was within `slo`, and if not, why."""

from collections import deque
from collections.abc import Sequence
from statistics import fmean

from tandem.api.keys import DECODE, PREFILL
from tandem.api.spec import Spec
from tandem.api.status import Status
from tandem.api.units import format_latency, seconds
from tandem.autoscaling.signals import PoolSample, Sample
from tandem.plan.conditions import Cause, ConditionState, Reason

WINDOW = 6
"""Samples."""
_MISSES = 3
"""This many of them make the condition False. It turns True again at one."""
_RESTATE = 60.0
"""New figures for the same reason are a write to the API server, so they wait."""
_KV_FULL = 0.9
NO_TRAFFIC = ConditionState("Unknown", Reason.NO_TRAFFIC, "there are no requests to measure")


def _remedy(role: str, spec: Spec, status: Status, seen: PoolSample) -> str:
    pool, scaling = status.pools.get(role), spec.pools[role].autoscaling
    if pool and seen.ready < pool.desired_replicas:
        return f"Only {seen.ready} of its {pool.desired_replicas} replicas are ready"
    if pool and pool.wanted_replicas:
        return f"It wants {pool.wanted_replicas} replicas: raise spec.gpu.budget"
    if scaling is None:
        return f"Raise spec.{role}.replicas, or set spec.{role}.autoscaling"
    if pool and pool.desired_replicas >= scaling.max_replicas:
        return f"Raise spec.{role}.autoscaling.maxReplicas"
    return "The autoscaler has room to add replicas"


def _pool(sample: Sample, role: str) -> PoolSample:
    return sample.pools.get(role, PoolSample(ready=0))


def _queues(samples: Sequence[Sample], spec: Spec) -> dict[str, float]:
    """Decode comes first, and so takes the blame when no queue is longer than another."""
    return {role: fmean(_pool(sample, role).queue_depth or 0 for sample in samples) for role in reversed(spec.pools)}


def _shedding(samples: Sequence[Sample], spec: Spec, status: Status) -> ConditionState:
    queues = _queues(samples, spec)
    role = max(queues, key=lambda role: queues[role])
    refused = fmean(sample.refused_per_second or 0 for sample in samples)
    remedy = _remedy(role, spec, status, _pool(samples[-1], role))
    message = f"{refused:,.1f} requests a second are refused, as the queue for {role} is full. {remedy}"
    return ConditionState("False", Reason.SHEDDING, message)


def _cause(samples: Sequence[Sample], spec: Spec, status: Status, *, first_token: bool) -> Cause:
    def remedy(role: str) -> str:
        return _remedy(role, spec, status, _pool(samples[-1], role))

    queues = _queues(samples, spec)
    longest = max(queues, key=lambda role: queues[role])
    kv = fmean(_pool(sample, DECODE).kv_utilization or 0 for sample in samples)
    if kv >= _KV_FULL and not (first_token and longest == PREFILL and queues[longest] >= 1):
        return Cause(Reason.KV_CACHE_FULL, f"decode's KV cache is {kv:.0%} full. {remedy(DECODE)}")
    if first_token and queues[longest] >= 1:
        return Cause(Reason.QUEUEING, f"{queues[longest]:,.0f} requests wait for {longest}. {remedy(longest)}")
    if first_token:
        lengths = [sample.prompt_tokens for sample in samples if sample.prompt_tokens]
        prompts = f"prompts of {fmean(lengths):,.0f} tokens take" if lengths else "a prompt takes"
        role = PREFILL if spec.disaggregated else DECODE
        advice = f"More replicas will not help: raise spec.{role}.parallelism or spec.slo.ttft"
        return Cause(Reason.SLOW_PREFILL, f"{prompts} that long with no queue. {advice}")
    batch = fmean((_pool(sample, DECODE).in_flight or 0) / max(1, _pool(sample, DECODE).ready) for sample in samples)
    if batch >= 2:
        return Cause(Reason.SLOW_DECODE, f"each decode replica holds {batch:,.0f} requests. {remedy(DECODE)}")
    advice = "More replicas will not help: raise spec.decode.parallelism or spec.slo.itl"
    return Cause(Reason.SLOW_DECODE, f"decode is that slow with hardly any load. {advice}")


class SloWatch:
    def __init__(self) -> None:
        self.state: ConditionState | None = None
        """None until enough has been seen to replace what the status says."""
        self._samples: deque[tuple[Sample, float | None]] = deque(maxlen=WINDOW)
        """Each with its time to first token."""
        self._stuck_since: float | None = None
        self._stated = 0.0

    def observe(self, sample: Sample, spec: Spec, status: Status) -> None:
        if sample.requests_per_second is None:
            return
        self._samples.append((sample, self._first_token(sample)))
        state, known = self._judge(spec, status), self.state
        if state and (known is None or state[:2] != known[:2] or sample.at - self._stated >= _RESTATE):
            self.state, self._stated = state, sample.at

    def _first_token(self, sample: Sample) -> float | None:
        """A queue that gives no first token at all has no latency to report, so its age stands in."""
        if sample.ttft_seconds is not None or not any(pool.queue_depth for pool in sample.pools.values()):
            self._stuck_since = None
            return sample.ttft_seconds
        self._stuck_since = sample.at if self._stuck_since is None else self._stuck_since
        return sample.at - self._stuck_since

    def _judge(self, spec: Spec, status: Status) -> ConditionState | None:
        known = self.state or status.condition("SLOMet")
        missing = known is not None and known.status == "False"
        misses = 2 if missing else _MISSES
        if len(refusing := [sample for sample, _ in self._samples if sample.refused_per_second]) >= misses:
            return _shedding(refusing, spec, status)
        measured = {
            "ttft": ("time to first token", spec.slo.ttft, list(self._samples)),
            "itl": ("time between tokens", spec.slo.itl, [(each, each.itl_seconds) for each, _ in self._samples]),
        }
        for field, (words, slo, values) in measured.items():
            late = [(sample, value) for sample, value in values if slo and value and value > seconds(slo)]
            if len(late) >= misses:
                cause = _cause([sample for sample, _ in late], spec, status, first_token=field == "ttft")
                mean = format_latency(fmean(value for _, value in late))
                message = f"the mean {words} is {mean}, and spec.slo.{field} is {slo}: {cause.message}"
                return ConditionState("False", cause.reason, message)
        if len(self._samples) < (WINDOW if missing else _MISSES):
            return None
        if any(sample.output_tokens_per_second or first_token for sample, first_token in list(self._samples)[1:]):
            return ConditionState("True", Reason.WITHIN_SLO, "mean latency is within spec.slo")
        return NO_TRAFFIC if missing else None
