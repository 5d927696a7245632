"""Short ways to write the specs, models and nodes that the sizing tests need."""

import json
from pathlib import Path

import pytest

from tandem.api.problems import Refusal
from tandem.api.site import Node
from tandem.api.spec import Spec
from tandem.sizing import catalog
from tandem.sizing.size import size

ROOT = Path(__file__).parents[3]
MODELS = ROOT / "tests/data/models"
SMALL = "Qwen/Qwen3-8B"  # 32 heads, 8 KV heads, 36 layers
LLAMA = "meta-llama/Llama-3.3-70B-Instruct"
DEEPSEEK = "deepseek-ai/DeepSeek-R1"
QWEN_MOE = "Qwen/Qwen3-235B-A22B-FP8"  # 4 KV heads, experts 1536 wide


def config_of(name):
    return json.loads((MODELS / f"{name.replace('/', '--')}.json").read_text())


def spec_of(name=SMALL, gpu="h100", engine="vllm", prefill=None, decode=None, model=None, **rest):
    """`prefill` and `decode` are the pools' parallelism."""
    pools = {"decode": {"parallelism": decode or {}}}
    if prefill is not None:
        pools["prefill"] = {"parallelism": prefill}
    return Spec.model_validate(
        {
            "model": {"name": name, **(model or {})},
            "engine": engine if isinstance(engine, dict) else {"name": engine},
            "gpu": gpu if isinstance(gpu, dict) else {"type": gpu},
            **pools,
            **rest.pop("pools", {}),
            **rest,
        }
    )


def planned(*args, nodes=None, previous=None, keep=(), **kwargs):
    spec = spec_of(*args, **kwargs)
    return size(spec, catalog.lookup(spec.model.name), nodes, previous=previous or {}, keep=keep)


def refused(*args, **kwargs):
    with pytest.raises(Refusal) as caught:
        planned(*args, **kwargs)
    return caught.value.problems[0]


def sizes(result, role="decode"):
    layout = result.pools[role].layout
    return layout.tensor, layout.pipeline, layout.data, layout.expert


def warned(result, text):
    return any(text in warning for warning in result.warnings)


def node(product, gpus=8, label="nvidia.com/gpu.product"):
    return Node("node", {label: product} if product else {}, {"nvidia.com/gpu": gpus})
