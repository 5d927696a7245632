"""Counters that explain slowness. The collector picks them from the replies that it reads for the autoscaler."""

from collections.abc import Mapping

from tandem.autoscaling.signals import Tallied, Tally
from tandem.dataplane.exposition import Metrics

Tallies = Mapping[Tallied, Tally]

_ENDED = "dynamo_frontend_requests_total"
_NO_FAULT = ("validation", "not_found", "cancelled", "overload")
_ROUTED_TOKENS = "dynamo_component_router_input_sequence_tokens_sum"
_ROUTED_CACHED_TOKENS = "dynamo_component_router_kv_selected_cached_prefix_tokens_total"
_CACHED = "dynamo_frontend_cached_tokens"
_HANDOVER = "dynamo_component_router_kv_transfer_estimated_latency_seconds"
_LOOP_DELAY = "dynamo_frontend_event_loop_delay_seconds"
_STAGES = "dynamo_frontend_stage_duration_seconds"
_TRANSFER_UNITS = {
    "vllm:nixl_xfer_time_seconds": 1,
    "sglang:kv_transfer_latency_ms": 0.001,
    "trtllm_kv_transfer_latency_seconds": 1,
}


def _parts(*histograms: str) -> list[str]:
    return [f"{name}_{part}" for name in histograms for part in ("sum", "count")]


ROUTER_SERIES = [_ENDED, _ROUTED_TOKENS, _ROUTED_CACHED_TOKENS, *_parts(_CACHED, _HANDOVER, _LOOP_DELAY, _STAGES)]
WORKER_SERIES = _parts(*_TRANSFER_UNITS)


def _histogram(metrics: Metrics, name: str, unit: float = 1, **labels: str) -> Tally:
    return Tally(unit * metrics.total(f"{name}_sum", **labels), metrics.total(f"{name}_count", **labels))


def of_router(metrics: Metrics) -> Tallies:
    def first_routing(name: str) -> float:
        return sum(value for labels, value in metrics.get(name, ()) if labels.get("phase") != "decode")

    ended = [series for series in metrics.get(_ENDED, ()) if series.labels.get("model") != "unknown_model"]
    errors = (series for series in ended if series.labels.get("status") == "error")
    failed = sum(value for labels, value in errors if labels.get("error_type") not in _NO_FAULT)
    return {
        "failed": Tally(failed, sum(series.value for series in ended)),
        "routed_cached": Tally(first_routing(_ROUTED_CACHED_TOKENS), first_routing(_ROUTED_TOKENS)),
        "reported_cached": _histogram(metrics, _CACHED),
        "handover": _histogram(metrics, _HANDOVER),
        "router_delay": _histogram(metrics, _LOOP_DELAY),
        "tokenizing": _histogram(metrics, _STAGES, stage="preprocess"),
    }


def of_worker(metrics: Metrics) -> Tallies:
    name = next((name for name in _TRANSFER_UNITS if f"{name}_count" in metrics), None)
    return {"transfer": _histogram(metrics, name, _TRANSFER_UNITS[name])} if name else {}


class Gains:
    """A pod counts from its second reading. One that is silent or has restarted is left out: the rest give a mean."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[float, Tallies]] = {}

    def update(self, pods: Mapping[str, Tallies | None], now: float) -> Tallies:
        """Per second, over the pods."""
        gains: dict[Tallied, Tally] = {}
        for pod, tallies in pods.items():
            then, before = self._last.get(pod, (now, {}))
            for name, tally in tallies.items() if tallies and now > then else ():
                old, so_far = before.get(name, Tally()), gains.get(name, Tally())
                total, count = ((new - was) / (now - then) for new, was in zip(tally, old, strict=True))
                if total >= 0 and count >= 0:  # Neither is true of NaN.
                    gains[name] = Tally(so_far.total + total, so_far.over + count)
        self._last = {pod: last for pod, last in self._last.items() if pod in pods}
        self._last |= {pod: (now, tallies) for pod, tallies in pods.items() if tallies is not None}
        return gains
