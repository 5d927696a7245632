"""Reads what the gate on live traffic needs from routers and workers.

The routers' histograms mix all revisions, and a worker does not know what its client waited for. But each router
has gauges of the latest request's latency for each worker, so reading them often gives samples for each revision.
"""

import asyncio
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tandem.api.keys import HTTP_PORT, SYSTEM_PORT
from tandem.api.roles import ROLES
from tandem.dataplane.exposition import Metrics, Reader
from tandem.dataplane.http import Http, url
from tandem.dataplane.workers import Worker
from tandem.rollout.live.readings import Gauges, Reading, RouterCounts, RouterReading, Side, WorkerCounts, WorkerReading

_FRONTEND = "dynamo_frontend_"
_ROUTER_SERIES = (
    "disconnected_clients",  # The only one before the first request.
    "requests_started_total",
    "requests_total",
    "inflight_requests",
    "router_queue_pending_requests",
    "input_sequence_tokens_count",
    "input_sequence_tokens_sum",
    "cached_tokens_count",
    "cached_tokens_sum",
    "inter_token_latency_seconds_count",
    "inter_token_latency_seconds_sum",
    "worker_last_time_to_first_token_seconds",
    "worker_last_inter_token_latency_seconds",
)
_ROUTER = Reader(_FRONTEND + name for name in _ROUTER_SERIES)

_IN_FLIGHT = "dynamo_component_inflight_requests"
_ARRIVED = "dynamo_component_requests_total"
_FINISHED = "dynamo_component_request_duration_seconds_count"
_CANCELLED = "dynamo_component_cancellation_total"
_GUARDED = "tandem_loop_guard_replies_total"
_LOOPED = "tandem_loop_guard_stopped_total"
_FIRST_TOKENS = [f"{engine}time_to_first_token_seconds_count" for engine in ("vllm:", "sglang:", "trtllm_")]
_RUNNING = ["vllm:num_requests_running", "sglang:num_running_reqs", "trtllm_num_requests_running"]
_WORKER = Reader([_IN_FLIGHT, _ARRIVED, _FINISHED, _CANCELLED, _GUARDED, _LOOPED, *_FIRST_TOKENS, *_RUNNING])


@dataclass(frozen=True)
class Pods:
    routers: Mapping[str, str]
    """Addresses, by pod."""
    new: Sequence[Worker]
    old: Sequence[Worker]


async def read(http: Http, pods: Pods, now: float) -> Reading:
    routers, new, old = await asyncio.gather(
        asyncio.gather(*(_ROUTER.scrape(http, url(ip, HTTP_PORT, "/metrics")) for ip in pods.routers.values())),
        _side(http, pods.new),
        _side(http, pods.old),
    )
    seen = {pod: _router(metrics) if metrics else None for pod, metrics in zip(pods.routers, routers, strict=True)}
    return Reading(now, seen, new, old)


async def _side(http: Http, workers: Sequence[Worker]) -> Side:
    workers = [worker for worker in workers if ROLES[worker.role].kv_direction]  # An encoder's errors show in these.
    replies = await asyncio.gather(*(_WORKER.scrape(http, url(pod.ip, SYSTEM_PORT, "/metrics")) for pod in workers))
    prefill: dict[str, WorkerReading | None] = {}
    decode: dict[str, WorkerReading | None] = {}
    for worker, metrics in zip(workers, replies, strict=True):
        (decode if ROLES[worker.role].generates else prefill)[worker.pod] = _worker(metrics) if metrics else None
    return Side(prefill, decode)


def _router(metrics: Metrics) -> RouterReading | None:
    def served(name: str, **labels: str) -> float:
        return metrics.total(_FRONTEND + name, **labels) - metrics.total(
            _FRONTEND + name, model="unknown_model", **labels
        )

    invalid, shed, left = (
        served("requests_total", error_type=kind) for kind in ("validation", "overload", "cancelled")
    )
    counts = RouterCounts(
        requests=served("requests_started_total"),
        ended=served("requests_total"),
        failed=served("requests_total", status="error") - invalid - shed - left,
        invalid=invalid,
        shed=shed,
        prompts=served("input_sequence_tokens_count"),
        prompt_tokens=served("input_sequence_tokens_sum"),
        cache_reports=served("cached_tokens_count"),
        cached_tokens=served("cached_tokens_sum"),
        gaps=served("inter_token_latency_seconds_count"),
        gap_seconds=served("inter_token_latency_seconds_sum"),
    )
    in_flight, pending = served("inflight_requests"), served("router_queue_pending_requests")
    if math.isnan(sum((*counts, in_flight, pending))):
        return None
    ttft, itl = (_gauges(metrics, name) for name in ("time_to_first_token", "inter_token_latency"))
    return RouterReading(counts, in_flight, min(pending, in_flight), ttft, itl)


def _gauges(metrics: Metrics, name: str) -> Gauges:
    return {
        (int(labels["worker_id"]), labels.get("dp_rank", "")): value
        for labels, value in metrics.get(f"{_FRONTEND}worker_last_{name}_seconds", ())
        if labels.get("worker_id", "").isdecimal() and not math.isnan(value)
    }


def _worker(metrics: Metrics) -> WorkerReading | None:
    def generate(name: str) -> float:
        return metrics.total(name, dynamo_endpoint="generate")

    ids = set()
    for labels, _ in metrics.get(_IN_FLIGHT, ()):
        if labels.get("dynamo_endpoint") == "generate":
            with suppress(ValueError):
                ids.add(int(labels.get("worker_id", ""), 16))
    # Dynamo counts a request that the engine refuses like any other, so the engine's own count is better.
    answered = next((metrics.total(name) for name in _FIRST_TOKENS if name in metrics), generate(_ARRIVED))
    counts = WorkerCounts(
        answered=answered,
        finished=generate(_FINISHED),
        abandoned=generate(_CANCELLED),
        guarded=metrics.total(_GUARDED),
        looped=metrics.total(_LOOPED),
    )
    in_flight = generate(_IN_FLIGHT)
    if not ids or math.isnan(sum((*counts, in_flight))):
        return None
    running = next((sum(ranks) for name in _RUNNING if (ranks := metrics.ranks(name))), in_flight)
    return WorkerReading(frozenset(ids), counts, in_flight, min(running, in_flight))
