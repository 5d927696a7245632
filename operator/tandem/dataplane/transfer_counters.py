"""What a worker's counters say about KV transfer."""

import asyncio
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tandem.api.keys import SYSTEM_PORT
from tandem.dataplane.exposition import Metrics, Reader
from tandem.dataplane.http import Http, url
from tandem.dataplane.workers import Worker

_TOKENS = "vllm:prompt_tokens_by_source_total"
_FIRST_TOKENS = "vllm:time_to_first_token_seconds_count"
_STAGES = "sglang:per_stage_req_latency_seconds_count"
_CANCELLED = "dynamo_component_cancellation_total"
_EXPIRED = "vllm:nixl_num_kv_expired_reqs_total"
_TRANSFERS = ("vllm:nixl_bytes_transferred_count", "trtllm_kv_transfer_success_total")
_FAILED = (
    "vllm:nixl_num_failed_transfers_total",
    "sglang:num_transfer_failed_reqs_total",
    "sglang:num_bootstrap_failed_reqs_total",
)
# The in-flight gauge is on every worker, so one with no evidence still reads as having answered.
_READER = Reader(
    [_TOKENS, _FIRST_TOKENS, _STAGES, _CANCELLED, _EXPIRED, *_TRANSFERS, *_FAILED, "dynamo_component_inflight_requests"]
)

MIN_REQUESTS = 3
"""Fewer say nothing about recomputing: one migrated request may do it on a healthy worker."""
_OWN_TOKENS = 32
"""What a healthy decode worker may compute of each prompt: its end, or all of a very short one."""


class TransferCounters(NamedTuple):
    transfers: float = 0
    failed: float = 0
    cancelled: float = 0
    """On an engine that counts a request as a failed transfer when its client leaves."""
    requests: float = 0
    received_tokens: float = 0
    computed_tokens: float = 0
    """Hits in the worker's own prefix cache are neither received nor computed."""
    expired: float = 0
    """On prefill: requests whose KV was dropped because no decode worker read it or said that it had no need to."""
    connectors: float = 0
    """vLLM engines that run the NIXL connector, which exports its counters from the start."""

    @property
    def failures(self) -> float:
        return max(0, self.failed - self.cancelled)

    @property
    def recomputes(self) -> bool:
        excess = self.computed_tokens - _OWN_TOKENS * self.requests
        return self.requests >= MIN_REQUESTS and excess > self.received_tokens

    @property
    def receives_nothing(self) -> bool:
        return self.recomputes and not self.received_tokens

    def since(self, before: "TransferCounters") -> "TransferCounters | None":
        """None if the worker has restarted in between."""
        gain = TransferCounters(*(new - old for new, old in zip(self, before, strict=True)))
        return gain if min(gain) >= 0 else None


def combined(parts: Iterable[TransferCounters]) -> TransferCounters:
    return TransferCounters(*map(sum, zip(*parts, strict=True)))


async def gather(http: Http, workers: Sequence[Worker]) -> dict[str, TransferCounters]:
    """Counts since each worker started, by pod. Those that gave no readable answer are left out."""
    asked = [worker for worker in workers if worker.ready and worker.serves and worker.engine != "mocker"]
    replies = await asyncio.gather(*(_READER.scrape(http, url(pod.ip, SYSTEM_PORT, "/metrics")) for pod in asked))
    found = {worker.pod: _read(reply, worker.engine) for worker, reply in zip(asked, replies, strict=True) if reply}
    return {pod: counts for pod, counts in found.items() if not math.isnan(sum(counts))}


def _read(metrics: Metrics, engine: str) -> TransferCounters:
    transfers = sum(map(metrics.total, _TRANSFERS)) + metrics.total(_STAGES, stage="decode_transferred")
    return TransferCounters(
        transfers=transfers,
        failed=sum(map(metrics.total, _FAILED)),
        cancelled=metrics.total(_CANCELLED, dynamo_endpoint="generate") if engine == "sglang" else 0,
        requests=metrics.total(_FIRST_TOKENS),
        # vLLM counts blocks loaded from CPU offload as external too.
        received_tokens=metrics.total(_TOKENS, source="external_kv_transfer") if transfers else 0,
        computed_tokens=metrics.total(_TOKENS, source="local_compute"),
        expired=metrics.total(_EXPIRED),
        connectors=len(metrics.get(_EXPIRED, ())),
    )
