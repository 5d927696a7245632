"""The part of `tandem plan` that says how many replicas `spec.workload` needs, and whether disaggregating pays."""

from collections.abc import Mapping

import click

from tandem.api.base import Json
from tandem.api.keys import PREFILL
from tandem.api.revision import Layout, Placement
from tandem.api.spec import Spec
from tandem.cli.terminal import plain, show, table
from tandem.sizing import fleet
from tandem.sizing.facts import ModelFacts
from tandem.sizing.fleet import Fleet
from tandem.sizing.search import describe

_CLEAR_GAIN = 0.9
"""A smaller difference between the modes is within the estimate's error."""


def report(spec: Spec, facts: ModelFacts | None, pools: Mapping[str, Placement]) -> Json | None:
    if not (spec.workload and (own := fleet.needed(spec, facts, pools))):
        return None
    found = {"requestsPerSecond": spec.workload.requests_per_second} | _fleet(own)
    if other := fleet.other_mode(spec, facts):
        apart, together = (own, other) if spec.disaggregated else (other, own)
        found |= {"otherMode": _fleet(other), "disaggregatingPays": _pays(apart, together)}
    return found


def _pays(apart: Fleet, together: Fleet) -> bool:
    return (len(apart.out_of_reach), apart.gpus) < (len(together.out_of_reach), _CLEAR_GAIN * together.gpus)


def _fleet(each: Fleet) -> Json:
    return {
        "mode": "disaggregated" if PREFILL in each.pools else "aggregated",
        "gpus": each.gpus,
        "pools": {
            role: {"replicas": count} | each.pools[role].layout.to_json() for role, count in each.replicas.items()
        },
        "ttftP95Seconds": round(each.ttft, 4),
        "itlP95Seconds": round(each.itl, 4),
        "meetsSlo": each.meets_slo,
    }


def print_report(found: Json) -> None:
    click.echo()
    missed = "" if found["meetsSlo"] else ", and no number of them meets slo"
    gpus = f"{found['gpus']:,} GPU{'s' * (found['gpus'] > 1)}"
    show(plain(f"workload: {found['requestsPerSecond']:g} requests a second need about {gpus}{missed}", "bold"))
    rows = [_row(each) for each in (found, found.get("otherMode")) if each]
    show(table(["", "GPUS", "P95 TTFT", "P95 ITL", "REPLICAS"], rows))
    if "otherMode" in found:
        click.echo(_verdict(found, found["otherMode"]))
    click.echo("These counts are estimates, and can be too small. `tandem tune` finds them in the simulator.")


def _row(found: Json) -> list[object]:
    pools = [
        f"{pool['replicas']:,} {role} ({describe(Layout.model_validate(pool))})"
        for role, pool in found["pools"].items()
    ]
    mode = found["mode"] + " (misses slo)" * (not found["meetsSlo"])
    latencies = duration(found["ttftP95Seconds"]), duration(found["itlP95Seconds"])
    return [mode, f"{found['gpus']:,}", *latencies, ", ".join(pools)]


def _verdict(own: Json, other: Json) -> str:
    disaggregated = own["mode"] == "disaggregated"
    if own["disaggregatingPays"]:
        return "Disaggregating pays." if disaggregated else "Disaggregating would pay: add spec.prefill."
    if not disaggregated:
        return "Disaggregating would not clearly pay."
    if (not other["meetsSlo"], other["gpus"]) < (not own["meetsSlo"], _CLEAR_GAIN * own["gpus"]):
        return "Disaggregating does not pay: remove spec.prefill."
    return "Disaggregating makes no clear difference."


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"
