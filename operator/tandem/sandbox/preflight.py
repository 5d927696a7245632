"""Finds out whether this machine can run a manifest on vLLM, before anything large is downloaded."""

import re
from pathlib import Path

from tandem.api.base import Json
from tandem.api.problems import Problem, Refusal
from tandem.api.resource import InferenceDeployment
from tandem.api.site import Node, Site
from tandem.api.spec import Spec
from tandem.revision.freeze import Lookups, freeze
from tandem.sandbox import cpu_limits, models
from tandem.sandbox.cluster import require_linux
from tandem.sandbox.errors import SandboxError
from tandem.sandbox.models import HubModel
from tandem.sandbox.staging import Staged, stage
from tandem.sizing import catalog
from tandem.sizing.facts import from_config
from tandem.toolchain.errors import ToolchainError


def _free_memory() -> int:
    return 1024 * int(re.findall(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())[0])


def stage_on_cpu(written: Json) -> tuple[Staged, list[HubModel]]:
    """The staged spec, and what the sandbox's hub must serve for it. Raises Refusal, or SandboxError."""
    require_linux()
    model, memory = Spec.model_validate(written).model, _free_memory()
    if model.in_bucket:
        message = "the demo cannot reach your bucket; name the model's hub id or a local folder, or use --engine mocker"
        raise Refusal([Problem("spec.model.name", message)])
    if known := catalog.lookup(model.name):
        stage(written, known, memory)  # A model that is far too large needs no word from the hub, nor a token.
    try:
        found = None if model.name.startswith("/") else models.look_up(model.name, model.revision)
        folder = found.configs if found else Path(model.name)
        config = models.read_json(folder / models.CONFIG)
        files = found.files if found else [file.name for file in folder.iterdir()]
        tokenizer = models.read_json(folder / models.TOKENIZER_CONFIG) if models.TOKENIZER_CONFIG in files else {}
    except (SandboxError, ToolchainError) as error:
        note = " The demo has none of your claims or images, so it looks for the model by its name."
        note = note if model.source.given else ""
        raise Refusal([Problem("spec.model.name", f"{error}{note}")]) from None
    staged = stage(written, from_config(config), memory)
    if problems := [*cpu_limits.of_files(config, files, tokenizer)]:
        raise Refusal(problems)
    # The operator would make the same checks, but only after the downloads.
    deployment = InferenceDeployment.model_validate({"metadata": {"name": "demo"}, "spec": staged.spec})
    freeze(deployment, Lookups(config, nodes=[Node.of(node.body()) for node in staged.nodes]), Site(), None)
    return staged, [found] if found else []
