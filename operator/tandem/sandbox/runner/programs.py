"""What stands in for images: which commands can run here, and as what."""

import os
import re
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import tandem
from tandem.api.base import Json

_ENGINE_MODULE = re.compile(r"dynamo\.(vllm|sglang|trtllm)")
_SLOW_IMAGE = re.compile(r"pull-(\d+)s")
_ENGINE_IMAGE = re.compile(r"vllm|sglang|tensorrt|trtllm")
# With more threads, Dynamo's Kubernetes client can queue the registration behind a watch, which lasts 290 s.
_MOCKER_ENV = {"DYN_RUNTIME_NUM_WORKER_THREADS": "1"}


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


def _engine(container: Json) -> str | None:
    """The inference engine that the container's command or, failing that, its image stands for."""
    words = command_of(container)
    if "dynamo.mocker" in words or "dynamo.frontend" in words:
        return None
    if module := next(filter(None, map(_ENGINE_MODULE.fullmatch, words)), None):
        return module[1]
    return image[0] if (image := _ENGINE_IMAGE.search(container.get("image", ""))) else None


def _is_proxy(container: Json) -> bool:
    return any("\nexec nginx " in word for word in command_of(container))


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
class Image:
    python: Path
    env: Mapping[str, str] = field(default_factory=dict)
    """As an image's own variables: the pod's take precedence."""
    own_proc: bool = False
    shell: bool = False
    """It runs `sh` commands, with the folder of `python` on their PATH, and has no Python."""


@dataclass(frozen=True)
class Programs:
    dynamo: Path
    tokenizer: Path
    engines: Mapping[str, Image]
    cache: Path
    proxy: Json = field(default_factory=dict)
    """The `folder` that holds nginx, or the `error` that kept it away."""
    pulled: dict[tuple[str, str], float] = field(default_factory=dict)
    """When each node has each slow image."""

    @classmethod
    def of(cls, dynamo: str, tokenizer: str, cache: str, engines: Mapping[str, Json], proxy: Json) -> "Programs":
        images = {name: Image(Path(each["python"]), each["env"], own_proc=True) for name, each in engines.items()}
        return cls(Path(dynamo), Path(tokenizer), images, Path(cache), proxy)

    @property
    def folders(self) -> list[Path]:
        """What the programs need of the host's file system."""
        return [*map(Path, (sys.prefix, sys.base_prefix, *tandem.__path__)), self.cache]

    def image(self, container: Json) -> Image:
        if _is_proxy(container):
            return Image(Path(self.proxy.get("folder", ""), "nginx"), shell=True)
        if any(re.fullmatch(r"tandem(\.\w+)+", word) for word in command_of(container)):
            return Image(Path(sys.executable))
        if "dynamo.mocker" in command_of(container):
            return Image(self.dynamo, _MOCKER_ENV)
        return self.engines.get(_engine(container) or "", Image(self.dynamo))

    def pull_seconds(self, node: str, image: str) -> float:
        """How much longer the node needs for an image with `pull-<seconds>s` in its name. It pulls each once."""
        if not (slow := _SLOW_IMAGE.search(image)):
            return 0
        now = time.monotonic()
        return max(0, self.pulled.setdefault((node, image), now + int(slow[1])) - now)

    def check(self, container: Json, pod_spec: Json) -> None:
        image = container.get("image", "")
        if "missing" in image:
            raise CannotStart("ImagePullBackOff", f'Back-off pulling image "{image}": not found')
        if _is_proxy(container) and "error" in self.proxy:
            raise CannotStart("SandboxUnsupported", self.proxy["error"])
        if any(_engine(each) not in (None, *self.engines) for each in pod_spec["containers"]):
            runs = f"only {' and '.join((*self.engines, 'the mocker'))}"
            remedy = f"set spec.engine.name to {' or '.join((*self.engines, 'mocker'))}"
            raise CannotStart("SandboxUnsupported", f"This sandbox runs {runs}: {remedy}.")

    def argv(self, image: Image, command: Sequence[str]) -> list[str]:
        if image.shell and command[0] == "sh":
            return ["/bin/sh", *command[1:]]
        if not command or PurePosixPath(command[0]).name not in ("python", "python3"):
            raise CannotStart("SandboxUnsupported", "The sandbox has no images: it runs only `python3` commands.")
        argv = [str(image.python), *command[1:]]
        for index, word in enumerate(command if image.python == self.dynamo else ()):
            if word == "--model-path" and index + 1 < len(command):
                argv[index + 1] = str(self.tokenizer)
            elif word.startswith("--model-path="):
                argv[index] = f"--model-path={self.tokenizer}"
        return argv
