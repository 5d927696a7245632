"""The traces, and how each rival is set for each.

The traces are public data and are not part of this project: docs/design/autoscaling-benchmark.md credits them and
says where to get them.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace

from tandem.api.base import Json
from tandem.api.spec import Spec
from tandem.simulate.traces import Request

Trace = list[Request]
HPA_FOR_ALL = (80, 40)


@dataclass(frozen=True)
class Case:
    file: str
    tensor: int
    ttft: str
    itl: str
    start: tuple[int, int]
    """Prefill and decode. For an unchanged trace, the cheapest fixed size that reaches 95%."""
    hpa: tuple[tuple[int, int], ...] = ()
    """Targets to try, for prefill utilization and decode KV use. They bracket the cheapest that reaches 95%."""
    planner: tuple[int, int] | None = None
    """A tighter TTFT target, in ms, and a floor for prefill."""
    change: Callable[[Trace], Trace] | None = None

    def spec(self, hpa: tuple[int, int] | None = None) -> Spec:
        def pool(target: str, index: int) -> Json:
            scaling = {"minReplicas": 1, "maxReplicas": 16, target: hpa[index] if hpa else None}
            return {"parallelism": {"tensor": self.tensor, "pipeline": 1, "data": 1}, "autoscaling": scaling}

        return Spec.model_validate(
            {
                "model": {"name": "Qwen/Qwen3-32B"},
                "gpu": {"type": "h200"},
                "slo": {"ttft": self.ttft, "itl": self.itl},
                "prefill": pool("targetGPUUtilizationPercentage", 0),
                "decode": pool("targetKVCacheUtilizationPercentage", 1),
            }
        )


def faster(times: float) -> Callable[[Trace], Trace]:
    return lambda trace: [request._replace(millisecond=request.millisecond / times) for request in trace]


def shuffled(parts: int, seed: int) -> Callable[[Trace], Trace]:
    """Equal stretches in another order, which turns slopes into steps."""

    def change(trace: Trace) -> Trace:
        length = (trace[-1].millisecond + 1) / parts
        order = random.Random(seed).sample(range(parts), parts)
        moved = ((order[int(r.millisecond // length)] * length + r.millisecond % length, r) for r in trace)
        return sorted((request._replace(millisecond=at) for at, request in moved), key=lambda r: r.millisecond)

    return change


CASES = {
    "mooncake_conversation": Case("mooncake_conversation", 2, "10s", "30ms", (4, 2), ((85, 40), (90, 40)), (2000, 4)),
    "derived_ramp": Case("derived_ramp", 2, "10s", "30ms", (4, 1), ((80, 50), (85, 40)), (2000, 3)),
    "azure_conv": Case("azure_conv", 1, "2s", "40ms", (2, 1), ((70, 40), (75, 40), (85, 40)), (1000, 2)),
    "azure_code": Case("azure_code", 1, "3s", "40ms", (5, 1), ((20, 40), (25, 40), (30, 40)), (1000, 5)),
}


def _changed(name: str, change: Callable[[Trace], Trace], start: tuple[int, int]) -> Case:
    return replace(CASES[name], change=change, start=start, hpa=(), planner=None)


CHANGED = {
    "mooncake_conversation, 0.6x rate": _changed("mooncake_conversation", faster(0.6), (3, 1)),
    "mooncake_conversation, 1.6x rate": _changed("mooncake_conversation", faster(1.6), (6, 3)),
    "azure_conv, 2x rate": _changed("azure_conv", faster(2), (3, 2)),
    "azure_conv, shuffled": _changed("azure_conv", shuffled(6, 7), (2, 1)),
    "azure_code, 0.7x rate": _changed("azure_code", faster(0.7), (4, 1)),
    "azure_code, shuffled": _changed("azure_code", shuffled(6, 7), (5, 1)),
}
