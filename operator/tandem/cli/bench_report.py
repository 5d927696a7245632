"""What `tandem bench` shows of its report. No I/O."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from tandem.api.base import Json
from tandem.api.units import format_latency
from tandem.cli.terminal import plain, table
from tandem.sizing.counts import MISSES

_WANTED = 100 * (1 - MISSES)


def view(report: Json) -> Group:
    got, load = report["measured"], report["load"]
    replicas = ", ".join(f"{count} {role}" for role, count in report["replicas"].items())
    cached = "" if got["cachedPercentage"] is None else f" ({got['cachedPercentage']:.0f}% cached)"
    lines: list[RenderableType] = [
        plain(f"{report['namespace']}/{report['name']} with {replicas}", "bold"),
        plain(
            f"{got['requests']:,} requests in {load['seconds']:,.0f} s, "
            f"with {got['inputTokens']:,} tokens in{cached} and {got['outputTokens']:,} out"
        ),
        "",
        table(("", "MEASURED", "SLO", "PLAN"), _rows(report)),
        "",
    ]
    lines += [plain(f"{count:,} failed: {error}", "red") for error, count in got["errors"].items()]
    lines += [plain(f"warning: {warning}", "yellow") for warning in report["warnings"]]
    return Group(*lines, plain(report["verdict"], "bold"))


def _rows(report: Json) -> Iterator[tuple[str, str, str, str]]:
    got, slo, plan = report["measured"], report["slo"], report["predicted"] or {}
    for name in ("ttft", "itl"):
        for percent in (50, 95, 99):
            key = f"{name}P{percent}Seconds"
            most = _latency(slo.get(f"{name}Seconds") if percent == 95 else None)
            expected = "overloaded" if key in plan and plan[key] is None else _latency(plan.get(key))
            yield f"{name.upper()} p{percent}", _latency(got[key]), most, expected
    asked = got["requests"] / report["load"]["seconds"]
    capacity = f"up to {plan['mostRequestsPerSecond']:,.2f}" if "mostRequestsPerSecond" in plan else "-"
    yield "Requests a second", f"{got['requestsPerSecond']:,.2f} of {asked:,.2f}", "-", capacity
    yield "Output tokens a second", f"{got['outputTokensPerSecond']:,.0f}", "-", "-"
    yield "Errors", f"{got['failed']:,}", "-", "-"
    yield (
        "Within SLO",
        _share(got["sloAttainment"]),
        f"{_WANTED:.0f}%" if slo else "-",
        _share(plan.get("sloAttainment")),
    )


def _latency(seconds: float | None) -> str:
    return "-" if seconds is None else format_latency(seconds)


def _share(percent: float | None) -> str:
    return "-" if percent is None else f"{percent:.1f}%"


def meets_slo(measured: Json) -> bool | None:
    return None if measured["sloAttainment"] is None else bool(measured["sloAttainment"] >= _WANTED)


def verdict(top: str, measured: Json, limit: tuple[str, str] | None) -> str:
    """`top` is the command that watches this deployment."""
    met = meets_slo(measured)
    if limit:  # A slow path only adds to latency, but a slow generator eases the load.
        return limit[1] + (" The slo was met all the same." if met and limit[0] == "path" else "")
    if met is None:
        return "There is no spec.slo to judge this by."
    if met:
        return "The slo was met."
    faults = {"overTtft": "had a late first token", "overItl": "had slow tokens", "failed": "failed"}
    misses = ", ".join(f"{measured[key]:,} {words}" for key, words in faults.items() if measured[key])
    said = f"The slo was missed: of {measured['requests']:,} requests, {misses}."
    return (
        f"{said} During a run, `{top}` names the bottleneck." if measured["overTtft"] or measured["overItl"] else said
    )
