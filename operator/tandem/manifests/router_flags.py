"""Checks `router.extraArgs` against what Tandem sets and what Dynamo's frontend accepts."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import pairwise

from tandem.api.problems import Problem
from tandem.api.router import Queue, Router
from tandem.api.site import DYNAMO_VERSION
from tandem.engines.base import words

_SWITCHES = words(
    """assume-kv-reuse dyn-debug-perf enable-anthropic-api enable-session-prefix-index
    enable-streaming-reasoning-dispatch enable-streaming-tool-dispatch enforce-disagg
    exclude-tools-when-tool-choice-none interactive kserve-grpc-server kv-events load-aware nats-tls-insecure
    router-assume-kv-reuse router-conditional-disagg router-kv-events router-replica-sync
    router-track-active-blocks router-track-output-blocks router-track-prefill-tokens serve-indexer
    strip-anthropic-preamble tokenizer-fallback track-active-blocks track-output-blocks trust-remote-code
    use-remote-indexer"""
)
_OTHERS = words(
    """active-decode-blocks-threshold active-prefill-tokens-threshold active-prefill-tokens-threshold-frac
    admission-control aic-attention-dp-size aic-backend aic-backend-version aic-model-path aic-moe-ep-size
    aic-moe-tp-size aic-mtp-seed aic-nextn aic-nextn-accept-rates aic-system aic-tp-size ais-attention-dp-size
    ais-backend ais-backend-version ais-model-path ais-moe-ep-size ais-moe-tp-size ais-mtp-seed ais-nextn
    ais-nextn-accept-rates ais-perf-config ais-system ais-tp-size discovery-backend dump-config-to
    dyn-chat-processor dyn-preprocess-workers event-plane frontend-route-extension grpc-metrics-port help
    http-host http-port kv-cache-block-size kv-overlap-score-weight metrics-prefix migration-limit
    migration-max-seq-len model-name model-path namespace namespace-prefix nats-tls-ca-cert-path
    nats-tls-client-cert-path nats-tls-client-key-path reasoning-field-name request-plane response-plane
    router-approximate-cache-policy router-conditional-disagg-config router-decode-active-request-weight
    router-decode-policy router-disk-cache-hit-weight router-event-threads router-host-cache-hit-weight
    router-kv-overlap-score-credit router-kv-overlap-score-credit-decay router-kv-overlap-score-weight
    router-min-initial-workers router-mode router-policy-config router-predicted-ttl-secs
    router-prefill-load-model router-prefill-load-scale router-prefill-policy router-queue-policy
    router-queue-threshold router-session-affinity-mode router-session-affinity-ttl-secs router-temperature
    router-tracking-hash router-tracking-key-file router-tracking-key-id router-ttl-secs shared-cache-multiplier
    shared-cache-type tcp-tls-ca-cert-path tcp-tls-cert-path tcp-tls-client-ca-cert-path tcp-tls-client-cert-path
    tcp-tls-client-key-path tcp-tls-key-path tls-cert-path tls-client-ca-cert-path tls-key-path tokenizer version"""
)
FRONTEND_FLAGS = frozenset(f"--{name}" for name in (*_OTHERS, *_SWITCHES, *(f"no-{name}" for name in _SWITCHES)))
"""An integration test compares these with the frontend's own parser."""
_SHORT_FLAGS = ("-h", "-i")
_FLAG = re.compile("--?[A-Za-z]")
_CHAT_PROCESSOR = "--dyn-chat-processor"
_SET_BY_TANDEM = {
    "--router-mode": "set spec.router.mode instead",
    "--migration-limit": "set spec.router.migrationLimit instead",
    **dict.fromkeys(
        ("--http-host", "--http-port", "--metrics-prefix"),
        "the Service, the probes and the autoscaler rely on it; remove it",
    ),
    **dict.fromkeys(
        ("--namespace", "--namespace-prefix", "--discovery-backend", "--request-plane", "--event-plane"),
        "the routers would not find their workers; remove it",
    ),
}
_FORBIDDEN = {flag: f"Tandem sets {flag}: {remedy}" for flag, remedy in _SET_BY_TANDEM.items()} | {
    flag: f"{flag} is not supported, as the probes and the operator reach the routers over plain HTTP; remove it, and "
    "end TLS at a Gateway (spec.router.gateway) or a load balancer"
    for flag in ("--tls-cert-path", "--tls-key-path", "--tls-client-ca-cert-path")
}


def _set_by_fields(router: Router) -> dict[str, str]:
    """Flags that would override a field, each with that field."""
    flags: dict[str, str] = {}
    if router.queue != Queue():
        flags |= dict.fromkeys(("--router-policy-config", "--router-queue-policy", "--router-queue-threshold"), "queue")
        flags |= {"--no-router-track-prefill-tokens": "queue"}
    if router.cache_credit is not None:
        weights = ("--router-kv-overlap-score-credit", "--router-kv-overlap-score-weight", "--kv-overlap-score-weight")
        flags |= dict.fromkeys((*weights, "--load-aware"), "cacheCredit")
    return flags


def _path(index: int) -> str:
    return f"spec.router.extraArgs[{index}]"


def conflicts(router: Router) -> Iterator[Problem]:
    """Flags that no image may be given."""
    for index, argument in enumerate(router.extra_args):
        flag = argument.partition("=")[0]
        # argparse takes any unambiguous beginning of a flag.
        if meant := next((own for own in _FORBIDDEN if len(flag) > 2 and own.startswith(flag)), None):
            yield Problem(_path(index), _FORBIDDEN[meant])
        elif router.anthropic_api and flag.startswith("--no-enable-a"):
            yield Problem(_path(index), "turns off what spec.router.anthropicAPI turns on; remove one of them")
        elif field := _set_by_fields(router).get(next(iter(_meanings(flag)), "")):
            yield Problem(_path(index), f"would override spec.router.{field}; remove one of them")


def unknown(router: Router) -> Iterator[Problem]:
    """Flags at which the frontend of Tandem's Dynamo version would exit."""
    arguments = [part for argument in router.extra_args for part in argument.split("=", 1)]
    for flag, value in pairwise(arguments):
        if _meanings(flag) == [_CHAT_PROCESSOR] and value != "dynamo":
            return  # The frontend hands the flags that it does not know to that engine's parser.
    items, index = router.extra_args, 0
    while index < len(items):
        flag, equals, _ = items[index].partition("=")
        following = items[index + 1 : index + 2]
        value_follows = not equals and any(not _FLAG.match(item) or " " in item for item in following)
        if not _FLAG.match(flag):
            yield Problem(_path(index), "is neither a flag nor the value of one; a flag begins with two hyphens")
        elif objection := _objection(flag) or _misuse(flag, bool(equals) or value_follows):
            yield Problem(_path(index), objection)
        index += 1 + value_follows


def _misuse(flag: str, has_value: bool) -> str | None:
    """Of a flag that the frontend knows."""
    name = next(iter(_meanings(flag)), "--help").removeprefix("--")
    if (switch := name.removeprefix("no-")) in _SWITCHES:
        return f"{flag} takes no value; write --{switch} or --no-{switch} alone" if has_value else None
    return None if has_value or name in ("help", "version") else f"{flag} needs a value, as the next item"


def _meanings(flag: str) -> list[str]:
    return [flag] if flag in FRONTEND_FLAGS else sorted(known for known in FRONTEND_FLAGS if known.startswith(flag))


def _objection(flag: str) -> str | None:
    meanings = _meanings(flag)
    if len(meanings) == 1 or flag in _SHORT_FLAGS:
        return None
    if meanings:
        return f"{flag} could mean {' or '.join(meanings[:3])}; write it out"
    name = flag.split()[0][:80]
    if " " in flag and _meanings(name):
        return f"holds more than {name}; give each flag and value its own item"
    hint = "".join(f" (did you mean {known}?)" for known in get_close_matches(name, FRONTEND_FLAGS, 1, 0.8))
    remedy = "remove it or, if your own router image has it, name that image in spec.router.image"
    return f"the router of Dynamo {DYNAMO_VERSION} has no {name}{hint}; {remedy}"
