"""Describes a running deployment's traffic from its routers' counters, read through the API server."""

from collections.abc import Mapping
from time import monotonic, sleep
from typing import NamedTuple

import click

from tandem.api.base import Json
from tandem.cli import router_metrics
from tandem.cli.errors import InputError
from tandem.cli.target import Target
from tandem.dataplane.exposition import Reader

LEAST_REQUESTS = 10
_MOST_SHARED = 99


class Totals(NamedTuple):
    requests: float
    prompt_tokens: float
    replies: float
    reply_tokens: float
    routed_tokens: float
    cached_tokens: float


_SERIES = (
    "dynamo_frontend_input_sequence_tokens_count",
    "dynamo_frontend_input_sequence_tokens_sum",
    "dynamo_frontend_output_sequence_tokens_count",
    "dynamo_frontend_output_sequence_tokens_sum",
    "dynamo_component_router_input_sequence_tokens_sum",
    "dynamo_component_router_kv_selected_cached_prefix_tokens_total",
)
_READER = Reader(_SERIES)


def observe(target: Target, seconds: float) -> Json:
    """A `spec.workload`."""
    first, started = read(target), monotonic()
    click.echo(f"Watching the routers of {target} for {seconds:g} s", err=True)
    sleep(seconds)
    last = read(target)
    return workload(first, last, monotonic() - started)


def totals(text: bytes) -> Totals:
    """A prompt is routed twice where it is disaggregated, and only the first time finds a cache."""
    metrics = _READER.read(text)
    return Totals(
        *(sum(value for labels, value in metrics.get(name, ()) if labels.get("phase") != "decode") for name in _SERIES)
    )


def workload(first: Mapping[str, Totals], last: Mapping[str, Totals], seconds: float) -> Json:
    """Both readings are by pod."""
    if (gained := router_metrics.gained(first, last)) is None:
        raise InputError("a router started or stopped meanwhile, so some requests were not counted; try again")
    total = Totals(*gained)
    if (seen := int(min(total.requests, total.replies))) < LEAST_REQUESTS:
        raise InputError(
            f"only {seen} requests ended in {seconds:.0f} s, and at least {LEAST_REQUESTS} are needed; "
            "run this while it is busy, give --observe more time, or give --trace"
        )
    shared = 100 * total.cached_tokens / total.routed_tokens if total.routed_tokens else 0
    return {
        "inputTokens": max(1, round(total.prompt_tokens / total.requests)),
        "outputTokens": max(1, round(total.reply_tokens / total.replies)),
        "sharedPrefixPercentage": min(_MOST_SHARED, round(shared)),
        "requestsPerSecond": max(0.001, round(total.requests / seconds, 3)),
    }


def read(target: Target) -> dict[str, Totals]:
    if not (texts := router_metrics.replies(target)):
        raise InputError(f"{target} has no ready router to read traffic from; see `tandem status`, or give --trace")
    if not (found := {name: totals(text) for name, text in texts.items() if text is not None}):
        raise InputError(f"no router of {target} serves /metrics; see `tandem status`, or give --trace")
    return found
