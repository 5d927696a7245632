"""Starts vLLM's child processes from forks, so that each need not spend ten seconds on importing vLLM again.

Dynamo asks for `spawn`, since a fork would inherit its runtime's threads and sockets. So the forks are made before
that runtime exists, and wait. Each then takes the place of one spawned interpreter, with the same parent, environment
and descriptors. When they run out, processes are spawned as usual.
"""

import fcntl
import gc
import json
import os
import signal
import socket
import sys
import traceback
from argparse import ArgumentParser
from collections.abc import Sequence
from importlib import import_module
from multiprocessing import util
from typing import NoReturn

_MOST_DESCRIPTORS = 253
"""Linux's limit for one message."""
_spawn = util.spawnv_passfds
_waiting: list[tuple[int, socket.socket]] = []


def prepare() -> None:
    """Forks once for each process that the command line's layout will start."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    for kind in ("tensor", "pipeline", "data"):
        parser.add_argument(f"--{kind}-parallel-size", dest=kind, type=int, default=1)
    parser.add_argument("--data-parallel-size-local", dest="local", type=int)
    layout, _ = parser.parse_known_args()
    workers = layout.tensor * layout.pipeline
    vars(util)["spawnv_passfds"] = _start
    coordinators = int(layout.data > 1)
    _fork((layout.local or layout.data) + coordinators, children=workers if workers * layout.data > 1 else 0)


def _fork(count: int, children: int) -> None:
    gc.freeze()  # Or the collector would write to every shared page.
    for _ in range(count):
        ours, theirs = socket.socketpair()
        if not (pid := os.fork()):
            ours.close()
            _run(theirs, children)
        theirs.close()
        _waiting.append((pid, ours))


def _start(path: bytes, args: Sequence[str], passfds: Sequence[int]) -> int:
    if not _waiting or args[-1] != "--multiprocessing-fork":
        return _spawn(path, args, passfds)
    pid, channel = _waiting.pop()
    with channel:
        socket.send_fds(channel, [b"."], passfds)
        channel.sendall(json.dumps([args[-2], passfds, dict(os.environ)]).encode())
    return pid


def _run(channel: socket.socket, children: int) -> NoReturn:
    """Never returns, since the stack below it is the parent's."""
    status = 1
    try:
        _forget_parent()
        import_module("vllm.v1.worker.cpu_worker")  # While the parent is still reading its configuration.
        if program := _receive(channel):
            _fork(children, children=0)
            sys.argv = ["-c", "--multiprocessing-fork"]
            exec(program, {})
        status = 0
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


def _forget_parent() -> None:
    """Drops what an `exec` would have: the other forks' channels, and the signal handling of Dynamo's event loop."""
    while _waiting:
        _waiting.pop()[1].close()
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _receive(channel: socket.socket) -> str | None:
    """Takes on a spawned process's descriptors and environment, and gives its program. None if the parent left."""
    with channel, channel.makefile("rb") as stream:
        asked, received, _, _ = socket.recv_fds(channel, 1, _MOST_DESCRIPTORS)
        if not asked:
            return None
        program, numbers, environment = json.load(stream)
    # The program knows them by the parent's numbers, which may be the ones that they arrived under.
    clear = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(numbers) + 1) for descriptor in received]
    for descriptor in received:
        os.close(descriptor)
    for descriptor, number in zip(clear, numbers, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.environ.clear()
    os.environ.update(environment)
    return str(program)
