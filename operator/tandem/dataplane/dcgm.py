"""GPU utilization by pod, from each node's dcgm-exporter or from a Prometheus that scrapes them."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

from yarl import URL

from tandem.autoscaling.signals import PERIOD
from tandem.dataplane.exposition import Reader
from tandem.dataplane.http import TIMEOUT, Http

log = logging.getLogger(__name__)

# A mean over the collection interval, from 0 to 1, and all that a MIG slice has. Not every GPU offers it.
_ENGINE_ACTIVE = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
_UTILIZATION = "DCGM_FI_DEV_GPU_UTIL"
_READER = Reader([_UTILIZATION, _ENGINE_ACTIVE])
# In order of trust: where Prometheus has renamed or added labels, the plain ones name the exporter's own pod.
_POD_LABELS = ("exported_pod", "pod_name", "pod")
_NAMESPACE_LABELS = ("exported_namespace", "pod_namespace", "namespace")
_MAX_AGE = "90s"
_EXPORTER_LIST_AGE = 30.0

T = TypeVar("T")
Usage = dict[tuple[str, str], list[float]]
"""By namespace and pod: each GPU's utilization, 0 to 1."""


class _Shared(Generic[T]):
    """Callers that ask for one key within `age` seconds share one fetch."""

    def __init__(self, age: float) -> None:
        self._age = age
        self._fetches: dict[str, tuple[float, asyncio.Task[T]]] = {}
        self._swept = 0.0

    async def get(self, key: str, now: float, fetch: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if abs(now - self._swept) >= self._age:
            self._fetches = {name: entry for name, entry in self._fetches.items() if abs(now - entry[0]) < self._age}
            self._swept = now
        if key not in self._fetches or abs(now - self._fetches[key][0]) >= self._age:
            self._fetches[key] = (now, asyncio.create_task(fetch()))
        return await asyncio.shield(self._fetches[key][1])


class GpuSource:
    def __init__(self, http: Http, prometheus_url: str, exporters: Callable[[], Awaitable[Mapping[str, str]]]) -> None:
        self._http = http
        self._prometheus_url = prometheus_url
        self._list_exporters = exporters
        self._exporters: Mapping[str, str] = {}
        self._listing = _Shared[None](_EXPORTER_LIST_AGE)
        self._usage = _Shared[Usage](PERIOD * 0.8)
        self._problem = ""

    async def utilization(self, namespace: str, nodes: Collection[str], now: float) -> dict[str, list[float]]:
        """For each pod of the namespace that DCGM knows: its GPUs' utilization, 0 to 1."""
        if not nodes:
            return {}
        if self._prometheus_url:
            found = [await self._usage.get(namespace, now, partial(self._query, namespace))]
        else:
            await self._listing.get("", now, self._find_exporters)
            urls = {self._exporters[node] for node in nodes if node in self._exporters}
            found = await asyncio.gather(*(self._usage.get(url, now, partial(self._scrape, url)) for url in urls))
        return {pod: gpus for usage in found for (owner, pod), gpus in usage.items() if owner == namespace}

    async def _find_exporters(self) -> None:
        try:
            async with asyncio.timeout(TIMEOUT):
                self._exporters = await self._list_exporters()
        except Exception as error:  # Whatever the API server says, the last list serves and other signals go on.
            self._report(f"Cannot list dcgm-exporter's pods: {error!r}. Check --dcgm-namespace and its Role.")
        else:
            self._report("")

    async def _scrape(self, url: str) -> Usage:
        address = URL(url)
        metrics = await _READER.scrape(self._http, address.with_path("/metrics") if address.path == "/" else address)
        if metrics is None:
            return {}
        return _by_pod(metrics.get(_UTILIZATION, ()), 100) | _by_pod(metrics.get(_ENGINE_ACTIVE, ()), 1)

    async def _query(self, namespace: str) -> Usage:
        reply = await self._http.get(f"{self._prometheus_url.rstrip('/')}/api/v1/query", {"query": query(namespace)})
        try:
            results = (reply.json() if reply else {})["data"]["result"]
            usage = _by_pod(((result["metric"], float(result["value"][1])) for result in results), 100)
        except (LookupError, TypeError, ValueError, AttributeError):
            said = f"HTTP {reply.status} and no query result" if reply else "no reply"
            self._report(f"Prometheus gave {said}. Check --prometheus-url.")
            return {}
        self._report("")
        return usage

    def _report(self, problem: str) -> None:
        if problem and problem != self._problem:
            log.warning("%s", problem)
        self._problem = problem


def query(namespace: str) -> str:
    """Percent for each GPU. The range drops a silent series sooner than Prometheus's own five minutes would."""
    return " or ".join(
        f"(last_over_time({name}{{{label}={json.dumps(namespace)}}}[{_MAX_AGE}]) * {factor} <= 100)"
        for name, factor in ((_ENGINE_ACTIVE, 100), (_UTILIZATION, 1))
        for label in _NAMESPACE_LABELS
    )


def _by_pod(series: Iterable[tuple[Mapping[str, str], float]], full: float) -> Usage:
    usage: Usage = {}
    for labels, value in series:
        namespace, pod = (next(filter(None, map(labels.get, names)), "") for names in (_NAMESPACE_LABELS, _POD_LABELS))
        if pod and 0 <= value <= full:  # DCGM writes "no reading" as a huge number.
            usage.setdefault((namespace, pod), []).append(value / full)
    return usage
