"""The start-up table of `tandem status`: each pool's four phases, and the field that would shorten the longest."""

import re
from collections.abc import Iterable, Iterator, Mapping

from tandem.api.base import Json
from tandem.api.status import PoolStatus

HEADERS = ("LAST START", "SCHEDULING", "IMAGE", "WEIGHTS", "ENGINE", "TO SHORTEN THE LONGEST")
_READ = re.compile(
    r"Model loading took \S+ GiB memory and (\d+\.\d+) seconds"  # vLLM on a GPU, whatever the loader
    r"|Loading weights took (\d+\.\d+) seconds"  # vLLM's usual loader
    r"|Load weight end\. elapsed=(\d+\.\d+) s"  # SGLang
)


def reading_seconds(log: str) -> float | None:
    """How long the engine says that it read weights. Its ranks read at the same time."""
    return max((float("".join(found)) for found in _READ.findall(log)), default=None)


def _remedy(phase: str, role: str, spec: Json) -> str:
    model, engine = spec["model"], spec.get("engine", {})
    if phase == "scheduling":
        return "spec.scheduling.priorityClassName, or keep GPU nodes free"
    if phase == "image":
        return "spec.engine.image, as a copy in a registry near the nodes"
    if phase == "weights":
        if model.get("cache"):
            return "spec.model.cache.claimName, on faster storage"
        if model.get("source") or model["name"].startswith("/"):
            return "spec.model.source, on faster storage"
        return "spec.model.cache, to download only once"
    if engine.get("name") == "mocker":
        return "no field, as the mocker compiles nothing"
    if engine.get("compileCache"):
        return f"spec.{role}.extraArgs, to capture fewer CUDA graphs, unless the compile cache was still cold"
    return "spec.engine.compileCache, to compile only once"


def rows(
    pools: Iterable[tuple[str, PoolStatus]], spec: Json, reading: Mapping[str, float | None]
) -> Iterator[tuple[str, ...]]:
    """`reading` has `reading_seconds` by pod. Kubernetes counts those as the engine's."""
    for role, pool in pools:
        if start := pool.startup:
            read = reading.get(start.pod)
            moved = min(round(read or 0), start.engine_seconds)
            phases = {
                "scheduling": start.scheduling_seconds,
                "image": start.image_seconds,
                "weights": start.weights_seconds + moved,
                "engine": start.engine_seconds - moved,
            }
            longest = max(phases, key=phases.__getitem__)
            unsplit = read is None and spec.get("engine", {}).get("name") != "mocker"
            *cells, last = (f"{taken}s" for taken in phases.values())
            last += ", with reading weights" if unsplit else ""
            yield role, *cells, last, f"{longest}: {_remedy(longest, role, spec)}"
