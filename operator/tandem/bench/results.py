"""A run's figures, and whether they are the deployment's or those of what measured it. No I/O."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from tandem.api.base import Json
from tandem.api.spec import Slo
from tandem.api.units import format_latency, seconds
from tandem.bench.load import Load
from tandem.bench.records import Reply

RELAY = "the relay to the API server"
_PATH_ERROR = re.compile(rf"HTTP (40[13]|429): the API server|HTTP 502: {RELAY}|ClientConnector")
_LATE_SECONDS = 0.1
_ADDED_SHARE = 0.2
_ADDED_TTFT, _ADDED_ITL = 0.05, 0.002
"""Less than this is never worth a remark."""
_TOLERANCE = 0.1
_FEW = 20
_DIRECT = "run it nearer the cluster, or give --url"


class Routers(NamedTuple):
    """The routers' own histograms."""

    ttft_sum: float
    ttft_count: float
    itl_sum: float
    itl_count: float


def percentile(values: Sequence[float], percent: int) -> float:
    """By nearest rank, so it is always a value that was seen."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def limits(slo: Slo) -> Json:
    return {f"{name}Seconds": seconds(given) for name, given in (("ttft", slo.ttft), ("itl", slo.itl)) if given}


def figures(replies: Sequence[Reply], load: Load, slo: Slo) -> Json:
    """Latencies are those of the whole replies, of which there must be one. A failed request misses the slo."""
    whole, most = [reply for reply in replies if not reply.error], limits(slo)
    ttft, itl = (most.get(name, math.inf) for name in ("ttftSeconds", "itlSeconds"))
    within = sum(reply.ttft <= ttft and (reply.itl or 0) <= itl for reply in whole)
    over = {
        "overTtft": sum(reply.ttft > ttft for reply in whole),
        "overItl": sum((reply.itl or 0) > itl for reply in whole),
    }
    # From the first end to the last, or the wait for the last long reply would count against a short run.
    span = max(load.seconds, max(reply.ended for reply in whole) - min(reply.ended for reply in whole))
    found: Json = {"requests": len(replies), "failed": len(replies) - len(whole), "errors": errors(replies), **over}
    latencies = {"ttft": [reply.ttft for reply in whole], "itl": [r.itl for r in whole if r.itl is not None]}
    for name, values in latencies.items():
        found |= {f"{name}P{p}Seconds": round(percentile(values, p), 4) if values else None for p in (50, 95, 99)}
    prompts, cached = sum(reply.prompt_tokens for reply in whole), [reply.cached_tokens for reply in whole]
    reported = prompts and any(count is not None for count in cached)
    return found | {
        "requestsPerSecond": round(len(whole) / span, 3),
        "outputTokensPerSecond": round(sum(reply.tokens for reply in whole) / span, 1),
        "inputTokens": round(prompts / len(whole)),
        "outputTokens": round(fmean(reply.tokens for reply in whole)),
        "cachedPercentage": round(100 * sum(filter(None, cached)) / prompts, 1) if reported else None,
        "sloAttainment": round(100 * within / len(replies), 1) if most else None,
    }


def errors(replies: Sequence[Reply]) -> dict[str, int]:
    """The five most common. Those that differ only in their numbers count as one."""
    alike: dict[str, str] = {}
    texts = (reply.error for reply in replies if reply.error)
    return dict(
        Counter(alike.setdefault(re.sub(r"(?<!HTTP )\b[\da-f-]*\d\w*", "", t), t) for t in texts).most_common(5)
    )


def limit(replies: Sequence[Reply], routers: Routers | None) -> tuple[str, str] | None:
    """`generator` or `path`, and why, if that and not the deployment set the figures."""
    start = min(reply.sent - reply.due for reply in replies)
    if (late := percentile([reply.sent - reply.due - start for reply in replies], 95)) > _LATE_SECONDS:
        return "generator", (
            f"The load generator was the limit: it sent 5% of the requests {format_latency(late)} late or more. "
            "Use a machine with more free cores, or a lower rate."
        )
    if lost := sum(bool(_PATH_ERROR.match(reply.error or "")) for reply in replies):
        return "path", f"The path to the cluster was the limit: {lost:,} requests failed on the way; {_DIRECT}."
    measured = means(replies, routers)
    for name, least in (("ttft", _ADDED_TTFT), ("itl", _ADDED_ITL)):
        here, there = measured[f"{name}MeanSeconds"], measured[f"routers{name.title()}MeanSeconds"]
        if here and there and here - there > max(least, _ADDED_SHARE * here):
            return "path", (
                f"The path to the cluster, or this machine, was a limit: the mean {name.upper()} was "
                f"{format_latency(here)} here, and {format_latency(there)} at the routers; {_DIRECT}."
            )
    return None


def means(replies: Sequence[Reply], routers: Routers | None) -> Json:
    """Here, and at the routers if they saw the same requests. ITL is a mean over tokens, as they count it."""

    def mean(total: float, count: float) -> float | None:
        return round(total / count, 5) if count > 0 else None

    whole = [reply for reply in replies if not reply.error]
    steps = [(reply.itl * (reply.tokens - 1), reply.tokens - 1) for reply in whole if reply.itl is not None]
    same = routers if routers and _saw_the_same(routers, replies) else Routers(0, 0, 0, 0)
    return {
        "ttftMeanSeconds": mean(sum(reply.ttft for reply in whole), len(whole)),
        "itlMeanSeconds": mean(sum(time for time, _ in steps), sum(count for _, count in steps)),
        "routersTtftMeanSeconds": mean(same.ttft_sum, same.ttft_count),
        "routersItlMeanSeconds": mean(same.itl_sum, same.itl_count),
    }


def _saw_the_same(routers: Routers, replies: Sequence[Reply]) -> bool:
    whole = sum(not reply.error for reply in replies)
    return (1 - _TOLERANCE) * whole <= routers.ttft_count <= (1 + _TOLERANCE) * len(replies)


def doubts(replies: Sequence[Reply], load: Load, routers: Routers | None) -> Iterator[str]:
    """How the run differed from what was asked for."""
    whole = [reply for reply in replies if not reply.error]
    if routers and not _saw_the_same(routers, replies):
        yield (
            f"the routers answered {routers.ttft_count:,.0f} requests and this run got {len(whole):,} replies, so "
            "there was other traffic or another deployment answered; what the path added is not known"
        )
    if len(whole) < _FEW:
        yield f"{len(whole)} replies are too few for a 95th percentile; give a longer --duration"
    if len(whole) < len(replies):  # Those that failed may have been the long ones.
        return
    got, asked = fmean(reply.prompt_tokens for reply in whole), fmean(each.input_length for each in load.requests)
    if abs(got - asked) > _TOLERANCE * asked:
        yield f"prompts came to {got:,.0f} tokens, not {asked:,.0f}; give --tokenizer the deployment's own"
    got, asked = fmean(reply.tokens for reply in whole), fmean(each.output_length for each in load.requests)
    if abs(got - asked) > _TOLERANCE * asked:
        yield f"replies came to {got:,.0f} tokens, not {asked:,.0f}: the context ran out, or ignore_eos had no effect"
