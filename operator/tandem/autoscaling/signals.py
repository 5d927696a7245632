"""What the autoscaler is told, every PERIOD seconds. None always means missing, never zero.

Router metrics start with `dynamo_frontend_` and are summed over the router pods. Rates and means cover the time since
the previous sample.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from tandem.api.keys import ENCODE
from tandem.api.roles import ROLES

PERIOD = 5.0

UtilizationSource = Literal["DCGM", "EngineBusyTime"]
Tallied = Literal["failed", "routed_cached", "reported_cached", "transfer", "handover", "router_delay", "tokenizing"]


class Tally(NamedTuple):
    """A sum and what it is a sum over, so that means of several pods and samples can be joined."""

    total: float = 0
    over: float = 0


@dataclass(frozen=True, slots=True)
class PoolSample:
    ready: int
    """Whole replicas that take requests."""
    starting: int = 0
    """Replicas that exist and are not ready yet."""
    queue_depth: float | None = None
    """Requests that wait for this pool, over all replicas; those being worked on are left out.

    The engines' `vllm:num_requests_waiting`, `sglang:num_queue_reqs` or `trtllm_num_requests_waiting`, plus the
    routers' `router_queue_pending_requests`. For a prefill pool whose engine exports none (the mocker): all the
    requests on each worker but one.
    """
    in_flight: float | None = None
    """Requests on the workers, waiting or not: `dynamo_component_inflight_requests{dynamo_endpoint="generate"}`."""
    gpu_utilization: float | None = None
    """Mean over the ready replicas' GPUs, 0 to 1.

    `DCGM_FI_PROF_GR_ENGINE_ACTIVE`, or else `DCGM_FI_DEV_GPU_UTIL` / 100; either may be 30 s old. Without DCGM: the
    share of ready replicas that hold a request at this instant, which the policy averages into busy time.
    """
    utilization_source: UtilizationSource | None = None
    """Where `gpu_utilization` came from."""
    kv_utilization: float | None = None
    """Mean share of the KV cache in use over the ready replicas, 0 to 1.

    `dynamo_component_gpu_cache_usage_percent`, or the engines' `vllm:kv_cache_usage_perc`, `sglang:token_usage` or
    `trtllm_kv_cache_utilization`.
    """
    requests_per_second: float | None = None
    """Only for an encode pool, which sees a part of the traffic: the rate of `dynamo_component_requests_total`."""
    router_queue: float | None = None
    """The part of `queue_depth` that waits in the routers."""
    replicas: Mapping[str, float | None] = field(default_factory=dict)
    """`in_flight` for each ready replica."""
    trouble: str = ""
    """Why a replica does not start, such as `Unschedulable`."""


@dataclass(frozen=True, slots=True)
class Sample:
    at: float
    """Epoch seconds."""
    pools: Mapping[str, PoolSample]
    """By role."""
    in_flight: float | None = None
    """Requests that have begun and not ended: `inflight_requests`."""
    requests_per_second: float | None = None
    """Arrivals: the rate of `requests_started_total`."""
    refused_per_second: float | None = None
    """Those of the arrivals that got 429: the rate of `requests_total{error_type="overload"}`."""
    input_tokens_per_second: float | None = None
    """The rate of `input_sequence_tokens_sum`. A prompt is counted at its first token, not on arrival."""
    output_tokens_per_second: float | None = None
    """The rate of `output_tokens_total`."""
    ttft_seconds: float | None = None
    """Mean of `time_to_first_token_seconds` (its sum over its count). None when no first token was sent."""
    itl_seconds: float | None = None
    """Mean of `inter_token_latency_seconds`. None when no later token was sent."""
    prompt_tokens: float | None = None
    """Mean of `input_sequence_tokens` (its sum over its count). None when no first token was sent."""
    tallies: Mapping[Tallied, Tally] = field(default_factory=dict)
    """Per second, over the pods that answered. They explain slowness, and the autoscaler does not use them."""

    def refused_by(self, pool: PoolSample) -> float:
        """Routers do not say whose queue was full, so refusals are put down to the deepest for a replica, or decode."""

        def fullness(role: str) -> tuple[float, bool]:
            return (self.pools[role].queue_depth or 0) / (self.pools[role].ready or 1), ROLES[role].generates

        fullest = max((role for role in self.pools if role != ENCODE), key=fullness, default=None)
        return (self.refused_per_second or 0) if fullest and pool is self.pools[fullest] else 0

    def seen_by(self, role: str) -> "Sample":
        """An encode pool's load is the images that reach it, whatever else arrives, and no router queues for it."""
        if role != ENCODE:
            return self
        rate = self.pools[role].requests_per_second
        return replace(self, requests_per_second=rate, refused_per_second=0, input_tokens_per_second=None)
