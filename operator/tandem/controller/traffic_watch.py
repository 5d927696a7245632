"""Reads a deployment's routers and workers for as long as a rollout's live traffic is to be judged."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tandem.api import keys
from tandem.api.spec import Slo
from tandem.api.traffic import LiveTraffic
from tandem.dataplane import live_traffic
from tandem.dataplane.http import Http
from tandem.dataplane.workers import Worker
from tandem.plan import hold
from tandem.plan.decisions import Decisions
from tandem.plan.snapshot import Attempt, Snapshot
from tandem.rollout.live.tally import Phase, Tally

PERIOD = 1.0
_PODS_A_SECOND = 20
"""A larger deployment is read less often. It gives more samples each time."""


@dataclass(frozen=True)
class _Watched:
    attempt: Attempt
    pods: live_traffic.Pods
    phase: Phase
    slo: Slo


class TrafficWatch:
    def __init__(self, http: Http, clock: Callable[[], float]) -> None:
        self._http, self._clock = http, clock
        self._watched: _Watched | None = None
        self._tally, self._due = Tally(), 0.0
        self.results: Mapping[Attempt, LiveTraffic] = {}

    def follow(self, snapshot: Snapshot, decisions: Decisions, workers: Callable[[str], Sequence[Worker]]) -> bool:
        """Takes the pods from a pass. `workers` gives a revision's ready ones. True while there is anything to read."""
        record, before = decisions.rollout, self._watched
        if record is None or snapshot.spec.paused or not hold.is_judged(snapshot, record, decisions.stable):
            self._watched, self.results = None, {}
            return False
        attempt = Attempt(record.revision, record.attempt)
        if before is None or before.attempt != attempt:
            self._tally, self.results = Tally(record.traffic), {}
        phase: Phase = "Joining" if record.admitted_time else "Hidden"
        # A revision that drops out of routing, as when live requests crash it, is still answerable for the errors.
        was_live = record.traffic.due if record.traffic else 0
        if record.admitted_time and (snapshot.routers_of(record.revision) or was_live):
            phase = "Live"
        new = [] if phase == "Hidden" else [record.revision]
        old = [name for name in snapshot.revisions if new and name not in new and snapshot.routers_of(name)]
        sides = ([pod for name in side for pod in workers(name) if pod.serves] for side in (new, old))
        routers = {pod.name: pod.ip for pod in snapshot.pods(keys.ROUTER) if pod.ready}
        self._watched = _Watched(attempt, live_traffic.Pods(routers, *sides), phase, snapshot.spec.slo)
        return True

    async def read(self) -> None:
        watched, tally, now = self._watched, self._tally, self._clock()
        if watched is None or now < self._due:
            return
        pods = watched.pods
        self._due = now + (len(pods.routers) + len(pods.new) + len(pods.old)) / _PODS_A_SECOND - PERIOD
        reading = await live_traffic.read(self._http, pods, now)
        if tally is self._tally and (traffic := tally.add(reading, watched.phase, watched.slo)):
            self.results = {watched.attempt: traffic}
