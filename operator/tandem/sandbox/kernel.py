"""The system calls for namespaces and mounts, which Python 3.11 lacks."""

import ctypes
import os
from pathlib import Path

NEW_MOUNT, NEW_USER, NEW_PID, NEW_NET = 0x20000, 0x10000000, 0x20000000, 0x40000000
READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE = 0x1, 0x20, 0x1000, 0x4000, 0x40000
_LIBC = ctypes.CDLL(None, use_errno=True) if os.name == "posix" else None


def call(function: str, *args: object) -> None:
    if getattr(_LIBC, function)(*args):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def mount(source: Path | str, target: Path | str, flags: int, kind: bytes | None = None, data: bytes = b"") -> None:
    call("mount", os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), data or None)
