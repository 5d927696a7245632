"""Kubernetes' HorizontalPodAutoscaler with its default behaviour, on one-minute means of the operator's signals."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping
from statistics import fmean

from tandem.api.pool import Autoscaling
from tandem.api.roles import ROLES
from tandem.api.spec import Slo
from tandem.autoscaling.policy import PoolState, Recommendation
from tandem.autoscaling.signals import PERIOD, PoolSample, Sample

SYNC_PERIOD = 15
MEAN_OVER = 60
TOLERANCE = 0.1
DOWN_WINDOW = 300
PREFILL_UTILIZATION, DECODE_KV = 80, 40
"""Percent, for a pool that sets no target."""


def _ratios(role: str, scaling: Autoscaling, pool: PoolSample) -> dict[str, float]:
    gpu, kv = scaling.target_gpu_utilization_percentage, scaling.target_kv_cache_utilization_percentage
    queue = scaling.target_queue_depth
    if not (gpu or kv or queue):
        gpu, kv = (None, DECODE_KV) if ROLES[role].generates else (PREFILL_UTILIZATION, None)
    metrics = {
        "GPUUtilization": (pool.gpu_utilization, (gpu or 0) / 100),
        "KVCacheUtilization": (pool.kv_utilization, (kv or 0) / 100),
        "QueueDepth": (pool.queue_depth, (queue or 0) * pool.ready),
    }
    return {name: value / target for name, (value, target) in metrics.items() if target and value is not None}


def _recommend(ratio: float, ready: int, current: int) -> int:
    # Going up, pods that are not ready count as idle.
    overall = ratio * ready / max(current, ready) if ratio > 1 else ratio
    if abs(overall - 1) <= TOLERANCE or overall < 1 < ratio:
        return current
    return min(math.ceil(ratio * ready), max(2 * current, current + 4))


class Hpa:
    def __init__(self) -> None:
        self._samples: deque[Sample] = deque(maxlen=round(MEAN_OVER / PERIOD))
        self._advice: dict[str, deque[int]] = defaultdict(lambda: deque(maxlen=DOWN_WINDOW // SYNC_PERIOD))
        self._synced = -math.inf

    def observe(self, sample: Sample) -> None:
        self._samples.append(sample)

    def decide(self, pools: Mapping[str, PoolState], slo: Slo, now: float) -> Mapping[str, Recommendation]:
        if now - self._synced < SYNC_PERIOD:
            return {}
        self._synced = now
        decisions = {}
        for role, state in pools.items():
            if not state.autoscaling:
                continue
            advice = self._advice[role]
            if not advice:
                advice.append(state.desired)
            seen = [_ratios(role, state.autoscaling, sample.pools[role]) for sample in self._samples]
            means = {name: fmean(ratios[name] for ratios in seen if name in ratios) for name in seen[-1]}
            if means:
                name = max(means, key=lambda name: means[name])
                advice.append(_recommend(means[name], self._samples[-1].pools[role].ready, state.desired))
                replicas = max(advice[-1], min(state.desired, max(advice)))
                decisions[role] = Recommendation(replicas, name, f"{means[name]:.2f} times its target")
        return decisions
