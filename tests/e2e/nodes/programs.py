"""The programs of a node. They are unpacked into the cache: nothing is installed, and no service starts."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tandem.sandbox import tools
from tandem.sandbox.errors import SandboxError
from tandem.toolchain import debian
from tandem.toolchain.cache import cached
from tandem.toolchain.environments import conda_env

_PACKAGES = ("busybox-static", "containerd", "iproute2", "nftables", "runc", "tini")
_WRAPPED = ("containerd", "containerd-shim-runc-v2", "ctr", "ip", "nft", "runc")
_OPEN_MPI = ("4.1.6.* h*", "5.0.* h*")
"""The other builds are empty, and stand for an MPI that the machine has."""


def run(*argv: str | Path, stdin: str | None = None) -> str:
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SandboxError(f"{' '.join(map(str, argv))} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def _unpack(path: Path) -> None:
    if not shutil.which("apt-get"):
        raise SandboxError("The nodes are built from Debian's packages. Elsewhere, pass --kubeconfig.")
    debian.unpack(_PACKAGES, path / "root")
    libraries = debian.library_path(path / "root")
    (path / "bin").mkdir()
    for name in (*_WRAPPED, "busybox", "tini-static"):
        program = next(found for found in (path / "root").glob(f"**/*bin/{name}") if not found.is_symlink())
        if name in _WRAPPED:
            (path / "bin" / name).write_text(f'#!/bin/sh\nLD_LIBRARY_PATH="{libraries}" exec "{program}" "$@"\n')
            (path / "bin" / name).chmod(0o755)
        else:
            (path / "bin" / name).symlink_to(program)


@dataclass(frozen=True)
class Programs:
    kubernetes: Path
    debian: Path
    network: Path
    mpi: dict[int, Path]
    """Open MPI, by major version."""

    @classmethod
    def fetch(cls) -> "Programs":
        return cls(
            kubernetes=tools.kubernetes(),
            debian=cached("debian-" + "-".join(_PACKAGES), _unpack) / "bin",
            network=conda_env("node", ("coredns", "cni-plugins")),
            mpi={int(version[0]): conda_env("openmpi", (f"openmpi {version}",)) for version in _OPEN_MPI},
        )

    @property
    def path(self) -> str:
        return f"{self.debian}:{self.kubernetes}:{self.network}/bin:/usr/sbin:/usr/bin:/sbin:/bin"
