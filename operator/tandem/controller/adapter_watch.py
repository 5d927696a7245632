"""Pins adapters to commits, and listens to what the workers and routers make of them."""

import asyncio
from collections.abc import Awaitable, Callable

from tandem.api import keys
from tandem.api.adapters import HeldAdapter
from tandem.api.model import Adapter
from tandem.api.status import Failure, Status
from tandem.dataplane import adapters as asking
from tandem.dataplane.http import Http
from tandem.plan import adapters, requeue
from tandem.plan.observed import Pod
from tandem.plan.snapshot import Snapshot

PERIOD = 0.5
_SETTLED_PERIOD = 10.0


class AdapterWatch:
    def __init__(self, http: Http, clock: Callable[[], float], wake: Callable[[], None]) -> None:
        self._http, self._clock, self._wake = http, clock, wake
        self.reports: dict[str, dict[str, HeldAdapter]] = {}
        self.offered: frozenset[str] = frozenset()
        self._commits: dict[str, tuple[str | Failure, float]] = {}
        self._workers: list[Pod] = []
        self._routers: list[str] = []
        self._loading, self._asked_at = False, 0.0

    async def commits(
        self, snapshot: Snapshot, look_up: Callable[[Adapter], Awaitable[str | Failure]]
    ) -> dict[str, str | Failure]:
        """By version, for those that the status has yet to pin. A failure stands for a while."""
        wanted = {adapters.version(snapshot, adapter): adapter for adapter in adapters.unpinned(snapshot)}
        known = {key: kept for key, kept in self._commits.items() if key in wanted and snapshot.now < kept[1]}
        due = [key for key in wanted if key not in known]
        found = await asyncio.gather(*(look_up(wanted[key]) for key in due))
        until = self._clock() + 2 * requeue.REFUSED
        self._commits = known | {key: (commit, until) for key, commit in zip(due, found, strict=True)}
        return {key: commit for key, (commit, _) in self._commits.items()}

    def follow(self, snapshot: Snapshot, status: Status) -> bool:
        """Whether there is anything to listen to."""
        self._workers = adapters.workers(snapshot) if status.adapters else []
        self._routers = [pod.ip for pod in snapshot.ready_pods(keys.ROUTER)]
        self._loading = adapters.loading(status.adapters) is not None
        self.reports = {pod.uid: self.reports[pod.uid] for pod in self._workers if pod.uid in self.reports}
        return bool(self._workers)

    async def listen(self) -> None:
        pods, now = self._workers, self._clock()
        if not self._loading and now < self._asked_at + _SETTLED_PERIOD:
            pods = [pod for pod in pods if pod.uid not in self.reports]
        else:
            self._asked_at = now
        if not pods:
            return
        before = self.reports, self.offered
        answers = await asyncio.gather(*(asking.held(self._http, pod.ip) for pod in pods))
        self.reports = self.reports | {
            pod.uid: answer for pod, answer in zip(pods, answers, strict=True) if answer is not None
        }
        lists = [
            each or frozenset()
            for each in await asyncio.gather(*(asking.offered(self._http, ip) for ip in self._routers))
        ]
        self.offered = frozenset.intersection(*lists) if lists else frozenset()
        if (self.reports, self.offered) != before:
            self._wake()


async def lost(http: Http, old: list[Pod], new: list[Pod]) -> Failure | None:
    """For the canary."""

    async def reports(pods: list[Pod]) -> list[dict[str, HeldAdapter]]:
        return list(filter(None, await asyncio.gather(*(asking.held(http, pod.ip) for pod in pods))))

    return adapters.lost(await reports(old), await reports(new)) if new else None
