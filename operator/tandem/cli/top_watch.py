"""Samples a running deployment from outside the cluster, with the operator's own collector."""

import asyncio
import math
from collections.abc import Iterator
from time import monotonic, sleep

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.units import seconds
from tandem.autoscaling.signals import Sample
from tandem.cli import doctor_checks, kube, stored
from tandem.cli.pod_proxy import PodProxy
from tandem.cli.target import Target
from tandem.cli.top_percentiles import Percentiles
from tandem.cli.top_view import Look
from tandem.controller.options import Options
from tandem.dataplane.collector import Collector, Targets
from tandem.dataplane.dcgm import GpuSource
from tandem.dataplane.http import url
from tandem.dataplane.targets import to_sample
from tandem.kube import kinds
from tandem.plan import bottleneck, figures
from tandem.plan.observed import is_ready
from tandem.plan.snapshot import Snapshot

_CHILDREN = (
    *(kinds.KNOWN[kind] for kind in (("v1", "Pod"), ("apps/v1", "Deployment"), ("apps/v1", "StatefulSet"))),
    stored.REVISIONS,
)
_REQUESTS_PER_SECOND = 50
"""What the API server is asked to proxy. A larger deployment is read less often."""
_LONGEST_PERIOD = 30.0
_EXPORTERS_AGE = 60.0


class Watch:
    def __init__(self, target: Target, window: float) -> None:
        self._target, self._window = target, window
        self._proxy, self._loop = PodProxy(target.cluster), asyncio.Runner()
        self._collector = Collector(self._proxy, GpuSource(self._proxy, "", self._exporter_urls))
        self._began = monotonic()
        self._samples: list[Sample] = []
        self._percentiles = Percentiles()
        self._exporters: list[Json] | None = []
        self._exporter_port, self._exporters_at = Options.dcgm_port, -math.inf

    @property
    def period(self) -> float:
        """The seconds from the start of one look to the next."""
        return min(_LONGEST_PERIOD, max(min(2, self._window / 5), self._proxy.requests / _REQUESTS_PER_SECOND))

    def close(self) -> None:
        self._loop.run(self._proxy.aclose())
        self._loop.close()

    def pause(self) -> None:
        """Until the next look is due."""
        sleep(max(0, self._began + self.period - monotonic()))
        self._began = monotonic()

    def first(self, body: Json, wait: float) -> Look:
        """After `wait` seconds and at least two samples, which a rate takes. At once if no worker is there."""
        look, end = self.look(body), monotonic() + wait
        while any(pool.ready for pool in look.figures.pools.values()):
            self.pause()
            look = self.look(self._target.read())
            if self._began + self.period / 2 >= end:
                break
        return look

    def look(self, body: Json) -> Look:
        snapshot = stored.snapshot(self._target, body, stored.children(self._target, _CHILDREN))
        namespace = self._target.namespace
        spec, status = snapshot.spec, snapshot.status
        targets = to_sample(snapshot, status)
        if targets.workers and monotonic() - self._exporters_at > _EXPORTERS_AGE:
            self._find_exporters()
        # Pods that hang can make one look take longer than the window.
        since = monotonic() - self._samples[-1].at if self._samples else 0
        span = max(self._window, min(since, 2 * _LONGEST_PERIOD)) + self.period / 2
        self._proxy.requests, self._proxy.router_replies = 0, {}
        # An exporter that has left may still be on the GPU source's list, so addresses are kept.
        self._proxy.pods |= {ip: (namespace, pod) for pod, ip in targets.routers.items()}
        self._proxy.pods |= {worker.ip: (namespace, worker.pod) for worker in targets.workers}
        sample = self._loop.run(self._collector.sample(targets, monotonic()))
        if namespace in self._proxy.forbidden:
            self._proxy.forbidden.clear()
            raise kube.Forbidden(
                f"you may not `get` pods/proxy in the namespace {namespace!r}, by which the pods' metrics are read; "
                "ask an administrator for that permission, which the role `edit` has"
            )
        self._samples = figures.recent(self._samples if targets.routers else [], sample, span)
        seen = figures.of(self._samples, spec.engine.name)
        self._percentiles.update(self._proxy.router_replies, sample.at, span)
        late = self._percentiles.late(seconds(spec.slo.ttft)) if spec.slo.ttft else 0
        verdict = bottleneck.judge(spec, status, seen, snapshot.now, late)
        notes = list(self._notes(snapshot, targets, seen))
        return Look(body, spec, status, seen, self._percentiles.of(0.9), verdict, notes, snapshot.now)

    def _find_exporters(self) -> None:
        """Where the operator looks, if its flags can be read, or else where it does by default."""
        cluster = self._target.cluster
        flags = doctor_checks.flags(cluster.items("/api/v1/pods", labelSelector="app.kubernetes.io/name=tandem"))
        namespace = flags.get("--dcgm-namespace") or Options.dcgm_namespace
        selector = flags.get("--dcgm-selector") or Options.dcgm_selector
        pods = cluster.items(f"/api/v1/namespaces/{namespace}/pods", labelSelector=selector)
        self._exporters = pods and [pod for pod in pods if is_ready(pod) and pod["status"].get("podIP")]
        self._exporter_port = int(port) if (port := flags.get("--dcgm-port", "")).isdecimal() else Options.dcgm_port
        self._exporters_at = monotonic()
        self._proxy.pods |= {
            pod["status"]["podIP"]: (namespace, pod["metadata"]["name"]) for pod in self._exporters or ()
        }

    async def _exporter_urls(self) -> dict[str, str]:
        return {
            pod["spec"]["nodeName"]: str(url(pod["status"]["podIP"], self._exporter_port, "/metrics"))
            for pod in self._exporters or ()
        }

    def _notes(self, snapshot: Snapshot, targets: Targets, seen: figures.Figures) -> Iterator[str]:
        if any(pool.utilization_source == "EngineBusyTime" for pool in seen.pools.values()):
            why = "no dcgm-exporter reports on these pods"
            if self._exporters is None or self._proxy.forbidden:
                why = "you may not list dcgm-exporter's pods, or `get` their pods/proxy"
            yield f"Busy time, the share of time in which a replica holds a request, stands in for GPU use: {why}."
        if targets.routers and self._samples[-1].in_flight is None:
            yield f"A router did not answer on port {keys.HTTP_PORT} through the API server."
        if silent := sum(pool.silent for pool in seen.pools.values()):
            policy = " Let the API server in under spec.networkPolicy.from." if snapshot.spec.network_policy else ""
            ready = sum(pool.ready for pool in seen.pools.values())
            yield f"{silent} of {ready} replicas did not answer the API server on port {keys.SYSTEM_PORT}.{policy}"
