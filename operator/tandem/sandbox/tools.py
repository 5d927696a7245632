"""What the sandbox runs: Kubernetes, Dynamo, vLLM and models, each fetched on first use."""

import contextlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tandem.sandbox.errors import SandboxError
from tandem.sandbox.models import HubModel, tokenizer
from tandem.toolchain.cache import cached, entry
from tandem.toolchain.environments import conda_env, python_env
from tandem.toolchain.errors import ToolchainError
from tandem.toolchain.progress import Progress, to_stderr

KUBERNETES = ("kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd 3.*")
HELM = ("kubernetes-helm",)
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


def vllm(progress: Progress = to_stderr) -> Path:
    """The interpreter that has vLLM, NIXL and Dynamo's worker for them."""
    return python_env("vllm", _HERE / "vllm-requirements.txt", progress, torch=True) / "bin/python3"


def vllm_platform() -> Path:
    """A folder for PYTHONPATH that offers vLLM the CPU platform, and nothing else of Tandem's environment."""
    sources = sorted((_HERE / "vllm_cpu").glob("*.py"))

    def build(path: Path) -> None:
        (package := path / "tandem_vllm_cpu").mkdir()
        for source in sources:
            shutil.copy(source, package)
        (about := path / f"{package.name}-1.dist-info").mkdir()
        (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package.name}\nVersion: 1\n")
        (about / "entry_points.txt").write_text(f"[vllm.platform_plugins]\ntandem_cpu = {package.name}:platform\n")

    with _as_sandbox_error():
        return cached(entry("vllm-platform", *(source.read_text() for source in sources)), build)


@dataclass(frozen=True)
class Tools:
    kubernetes: Path
    dynamo: Path
    tokenizer: Path
    vllm: Path | None = None
    models: Sequence[Path] = ()

    @classmethod
    def fetch(
        cls, progress: Progress = to_stderr, *, with_vllm: bool = False, models: Sequence[HubModel] = ()
    ) -> "Tools":
        with _as_sandbox_error(), ThreadPoolExecutor() as pool:

            def start(fetch: Callable[[Progress], Path]) -> Callable[[], Path]:
                return pool.submit(fetch, progress).result

            basics = [start(fetch) for fetch in (kubernetes, dynamo, tokenizer)]
            engine = start(vllm) if with_vllm else None
            folders = [start(model.fetch) for model in models]
            servers, router, words = (result() for result in basics)
            return cls(servers, router, words, engine() if engine else None, [result() for result in folders])
