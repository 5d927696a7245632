"""Prometheus metrics for each deployment and pool, read from the last pass when they are scraped."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tandem.api.status import Status
from tandem.api.units import epoch
from tandem.autoscaling.signals import PoolSample, Sample
from tandem.plan.bottleneck import Verdict

_OWNER = ["namespace", "deployment"]
_POOL_GAUGES = {
    "desired_replicas": "Replicas that the pool should have.",
    "ready_replicas": "Whole, ready replicas of any revision.",
    "updated_replicas": "Replicas of the update revision.",
    "max_replicas": "The most replicas that the spec allows.",
    "gpus": "GPUs of the pool's live pods, terminating ones included.",
    "queue_depth": "Requests that wait for the pool.",
    "gpu_utilization_ratio": "Mean GPU utilization, from DCGM or else engine busy time.",
    "kv_cache_utilization_ratio": "Mean share of the KV cache in use.",
}


@dataclass
class DeploymentMetrics:
    status: Status = field(default_factory=Status)
    max_replicas: dict[str, int] = field(default_factory=dict)
    slo: dict[str, float] = field(default_factory=dict)
    """Seconds, by field."""
    gpus: Counter[str] = field(default_factory=Counter)
    decisions: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """By role, direction and reason."""


class Findings(NamedTuple):
    """What the samples have shown."""

    sample: Sample | None = None
    verdict: Verdict | None = None
    transfer_seconds: float | None = None


Source = Callable[[], Iterable[tuple[tuple[str, str], DeploymentMetrics, Findings]]]


class PoolMetrics(Collector):
    def __init__(self, source: Source) -> None:
        self._source = source

    def collect(self) -> Iterator[Metric]:
        conditions = GaugeMetricFamily(
            "tandem_deployment_condition", "1 if the condition is True, 0 if False.", labels=[*_OWNER, "condition"]
        )
        decisions = CounterMetricFamily(
            "tandem_scale_decisions", "Changes of a pool's size.", labels=[*_OWNER, "role", "direction", "reason"]
        )
        slo = GaugeMetricFamily(
            "tandem_slo_seconds", "The latency that spec.slo asks for.", labels=[*_OWNER, "latency"]
        )
        bottleneck = GaugeMetricFamily(
            "tandem_deployment_bottleneck",
            "Always 1. The labels say what holds the deployment back, and what to change.",
            labels=[*_OWNER, "reason", "role", "field", "advice"],
        )
        transfer = GaugeMetricFamily(
            "tandem_kv_transfer_seconds", "The mean time that a prompt's KV took to reach decode.", labels=_OWNER
        )
        scaled = GaugeMetricFamily(
            "tandem_pool_last_scale_timestamp_seconds",
            "When the pool's size last changed.",
            labels=[*_OWNER, "role", "direction", "reason"],
        )
        gauges = {
            name: GaugeMetricFamily(f"tandem_pool_{name}", text, labels=[*_OWNER, "role"])
            for name, text in _POOL_GAUGES.items()
        }
        for key, reported, (sample, verdict, transfer_seconds) in self._source():
            if transfer_seconds is not None:
                transfer.add_metric(key, transfer_seconds)
            if verdict:
                bottleneck.add_metric(
                    [*key, verdict.reason, verdict.role, verdict.remedy.field, verdict.remedy.advice], 1
                )
            for condition in reported.status.conditions:
                if condition.status != "Unknown":
                    conditions.add_metric([*key, condition.type], condition.status == "True")
            for latency, seconds in reported.slo.items():
                slo.add_metric([*key, latency], seconds)
            for labels, count in list(reported.decisions.items()):
                decisions.add_metric([*key, *labels], count)
            for role, pool in reported.status.pools.items():
                seen = (sample.pools if sample else {}).get(role, PoolSample(ready=0))
                if scale := pool.last_scale:
                    direction = "up" if scale.to > scale.previous else "down"
                    scaled.add_metric([*key, role, direction, scale.reason], epoch(scale.time))
                values = {
                    "desired_replicas": pool.desired_replicas,
                    "ready_replicas": pool.ready_replicas,
                    "updated_replicas": pool.updated_replicas,
                    "max_replicas": reported.max_replicas.get(role),
                    "gpus": reported.gpus[role],
                    "queue_depth": seen.queue_depth,
                    "gpu_utilization_ratio": seen.gpu_utilization,
                    "kv_cache_utilization_ratio": seen.kv_utilization,
                }
                for name, value in values.items():
                    if value is not None:
                        gauges[name].add_metric([*key, role], value)
        yield from (conditions, decisions, slo, bottleneck, transfer, scaled, *gauges.values())
