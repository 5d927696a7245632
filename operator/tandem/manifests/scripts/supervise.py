"""Runs an engine, and names the cause if it fails. Arguments: the termination log, then the command.

Output, signals and the exit code pass through. The kubelet keeps only the end of a log, and the cause is far above it.
"""

import os
import re
import signal
import sys
import time
from collections import deque
from contextlib import suppress
from threading import Thread

SIGNALS = {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
RECENT_SECONDS = 120
COLOURS = r"\x1b\[[0-9;]*[A-Za-z]"
PREFIX = r"(\(\w+ pid=\d+\) |\[rank\d+\]: |[A-Z]+ [\d-]+ [\d:]+ \[\S+\] ?)*"
RAISED = r"([\w.]*(Error|Exception)|(\w+\.)+[A-Z]\w+): .|\S+: error: |Fatal Python error: |  what\(\): "
BARE = r"[\w.]*(Error|Exception)$"
UNRELATED = r"Traceback|Exception ignored|\W*[A-Z]?\d{4}|\S+ \w+Warning: "
# What a process says when another one has failed.
ECHO = (
    r"root cause|EngineDeadError|EngineCore encountered|Executor failed|Executor worker returned|CancelledError"
    r"|Connection (closed|reset) by peer|scheduler died|^EOFError|^BrokenPipeError"
)


def root_cause(log: str) -> str:
    """The last exception or usage error that tells something of its own, or else the last of any kind."""
    found: list[str] = []
    ignored, within, source = False, None, ""
    for raw in re.sub(COLOURS, "", log).splitlines():
        line = re.sub("^" + PREFIX, "", raw)
        prefix = raw.removesuffix(line)
        if re.match(BARE, line):  # Such as a failed assert, of which only its code tells anything.
            line += f": {source or 'no message'}"
        source = line.strip() if re.match(r"    +\w", line) else source
        if re.match(RAISED, line):
            found += [] if ignored else [re.sub(r"^(\S+: error|  what\(\)): +", "", line)]
            ignored, within = False, None if ignored else prefix
        elif prefix == within and line.strip() and not re.match(UNRELATED, line):
            found[-1] = f"{found[-1]} {line.strip()}"[:600]
        else:
            ignored, within = ignored or line.startswith("Exception ignored"), None
    return ([line for line in found if not re.search(ECHO, line)] or found or [""])[-1][:600]


def copy(source: int, target: int, kept: deque[tuple[float, bytes]]) -> None:
    while chunk := os.read(source, 4096):
        kept.append((time.monotonic(), chunk))
        with suppress(OSError):
            while chunk:
                chunk = chunk[os.write(target, chunk) :]


def wait(engine: int) -> int:
    while True:
        if (number := signal.sigwait(SIGNALS)) != signal.SIGCHLD:
            os.kill(engine, number)
        # Process 1 inherits every orphan.
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == engine:
                return os.waitstatus_to_exitcode(ended[1])


def main() -> None:
    log, *command = sys.argv[1:]
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    pipes = {1: os.pipe(), 2: os.pipe()}
    actions = [(os.POSIX_SPAWN_DUP2, pipe[1], target) for target, pipe in pipes.items()]
    engine = os.posix_spawnp(command[0], command, os.environ, file_actions=actions, setsigmask=())
    kept: deque[tuple[float, bytes]] = deque(maxlen=4096)
    copiers = [Thread(target=copy, args=(pipe[0], target, kept)) for target, pipe in pipes.items()]
    for copier, pipe in zip(copiers, pipes.values(), strict=True):
        os.close(pipe[1])
        copier.start()
    code = wait(engine)
    try:
        for copier in copiers:
            copier.join(2)  # The engine's children may still hold the pipe.
        recent = b"".join(chunk for at, chunk in kept.copy() if at > time.monotonic() - RECENT_SECONDS)
        if code:
            os.write(os.open(log, os.O_WRONLY), root_cause(recent.decode(errors="replace")).encode())
    finally:
        os._exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    main()
