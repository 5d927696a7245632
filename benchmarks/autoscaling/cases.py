"""What a case is, and the cases that replay public traces.

The traces are not part of this project: docs/design/autoscaling-benchmark.md credits them and says where to get them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from tandem.api.base import Json
from tandem.api.spec import Spec
from tandem.simulate import traces
from tandem.simulate.traces import Request
from tandem.tune.candidate import put

Setting = tuple[int, ...]
"""One number for each pool, prefill first: its replicas, or the HPA's target for it."""
MAX_REPLICAS = 32
_TARGETS = {"prefill": "targetGPUUtilizationPercentage", "decode": "targetKVCacheUtilizationPercentage"}


@dataclass(frozen=True)
class Case:
    name: str
    model: str
    gpu: str
    parallelism: dict[str, Json]
    """By role. An aggregated case has only decode."""
    ttft: float
    itl: float
    """The SLO, in seconds."""
    requests: Callable[[Path], list[Request]]
    """Takes the folder with the traces."""
    guess: Setting
    """Where the search for a fixed size begins."""
    startup: int = 120
    opening: float = 1
    """The first minute's load over the peak. Autoscalers start at this share of the fixed size."""
    restart_at: float | None = None
    levers: Json = field(default_factory=dict)
    """Further fields of the spec, by dotted path."""

    def gpus(self, replicas: Setting) -> int:
        layouts = zip(replicas, self.parallelism.values(), strict=True)
        return sum(count * sizes["tensor"] * sizes.get("data", 1) for count, sizes in layouts)

    def written(self) -> Json:
        """What a user would write, who leaves the layout to `tandem plan`."""
        slo = {"ttft": f"{round(self.ttft * 1000)}ms", "itl": f"{round(self.itl * 1000)}ms"}
        pools = {role: {"autoscaling": {"minReplicas": 1, "maxReplicas": MAX_REPLICAS}} for role in self.parallelism}
        return {"model": {"name": self.model}, "gpu": {"type": self.gpu}, "slo": slo} | pools

    def spec(self, targets: Setting = ()) -> Spec:
        """All policies get this engine and router. Only the HPA gets `targets`."""
        written = self.written()
        for role, sizes in self.parallelism.items():
            written[role]["parallelism"] = {"pipeline": 1, "data": 1} | sizes
        for role, target in zip(self.parallelism, targets, strict=False):
            written[role]["autoscaling"][_TARGETS[role]] = target
        for path, value in self.levers.items():
            put(written, path, value)
        return Spec.model_validate(written)


def _trace(name: str, tensor: int, ttft: float, itl: float, guess: Setting) -> Case:
    def requests(folder: Path) -> list[Request]:
        return traces.read(folder / f"{name}.jsonl.gz")

    layouts = {role: {"tensor": tensor} for role in _TARGETS}
    return Case(name, "Qwen/Qwen3-32B", "h200", layouts, ttft, itl, requests, guess)


def _backwards_at_twice_the_rate(folder: Path) -> list[Request]:
    requests = _CONVERSATION.requests(folder)
    return [each._replace(millisecond=(requests[-1].millisecond - each.millisecond) / 2) for each in requests[::-1]]


_CONVERSATION = _trace("azure_conv", 1, 2, 0.040, (2, 1))
_CODE = _trace("azure_code", 1, 3, 0.040, (5, 1))
TRACES = [
    _trace("mooncake_conversation", 2, 10, 0.030, (4, 2)),
    _trace("derived_ramp", 2, 10, 0.030, (4, 1)),
    _CONVERSATION,
    _CODE,
]
QUICK_START = replace(_CODE, name="azure_code_5s", startup=5)
REVERSED = replace(_CONVERSATION, name="azure_conv_reversed", requests=_backwards_at_twice_the_rate, guess=(3, 2))
