"""Adds readings up into the evidence that `judge` weighs, and leaves out what is not the new revision's doing."""

import math
from collections import deque
from collections.abc import Mapping
from heapq import nlargest
from statistics import fmean
from typing import Literal, TypeVar

from tandem.api.spec import Slo
from tandem.api.traffic import Latency, LiveTraffic, Outcomes, Replies, Split
from tandem.api.units import seconds
from tandem.rollout.live.latency import Limit, Rounds
from tandem.rollout.live.readings import (
    Reading,
    RouterCounts,
    RouterReading,
    Side,
    WorkerCounts,
    WorkerReading,
    changed,
    increase,
    total,
)

Phase = Literal["Hidden", "Joining", "Live"]
"""Whether the routers send requests to the new revision: not yet, any moment now, or they have begun."""
_Counts = TypeVar("_Counts", Outcomes, Replies, Split)

QUIET = 30.0
"""A deployment is idle after this long without a request, or if it has had none since the rollout began."""
_MOST_REQUESTS = 10_000
"""Evidence is scaled down to this, so that a fault that begins late in a long hold is not lost in the average."""
_AFTERMATH = 10.0
_HUNG = 60.0
"""A worker that hangs has left routing after this long. One that is still there only keeps its metrics back."""
_LEAST_MISS = 0.01
_QUEUE_MEMORY = 600
_FULL = 0.75
_UNNOTICED_TTFT = 0.25
_UNNOTICED_ITL = 0.01


def _plus(counts: _Counts, scale: float = 1.0, **more: float) -> _Counts:
    return type(counts)(**{name: round((value + more.get(name, 0)) * scale, 3) for name, value in counts})


def _outcomes(known: Outcomes, step: RouterCounts, scale: float = 1.0, shed: float = 0.0) -> Outcomes:
    refused = step.invalid + shed
    return _plus(known, scale, requests=step.requests, ended=step.ended, failed=step.failed, refused=refused)


def _scale(count: float) -> float:
    return _MOST_REQUESTS / max(_MOST_REQUESTS, count)


def _worker_step(before: Side, after: Side) -> WorkerCounts:
    pairs = ((before.decode.get(pod), seen) for pod, seen in after.decode.items())
    return increase(WorkerCounts, ((early.counts, late.counts) for early, late in pairs if early and late))


def _same_workers(before: Side, after: Side) -> bool:
    return before.whole and after.whole and {*before.prefill, *before.decode} == {*after.prefill, *after.decode}


def _by_id(pool: Mapping[str, WorkerReading | None]) -> dict[int, WorkerReading]:
    return {worker: seen for seen in pool.values() if seen for worker in seen.ids}


class Tally:
    def __init__(self, stored: LiveTraffic | None = None) -> None:
        self._known = stored or LiveTraffic()
        self._fresh = stored is None
        self._last: Reading | None = None
        self._routers: dict[str, RouterReading] = {}
        self._busy_at = -math.inf
        self._trouble_at = -math.inf
        self._first_silent: dict[str, float] = {}
        self._usual = RouterCounts()
        self._ttft, self._itl = Rounds(quantile=0.75), Rounds(quantile=0.5)
        self._queues: deque[tuple[float, dict[int, float], bool]] = deque(maxlen=_QUEUE_MEMORY)
        """When, the prompts on each new prefill worker, and whether the new decode workers were full."""

    def add(self, reading: Reading, phase: Phase, slo: Slo) -> LiveTraffic | None:
        """The evidence so far. None after the first reading, which has nothing to differ from."""
        last, self._last = self._last, reading
        heard = {pod: seen for pod, seen in reading.routers.items() if seen}
        pairs = [(self._routers[pod], seen) for pod, seen in heard.items() if pod in self._routers]
        self._routers = {pod: seen for pod, seen in (self._routers | heard).items() if pod in reading.routers}
        step = increase(RouterCounts, ((early.counts, late.counts) for early, late in pairs))
        unknown = len(heard) < len(reading.routers) or (last is None and not self._fresh)
        if unknown or step.requests or any(seen.in_flight for seen in heard.values()):
            self._busy_at = reading.at
        if last is None:
            if self._fresh and phase == "Hidden":
                lifetime = total(RouterCounts, (seen.counts for seen in heard.values()))
                self._update(earlier=_outcomes(Outcomes(), lifetime, _scale(lifetime.requests)))
                self._learn_usual(lifetime)
            return None

        self._update(time=reading.at, quiet=reading.at - self._busy_at >= QUIET)
        if phase == "Hidden":
            self._update(before=_outcomes(self._known.before, step, _scale(self._known.before.requests)))
            self._usual = total(RouterCounts, (self._usual, step))
            self._learn_usual(self._usual)
        elif phase == "Live":
            self._note_queues(reading)
            self._count(last, reading, step)
            self._time(reading, pairs, step, slo)
        return self._known

    def _update(self, **fields: object) -> None:
        self._known = self._known.model_copy(update=fields)

    def _learn_usual(self, counts: RouterCounts) -> None:
        if counts.cache_miss is not None:
            self._update(cache_miss=round(max(_LEAST_MISS, counts.cache_miss), 3))
        if counts.gaps:
            self._update(usual_itl=round(counts.gap_seconds / counts.gaps, 6))

    def _note_queues(self, reading: Reading) -> None:
        held = sum(seen.queued for seen in reading.routers.values() if seen)
        prompts = {worker: seen.in_flight + held for worker, seen in _by_id(reading.new.prefill).items()}
        waiting = any(seen.in_flight > seen.running for seen in reading.new.decode.values() if seen)
        # A queue behind a far smaller batch than the old workers run is the new revision's own doing.
        self._queues.append((reading.at, prompts, waiting and reading.new.batch >= _FULL * reading.old.batch))

    def _old_in_trouble(self, last: Reading, reading: Reading) -> bool:
        """Whether the routers' errors may be the old revision's. Each of its workers is an excuse only once."""
        silent = [pod for pod, seen in (*reading.old.prefill.items(), *reading.old.decode.items()) if not seen]
        began = [self._first_silent.setdefault(pod, reading.at) for pod in silent]
        # Once the old workers have left, the errors are the new revision's, and must still settle a doubt. But if
        # the two never served side by side, as with `allowDowntime`, the routers' past is no measure of it.
        left = not reading.old.decode and (last.old.decode or not self._known.old.finished)
        if left or any(reading.at - at < _HUNG for at in began):
            self._trouble_at = reading.at
        return reading.at - self._trouble_at < _AFTERMATH

    def _count(self, last: Reading, reading: Reading, step: RouterCounts) -> None:
        known, (_, prompts, full) = self._known, self._queues[-1]
        new, old = _worker_step(last.new, reading.new), _worker_step(last.old, reading.old)
        scale = _scale(known.new.finished)
        if new.finished and not known.first_reply:
            self._update(first_reply=reading.at)
        patient = new._replace(abandoned=0) if full else new
        excused = self._old_in_trouble(last, reading)
        blind = bool(reading.old.decode) and (excused or not any(reading.routers.values()))
        self._update(
            new=_plus(known.new, scale, unchecked=new.finished * blind, **patient._asdict()),
            old=_plus(known.old, scale, **old._asdict()),
        )
        if excused:
            return

        share, scale = _share(reading), _scale(known.due)
        had_room = reading.new.batch < reading.old.batch / 2 and max(prompts.values(), default=0) <= 1
        shed = step.shed * had_room
        self._update(
            after=_outcomes(known.after, step, scale, shed),
            due=round((known.due + share * step.requests) * scale, 3),
            worst_failed=tuple(round(n * scale, 3) for n in nlargest(2, (*known.worst_failed, step.failed)) if n),
            refused_readings=known.refused_readings + bool(step.invalid + shed),
        )
        held = any(seen.queued for each in (last, reading) for seen in each.routers.values() if seen)
        if _same_workers(last.new, reading.new) and _same_workers(last.old, reading.old) and not held:
            # A request counts when it was taken, so a backlog on either side skews nothing.
            to_new = new.answered + reading.new.waiting - last.new.waiting
            to_old = old.answered + reading.old.waiting - last.old.waiting
            self._update(split=_plus(known.split, scale, new=to_new, old=to_old, due=share * (to_new + to_old)))

    def _time(
        self, reading: Reading, pairs: list[tuple[RouterReading, RouterReading]], step: RouterCounts, slo: Slo
    ) -> None:
        if not reading.old.decode:
            self._update(ttft=Latency(), itl=Latency())  # No further round could settle a doubt.
            return
        new, old = ({worker for seen in side.workers for worker in seen.ids} for side in (reading.new, reading.old))
        now, coldness = reading.at, self._coldness(step, _share(reading))
        for early, late in pairs:
            for worker, took in changed(early.ttft, late.ttft):
                if worker in new:
                    self._ttft.add_new(took, coldness * self._queued(worker, now - took))
                elif worker in old:
                    self._ttft.add_old(took)
            for worker, took in changed(early.itl, late.itl):
                if worker in new:
                    # An aggregated worker's tokens wait while it reads other requests' prompts.
                    self._itl.add_new(took, 1.0 if reading.new.prefill else coldness)
                elif worker in old:
                    # A busy router gets tokens in bunches, and the gaps inside a bunch are next to nothing.
                    self._itl.add_old(max(took, self._known.usual_itl))
        self._update(
            ttft=self._vote(self._ttft, self._known.ttft, slo.ttft, _UNNOTICED_TTFT),
            itl=self._vote(self._itl, self._known.itl, slo.itl, _UNNOTICED_ITL),
        )

    def _vote(self, rounds: Rounds, known: Latency, slo: str | None, unnoticed: float) -> Latency:
        if self._known.quiet and known.score == 1:
            return Latency()  # One vote is no reason to wait for traffic that has gone.
        return rounds.vote(known, Limit(seconds(slo) if slo else None, unnoticed), self._known.time)

    def _coldness(self, step: RouterCounts, share: float) -> float:
        """How many times more of its prompts the new revision computes, if every added cache miss is its own."""
        usual = self._known.cache_miss
        if step.cache_miss is None or not share:
            return 1 / usual
        return max(1.0, min(1.0, usual + (step.cache_miss - usual) / share) / usual)

    def _queued(self, worker: int, since: float) -> float:
        """How many prompts' time a request may have taken. The first pair can get more than its share of prompts."""
        depths, crowded = [], 0
        for at, prompts, full in reversed(self._queues):
            depths.append(prompts.get(worker, 0))
            crowded += full
            if at < since:
                break
        # It may also have waited for a decode worker that was as full as the old ones.
        return math.inf if crowded >= len(depths) / 3 else max(1.0, *depths[-2:], fmean(depths))


def _share(reading: Reading) -> float:
    return reading.new.weight / max(1, reading.new.weight + reading.old.weight)
