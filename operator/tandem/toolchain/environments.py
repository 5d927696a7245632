"""Builds environments in the cache: programs from conda-forge, and pinned Python packages."""

import asyncio
import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tandem.toolchain.cache import cache_dir, cached, entry
from tandem.toolchain.errors import ToolchainError
from tandem.toolchain.packages import require
from tandem.toolchain.progress import Progress, bar, to_stderr

TORCH = "torch==2.13.0"
_UV_DOWNLOAD = re.compile(r"Download(?:ing (\S+) \(([\d.]+)MiB\)|ed (\S+))")


def conda_env(name: str, specs: Sequence[str], progress: Progress = to_stderr) -> Path:
    """A prefix that holds the conda-forge packages `specs`; their programs are in its `bin`."""
    require("rattler")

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
            raise ToolchainError(
                f"Cannot fetch {name} from conda-forge: {error}. Check the network and retry."
            ) from error

    return cached(entry(name, *specs), build)


def _uv(name: str, *args: str | Path) -> None:
    from uv import find_uv_bin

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
        raise ToolchainError(f"Cannot install {name}. Check the network and retry. uv said:\n{''.join(said).strip()}")


def _install(name: str, environment: Path, *what: str | Path) -> None:
    _uv(name, "pip", "install", "--python", environment / "bin/python", "--no-deps", *what)


def _install_torch(environment: Path) -> None:
    """PyPI's torch is a CUDA build. The CPU build comes from PyTorch's own index, unless pip is given a copy."""
    if places := os.environ.get("PIP_FIND_LINKS", "").split():
        with contextlib.suppress(ToolchainError):
            local = [f"--find-links={place}" for place in places]
            return _install("torch", environment, "--no-index", *local, f"{TORCH}+cpu")
    return _install("torch's CPU build", environment, "--torch-backend=cpu", TORCH)


def python_env(
    name: str, requirements: Path, progress: Progress = to_stderr, *, flags: Sequence[str] = (), torch: bool = False
) -> Path:
    """A virtual environment with exactly the packages pinned in `requirements`. `flags` go to `uv pip install`."""
    require("uv")
    interpreter = os.path.realpath(sys.executable)

    def build(path: Path) -> None:
        progress(f"Installing {name} into an environment of its own (first run only)")
        _uv(name, "venv", "--no-project", "--python", interpreter, path)
        if torch:
            _install_torch(path)
        _install(name, path, "--requirement", requirements, *flags)

    return cached(entry(name, requirements.read_text(), interpreter, *flags, *[TORCH] * torch), build)
