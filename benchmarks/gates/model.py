"""A queueing model of two revisions behind one router, for measuring the gate's error rates in bulk.

It makes the readings that pods would give, and the operator's own tally and judge take them from there.
"""

import heapq
import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from tandem.api.spec import Spec
from tandem.plan import hold
from tandem.rollout.live.judge import Finding, judge
from tandem.rollout.live.readings import Reading, RouterCounts, RouterReading, Side, WorkerCounts, WorkerReading
from tandem.rollout.live.tally import Tally

LOADING = 60
"""Seconds from the edit to the new revision's first request."""
WATCHED = 180
"""Seconds on live traffic, which stand for the hold and the waves."""
_TOKENS = 100
_PROMPT = 2000


@dataclass(frozen=True)
class Build:
    prefill: float = 0.1
    """Seconds for an uncached prompt of mean length."""
    itl: float = 0.02
    batch: int = 16
    breaks: float = 0.0
    refuses: float = 0.0
    loops: float = 0.0
    hit: float = 0.0
    """The share of a prompt that its cache holds."""
    prefills: int = 2
    decodes: int = 2


@dataclass(frozen=True)
class Case:
    new: dict[str, float] = field(default_factory=dict)
    """How the new revision differs."""
    old: Build = Build()
    rate: float = 6.0
    burst: float = 4.0
    """The rate is this many times higher for about 8 s in every 40."""
    junk: float = 0.0
    """The share of requests that are invalid, from a random time on."""
    bunched: float = 0.0
    """The share of tokens that reach the router together with the one before."""
    past: int = 5000
    """Requests that the routers had answered before the edit."""
    slo: dict[str, str] = field(default_factory=dict)


class _Worker:
    def __init__(self, number: int, slots: int) -> None:
        self.id, self.slots, self.free_at = number, slots, [0.0] * slots
        self.counts: Counter[str] = Counter()
        self.in_flight = 0

    def reserve(self, now: float, seconds: float) -> float:
        start = max(now, heapq.heappop(self.free_at))
        heapq.heappush(self.free_at, start + seconds)
        return start

    def read(self) -> WorkerReading:
        counts = WorkerCounts(**self.counts)
        return WorkerReading(frozenset([self.id]), counts, self.in_flight, min(self.in_flight, self.slots))


class _Revision:
    def __init__(self, build: Build, first_id: int) -> None:
        self.build = build
        self.prefill = [_Worker(first_id + number, 1) for number in range(build.prefills)]
        self.decode = [_Worker(first_id + 100 + number, build.batch) for number in range(build.decodes)]

    def read(self) -> Side:
        return Side(*({str(worker.id): worker.read() for worker in pool} for pool in (self.prefill, self.decode)))


class Model:
    def __init__(self, case: Case, seed: int) -> None:
        self._case, self._random, self.now = case, random.Random(seed), 0.0
        self._old = _Revision(case.old, 0)
        self._new = _Revision(replace(case.old, **{"prefills": 1, "decodes": 1} | case.new), 1000)
        self._events: list[tuple[float, float, Iterator[float]]] = []
        self._counts: Counter[str] = Counter()
        self._ttft: dict[tuple[int, str], float] = {}
        self._itl: dict[tuple[int, str], float] = {}
        self._junk_from = self._random.uniform(LOADING - 10, LOADING + 60)
        self.sent_to_new = 0
        for _ in range(case.past):
            refused, broke = (self._random.random() < share for share in (case.old.refuses, case.old.breaks))
            self._counts.update(requests=1, ended=1, prompts=1, prompt_tokens=_PROMPT)
            self._counts["cached_tokens"] += round(_PROMPT * case.old.hit)
            self._counts["invalid" if refused else "failed"] += refused or broke
        self._start(self._arrivals())

    def _start(self, process: Iterator[float]) -> None:
        if (at := next(process, None)) is not None:
            heapq.heappush(self._events, (at, self._random.random(), process))

    def _arrivals(self) -> Iterator[float]:
        draw, bursting, changes = self._random, True, 0.0
        while True:
            if self.now >= changes:
                bursting = not bursting
                changes = self.now + draw.expovariate(1 / 8 if bursting else 1 / 32)
            yield self.now + draw.expovariate(self._case.rate * (self._case.burst if bursting else 1))
            self._start(self._request())

    def _request(self) -> Iterator[float]:
        draw, began = self._random, self.now
        weights = [len(self._old.decode), len(self._new.decode) * (began >= LOADING)]
        [revision] = draw.choices([self._old, self._new], weights)
        build = revision.build
        self.sent_to_new += revision is self._new
        self._counts["requests"] += 1
        if draw.random() < build.refuses or (began > self._junk_from and draw.random() < self._case.junk):
            self._counts.update(invalid=1, ended=1)
            return
        length, least = draw.lognormvariate(-0.32, 0.8), lambda worker: worker.in_flight
        prefill, seconds = min(revision.prefill, key=least), 0.005 + build.prefill * length * (1 - build.hit)
        prefill.in_flight += 1
        yield prefill.reserve(self.now, seconds) + seconds
        prefill.in_flight -= 1

        decode = min(revision.decode, key=least)
        decode.in_flight += 1
        itl = build.itl * (1 + min(decode.in_flight, build.batch) / 32)
        seconds = itl * _TOKENS * draw.lognormvariate(-0.32, 0.8)
        yield decode.reserve(self.now, seconds)
        self._ttft[prefill.id, "0"] = self.now - began + itl
        self._counts.update(prompts=1, prompt_tokens=round(length * _PROMPT))
        decode.counts["answered"] += 1
        yield self.now + seconds
        self._itl[decode.id, "0"] = (
            itl * draw.lognormvariate(0, 0.3) * (1e-3 if draw.random() < self._case.bunched else 1)
        )
        self._counts.update(ended=1, cache_reports=1, cached_tokens=round(length * _PROMPT * build.hit))
        self._counts.update(gaps=_TOKENS, gap_seconds=itl * _TOKENS)
        self._counts["failed"] += draw.random() < build.breaks
        decode.counts.update(finished=1, guarded=1, looped=draw.random() < build.loops)
        decode.in_flight -= 1

    def read(self, at: float) -> Reading:
        while self._events[0][0] <= at:
            self.now, _, process = heapq.heappop(self._events)
            self._start(process)
        router = RouterReading(RouterCounts(**self._counts), ttft=dict(self._ttft), itl=dict(self._itl))
        return Reading(at, {"router": router}, self._new.read(), self._old.read())


@dataclass(frozen=True)
class Outcome:
    proof: Finding | None
    requests: int
    """Those sent to the new revision until then."""
    hold: int | None
    """Seconds until the first pair would have been let go."""


def run(case: Case, seed: int, restarts: Callable[[int], bool] = lambda second: False) -> Outcome:
    spec = Spec.model_validate({"model": {"name": "org/model"}, "decode": {}, "slo": case.slo})
    model, tally, traffic, held = Model(case, seed), Tally(), None, None
    for second in range(LOADING + WATCHED):
        if restarts(second):
            tally = Tally(traffic)
        traffic = tally.add(model.read(second), "Live" if second > LOADING else "Hidden", spec.slo) or traffic
        if traffic is None or second <= LOADING:
            continue
        finding = judge(traffic, spec)
        if finding and finding.proven:
            return Outcome(finding, model.sent_to_new, held)
        if not (held or finding) and hold.has_enough(traffic):
            held = second - LOADING
    return Outcome(None, model.sent_to_new, held)


_SLO = {"ttft": "500ms", "itl": "25ms"}
HEALTHY = {
    "Bursts of 4 times the rate": Case(),
    "The same, with an `slo` that bursts miss": Case(slo=_SLO),
    "Decode near its capacity, and past it in bursts": Case(old=Build(batch=8), burst=2, slo=_SLO),
    "A cold cache beside one with 95% hits": Case({"hit": 0.0}, Build(hit=0.95, prefill=0.5), slo=_SLO),
    "A first pair with 6 times the prompts for each worker": Case(
        old=Build(prefills=6, decodes=1, prefill=0.3, batch=64)
    ),
    "Both revisions fail 5% and refuse 10%": Case(old=Build(breaks=0.05, refuses=0.1)),
    "The same, on routers that have just started": Case(old=Build(breaks=0.05, refuses=0.1), past=0),
    "A busy router that gets half of all tokens in bunches": Case(bunched=0.5),
    "Both revisions loop on 5%": Case(old=Build(loops=0.05)),
    "A client begins to send 30% invalid requests": Case(junk=0.3),
    "The new revision fails 0.5%": Case({"breaks": 0.005}),
    "The new revision is 20% slower": Case({"itl": 0.024, "prefill": 0.12}, slo=_SLO),
    "3 times slower, but within `slo`": Case({"itl": 0.06, "batch": 64}, burst=1, slo={"itl": "200ms"}),
}
BAD = {
    "Fails every request": Case({"breaks": 1.0}),
    "Fails 20%": Case({"breaks": 0.2}),
    "Fails 5%": Case({"breaks": 0.05}),
    "Fails 5%, on routers that have just started": Case({"breaks": 0.05}, past=0),
    "Refuses every request": Case({"refuses": 1.0}),
    "Refuses 20%": Case({"refuses": 0.2}),
    "Loops on 10%": Case({"loops": 0.1}),
    "Decode 3 times slower": Case({"itl": 0.06}),
    "Decode twice as slow, past `slo`": Case({"itl": 0.04}, slo=_SLO),
    "Prefill 10 times slower": Case({"prefill": 1.0}),
    "A batch limit of 2": Case({"batch": 2}),
}
