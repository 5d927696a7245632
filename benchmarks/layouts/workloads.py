"""The jobs on which `tandem plan`'s GPU count is compared with the simulator's."""

from typing import NamedTuple

from tandem.api.base import Json
from tandem.api.spec import Spec


class Case(NamedTuple):
    model: str
    gpu: str
    engine: str
    disaggregated: bool
    prompt: int
    reply: int
    shared: int
    rate: float
    ttft: str
    itl: str

    def spec(self, pools: Json | None = None) -> Spec:
        traffic = {"inputTokens": self.prompt, "outputTokens": self.reply, "sharedPrefixPercentage": self.shared}
        return Spec.model_validate(
            {
                "model": {"name": self.model},
                "engine": {"name": self.engine},
                "gpu": {"type": self.gpu},
                "slo": {"ttft": self.ttft, "itl": self.itl},
                "workload": traffic | {"requestsPerSecond": self.rate},
                **(pools or {role: {} for role in ("prefill", "decode")[not self.disaggregated :]}),
            }
        )

    def __str__(self) -> str:
        mode = "disaggregated" if self.disaggregated else "aggregated"
        traffic = f"{self.prompt:,} ({self.shared}%) / {self.reply:,} at {self.rate:g}"
        return f"{self.model.split('/')[1]}, {self.gpu}, {self.engine} | {mode} | {traffic} | {self.ttft}, {self.itl}"


CASES = {
    "fitted": (
        Case("Qwen/Qwen3-32B", "h100", "vllm", True, 30000, 500, 80, 20, "2s", "30ms"),
        Case("Qwen/Qwen3-32B", "h100", "vllm", False, 30000, 500, 80, 20, "2s", "30ms"),
        Case("Qwen/Qwen3-32B", "h200", "vllm", True, 2000, 300, 0, 30, "1s", "30ms"),
        Case("Qwen/Qwen3-32B", "h200", "vllm", False, 2000, 300, 0, 30, "1s", "40ms"),
        Case("Qwen/Qwen3-8B", "h100", "vllm", False, 6000, 100, 0, 25, "1s", "40ms"),
        Case("Qwen/Qwen3-8B", "h100", "sglang", True, 1000, 1500, 0, 25, "500ms", "20ms"),
        Case("Qwen/Qwen3-30B-A3B", "h100", "vllm", True, 8000, 400, 50, 30, "1s", "20ms"),
        Case("Qwen/Qwen3-30B-A3B", "h200", "sglang", False, 4000, 500, 0, 20, "2s", "25ms"),
    ),
    # Never tune on these. Written down before the first run of any case.
    "held out": (
        Case("meta-llama/Meta-Llama-3.1-70B", "h200", "vllm", True, 6000, 400, 0, 10, "3s", "40ms"),
        Case("meta-llama/Meta-Llama-3.1-70B", "b200", "trtllm", False, 3000, 600, 50, 20, "1s", "25ms"),
        Case("meta-llama/Meta-Llama-3.1-8B", "l40s", "vllm", False, 1500, 250, 0, 15, "2s", "60ms"),
        Case("meta-llama/Meta-Llama-3.1-8B", "a100", "vllm", True, 16000, 200, 75, 12, "1500ms", "30ms"),
        Case("Qwen/Qwen3-32B", "b200", "sglang", True, 12000, 800, 60, 15, "1s", "20ms"),
        Case("Qwen/Qwen3-32B", "h100", "vllm", False, 1000, 2000, 0, 6, "2s", "30ms"),
        Case("Qwen/Qwen3-235B-A22B", "b200", "vllm", True, 8000, 500, 50, 20, "2s", "30ms"),
        Case("openai/gpt-oss-20b", "h100", "vllm", False, 10000, 500, 0, 20, "2s", "20ms"),
        Case("mistralai/Mixtral-8x7B-v0.1", "h200", "vllm", True, 5000, 300, 0, 25, "1s", "30ms"),
        Case("Qwen/Qwen3-8B", "h200", "vllm", False, 4000, 500, 25, 6, "1s", "15ms"),
    ),
}
