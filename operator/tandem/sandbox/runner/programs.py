"""What stands in for images: which commands can run here, and as what."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import tandem
from tandem.api.base import Json

_ENGINE_MODULE = re.compile(r"dynamo\.(vllm|sglang|trtllm)")
_ENGINE_IMAGE = re.compile(r"vllm|sglang|tensorrt|trtllm")


class CannotStart(Exception):
    """Becomes the container's waiting state."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.waiting = {"reason": reason, "message": message}


def command_of(container: Json) -> list[str]:
    return [*container.get("command", ()), *container.get("args", ())]


def expand(text: str, variables: Mapping[str, str]) -> str:
    """`$(NAME)` becomes the variable's value if there is one, and `$$` becomes `$`."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[0] == "$$" else variables.get(m[1], m[0]), text)


def check_image(container: Json, pod_spec: Json) -> None:
    image = container.get("image", "")
    if "missing" in image:
        raise CannotStart("ImagePullBackOff", f'Back-off pulling image "{image}": not found')
    if any(map(_needs_gpu_software, pod_spec["containers"])):
        raise CannotStart("SandboxUnsupported", "The sandbox runs only the mocker: set spec.engine.name to mocker.")


def _needs_gpu_software(container: Json) -> bool:
    words = command_of(container)
    if "dynamo.mocker" in words or "dynamo.frontend" in words:
        return False
    return any(map(_ENGINE_MODULE.fullmatch, words)) or bool(_ENGINE_IMAGE.search(container.get("image", "")))


def host_environment(home: Path, python: Path) -> dict[str, str]:
    """All that a process in the sandbox learns of the host: no proxy, no credential."""
    passed = ["LD_LIBRARY_PATH", *(["PYTHONPATH"] if python == Path(sys.executable) else [])]
    return {
        **{name: os.environ[name] for name in passed if name in os.environ},
        **dict.fromkeys(("HOME", "TMPDIR"), str(home)),
        "PATH": f"{python.parent}:{os.environ.get('PATH', os.defpath)}",
        "PYTHONUNBUFFERED": "1",
    }


@dataclass(frozen=True)
class Programs:
    dynamo: Path
    tokenizer: Path

    @property
    def folders(self) -> list[Path]:
        """What the programs need of the host's file system."""
        ours = map(Path, (sys.prefix, sys.base_prefix, *tandem.__path__))
        return [*ours, self.dynamo.parents[1], self.tokenizer]

    def interpreter(self, container: Json) -> Path:
        ours = any(re.fullmatch(r"tandem(\.\w+)+", word) for word in command_of(container))
        return Path(sys.executable) if ours else self.dynamo

    def argv(self, python: Path, command: Sequence[str]) -> list[str]:
        if not command or PurePosixPath(command[0]).name not in ("python", "python3"):
            raise CannotStart("SandboxUnsupported", "The sandbox has no images: it runs only `python3` commands.")
        argv = [str(python), *command[1:]]
        for index, word in enumerate(command):
            if word == "--model-path" and index + 1 < len(command):
                argv[index + 1] = str(self.tokenizer)
            elif word.startswith("--model-path="):
                argv[index] = f"--model-path={self.tokenizer}"
        return argv
