"""Finds out when no more requests are on their way to a revision that is being closed."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tandem.api import keys
from tandem.dataplane import routing
from tandem.dataplane.collector import Worker
from tandem.dataplane.exposition import Reader
from tandem.dataplane.http import Http, url
from tandem.manifests import names
from tandem.plan import closing
from tandem.plan.snapshot import Snapshot

PERIOD = 0.5
_QUIET_CHECKS = 3
_IN_FLIGHT = "dynamo_component_inflight_requests"
_READER = Reader([_IN_FLIGHT])


@dataclass(frozen=True)
class _Closing:
    namespace: str
    served_name: str
    prefill: Sequence[str]


class ClosingWatch:
    def __init__(self, http: Http, wake: Callable[[], None]) -> None:
        self._http, self._wake = http, wake
        self._routers: list[str] = []
        self._closing: dict[str, _Closing] = {}
        self._quiet: dict[str, int] = {}

    @property
    def closed(self) -> frozenset[str]:
        return frozenset(name for name, checks in self._quiet.items() if checks >= _QUIET_CHECKS)

    @property
    def waiting(self) -> bool:
        return bool(self._closing.keys() - self.closed)

    def follow(self, snapshot: Snapshot, workers: Callable[[str], Sequence[Worker]]) -> None:
        # A leaving router still takes requests on its kept-alive connections.
        self._routers = [pod.ip for pod in snapshot.pods(keys.ROUTER) if pod.ready]
        self._closing = {
            name: _Closing(
                f"{names.dynamo_namespace(snapshot.owner.name)}-{name}",
                revision.served_name,
                [worker.ip for worker in workers(name) if worker.role == keys.PREFILL and worker.serves],
            )
            for name, revision in snapshot.revisions.items()
            if closing.placeholder(snapshot, name)
        }
        self._quiet = {name: checks for name, checks in self._quiet.items() if name in self._closing}

    async def check(self) -> None:
        before = self.closed
        for name, revision in self._closing.items():
            if name not in before:
                self._quiet[name] = self._quiet.get(name, 0) + 1 if await self._is_quiet(revision) else 0
        if self.closed != before:
            self._wake()

    async def _is_quiet(self, revision: _Closing) -> bool:
        """No router chooses it, and prefill is idle, so that none has a queue for it. The silent are not waited for."""
        routes = await asyncio.gather(*(routing.routable(self._http, ip, revision.served_name) for ip in self._routers))
        if any(revision.namespace in (found or ()) for found in routes):
            return False
        scraped = (_READER.scrape(self._http, url(ip, keys.SYSTEM_PORT, "/metrics")) for ip in revision.prefill)
        replies = filter(None, await asyncio.gather(*scraped))
        return not any(metrics.total(_IN_FLIGHT, dynamo_endpoint="generate") for metrics in replies)
