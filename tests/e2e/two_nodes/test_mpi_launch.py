"""The MPI launcher between two network namespaces, for what the nodes lack: IPv6, Open MPI 5 and spare interfaces."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tandem.manifests import scripts
from tests.e2e.cluster import wait
from tests.e2e.nodes.programs import Programs, run
from tests.e2e.paths import ROOT

ADDRESSES = {4: ("192.0.2.1", "192.0.2.2", "192.0.2.3"), 6: ("2001:db8::1", "2001:db8::2", "2001:db8::3")}
AWKWARD = ["two words", ":", "--mca", "*", "$(id)", '{"a": "b;c"}']
SERVE = """import json, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(3), sys.exit(0)))  # Longer than mpirun would wait.
print("arguments:", json.dumps(sys.argv[1:]))
while True: time.sleep(0.1)"""


def logged(log, key):
    return next((json.loads(line.removeprefix(key)) for line in log.splitlines() if line.startswith(key)), None)


class Replica:
    """Two members, each with a name of its own for its interface, and a bridge whose address the other has too."""

    def __init__(self, folder, mpi, family, stack):
        self.folder, self.mpi, self.addresses, self.stack = folder, mpi, ADDRESSES[family], stack
        for rank in (0, 1):
            run("ip", "netns", "add", f"mpi{rank}")
            stack.callback(run, "ip", "netns", "delete", f"mpi{rank}")
        run("ip", "link", "add", "nic0", "netns", "mpi0", "type", "veth", "peer", "name", "nic1", "netns", "mpi1")
        for rank, address in enumerate(self.addresses[:2]):
            own = f"{address}/64 nodad" if family == 6 else f"{address}/24"
            setup = f"link set lo up\nlink set nic{rank} up\naddress add {own} dev nic{rank}\n"
            setup += "link add docker0 up type bridge\naddress add 172.17.0.1/16 dev docker0\n" * (family == 4)
            run("nsenter", f"--net=/run/netns/mpi{rank}", "ip", "-batch", "-", stdin=setup)
        (folder / "hosts").write_text(f"{self.addresses[0]} pod-0\n{self.addresses[1]} pod-1\n127.0.0.1 localhost\n")
        source = (ROOT / "tests/e2e/in_pod/trtllm/launcher.py").read_text()
        (folder / "launcher").write_text(f"#!{sys.executable}\n{source}")
        (folder / "launcher").chmod(0o755)

    def start(self, rank, *command, address=None):
        env = {
            "PATH": f"{Path(sys.executable).parent}:{self.mpi}/bin:{os.environ['PATH']}",
            "HOME": str(self.folder),
            "OPAL_PREFIX": str(self.mpi),
            "PYTHONUNBUFFERED": "1",
            "DYN_SYSTEM_HOST": address or self.addresses[rank],
            "TANDEM_MEMBER": "pod-{}",
            "TANDEM_RANK": str(rank),
        }
        setup = 'mount --bind "$HOME/hosts" /etc/hosts && mount -t tmpfs shm /dev/shm && export TMPDIR=/dev/shm'
        apart = ["nsenter", f"--net=/run/netns/mpi{rank}", "unshare", "--mount", "--uts", "sh", "-c"]
        apart += [f'{setup} && busybox hostname "pod-$TANDEM_RANK" && exec "$@"', "sh"]
        launch = scripts.command("mpi", 29500, 2, 2, self.folder / "launcher", "python3", "-c", *command)
        with (self.folder / f"{rank}.log").open("w") as log:
            member = subprocess.Popen([*apart, *launch], env=env, stdout=log, stderr=log)
        self.stack.callback(member.wait)
        self.stack.callback(member.terminate)
        return member

    def log(self, rank):
        return (self.folder / f"{rank}.log").read_text()


@pytest.fixture
def replica(tmp_path):
    with ExitStack() as stack:
        yield lambda version, family: Replica(tmp_path, Programs.fetch().mpi[version], family, stack)
    print(*(file.read_text() for file in sorted(tmp_path.glob("*.log"))), sep="\n")


@pytest.mark.parametrize(("version", "family"), [(4, 4), (5, 4), (5, 6)])
def test_arguments_arrive_as_written_and_the_ranks_stay_until_the_command_has_stopped(replica, version, family):
    pods = replica(version, family)
    follower, leader = (pods.start(rank, SERVE, *AWKWARD) for rank in (1, 0))
    wait(lambda: leader.poll() is not None or logged(pods.log(0), "arguments:"), "the command to start")
    assert logged(pods.log(0), "arguments:") == AWKWARD
    ranks = logged(pods.log(0), "ranks:")
    assert [rank["address"] for rank in ranks] == [pods.addresses[0]] * 2 + [pods.addresses[1]] * 2
    assert {rank["cores"] for rank in ranks} == {len(os.sched_getaffinity(0))}
    leader.terminate()
    assert leader.wait(120) == 0
    assert "every rank outlived the command" in pods.log(0)
    follower.wait(120)


def test_only_the_named_follower_may_join_and_a_failed_command_ends_both_members(replica):
    pods = replica(4, 4)
    run("nsenter", "--net=/run/netns/mpi1", "ip", "address", "add", f"{pods.addresses[2]}/32", "dev", "lo")
    leader, stranger = pods.start(0, "raise SystemExit(7)"), pods.start(1, "", address=pods.addresses[2])
    wait(lambda: "does not know this pod's address" in pods.log(1), "the stranger to be turned away")
    stranger.terminate()
    assert "has joined" not in pods.log(0)
    follower = pods.start(1, "")
    assert leader.wait(120) == 7
    follower.wait(120)
