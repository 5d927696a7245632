"""The sandbox's first process: makes the private namespaces, and takes everything in them along when its owner goes.

Three processes come of it. The launcher stays outside the PID namespace, for the owner to wait on. Its child is PID 1,
whose exit makes the kernel kill the rest; it only watches the owner's socket, so nothing can keep it from exiting.
PID 1's child is the agent, which does the work.
"""

import ctypes
import os
import select
import signal
import socket
import sys
from pathlib import Path

from tandem.sandbox import channel, kernel, mounts

_SET_PARENT_DEATH_SIGNAL = 1
_FORBIDDEN = (
    "This system does not let the sandbox make its private namespaces ({error}). Allow unprivileged user namespaces "
    "(Ubuntu: `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`; elsewhere: "
    "`sudo sysctl user.max_user_namespaces=10000`; in Docker: `--privileged`), or run as root."
)


def _unshare() -> None:
    try:
        # Root does without a user namespace, in which it would lose its access to other users' files.
        kernel.call("unshare", kernel.NEW_MOUNT | kernel.NEW_PID | kernel.NEW_NET)
    except PermissionError:
        user, group = os.geteuid(), os.getegid()
        kernel.call("unshare", kernel.NEW_USER | kernel.NEW_MOUNT | kernel.NEW_PID | kernel.NEW_NET)
        for file, content in ("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1"):
            Path("/proc/self", file).write_text(content)


def _init(owner: socket.socket) -> None:
    kernel.call("prctl", _SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
    if not (agent_pid := os.fork()):
        from tandem.sandbox import agent  # Only now: a process with threads cannot enter a user namespace.

        agent.main(owner)
        return
    ends = select.poll()
    ends.register(os.pidfd_open(agent_pid), select.POLLIN)
    ends.register(owner, select.POLLHUP)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps orphans.
    ends.poll()


def main(descriptor: str, hosts: str) -> None:
    owner = socket.socket(fileno=int(descriptor))
    try:
        _unshare()
        mounts.prepare_sandbox(Path(hosts))
    except OSError as error:
        channel.refuse(owner, _FORBIDDEN.format(error=error))
        return
    if init_pid := os.fork():
        owner.close()
        os.waitpid(init_pid, 0)
    else:
        _init(owner)


if __name__ == "__main__":
    main(*sys.argv[1:])
