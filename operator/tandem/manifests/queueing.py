"""`router.queue` and `router.cacheCredit`, as settings of Dynamo's routers and workers.

A router holds a request back while every worker has enough prompt tokens to read, and refuses it if too many are held.
It does not see the requests that wait for a place in a separate decode pool's batch, so those workers count their own.
"""

import json
from math import ceil

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.revision import Revision
from tandem.api.router import Queue, Router
from tandem.api.spec import Spec
from tandem.engines.flags import CommandLine
from tandem.manifests.common import env
from tandem.sizing import workload

LENGTH_CLASSES = (0, 512, 1024, 2048, 4096, 8192, 16384, 32768)
"""The fewest uncached tokens of a prompt in each class of ShortestFirst."""
_STEP_SHARE = 0.5
"""A worker is busy once it has this share of one step's tokens to read."""
_TOKENS_A_SLOT = 64
"""Or this many for each place in its batch: a small batch fills long before its step does."""
_FULL_CACHE = 0.98
_QUANTUM = 1024
_DYNAMO_QUEUE = 2
"""The fewest that Dynamo queues in front of an engine. The rest wait inside it, where the autoscaler sees them."""
_BATCH_FLAGS = {
    "vllm": "--max-num-seqs",
    "mocker": "--max-num-seqs",
    "sglang": "--max-running-requests",
    "trtllm": "--max-batch-size",
}
# SGLang's prefill waits until decode has room, so its decode queue backs up to where the routers see it.
_LARGEST_DEFAULT_BATCH = {"vllm": 1024, "mocker": 256, "trtllm": 2048}
_LIMIT_ANNOTATION = f"{keys.GROUP}/queue-limit"


def holds_back(router: Router) -> bool:
    return router.queue != Queue()


def policy(spec: Spec) -> Json | None:
    """One router's `--router-policy-config`. None if the routers hold no request back.

    Dynamo's own shortest-first order can starve a long prompt for ever. Classes of length take turns instead, by
    deficit round robin on tokens, and each gets 1/sqrt(2) of the share of the next shorter one.
    """
    queue = spec.router.queue
    if not holds_back(spec.router):
        return None
    shared: Json = {"policy_family": "all", "queue_policy": "fcfs", "prefill_busy_threshold_frac": _STEP_SHARE}
    if slots := _written_batch(spec, keys.PREFILL if spec.disaggregated else keys.DECODE):
        shared["prefill_busy_threshold"] = slots * _TOKENS_A_SLOT
    if queue.limit is not None:
        shared["request_queue_limit_per_worker"] = ceil(queue.limit / spec.router.replicas)
    classes = {f"from-{least}": least for least in (LENGTH_CLASSES if queue.order == "ShortestFirst" else [0])}
    return {
        "default_policy_family": "all",
        "uncached_isl_buckets": [{"min_tokens": least, "bucket": name} for name, least in classes.items()],
        "policy_classes": [
            {"name": name, "cache_bucket": name, "quantum": round(_QUANTUM / 2 ** (index / 2)), **shared}
            for index, name in enumerate(classes)
        ],
    }


def router_env(spec: Spec) -> list[Json]:
    settings: Json = {}
    if spec.router.cache_credit is not None:
        settings["DYN_ROUTER_KV_OVERLAP_SCORE_CREDIT"] = spec.router.cache_credit
    if classes := policy(spec):
        settings["TANDEM_ROUTER_POLICY"] = json.dumps(classes, separators=(",", ":"))
    if spec.router.queue.limit is not None:
        settings["DYN_HTTP_OVERLOAD_STATUS_CODE"] = 429
        if _counts_on_decode(spec):
            # At 1 only the router's own count of prompts matters. TensorRT-LLM's figure is not known to fall when idle.
            settings["DYN_ACTIVE_DECODE_BLOCKS_THRESHOLD"] = 1.0 if spec.engine.name == "trtllm" else _FULL_CACHE
    return [env(name, value) for name, value in settings.items()]


def limit_decode(line: CommandLine, pod: Json) -> None:
    """Has a decode worker refuse what would wait beyond the limit. It reads this once, so the revision keeps it."""
    worker, spec = line.worker, line.worker.spec
    if spec.router.queue.limit is None or worker.role != keys.DECODE or not _counts_on_decode(spec):
        return
    flag = _BATCH_FLAGS[spec.engine.name]
    given = line.written.get(flag) or next((each.value for each in line.settings if each.flag == flag), None)
    batch = given if isinstance(given, int) and given > 0 else _LARGEST_DEFAULT_BATCH[spec.engine.name]
    serving = line.engine.ranks(worker).serving if line.engine.ranks and worker.placement.nodes > 1 else 1
    ranks = worker.placement.layout.data // serving
    inside = ranks * batch + max(0, ranks * spec.router.queue.limit - _DYNAMO_QUEUE)
    pod["spec"]["containers"][0]["env"] += [
        env("DYN_ENGINE_REQUEST_LIMIT", inside),
        env("DYN_DYNAMO_REQUEST_QUEUE_LIMIT", _DYNAMO_QUEUE),
    ]
    pod["metadata"].setdefault("annotations", {})[_LIMIT_ANNOTATION] = str(spec.router.queue.limit)


def warnings(spec: Spec, revision: Revision) -> list[str]:
    """An edit of the limit restarts no worker, and so does not reach those that count for themselves."""
    frozen = (revision.templates[keys.DECODE].get("metadata", {}).get("annotations") or {}).get(_LIMIT_ANNOTATION)
    limit = spec.router.queue.limit
    if not _counts_on_decode(spec) or frozen == (None if limit is None else str(limit)):
        return []
    return [
        f"spec.router.queue.limit: the routers follow it, but a decode worker whose batch is full keeps "
        f"{f'the limit of {frozen}' if frozen else 'queueing without a limit'} until the next revision; to roll the "
        f"workers now, set the annotation {keys.RESTART_ANNOTATION} to a new value"
    ]


def _counts_on_decode(spec: Spec) -> bool:
    return spec.disaggregated and spec.engine.name in _LARGEST_DEFAULT_BATCH


def _written_batch(spec: Spec, role: str) -> int:
    written = workload.flag(spec, role, _BATCH_FLAGS[spec.engine.name])
    return int(written) if written.isascii() and written.isdecimal() and len(written) < 7 else 0
