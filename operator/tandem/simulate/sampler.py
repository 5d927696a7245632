"""Turns the simulator's telemetry into samples that hold no more than an operator can scrape."""

from collections import defaultdict
from statistics import fmean

from tandem.api.base import Json
from tandem.autoscaling.signals import PoolSample, Sample

DCGM_PERIOD = 30
"""dcgm-exporter's default: it publishes a figure this often, and repeats it in between."""


def _busy(rank: Json) -> bool:
    # The simulator has no GPU utilization. This agrees with the busy time in its per-request records.
    return bool(rank["running_requests"] or rank["waiting_requests"])


def _waiting(rank: Json) -> int:
    # A prompt is listed as waiting until its first pass ends. A rank that runs nothing else is at work on one.
    return max(0, int(rank["waiting_requests"]) - (not rank["running_requests"]))


def _ready_ranks(frame: Json, role: str) -> list[Json]:
    ready = frame[f"active_{role}_ids"]
    return [rank for rank in frame[f"{role}_scheduler_metrics"] if rank["worker_id"] in ready]


def _held(frame: Json, role: str) -> int:
    """On draining replicas and in the router's queue too."""
    ranks = frame[f"{role}_scheduler_metrics"]
    on_workers = sum(rank["running_requests"] + rank["waiting_requests"] for rank in ranks)
    return int(on_workers + frame[f"router_pending_{role}_requests"])


class Sampler:
    """Fed one telemetry frame a second."""

    def __init__(self, roles: list[str], *, dcgm: bool) -> None:
        self._roles = roles
        self._dcgm = dcgm
        self._frame: Json = {}
        self._traffic: list[Json] = []
        self._decoding = 0
        """Seconds that requests have spent in decode's batches since the last sample."""
        self._busy: dict[str, list[bool]] = defaultdict(list)
        self._published: dict[str, float] = {}

    def feed(self, frame: Json) -> None:
        self._frame = frame
        if frame["kind"] != "periodic":
            return
        self._traffic.append(frame["traffic"])
        self._decoding += sum(rank["running_requests"] for rank in frame["decode_scheduler_metrics"])
        for role in self._roles:
            self._busy[role].extend(map(_busy, _ready_ranks(frame, role)))
        if frame["sample_ordinal"] % DCGM_PERIOD == 0:
            self._published = {role: fmean(busy) for role, busy in self._busy.items() if busy}
            self._busy.clear()

    def sample(self) -> Sample:
        """Gauges as they are now, and rates since the last call."""
        traffic, self._traffic = self._traffic, []
        seconds = sum(part["duration_s"] for part in traffic)
        completed = sum(part["completed_requests"] for part in traffic)
        pools = {role: self._pool(role) for role in self._roles}

        def total(mean: str, count: str) -> float:
            return float(sum(part[mean] * part[count] for part in traffic))

        def latency(name: str) -> float | None:
            count = sum(part[f"{name}_count"] for part in traffic)
            return total(f"avg_{name}_ms", f"{name}_count") / count / 1000 if count else None

        # The simulator reports a reply's ITL at its end, and a router as it goes. For long replies, that matters.
        decoding, self._decoding = self._decoding, 0
        tokens = sum((part["avg_accept_length"] or 0) * part["accept_length_forward_count"] for part in traffic)
        itl = decoding / tokens if tokens and decoding > seconds * completed else latency("itl")
        return Sample(
            at=self._frame["sampled_at_ms"] / 1000,
            pools=pools,
            in_flight=sum(_held(self._frame, role) for role in self._roles),
            requests_per_second=sum(part["arriving_requests"] for part in traffic) / seconds if seconds else None,
            input_tokens_per_second=total("avg_isl", "completed_requests") / seconds if seconds else None,
            output_tokens_per_second=total("avg_osl", "completed_requests") / seconds if seconds else None,
            ttft_seconds=latency("ttft"),
            itl_seconds=itl,
            prompt_tokens=total("avg_isl", "completed_requests") / completed if completed else None,
        )

    def _pool(self, role: str) -> PoolSample:
        frame = self._frame
        ranks = _ready_ranks(frame, role)
        ready, starting = len(frame[f"active_{role}_ids"]), len(frame[f"starting_{role}_ids"])
        if not ranks:
            return PoolSample(ready, starting)
        return PoolSample(
            ready,
            starting,
            queue_depth=sum(map(_waiting, ranks)) + frame[f"router_pending_{role}_requests"],
            in_flight=sum(rank["running_requests"] + rank["waiting_requests"] for rank in ranks),
            gpu_utilization=self._published.get(role) if self._dcgm else fmean(map(_busy, ranks)),
            utilization_source="DCGM" if self._dcgm else "EngineBusyTime",
            kv_utilization=fmean(rank["active_cache_usage"] for rank in ranks),
        )
