"""What the sandbox runs: Kubernetes, Dynamo, engines and models, each fetched on first use."""

import contextlib
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tandem.api.base import Json
from tandem.sandbox.errors import SandboxError
from tandem.sandbox.models import HubModel, tokenizer
from tandem.toolchain import debian
from tandem.toolchain.cache import cached, entry
from tandem.toolchain.environments import conda_env, python_env
from tandem.toolchain.errors import ToolchainError
from tandem.toolchain.progress import Progress, to_stderr

KUBERNETES = ("kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd 3.*")
HELM = ("kubernetes-helm",)
NGINX = ("nginx", "libnginx-mod-http-js")
"""conda-forge's nginx has no njs."""
_PLUGIN_GROUPS = {"vllm": "vllm.platform_plugins", "sglang": "sglang.srt.platforms"}
_HERE = Path(__file__).parent


@contextlib.contextmanager
def _as_sandbox_error() -> Iterator[None]:
    """Whoever starts a sandbox has one error to catch."""
    try:
        yield
    except ToolchainError as error:
        raise SandboxError(str(error)) from error


def kubernetes(progress: Progress = to_stderr) -> Path:
    """The folder with etcd, kubectl and Kubernetes' servers."""
    return conda_env("kubernetes", KUBERNETES, progress) / "bin"


def helm(progress: Progress = to_stderr) -> Path:
    return conda_env("helm", HELM, progress) / "bin/helm"


def dynamo(progress: Progress = to_stderr) -> Path:
    """The interpreter that has Dynamo's router and mocker."""
    return python_env("dynamo", _HERE / "dynamo-requirements.txt", progress) / "bin/python3"


def nginx(progress: Progress = to_stderr) -> Path:
    """A folder for PATH, whose `nginx` finds its modules as the official image's does."""

    def build(path: Path) -> None:
        debian.unpack(NGINX, root := path / "root", progress)
        # Where we are root, it is of a user namespace with no other user for nginx to change to.
        argv = shlex.join([f"{root}/usr/sbin/nginx", "-p", f"{root}/usr/lib/nginx", "-g", "user root;"])
        libraries = shlex.quote(debian.library_path(root))
        (path / "nginx").write_text(f'#!/bin/sh\nLD_LIBRARY_PATH={libraries} exec {argv} "$@"\n')
        (path / "nginx").chmod(0o755)

    return cached(entry("nginx", *NGINX), build)


def _proxy(progress: Progress) -> Json:
    """Only an InferenceEndpoint needs it, so on a system without it only that endpoint's pods fail."""
    try:
        return {"folder": nginx(progress)}
    except ToolchainError as error:
        return {"error": str(error)}


def _platform(engine: str) -> Path:
    """A folder for PYTHONPATH that offers the engine its CPU platform, and nothing else of Tandem's environment."""
    sources = sorted((_HERE / f"{engine}_cpu").glob("*.py"))

    def build(path: Path) -> None:
        (package := path / f"tandem_{engine}_cpu").mkdir()
        for source in sources:
            shutil.copy(source, package)
        (about := path / f"{package.name}-1.dist-info").mkdir()
        (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package.name}\nVersion: 1\n")
        (about / "entry_points.txt").write_text(f"[{_PLUGIN_GROUPS[engine]}]\ntandem_cpu = {package.name}:platform\n")

    return cached(entry(f"{engine}-platform", *(source.read_text() for source in sources)), build)


def cpu_engine(name: str, progress: Progress = to_stderr) -> Json:
    """What stands in for the engine's image: an interpreter that has it with NIXL and Dynamo, and its variables."""
    if name not in _PLUGIN_GROUPS:
        raise SandboxError(f"The sandbox cannot run {name}; it runs {' and '.join(_PLUGIN_GROUPS)} on the CPU.")
    folder = python_env(name, _HERE / f"{name}-requirements.txt", progress, torch=True)
    env = {"PYTHONPATH": _platform(name), "OMP_NUM_THREADS": 1}  # Workers share the cores.
    if name == "vllm":
        # Its notes on model classes would otherwise be made again at each start.
        env |= {"VLLM_CACHE_ROOT": folder / "var", "VLLM_NO_USAGE_STATS": 1}
    return {"python": folder / "bin/python3", "env": {key: str(value) for key, value in env.items()}}


@dataclass(frozen=True)
class Tools:
    kubernetes: Path
    dynamo: Path
    tokenizer: Path
    engines: Mapping[str, Json] = field(default_factory=dict)
    models: Sequence[Path] = ()
    proxy: Json = field(default_factory=dict)

    @classmethod
    def fetch(
        cls, progress: Progress = to_stderr, engines: Sequence[str] = (), models: Sequence[HubModel] = ()
    ) -> "Tools":
        with _as_sandbox_error(), ThreadPoolExecutor() as pool:
            basics = pool.map(lambda fetch: fetch(progress), (kubernetes, dynamo, tokenizer))
            proxy = pool.submit(_proxy, progress)
            images = pool.map(lambda name: cpu_engine(name, progress), engines)
            folders = [model.fetch(progress) for model in models]  # In this thread, where Ctrl-C stops it.
            servers, router, words = basics
            return cls(servers, router, words, dict(zip(engines, images, strict=True)), folders, proxy.result())
