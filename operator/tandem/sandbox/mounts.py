"""The file system as the sandbox sees it: the host's, with room for volumes that leave no trace on the host."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tandem.sandbox import kernel

LOCAL_HOSTS = "127.0.0.1 localhost\n"
_ROOT = Path("/")
_DEVICES = ("null", "zero", "full", "random", "urandom", "fd", "stdin", "stdout", "stderr", "shm")
# The host's name services are left out, since they would answer in place of /etc/hosts.
_NOT_FROM_RUN = ("secrets", "nscd", "systemd")
_LOCKED_FLAGS = 0b1110
"""nosuid, nodev and noexec, which a remount in a user namespace must repeat."""


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path
    read_only: bool = False


def _create(path: Path, like: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if like.is_dir():
        path.mkdir(exist_ok=True)
    else:
        path.touch()


def _pin(path: Path) -> Path:
    """A name that leads to `path` even after something is mounted over it, until this process runs a program."""
    return Path(f"/proc/self/fd/{os.open(path, os.O_PATH)}")


def make_private(folder: Path, keeps: Callable[[str], bool] = lambda _: True) -> None:
    """Covers `folder` with a tmpfs that shows the same entries, so that new ones do not reach the host."""
    links, pinned = {}, {}
    for entry in folder.iterdir():
        with contextlib.suppress(OSError):  # What this user cannot reach stays out of reach.
            if keeps(entry.name) and entry.is_symlink():
                links[entry.name] = entry.readlink()
            elif keeps(entry.name) and entry.exists():
                pinned[entry.name] = _pin(entry)
    # Not the default mode, which is sticky: the kernel would then keep users from writing to root's /dev/null.
    kernel.mount("tmpfs", folder, 0, b"tmpfs", b"mode=755")
    cover = folder / ".." if folder == _ROOT else folder  # "/" still names what lies under a mount on it.
    for name, link in links.items():
        (cover / name).symlink_to(link)
    for name, source in pinned.items():
        _create(cover / name, source)
        kernel.mount(source, cover / name, kernel.BIND | kernel.RECURSIVE)
        os.close(int(source.name))
    if folder == _ROOT:
        os.chroot(cover)


def prepare_sandbox(hosts: Path) -> None:
    """A private /etc/hosts, and a private /, /dev and /run, where most volumes go."""
    kernel.mount("none", _ROOT, kernel.RECURSIVE | kernel.PRIVATE)
    hosts.write_text(LOCAL_HOSTS)
    kernel.mount(hosts, "/etc/hosts", kernel.BIND)
    make_private(Path("/run"), lambda name: name not in _NOT_FROM_RUN)
    make_private(Path("/dev"), lambda name: name in _DEVICES)
    make_private(_ROOT)


def prepare_container(mounts: Sequence[Mount]) -> None:
    """Shows `mounts` to this process alone."""
    kernel.call("unshare", kernel.NEW_MOUNT)
    sources = {mount: _pin(mount.source) for mount in mounts}
    private = {_ROOT, Path("/dev"), Path("/run")}
    volumes: list[Path] = []
    for mount in sorted(mounts, key=lambda mount: len(mount.target.parts)):
        target = mount.target.resolve()
        if not target.exists():
            parent = next(folder for folder in target.parents if folder.exists())
            on_host = all(parent.stat().st_dev != folder.stat().st_dev for folder in private)
            if on_host and not any(map(parent.is_relative_to, volumes)):
                make_private(parent)
                private.add(parent)
            _create(target, sources[mount])
        kernel.mount(sources[mount], target, kernel.BIND | kernel.RECURSIVE)
        volumes.append(target)
    for target in (mount.target for mount in mounts if mount.read_only):
        flags = kernel.REMOUNT | kernel.BIND | kernel.READ_ONLY | os.statvfs(target).f_flag & _LOCKED_FLAGS
        kernel.mount("none", target, flags)


def mount_proc() -> None:
    """The host's /proc numbers processes differently from the sandbox, which breaks whoever looks up its own."""
    kernel.mount("proc", "/proc", _LOCKED_FLAGS, b"proc")
