"""Fetches what the sandbox runs into the cache: programs from conda-forge, and Python environments."""

import asyncio
import contextlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from tandem.sandbox.cache import cache_dir, cached, entry
from tandem.sandbox.errors import SandboxError
from tandem.sandbox.models import HubModel, tokenizer
from tandem.sandbox.progress import Progress, bar, to_stderr

KUBERNETES = ("kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd 3.*")
HELM = ("kubernetes-helm",)
TORCH = "torch==2.13.0"
_HERE = Path(__file__).parent
_UV_DOWNLOAD = re.compile(r"Download(?:ing (\S+) \(([\d.]+)MiB\)|ed (\S+))")


def conda_env(name: str, specs: Sequence[str], progress: Progress = to_stderr) -> Path:
    """A prefix that holds the conda-forge packages `specs`; their programs are in its `bin`."""

    async def install(prefix: Path) -> None:
        import rattler  # Installed on Linux only.

        downloads = cache_dir() / "conda"
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=downloads / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        size, done = sum(record.size or 0 for record in records), dict[int, int]()
        progress(f"Downloading {name}: {len(records)} packages, {size / 1e6:.0f} MB")

        class Reporter(rattler.InstallerReporter):
            def on_populate_cache_start(self, operation: int, package_name: str) -> int:
                return operation

            def on_download_start(self, cache_entry: int) -> int:
                return cache_entry

            def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
                done[download_idx] = progress
                show(sum(done.values()), size)

        reporter = Reporter()  # type: ignore[abstract]  # The rest do nothing, as they should.
        with bar(name) as show:
            await rattler.install(records, prefix, downloads / "packages", show_progress=False, reporter=reporter)

    def build(prefix: Path) -> None:
        progress(f"Looking up {', '.join(specs)} on conda-forge (first run only)")
        try:
            # In a thread of its own, since the caller's may already run an event loop.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(asyncio.run, install(prefix)).result()
        except Exception as error:  # rattler's errors share no base class.
            raise SandboxError(
                f"Cannot fetch {name} from conda-forge: {error}. Check the network and retry."
            ) from error

    return cached(entry(name, *specs), build)


def _uv(name: str, *args: str | Path) -> None:
    sizes, done, said = dict[str, float](), 0.0, list[str]()
    with bar(name) as show, subprocess.Popen([find_uv_bin(), *args], stderr=subprocess.PIPE, text=True) as uv:
        for line in uv.stderr or ():
            if not (download := _UV_DOWNLOAD.search(line)):
                said.append(line)
                continue
            if download[1]:
                sizes[download[1]] = float(download[2]) * 2**20
            done += sizes.get(download[3], 0)
            show(done, sum(sizes.values()))
    if uv.returncode:
        raise SandboxError(f"Cannot install {name}. Check the network and retry. uv said:\n{''.join(said).strip()}")


def _install(name: str, environment: Path, *what: str | Path) -> None:
    _uv(name, "pip", "install", "--python", environment / "bin/python", "--no-deps", *what)


def _install_torch(environment: Path) -> None:
    """PyPI's torch is a CUDA build. The CPU build comes from PyTorch's own index, unless pip is given a copy."""
    if places := os.environ.get("PIP_FIND_LINKS", "").split():
        with contextlib.suppress(SandboxError):
            local = [f"--find-links={place}" for place in places]
            return _install("torch", environment, "--no-index", *local, f"{TORCH}+cpu")
    return _install("torch's CPU build", environment, "--torch-backend=cpu", TORCH)


def python_env(
    name: str, requirements: Path, progress: Progress = to_stderr, *, flags: Sequence[str] = (), torch: bool = False
) -> Path:
    """A virtual environment with exactly the packages pinned in `requirements`. `flags` go to `uv pip install`."""
    interpreter = os.path.realpath(sys.executable)

    def build(path: Path) -> None:
        progress(f"Installing {name} into an environment of its own (first run only)")
        _uv(name, "venv", "--no-project", "--python", interpreter, path)
        if torch:
            _install_torch(path)
        _install(name, path, "--requirement", requirements, *flags)

    return cached(entry(name, requirements.read_text(), interpreter, *flags, *[TORCH] * torch), build)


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
        with ThreadPoolExecutor() as pool:

            def start(fetch: Callable[[Progress], Path]) -> Callable[[], Path]:
                return pool.submit(fetch, progress).result

            basics = [start(fetch) for fetch in (kubernetes, dynamo, tokenizer)]
            engine = start(vllm) if with_vllm else None
            folders = [start(model.fetch) for model in models]
            servers, router, words = (result() for result in basics)
            return cls(servers, router, words, engine() if engine else None, [result() for result in folders])
