"""One worker pod's load, in the same terms for every engine."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from tandem.api.keys import SYSTEM_PORT
from tandem.api.roles import ROLES
from tandem.dataplane import tallies
from tandem.dataplane.exposition import Metrics, Reader, known
from tandem.dataplane.http import Http, url

_IN_FLIGHT = "dynamo_component_inflight_requests"
_ARRIVED = "dynamo_component_requests_total"
_DYNAMO_KV = "dynamo_component_gpu_cache_usage_percent"
_VLLM_WAITING_BY_REASON = "vllm:num_requests_waiting_by_reason"
_SGLANG_WAITING_FOR_KV_ROOM = "sglang:num_decode_prealloc_queue_reqs"
# The mocker takes the names of whichever engine it imitates, but spells TensorRT-LLM's with a colon.
_WAITING = {
    "vllm": ("vllm:num_requests_waiting",),
    "sglang": ("sglang:num_queue_reqs",),
    "trtllm": ("trtllm_num_requests_waiting",),
    "mocker": ("vllm:num_requests_waiting", "sglang:num_queue_reqs", "trtllm:num_requests_waiting"),
}
_KV = (
    _DYNAMO_KV,
    "vllm:kv_cache_usage_perc",
    "sglang:token_usage",
    "trtllm_kv_cache_utilization",
    "trtllm:kv_cache_usage_perc",
)
READER = Reader(
    [_IN_FLIGHT, _ARRIVED, _VLLM_WAITING_BY_REASON, _SGLANG_WAITING_FOR_KV_ROOM, *_KV, *tallies.WORKER_SERIES]
    + [name for names in _WAITING.values() for name in names]
)


@dataclass(frozen=True, slots=True)
class Worker:
    pod: str
    ip: str
    node: str
    role: str
    replica: str
    """The same on all pods of one replica."""
    ready: bool
    serves: bool
    """False for a follower, which has GPUs and takes no request."""
    engine: str


@dataclass(frozen=True, slots=True)
class Load:
    in_flight: float
    waiting: float | None
    kv: float | None
    arrived: float | None = None
    """Requests since it started."""
    tallied: tallies.Tallies = field(default_factory=dict)


async def load(http: Http, worker: Worker, followers: Sequence[Worker] = ()) -> Load | None:
    # SGLang's leader takes every request, but each pod exports the queues of its own data ranks.
    pods = [worker, *followers] if worker.engine == "sglang" else [worker]
    metrics, *others = await asyncio.gather(
        *(READER.scrape(http, url(pod.ip, SYSTEM_PORT, "/metrics")) for pod in pods)
    )
    if metrics is None or not metrics.ranks(_IN_FLIGHT, dynamo_endpoint="generate"):
        return None
    in_flight = known(metrics.total(_IN_FLIGHT, dynamo_endpoint="generate"))
    if in_flight is None:
        return None
    waiting = _waiting(Metrics.joined([metrics, *filter(None, others)]), worker, in_flight)
    if None in others and in_flight and not waiting:
        waiting = None  # The backlog may be on the pod that did not answer.
    arrived = known(metrics.total(_ARRIVED, dynamo_endpoint="generate"))
    return Load(in_flight, waiting, _kv(metrics, worker, in_flight), arrived, tallies.of_worker(metrics))


def _waiting(metrics: Metrics, worker: Worker, in_flight: float) -> float | None:
    generates = ROLES[worker.role].generates
    # vLLM's total also counts requests whose KV is on its way, which more replicas would not speed up.
    ranks = metrics.ranks(_VLLM_WAITING_BY_REASON, reason="capacity")
    ranks = ranks or [value for name in _WAITING[worker.engine] for value in metrics.ranks(name)]
    # TensorRT-LLM's gauge is an inbox that every step empties, whether or not the requests can run.
    if ranks and (generates or worker.engine != "trtllm"):
        # Engines refresh their gauges only while they step, so Dynamo's own count is the cap.
        return min(in_flight, sum(ranks) + sum(metrics.ranks(_SGLANG_WAITING_FOR_KV_ROOM)))
    if not generates or not in_flight:
        return max(0.0, in_flight - 1)
    return None


def _kv(metrics: Metrics, worker: Worker, in_flight: float) -> float | None:
    ranks = next((found for name in _KV if (found := metrics.ranks(name)) and max(found) <= 1), None)
    if not in_flight and (ranks or ROLES[worker.role].generates):
        return 0.0  # The gauge is stale, or absent until the first request.
    return fmean(ranks) if ranks else None
