"""The settings that the search tries, beside mode, layouts and counts."""

from collections.abc import Collection, Iterator

from tandem.api.spec import Spec
from tandem.simulate import engines
from tandem.sizing import workload
from tandem.sizing.facts import ModelFacts
from tandem.tune.candidate import Candidate, Setting
from tandem.tune.screen import Shape

LOSSY = ("fp8-kv", "fp8-weights")
"""They may change answers, so they are tried only when allowed."""
LOSSLESS = ("mode", "layout", "queue-order", "cache-credit", "batch-size", "offload")
SHAPES = ("mode", "layout")
"""They change what a replica is, and so what a schedule's count means."""
OFFLOAD_GIB_A_GPU = 128
_CREDIT = 4
_BATCHES = (2048, 16384)
_SOME_PREFIX = 0.02


def major(spec: Spec, facts: ModelFacts, levers: Collection[str]) -> Iterator[Setting]:
    """Those that change which layout is best, and so come before it."""
    formats = workload.of(engines.as_timed(spec), facts).facts.precision
    if "fp8-kv" in levers and formats.kv == "bf16":
        yield Setting("fp8-kv", "kvCache.dtype", "fp8")
    if "fp8-weights" in levers and not (formats.quantized or spec.model.quantization):
        yield Setting("fp8-weights", "model.quantization", "fp8")
    if "queue-order" in levers and spec.router.mode == "KV" and spec.router.queue.order == "Arrival":
        yield Setting("queue-order", "router.queue.order", "ShortestFirst")


def minor(spec: Spec, candidate: Candidate, shape: Shape, levers: Collection[str]) -> Iterator[Setting]:
    shares = shape.cached > _SOME_PREFIX * shape.prompt
    if "cache-credit" in levers and shares and spec.router.mode == "KV":
        yield Setting("cache-credit", "router.cacheCredit", 1 if spec.router.cache_credit == _CREDIT else _CREDIT)
    if "batch-size" in levers:
        yield from (Setting("batch-size", f"{candidate.reader}.maxBatchTokens", tokens) for tokens in _BATCHES)
    if "offload" in levers and shares and engines.offloads(spec) and not spec.kv_cache.offload:
        # One amount serves every pod, so the smallest replica sets it.
        gpus = min(spec.gpu.per_node or 8, *(layout.gpus for layout in candidate.layouts.values()))
        yield Setting("offload", "kvCache.offload.cpuMemory", f"{OFFLOAD_GIB_A_GPU * gpus}Gi")


def pools_of(setting: Setting, candidate: Candidate) -> list[str]:
    """Those that it may make smaller."""
    return list(candidate.layouts) if setting.lever in LOSSY else [candidate.reader]
