"""Runs an engine, ends it if it hangs, and names the cause of a failure. Arguments: the termination log, the command.

Output, signals and the exit code pass through. The kubelet keeps only the end of a log, and the cause is far above it.

Dynamo's probes pass while the engine behind them is frozen. No time limit on a request tells that from a long prefill
or a deep queue, so its processes are watched instead. Killing it closes its connections, which moves its streams.
"""

import os
import re
import signal
import sys
import time
from collections import deque
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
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
HANG_SECONDS = 40
SPINNING = 4
"""An engine that still computes gets so many times longer: it may be in one long step."""
GENERATE = r'(?m)^dynamo_component_{}\{{.*dynamo_endpoint="generate".*\}} (\S+)'

Processes = dict[int, tuple[str, float]]
"""The state and the CPU seconds of each one's main thread. NIXL's thread spins whatever the engine does."""


def processes(root: int) -> Processes:
    stats = {}
    for folder in Path("/proc").iterdir():
        with suppress(OSError, ValueError):
            stat = (folder / f"task/{int(folder.name)}/stat").read_bytes()
            stats[int(folder.name)] = stat.rpartition(b")")[2].decode().split()
    family = [root] if stats.get(root) else []
    for parent in family:
        family.extend(pid for pid, fields in stats.items() if fields and int(fields[1]) == parent)
    ticks = os.sysconf("SC_CLK_TCK")
    return {pid: (stats[pid][0], (int(stats[pid][11]) + int(stats[pid][12])) / ticks) for pid in family}


def scrape(timeout: float) -> "str | None":
    """None if the worker does not answer in time, and empty if it does not listen."""
    connection = HTTPConnection(os.environ.get("DYN_SYSTEM_HOST", ""), int(os.environ["DYN_SYSTEM_PORT"]), timeout)
    try:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode(errors="replace")
    except TimeoutError:
        return None
    except (OSError, HTTPException):
        return ""
    finally:
        connection.close()


class Watchdog:
    """Adds up the seconds of each sign of a hang. Any progress clears them."""

    def __init__(self, root: int, patience: float) -> None:
        self.root, self.patience = root, patience
        self.before: Processes = {}
        self.progress: list[str] = []
        self.unread = self.stopped = self.blocked = self.stalled = 0.0
        self.serving = self.steps = False

    def waits(self, metrics: "str | None") -> bool:
        """Whether the engine has work, and nothing to show for it since the last look."""
        if metrics is None:
            return self.serving
        counts = re.findall(GENERATE.format("inflight_requests"), metrics)
        in_flight = sum(map(float, counts))
        # vLLM refreshes its gauges at every step, also for each chunk of a prompt.
        steps = re.findall(r"(?m)^vllm:.*", metrics)
        self.serving, self.steps = bool(counts), bool(steps)
        progress = sorted(steps + re.findall(GENERATE.format("response_bytes_total"), metrics))
        held = re.findall(
            r"(?m)^(?:vllm:num_requests_(?:running|waiting)|sglang:num_running_reqs)\{.*\} (\S+)", metrics
        )
        if progress != self.progress:
            self.progress, self.unread, self.blocked, self.stalled = progress, in_flight, 0.0, 0.0
            return False
        # A reply that is complete stays in flight for as long as its client is slow to read it.
        self.unread = min(self.unread, in_flight)
        return in_flight > (0 if any(map(float, held)) else self.unread)

    def look(self, seconds: float, now: Processes, metrics: "str | None") -> str:
        """How the engine has hung, if it has."""
        before, self.before = self.before, now
        self.stopped = self.stopped + seconds if any(state in "Tt" for state, _ in now.values()) else 0
        waits = self.waits(metrics)
        if now.keys() != before.keys():  # As when kernels are compiled.
            self.blocked = self.stalled = 0
        elif waits:
            # Dynamo's own process works a little for each request and scrape that it takes in.
            computes = any(
                used - before[pid][1] > seconds * (0.5 if pid == self.root else 0.02)
                or (state == "R" and pid != self.root)
                for pid, (state, used) in now.items()
            )
            self.blocked = 0 if computes else self.blocked + seconds
            # Other engines report no steps, and SGLang's decode also spins while it waits for a prefill queue.
            self.stalled += seconds * self.steps
        if self.stopped >= self.patience:
            return f"one of its processes has been stopped for {self.stopped:.0f} s"
        if self.blocked >= self.patience:
            return f"it has had requests, and has computed nothing, for {self.blocked:.0f} s"
        if self.stalled >= SPINNING * self.patience:
            return f"it has had requests, and has finished no step, for {self.stalled:.0f} s"
        return ""


def watch(engine: int, patience: float, scrapes: bool, verdict: list[str]) -> None:
    watchdog, then = Watchdog(engine, patience), time.monotonic()
    while not verdict:
        time.sleep(patience / 16)
        metrics, now = scrape(patience / 8) if scrapes else "", time.monotonic()
        # Time for which the whole machine was paused is not the engine's.
        if how := watchdog.look(min(now - then, patience / 4), processes(engine), metrics):
            verdict.append(f"EngineHungError: {how}. If it was only slow, raise TANDEM_HANG_SECONDS")
        then = now
    for pid in watchdog.before:
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)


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
    patience = os.environ.get("TANDEM_HANG_SECONDS", str(HANG_SECONDS))
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", patience):
        sys.exit(f"ValueError: TANDEM_HANG_SECONDS is {patience!r}; give a number of seconds, or 0 for no watchdog")
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    pipes = {1: os.pipe(), 2: os.pipe()}
    actions = [(os.POSIX_SPAWN_DUP2, pipe[1], target) for target, pipe in pipes.items()]
    engine = os.posix_spawnp(command[0], command, os.environ, file_actions=actions, setsigmask=())
    kept: deque[tuple[float, bytes]] = deque(maxlen=4096)
    copiers = [Thread(target=copy, args=(pipe[0], target, kept)) for target, pipe in pipes.items()]
    for copier, pipe in zip(copiers, pipes.values(), strict=True):
        os.close(pipe[1])
        copier.start()
    verdict: list[str] = []
    if float(patience):
        # TensorRT-LLM does not step on a main thread, so it would look idle during a long prefill.
        scrapes = "DYN_SYSTEM_PORT" in os.environ and "dynamo.trtllm" not in command
        Thread(target=watch, args=(engine, float(patience), scrapes, verdict), daemon=True).start()
    code = wait(engine)
    try:
        for copier in copiers:
            copier.join(2)  # The engine's children may still hold the pipe.
        recent = b"".join(chunk for at, chunk in kept.copy() if at > time.monotonic() - RECENT_SECONDS)
        if verdict:
            with suppress(OSError):
                os.write(2, f"{verdict[0]}\n".encode())
        if code:
            cause = verdict[0] if verdict else root_cause(recent.decode(errors="replace"))
            os.write(os.open(log, os.O_WRONLY), cause.encode())
    finally:
        os._exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    main()
