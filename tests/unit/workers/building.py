"""Freezes a small deployment, with changes, and picks its pods apart."""

import pytest

from tandem.api.problems import Refusal
from tandem.api.resource import InferenceDeployment
from tandem.api.site import Node, Site
from tandem.revision.freeze import Lookups, freeze

COMMIT = "c0ffee" + "0" * 34
REAL_ENGINES = ("vllm", "sglang", "trtllm")
BASE = {
    "model": {"name": "Qwen/Qwen3-32B"},
    "gpu": {"type": "h200"},
    "prefill": {"parallelism": {"tensor": 1, "data": 1, "pipeline": 1}},
    "decode": {"parallelism": {"tensor": 2, "data": 1, "pipeline": 1}},
    "kvTransfer": {"transport": "TCP"},
}


def _over(base, changes):
    both = {key: _over(base[key], new) for key, new in changes.items() if type(new) is type(base.get(key)) is dict}
    return base | changes | both


def deployment(annotations=None, **changes):
    metadata = {"name": "qwen", "namespace": "llm", "annotations": annotations or {}}
    return InferenceDeployment.model_validate({"metadata": metadata, "spec": _over(BASE, changes)})


def frozen(*, nodes=None, commit=COMMIT, config=None, site=None, previous=None, **changes):
    return freeze(deployment(**changes), Lookups(config, commit, commit, nodes), site or Site(), previous)


def refusal(**changes):
    with pytest.raises(Refusal) as raised:
        frozen(**changes)
    return str(raised.value)


def warned(revision, text):
    return any(text in warning for warning in revision.warnings)


def node(product="NVIDIA-H200", gpus=8, labels=None, **resources):
    return Node("node", {"nvidia.com/gpu.product": product, **(labels or {})}, {"nvidia.com/gpu": gpus, **resources})


def pod(revision, role="decode"):
    return revision.templates[role]["spec"]


def main(revision, role="decode"):
    return pod(revision, role)["containers"][0]


def env(revision, role="decode"):
    """Each variable's value, or where it comes from."""
    return {
        item["name"]: item["value"] if "value" in item else next(iter(item["valueFrom"].values()))
        for item in main(revision, role)["env"]
    }


def flag(revision, name, role="decode"):
    arguments = main(revision, role)["args"]
    return arguments[arguments.index(name) + 1]


def on_main(**fields):
    return {"podTemplate": {"spec": {"containers": [{"name": "main", **fields}]}}}


def with_env(name, value):
    return on_main(env=[{"name": name, "value": value}])
