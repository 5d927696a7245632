"""A recipe as it was published, beside the InferenceDeployment that restates it."""

from functools import cached_property
from pathlib import Path
from typing import Literal

import yaml
from pydantic import BaseModel, ConfigDict

from tandem.api.resource import InferenceDeployment

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples/recipes"


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Command(_Strict):
    """MODEL and DRAFT stand for the weights, and 127.0.0.1 for a pod's address. Caches and secrets are left out."""

    args: str = ""
    env: str = ""
    options: str = ""
    """TensorRT-LLM's file of options, as dotted keys."""


class Pool(Command):
    replicas: int = 1
    gpus: int


class Translation(_Strict):
    """Flags or a variable that the pinned engine no longer takes, and the flags that took their place."""

    was: str
    now: str = ""
    why: str


class Explanation(_Strict):
    why: str
    lines: list[str]
    """Differences as the benchmark prints them, where `*` matches any text."""


class Recipe(Command):
    """Its own `args`, `env` and `options` are those of every pool."""

    name: str
    commit: str
    """The version of the source that was read."""
    assumed: str = ""
    raw: str = ""
    """The defining feature that no typed field carries. Empty for a native recipe."""
    program: Literal["vllm serve", "sglang.launch_server", "dynamo.vllm", "dynamo.sglang", "dynamo.trtllm"]
    router: str = ""
    """Its policy, unless it has no router or one that cannot be compared."""
    pools: dict[Literal["prefill", "decode"], Pool]
    translations: list[Translation] = []
    explanations: list[Explanation] = []

    @property
    def manifest(self) -> Path:
        return EXAMPLES / f"{self.name}.yaml"

    @cached_property
    def deployment(self) -> InferenceDeployment:
        return InferenceDeployment.model_validate(yaml.safe_load(self.manifest.read_text()))

    @property
    def models(self) -> dict[str, str]:
        model = self.deployment.spec.model
        draft = model.speculative and model.speculative.draft_model
        return {"MODEL": model.name} | ({"DRAFT": draft.name} if draft else {})


def load() -> list[Recipe]:
    paths = sorted(HERE.glob("published/*.yaml"))
    return [Recipe(name=path.stem, **yaml.safe_load(path.read_text())) for path in paths]


def common() -> list[Explanation]:
    return [Explanation(**one) for one in yaml.safe_load((HERE / "common.yaml").read_text())]
