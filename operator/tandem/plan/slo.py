"""The SLOMet condition: whether the last half minute's latency was within `slo`, and if not, why."""

from collections import deque
from collections.abc import Sequence
from statistics import fmean

from tandem.api.spec import Spec
from tandem.api.status import Status
from tandem.api.units import seconds
from tandem.autoscaling.signals import Sample
from tandem.plan import figures
from tandem.plan.bottleneck import Symptom, explain, over_slo
from tandem.plan.conditions import ConditionState, Reason

WINDOW = 6
"""Samples."""
_MISSES = 3
"""This many of them make the condition False. It turns True again at one."""
_RESTATE = 60.0
"""New figures for the same reason are a write to the API server, so they wait."""
NO_TRAFFIC = ConditionState("Unknown", Reason.NO_TRAFFIC, "there are no requests to measure")


def _miss(symptom: Symptom, samples: Sequence[Sample], spec: Spec, status: Status, said: str = "") -> ConditionState:
    cause = explain(symptom, spec, status, figures.of(samples, spec.engine.name), samples[-1].at)
    return ConditionState("False", cause.reason, f"{said}{cause.evidence}. {cause.remedy.advice}")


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
            return _miss("refusals", refusing, spec, status)
        measured: dict[Symptom, tuple[str | None, list[tuple[Sample, float | None]]]] = {
            "ttft": (spec.slo.ttft, list(self._samples)),
            "itl": (spec.slo.itl, [(each, each.itl_seconds) for each, _ in self._samples]),
        }
        for symptom, (slo, values) in measured.items():
            late = [(sample, value) for sample, value in values if slo and value and value > seconds(slo)]
            if len(late) >= misses:
                said = over_slo(symptom, fmean(value for _, value in late), spec)
                return _miss(symptom, [sample for sample, _ in late], spec, status, f"{said}: ")
        if len(self._samples) < (WINDOW if missing else _MISSES):
            return None
        if any(sample.output_tokens_per_second or first_token for sample, first_token in list(self._samples)[1:]):
            return ConditionState("True", Reason.WITHIN_SLO, "mean latency is within spec.slo")
        return NO_TRAFFIC if missing else None
