"""Finds the `tokenizer.json` with which AIPerf makes prompts of the right length. No code of a model's is run."""

import contextlib
import json
import re
from pathlib import Path

from tandem.bench.errors import BenchError
from tandem.sandbox import models
from tandem.sandbox.errors import SandboxError

FILE = "tokenizer.json"
_HUB_ID = r"\w[-\w.]*(/\w[-\w.]*)?"
_REMEDY = f"give --tokenizer a {FILE}, its folder, or the hub id of a model with a like tokenizer"


def given(value: str) -> Path:
    path = Path(value, FILE) if Path(value).is_dir() else Path(value)
    if path.is_file():
        return _checked(path)
    if path.name == FILE or not re.fullmatch(_HUB_ID, value):
        raise BenchError(f"{path}: no such file; {_REMEDY}")
    return of_model(value, "main")


def _checked(path: Path) -> Path:
    """Its neighbours in a model's folder have like names, and AIPerf's own error would name none of them."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        if json.loads(path.read_bytes())["model"]["vocab"]:
            return path
    raise BenchError(f"{path}: holds no vocabulary; {_REMEDY}")


def of_model(name: str, revision: str) -> Path:
    if not re.fullmatch(_HUB_ID, name):
        raise BenchError(f"the model {name} is not on the hub, and prompts are made with its tokenizer; {_REMEDY}")
    try:
        return models.one_file(name, revision, FILE)
    except SandboxError as error:
        raise BenchError(f"{error} Or {_REMEDY}") from None
