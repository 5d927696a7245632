"""The verdict on a new revision, from what live traffic has shown.

Evidence is a log-likelihood ratio, in nats: at 7, the counts are a thousand times likelier if the revision is worse
than allowed than if it is not. The bar is that high because the verdict is asked for after every reading.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tandem.api.spec import Spec
from tandem.api.traffic import Latency, LiveTraffic, Replies
from tandem.api.units import format_latency

PROOF = 7.0
DOUBT = 1.0
SLOW_ROUNDS = 4
ENOUGH = 30
"""Requests for the first pair to finish."""
_ATTRIBUTED = 6.0
_LIKELY = 2.0
_CLEARED = -2.0
_SPREAD = 4.0
"""The evidence that must be left without the worst readings, or it was a single accident."""
_LASTING = 120
"""Refusals that have shown in this many readings need only be likely to be the new revision's."""
_LASTING_UNSPLIT = 30
"""The same, where it is not known who took the requests, as behind a standing queue in the routers."""
_USUAL_ERRORS = 20
"""The past counts for no more requests than had this many errors, as error rates drift by themselves."""
_ASSUMED_CLEAN = 30
_OUTGROWN = 4
"""With this many times the requests of the past, more traffic adds little: what is left to doubt is the past."""
_FINAL_PROOF = 3.0
"""The bar from then on, as asking again is no longer a new chance of a false alarm."""
_ABANDONED = 0.1
"""Clients leave for many reasons, so only a wide gap counts."""


class Rate(NamedTuple):
    errors: float
    of: float

    @property
    def value(self) -> float:
        return min(1.0, max(0.0, self.errors / self.of)) if self.of > 0 else 0.0

    def __str__(self) -> str:
        return f"{self.errors:,.0f} of {self.of:,.0f} ({self.value:.1%})"


class Finding(NamedTuple):
    proven: bool
    """Otherwise it is a doubt, which more traffic will settle."""
    message: str
    severe: bool = False
    """Most of its requests are lost, so too few workers would be better than these."""


def _likelihood(seen: Rate, rate: float) -> float:
    errors = seen.value * seen.of
    return sum(count * math.log(p) for count, p in ((errors, rate), (seen.of - errors, 1 - rate)) if count and p > 0)


def evidence(new: Rate, old: Rate) -> float:
    """That the first rate is above the second: half of the G statistic."""
    if new.value <= old.value or not old.of:
        return 0.0
    both = Rate(new.value * new.of + old.value * old.of, new.of + old.of).value
    return sum(_likelihood(side, side.value) - _likelihood(side, both) for side in (new, old))


def _usual(earlier: Rate, before: Rate) -> Rate:
    """The routers' whole past, unless the time just before the new revision came was different."""
    if max(evidence(earlier, before), evidence(before, earlier)) > DOUBT:
        return before
    return Rate(earlier.errors + before.errors, earlier.of + before.of)


def _weighed(usual: Rate) -> Rate:
    if not usual.errors:
        return Rate(0, max(usual.of, _ASSUMED_CLEAN))
    scale = min(1.0, _USUAL_ERRORS / usual.errors)
    return Rate(usual.errors * scale, usual.of * scale)


def _attribution(traffic: LiveTraffic, lost: float) -> float:
    """The evidence that the `lost` share of all requests is missing from the new revision, not from both alike."""
    split = traffic.split
    answered = Rate(split.new, split.new + split.old)
    share = Rate(split.due, answered.of).value
    if not 0 < share < 1 or lost >= 1:
        return 0.0
    return _likelihood(answered, max(share / 50, (share - lost) / (1 - lost))) - _likelihood(answered, share)


def _router_errors(traffic: LiveTraffic, allowed: float) -> Iterator[Finding]:
    """The routers count errors for all revisions together, so a rise is measured against the time before."""
    for kind, verb in (("failed", "failed"), ("refused", "were refused")):
        # In a burst, many more requests begin than end, and an error may come at either time. The revision gets
        # the benefit of that doubt.
        earlier, before, after = (
            Rate(getattr(part, kind), among(part.requests, part.ended))
            for part, among in ((traffic.earlier, min), (traffic.before, min), (traffic.after, max))
        )
        usual = _usual(earlier, before)
        excess = after.errors - allowed * traffic.due
        past = _weighed(usual)
        rise = evidence(Rate(excess, after.of), past)
        if rise < DOUBT or allowed >= 1:
            continue
        lost = after.value - usual.value
        blame = _attribution(traffic, lost)
        outgrown = after.of >= _OUTGROWN * past.of and excess - usual.value * after.of >= _USUAL_ERRORS
        bar = _FINAL_PROOF if outgrown else PROOF
        if kind == "failed":
            # A stream that breaks was answered all the same, so the split cannot clear a revision of failures.
            spread = evidence(Rate(excess - sum(traffic.worst_failed), after.of), past)
            proven = spread >= min(_SPREAD, bar) or blame >= _ATTRIBUTED
        elif blame <= _CLEARED:
            continue  # Both revisions refuse them, so it is the clients that have changed.
        elif traffic.split.due < traffic.due / 2:
            proven = blame >= _ATTRIBUTED or traffic.refused_readings >= _LASTING_UNSPLIT
        else:
            proven = blame >= _ATTRIBUTED or (blame >= _LIKELY and traffic.refused_readings >= _LASTING)
        own = Rate(lost * after.of, max(traffic.due, 1)).value
        yield Finding(
            proven and (rise >= bar or blame >= PROOF),
            f"{after} live requests {verb} since it took traffic, against {usual} before. That is about {own:.0%} of "
            f"its share, and spec.rollout.canary.maxErrorPercentage allows {allowed * 100:g}%",
            severe=own > 0.5,
        )


def _worker_errors(traffic: LiveTraffic, allowed: float) -> Iterator[Finding]:
    kinds = (
        ("looped", "guarded", "ended in a loop", allowed),
        ("abandoned", "finished", "were abandoned by their clients", max(allowed, _ABANDONED)),
    )
    for kind, among, verb, margin in kinds:
        new, old = (Rate(getattr(side, kind), getattr(side, among)) for side in (traffic.new, traffic.old))
        rise = evidence(Rate((new.value - margin) * new.of, new.of), old)
        if rise >= DOUBT:
            yield Finding(
                rise >= PROOF,
                f"{new} of its live replies {verb}, against {old} of the old revision's. "
                f"spec.rollout.canary.maxErrorPercentage is {allowed * 100:g}",
                severe=new.value - old.value > 0.5,
            )


def _slowness(what: str, field: str, latency: Latency, slo: str | None) -> Iterator[Finding]:
    if latency.score:
        limit = f"spec.slo.{field} is {slo}" if slo else f"To accept that, set spec.slo.{field} above it"
        yield Finding(
            latency.score >= SLOW_ROUNDS,
            f"its median {what} on live traffic is {format_latency(latency.new)}, against "
            f"{format_latency(latency.old)} on the old revision. {limit}",
        )


def _unchecked(new: Replies) -> Iterator[Finding]:
    if new.finished - new.unchecked < ENOUGH <= new.unchecked:
        yield Finding(
            False,
            f"{new.unchecked:,.0f} of its {new.finished:,.0f} live requests could not be checked for errors, as the "
            "routers or an old worker did not answer for their metrics",
        )


def judge(traffic: LiveTraffic, spec: Spec) -> Finding | None:
    """The gravest thing that can be said against the new revision."""
    allowed = spec.rollout.canary.max_error_percentage / 100
    findings = [
        *_router_errors(traffic, allowed),
        *_worker_errors(traffic, allowed),
        *_slowness("time between tokens", "itl", traffic.itl, spec.slo.itl),
        *_slowness("time to first token", "ttft", traffic.ttft, spec.slo.ttft),
        *_unchecked(traffic.new),
    ]
    return max(findings, key=lambda finding: (finding.proven, finding.severe), default=None)
