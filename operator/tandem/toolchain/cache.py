"""Where downloads are kept, and how an entry is built exactly once."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from tandem.toolchain.errors import ToolchainError


def cache_dir() -> Path:
    if chosen := os.environ.get("TANDEM_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "tandem"


def entry(name: str, *inputs: str) -> str:
    """An entry's name, which changes with what it is built from."""
    return f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:10]}"


def cached(name: str, build: Callable[[Path], None]) -> Path:
    """The cache entry `name`, built by `build(path)` unless a build has finished before.

    Environments cannot be moved, so they are built in place: a lock keeps out other processes,
    and a marker written last tells a finished entry from an interrupted one.
    """
    import fcntl  # Not on Windows, where the sandbox must still get as far as saying so.

    path = cache_dir() / name
    finished = path / ".finished"
    if finished.exists():
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = (path.parent / f".{name}.lock").open("w")
    except OSError as error:
        raise ToolchainError(f"Cannot write to the cache: {error}. Set TANDEM_CACHE to a writable folder.") from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir()
            try:
                build(path)
            except OSError as error:
                raise ToolchainError(f"Cannot fill {path}: {error}. Free space, or set TANDEM_CACHE.") from error
            finished.touch()
    return path
