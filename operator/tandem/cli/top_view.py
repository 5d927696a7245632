"""What `tandem top` shows, as text and as JSON. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.text import Text

from tandem.api.base import Json
from tandem.api.roles import ROLES
from tandem.api.spec import Spec
from tandem.api.status import PoolStatus, Status
from tandem.api.units import format_latency, seconds, timestamp
from tandem.cli.status_view import state, when
from tandem.cli.terminal import plain, table
from tandem.plan.bottleneck import Verdict
from tandem.plan.figures import Figures

MISSING = "-"
_CALM = {"Healthy": "bold green", "NoTraffic": "bold", "Sleeping": "bold", "Suspended": "bold"}


@dataclass(frozen=True)
class Look:
    body: Json
    spec: Spec
    status: Status
    figures: Figures
    p90: Mapping[str, float]
    """By field of `spec.slo`."""
    verdict: Verdict
    notes: Sequence[str]
    now: float

    @property
    def pools(self) -> list[tuple[str, PoolStatus]]:
        return [(role, self.status.pools[role]) for role in ROLES if role in self.status.pools]


def view(look: Look, *, ages: bool) -> Group:
    metadata, seen = look.body["metadata"], look.figures
    title = f"{metadata['namespace']}/{metadata['name']} at {timestamp(look.now)}, means over {seen.seconds:.0f} s: "
    verdict = plain(" ".join(str(look.verdict).split()), _CALM.get(look.verdict.reason, "bold yellow"))
    # The verdict comes first, so that a short terminal does not cut it off.
    sections: list[RenderableType] = [plain(title) + state(look.body, look.status), "", verdict, ""]
    sections += [table(("KEY", "VALUE"), _traffic(look), show_header=False)]
    if look.pools:
        headers = ("POOL", "READY", "MAX", "IN FLIGHT", "WAITING", "IN ROUTERS", "KV USE", "GPU USE")
        sections += ["", table(headers, (_pool(look, role, pool) for role, pool in look.pools))]
    scalings = [
        (role, f"{scale.previous} -> {scale.to}", scale.reason, when(scale.time, look.now if ages else None))
        for role, pool in look.pools
        if (scale := pool.last_scale)
    ]
    if scalings:
        sections += ["", table(("LAST SCALED", "CHANGE", "REASON", "WHEN"), scalings)]
    if look.notes:
        sections += ["", *(plain(note, "dim") for note in look.notes)]
    return Group(*sections)


def _number(value: float | None) -> str:
    return (
        MISSING
        if value is None
        else f"{value:,.0f}"
        if value >= 100
        else f"{value:.3g}"
        if value >= 1
        else f"{value:.2g}"
    )


def _share(value: float | None) -> str:
    return MISSING if value is None else f"{value:.0%}"


def _time(value: float | None) -> str:
    return MISSING if value is None else format_latency(value)


def _latency(mean: float | None, p90: float | None, slo: str | None) -> Text:
    tail = plain("" if p90 is None else f", p90 about {_time(p90)}")
    if slo is None or mean is None:
        return plain(f"{_time(mean)} ({f'slo {slo}' if slo else 'no slo'})") + tail
    over = mean > seconds(slo)
    judged = plain(f"{_time(mean)} ({'over' if over else 'within'} slo {slo})", "red" if over else "green")
    return Text.assemble(judged, tail)


def _traffic(look: Look) -> Iterator[tuple[str, object]]:
    seen, spec = look.figures, look.spec
    errors = f"{_number(seen.failed_per_second)} failed, {_number(seen.refused_per_second)} refused (429)"
    yield "Requests/s", f"{_number(seen.requests_per_second)} arrived, {errors}"
    yield "In flight", _number(seen.in_flight)
    yield "Tokens", f"{_number(seen.prompt_tokens)} a prompt, {_number(seen.output_tokens_per_second)} written a second"
    yield "TTFT", _latency(seen.ttft_seconds, look.p90.get("ttft"), spec.slo.ttft)
    yield "ITL", _latency(seen.itl_seconds, look.p90.get("itl"), spec.slo.itl)
    shared = spec.workload.shared_prefix_percentage if spec.workload else 0
    yield "Cache hits", _share(seen.cache_hits) + (f" (workload {shared}%)" if shared else "")
    if spec.disaggregated:
        yield "KV transfer", _time(seen.transfer_seconds)
    yield "Routers", f"{_time(seen.tokenizing_seconds)} to prepare a prompt, {_time(seen.router_delay_seconds)} behind"


def _most(look: Look, role: str) -> int | None:
    return look.spec.pools[role].bounds[1] if role in look.spec.pools else None


def _pool(look: Look, role: str, pool: PoolStatus) -> tuple[object, ...]:
    seen = look.figures.pool(role)
    source = {"DCGM": " (DCGM)", "EngineBusyTime": " (busy time)", None: ""}[seen.utilization_source]
    return (
        role,
        plain(f"{seen.ready}/{pool.desired_replicas}", "yellow" if seen.ready < pool.desired_replicas else ""),
        _most(look, role) or MISSING,
        _number(seen.in_flight),
        _number(seen.waiting),
        _number(seen.waiting_in_routers),
        _share(seen.kv_utilization),
        _share(seen.gpu_utilization) + source,
    )


def report(look: Look) -> Json:
    seen, verdict, slo = look.figures, look.verdict, look.spec.slo
    return {
        "namespace": look.body["metadata"]["namespace"],
        "name": look.body["metadata"]["name"],
        "time": timestamp(look.now),
        "windowSeconds": seen.seconds,
        "bottleneck": {
            "reason": verdict.reason,
            "role": verdict.role or None,
            "field": verdict.remedy.field or None,
            "advice": verdict.remedy.advice,
            "message": str(verdict),
        },
        "requestsPerSecond": seen.requests_per_second,
        "failedPerSecond": seen.failed_per_second,
        "refusedPerSecond": seen.refused_per_second,
        "inFlight": seen.in_flight,
        "promptTokens": seen.prompt_tokens,
        "outputTokensPerSecond": seen.output_tokens_per_second,
        "ttftSeconds": seen.ttft_seconds,
        "itlSeconds": seen.itl_seconds,
        "ttftP90Seconds": look.p90.get("ttft"),
        "itlP90Seconds": look.p90.get("itl"),
        "slo": {f"{latency}Seconds": seconds(limit) if limit else None for latency, limit in slo},
        "cacheHitRatio": seen.cache_hits,
        "kvTransferSeconds": seen.transfer_seconds,
        "routerPrepareSeconds": seen.tokenizing_seconds,
        "routerDelaySeconds": seen.router_delay_seconds,
        "pools": {role: _pool_report(look, role, pool) for role, pool in look.pools},
        "notes": list(look.notes),
    }


def _pool_report(look: Look, role: str, pool: PoolStatus) -> Json:
    seen = look.figures.pool(role)
    return {
        "readyReplicas": seen.ready,
        "desiredReplicas": pool.desired_replicas,
        "maxReplicas": _most(look, role),
        "inFlight": seen.in_flight,
        "waiting": seen.waiting,
        "waitingInRouters": seen.waiting_in_routers,
        "kvCacheRatio": seen.kv_utilization,
        "gpuUtilizationRatio": seen.gpu_utilization,
        "utilizationSource": seen.utilization_source,
        "lastScale": pool.last_scale.to_json() if pool.last_scale else None,
    }
