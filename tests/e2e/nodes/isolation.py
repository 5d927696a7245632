"""Runs the calling program again, as the only tenant of new network, mount, PID, UTS and IPC namespaces.

When it ends, however it ends, the kernel kills everything in them. Only the cgroups and a folder are left to remove.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tandem.sandbox import tools
from tandem.sandbox.errors import SandboxError
from tandem.sandbox.waiting import wait_until
from tandem.toolchain.progress import to_stderr
from tests.e2e.nodes import images
from tests.e2e.nodes.programs import Programs

UNSHARE = ("unshare", "--mount", "--pid", "--uts", "--ipc", "--fork", "--kill-child", "--mount-proc")
_STATE = "TANDEM_E2E_STATE"
_PREFIX = "tandem-e2e-"
_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_KEPT = ("HOME", "LANG", "TERM", "COLUMNS", "TANDEM_CACHE", "XDG_CACHE_HOME")


def state_inside() -> Path | None:
    """The cluster's folder, in the process that `run_inside` started."""
    return Path(os.environ[_STATE]) if _STATE in os.environ else None


def own_cgroups() -> dict[str, Path]:
    """By mount option, such as `memory`: below the caller's own cgroup, so that its limits still hold."""
    root = Path("/sys/fs/cgroup")
    if (root / "cgroup.controllers").exists():
        # In cgroup v2 only the root may have both processes and children with controllers.
        return {"": root}
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {name: root / name.removeprefix("name=") / path.lstrip("/") for _, name, path in lines if name}


def make_cgroup(path: Path) -> Path:
    if (path.parent / "cgroup.controllers").exists() and path.parent.name.startswith(_PREFIX):
        offered = (path.parent / "cgroup.controllers").read_text().split()
        (path.parent / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in offered))
    path.mkdir()
    if (path / "cpuset.cpu_exclusive").exists():
        for name in ("cpuset.cpus", "cpuset.mems"):
            (path / name).write_text((path.parent / name).read_text())
    if (path / "cpu.shares").exists():
        # By default all pods together would weigh as much as one process of the control plane.
        (path / "cpu.shares").write_text("8192")
    return path


def _removed(cgroup: Path) -> bool:
    with suppress(OSError):
        for folder, _, _ in os.walk(cgroup, topdown=False):
            Path(folder).rmdir()
    return not cgroup.exists()


def _leave(number: int, _: object) -> None:
    # A second signal, as `timeout` sends, must not interrupt the clean-up.
    for each in _ENDING:
        signal.signal(each, signal.SIG_IGN)
    sys.exit(128 + number)


def run_inside() -> int:
    if sys.platform != "linux" or os.geteuid():
        raise SandboxError("Real kubelets need root on Linux. Run as root, or pass --kubeconfig to use your cluster.")
    for each in _ENDING:
        signal.signal(each, _leave)
    # No package index can be reached from inside.
    programs = Programs.fetch()
    tools.helm()
    state = Path(tempfile.mkdtemp(prefix=_PREFIX))
    cgroups = [parent / state.name for parent in own_cgroups().values()]
    code = 1
    try:
        images.build(programs, state)
        for cgroup in cgroups:
            make_cgroup(cgroup)
        env = {name: os.environ[name] for name in _KEPT if name in os.environ}
        init = ("setpriv", "--pdeathsig=KILL", *UNSHARE, "--net", programs.debian / "tini-static", "--")
        # On an exception `call` kills unshare, which takes the namespaces' first process with it.
        code = subprocess.call(
            [*init, sys.executable, *sys.orig_argv[1:]], env={**env, "PATH": programs.path, _STATE: str(state)}
        )
        return code
    finally:
        wait_until(lambda: all(map(_removed, cgroups)), "the nodes' cgroups to empty")
        (state / "images.tar").unlink(missing_ok=True)
        shutil.rmtree(state / "etcd", ignore_errors=True)
        if code:
            to_stderr(f"The logs of the cluster and its pods are in {state}")
        else:
            shutil.rmtree(state)
