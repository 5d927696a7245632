"""Starts a member of a multi-node replica under Open MPI 4 or 5.

Arguments: port, pods, ranks in each pod, the program that every rank runs, and the command that rank 0's is to start.

mpirun would log in to each follower with ssh to start its daemon. Here each follower calls the leader instead, and is
told that daemon's arguments. So there is no key and no login, and ranks inherit their own pod's environment.
"""

import fcntl
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

DAEMONS = ("orted", "prted")
EXIT_SECONDS = 10
SIOCGIFADDR = 0x8915
DEFAULTS = {
    # MPI carries only control messages, so it keeps off the NICs. Its single copy would need ptrace.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader,tcp",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    # The hosts' names are made up.
    "OMPI_MCA_if_base_do_not_resolve": "1",
}


def own_interface() -> str:
    """The one with the pod's address. On the host's network, MPI would also try bridges that lead nowhere."""
    address = os.environ["DYN_SYSTEM_HOST"]
    if ":" in address:
        wanted = socket.inet_pton(socket.AF_INET6, address).hex()
        rows = map(str.split, Path("/proc/net/if_inet6").read_text().splitlines())
        return next((row[-1] for row in rows if row[0] == wanted), "")
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            with suppress(OSError):
                if fcntl.ioctl(probe, SIOCGIFADDR, name.encode().ljust(40, b"\0"))[20:24] == socket.inet_aton(address):
                    return name
    return ""


def only_on(interface: str, *prefixes: str) -> dict[str, str]:
    """Nothing, if the user has chosen interfaces."""
    chosen = any(f"{prefix}_if_{verb}" in os.environ for prefix in prefixes for verb in ("include", "exclude"))
    return {} if chosen or not interface else {f"{prefix}_if_include": interface for prefix in prefixes}


def configure(agent: str) -> None:
    os.environ.update(DEFAULTS | only_on(own_interface(), "OMPI_MCA_oob_tcp", "PRTE_MCA_prte") | dict(os.environ))
    for prefix in ("OMPI_MCA_plm_rsh", "PRTE_MCA_plm_ssh"):
        os.environ[f"{prefix}_agent"] = agent
        os.environ[f"{prefix}_no_tree_spawn"] = "1"
        os.environ[f"{prefix}_pass_environ_mca_params"] = "0"


def member(rank: int) -> str:
    return os.environ["TANDEM_MEMBER"].format(rank)


def call_leader(rank: int, port: int) -> str:
    """The shell command that mpirun has for this pod."""
    hello, said = f"{member(rank)} {own_interface()}\n".encode(), ""
    while True:
        try:
            with socket.create_connection((member(0), port), 2, (os.environ["DYN_SYSTEM_HOST"], 0)) as leader:
                leader.sendall(hello)
                leader.settimeout(None)
                if (line := leader.makefile().readline()).endswith("\n"):
                    print(f"rank {rank} resolved leader {member(0)} to {leader.getpeername()[0]}", flush=True)
                    return line
            raise OSError("it does not know this pod's address yet")
        except OSError as error:
            if str(error) != said:
                said = str(error)
                print(f"waiting for leader {member(0)}: {error}", flush=True)
            time.sleep(0.5)


def follow(rank: int, port: int) -> None:
    """No shell reads the command: of it, only the search paths and the daemon's arguments are used."""
    configure(sys.executable)  # A daemon never calls its agent, but does not start without one.
    lexer = shlex.shlex(call_leader(rank, port), posix=True, punctuation_chars=";")
    lexer.whitespace_split = True
    words = list(lexer)
    start = next((index for index, word in enumerate(words) if Path(word).name in DAEMONS), None)
    if start is None:
        sys.exit(f"RuntimeError: mpirun asked for neither {' nor '.join(DAEMONS)}; the image needs Open MPI 4 or 5")
    for word in words[:start]:
        if found := re.fullmatch(r"(PATH|LD_LIBRARY_PATH|\w+_PREFIX)=([^$]*)(\$.*)?", word):
            name, value, extends = found.groups()
            os.environ[name] = (value + os.environ.get(name, "")).rstrip(":") if extends else value
    if "prte_if_include" in words:  # Open MPI 5 passes on the leader's interface.
        at = words.index("prte_if_include")
        del words[at - 1 : at + 2]
    print("the output of this pod's MPI ranks is in the leader's log", flush=True)
    os.execvp(words[start], [word for word in words[start:] if word not in ("--daemonize", ")")])


def gather(port: int, pods: int) -> dict[int, tuple[socket.socket, str]]:
    """Each follower's connection and interface. A caller must have the address that DNS gives for its name."""
    address, ranks = os.environ["DYN_SYSTEM_HOST"], {member(rank): rank for rank in range(1, pods)}
    followers: dict[int, tuple[socket.socket, str]] = {}
    print(f"waiting for {', '.join(ranks)}", flush=True)
    with socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET) as server:
        while len(followers) < len(ranks):
            caller, (source, *_) = server.accept()
            with suppress(OSError, ValueError):
                caller.settimeout(5)
                name, _, interface = caller.makefile().readline(512).strip().partition(" ")
                if name in ranks and source in {found[4][0] for found in socket.getaddrinfo(name, None)}:
                    followers[ranks[name]] = caller, interface
                    print(f"{name} has joined from {source}", flush=True)
                    continue
            caller.close()
    return followers


def publish(path: Path, text: str) -> None:
    path.with_suffix(".draft").write_text(text)
    path.with_suffix(".draft").rename(path)


def signal_task(folder: Path, number: int) -> bool:
    """Whether rank 0's command is running."""
    try:
        os.kill(int((folder / "pid").read_text()), number)
    except OSError:
        return False
    return True


def lead(port: int, pods: int, slots: int, program: str, command: list[str]) -> int:
    for needed in ("mpirun", program):
        if not shutil.which(needed):
            sys.exit(f"FileNotFoundError: a replica that spans nodes needs {needed}, and the image has none on PATH")
    # mpirun gives some arguments a meaning, and the program may split them as a shell does. So they go by a file.
    folder = Path(tempfile.mkdtemp(prefix="tandem-"))
    (folder / "helper.py").write_text(sys.orig_argv[2])
    (folder / "command").write_text(json.dumps([shutil.which(command[0]), *command[1:]]))
    helper = [sys.executable, str(folder / "helper.py")]
    configure(" ".join([*helper, "agent"]))
    followers = gather(port, pods)

    # A rank has many threads, and would be bound to one core. RDMA pods run as root.
    line = ["mpirun", "--allow-run-as-root", "--bind-to", "none"]
    for rank in range(pods):
        host, interface = (f"member{rank}", followers[rank][1]) if rank else ("localhost", own_interface())
        settings = map("=".join, only_on(interface, "OMPI_MCA_btl_tcp").items())
        line += ["-n", str(slots), "--host", f"{host}:{slots}", "env", *settings, program, *helper, "task", ":"]
    mpirun = subprocess.Popen(line[:-1], stdin=subprocess.DEVNULL)
    stopping = False

    def stop(*_: object) -> None:
        # mpirun would kill every rank within a second, while Dynamo still needs them to finish its transfers.
        nonlocal stopping
        stopping = True
        signal_task(folder, signal.SIGTERM)

    signal.signal(signal.SIGTERM, stop)
    while mpirun.poll() is None and (signal_task(folder, 0) or not (stopping or (folder / "pid").exists())):
        for rank in [rank for rank in followers if (folder / f"member{rank}").exists()]:
            with followers.pop(rank)[0] as follower:
                follower.sendall((folder / f"member{rank}").read_bytes())
        time.sleep(0.2)
    for end in (mpirun.terminate, mpirun.kill):  # The ranks may outlive the command, or never have started it.
        with suppress(subprocess.TimeoutExpired):
            mpirun.wait(EXIT_SECONDS)
        end()
    return 0 if stopping else max(mpirun.returncode or 1, 1)


def main() -> None:
    first, *rest = sys.argv[1:]
    folder = Path(sys.argv[0]).parent
    if first == "agent":  # In place of ssh.
        publish(folder / rest[0], " ".join(rest[1:]) + "\n")
    elif first == "task":
        command = json.loads((folder / "command").read_text())
        publish(folder / "pid", str(os.getpid()))
        os.execv(command[0], command)
    elif rank := int(os.environ["TANDEM_RANK"]):
        follow(rank, int(first))
    else:
        sys.exit(lead(int(first), int(rest[0]), int(rest[1]), rest[2], rest[3:]))


if __name__ == "__main__":
    main()
