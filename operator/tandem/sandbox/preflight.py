"""Finds out whether this machine can run a manifest on vLLM, before anything large is downloaded."""

import re
from pathlib import Path

from tandem.api.base import Json
from tandem.api.problems import Problem, Refusal
from tandem.api.spec import Spec
from tandem.sandbox import models
from tandem.sandbox.cluster import require_linux
from tandem.sandbox.errors import SandboxError
from tandem.sandbox.models import HubModel
from tandem.sandbox.staging import Staged, stage
from tandem.sizing import catalog
from tandem.sizing.facts import from_config
from tandem.toolchain.errors import ToolchainError


def _free_memory() -> int:
    return 1024 * int(re.findall(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())[0])


def _refuse(message: str) -> Refusal:
    return Refusal([Problem("spec.model.name", message)])


def stage_on_cpu(written: Json) -> tuple[Staged, list[HubModel]]:
    """The staged spec, and what the sandbox's hub must serve for it. Raises Refusal, or SandboxError."""
    require_linux()
    model, memory = Spec.model_validate(written).model, _free_memory()
    if known := catalog.lookup(model.name):
        stage(written, known, memory)  # A model that is far too large needs no word from the hub, nor a token.
    try:
        found = None if model.name.startswith("/") else models.look_up(model.name, model.revision)
        config = found.config if found else models.read_config(Path(model.name))
    except (SandboxError, ToolchainError) as error:
        raise _refuse(str(error)) from None
    staged = stage(written, from_config(config), memory)
    if found and not any(file.endswith(".safetensors") for file in found.files):
        raise _refuse("the demo loads only safetensors, and this repository has none; use --engine mocker")
    return staged, [found] if found else []
