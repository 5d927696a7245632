"""Programs from the system's Debian packages. They are unpacked into a folder: nothing is installed or started."""

import shutil
import subprocess
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from tandem.toolchain.errors import ToolchainError
from tandem.toolchain.progress import Progress, to_stderr


def _run(*argv: str | Path) -> None:
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ToolchainError(f"{argv[0]} exited with {done.returncode}: {done.stderr.strip()}")


def unpack(packages: Sequence[str], root: Path, progress: Progress = to_stderr) -> None:
    """Also unpacks those of their dependencies that the system lacks."""
    if not shutil.which("apt-get"):
        raise ToolchainError(f"Cannot fetch {', '.join(packages)}: that needs apt-get, as on Debian or Ubuntu.")
    progress(f"Downloading Debian's {', '.join(packages)} (first run only)")
    with TemporaryDirectory() as scratch:
        for folder in ("lists", "archives"):
            Path(scratch, folder, "partial").mkdir(parents=True)
        settings = (f"Dir::State::Lists={scratch}/lists", f"Dir::Cache={scratch}", "Debug::NoLocking=1")
        apt = ["apt-get", "-qq", "--option=APT::Sandbox::User=root", *(f"--option={each}" for each in settings)]
        # One unreachable third-party source fails the update. If it mattered, the download says so.
        subprocess.run([*apt, "update"], capture_output=True, check=False)
        _run(*apt, "install", "--download-only", "--reinstall", "--no-install-recommends", *packages)
        for package in Path(scratch, "archives").glob("*.deb"):
            _run("dpkg", "--extract", package, root)


def library_path(root: Path) -> str:
    return ":".join(f"{root}/{top}/{sysconfig.get_config_var('MULTIARCH')}" for top in ("lib", "usr/lib"))
