"""Starts the control plane and the nodes. Nothing here stops them: they end with the namespaces."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tandem.api.base import Json
from tandem.sandbox.control_plane import ControlPlane
from tandem.sandbox.errors import SandboxError
from tandem.toolchain.errors import ToolchainError
from tests.e2e.cluster import Cluster, is_ready, wait
from tests.e2e.nodes import images, isolation, settings
from tests.e2e.nodes.programs import Programs, run
from tests.e2e.nodes.settings import CONTROL_ADDRESS, SERVICES, Node

NODES = (Node(1), Node(2))
GPUS_PER_NODE = 4


def _ip(*commands: str, node: Node | None = None) -> None:
    inside = ("nsenter", f"--net=/run/netns/{node.name}") if node else ()
    run(*inside, "ip", "-batch", "-", stdin="\n".join(commands))


def _make_network() -> None:
    """A bridge with a link to each node. There is no default route, and no link to the machine."""
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    _ip("link set lo up", "link add lan up type bridge", f"address add {CONTROL_ADDRESS}/24 dev lan")
    for node in NODES:
        _ip(
            f"netns add {node.name}",
            f"link add {node.name} master lan up type veth peer name eth0 netns {node.name}",
            f"route add {node.pods} via {node.address}",
        )
        _ip(
            "link set lo up",
            "link set eth0 up",
            f"address add {node.address}/24 dev eth0",
            f"route add {SERVICES} dev eth0",
            *(f"route add {other.pods} via {other.address}" for other in NODES if other != node),
            node=node,
        )


class LocalCluster(Cluster):
    def __init__(self, state: Path) -> None:
        self._programs = Programs.fetch()
        self._plane = ControlPlane(self._programs.kubernetes, state, CONTROL_ADDRESS)
        self._state = state
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        super().__init__(self._plane.kubeconfig, images.OPERATOR, images.DYNAMO, images.MODEL, "nvidia.com/gpu")

    def start(self) -> None:
        _make_network()
        self._plane.prepare()
        self._spawn("etcd", *self._plane.etcd())
        for node in NODES:
            self._start_node(node)
        self._start_control_plane()
        (self._state / "Corefile").write_text(settings.corefile(self.kubeconfig))
        self._spawn("coredns", "coredns", "-conf", self._state / "Corefile")

        def ready() -> bool:
            nodes = self.get_nodes()
            return len(nodes) == len(NODES) and all(is_ready(each) and not each["spec"].get("taints") for each in nodes)

        self._wait(ready, "the nodes")
        for node in NODES:
            self.set_gpus(node.name, GPUS_PER_NODE)

    def kill(self, pod: Json) -> None:
        """SIGKILL for every process of the pod's containers. Only this cluster's processes are in /proc."""
        containers = [each["containerID"].rpartition("/")[2] for each in pod["status"]["containerStatuses"]]
        killed = 0
        for file in Path("/proc").glob("[0-9]*/cgroup"):
            with suppress(ProcessLookupError, FileNotFoundError):
                if any(container in file.read_text() for container in containers):
                    os.kill(int(file.parent.name), signal.SIGKILL)
                    killed += 1
        assert killed, f"{pod['metadata']['name']} has no process"

    def restart_api_server(self, down_seconds: float) -> None:
        """The controllers restart too, as on losing their Leases. On stale caches they would declare the nodes dead."""
        for name in ("api-server", "controller-manager", "scheduler"):
            process = self._processes.pop(name)
            process.kill()
            process.wait()
        time.sleep(down_seconds)
        self._start_control_plane()

    def _start_control_plane(self) -> None:
        self._spawn(
            "api-server",
            *self._plane.api_server(),
            "--kubelet-preferred-address-types=InternalIP",
            f"--kubelet-client-certificate={self._plane.pki}/admin.crt",
            f"--kubelet-client-key={self._plane.pki}/admin.key",
        )

        def ready() -> bool:
            with suppress(SandboxError):
                return self.kubectl("get", "--raw=/readyz") == "ok"
            return False

        self._wait(ready, "the API server")
        self._spawn("controller-manager", *self._plane.controller_manager())
        self._spawn("scheduler", *self._plane.scheduler())

    def _start_node(self, node: Node) -> None:
        folder = settings.write(node, self._programs, self._state)
        hierarchies = isolation.own_cgroups()
        cgroups = [isolation.make_cgroup(parent / self._state.name / node.name) for parent in hierarchies.values()]
        join = 'until [ "$1" = -- ]; do echo $$ > "$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'
        self._spawn(
            node.name,
            *("sh", "-c", join, "join", *cgroups, "--"),
            *("nsenter", f"--net=/run/netns/{node.name}", *isolation.UNSHARE, "--cgroup", "tini-static", "--"),
            *("sh", Path(__file__).with_name("node.sh"), node.name, node.address, folder, *hierarchies),
        )

    def _spawn(self, name: str, *argv: str | Path) -> None:
        with (self._state / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _wait(self, check: Callable[[], bool], what: str) -> None:
        def alive_and_checked() -> bool:
            for name, process in self._processes.items():
                if process.poll() is not None:
                    raise SandboxError(f"{name} exited:\n{(self._state / f'{name}.log').read_text()[-2000:]}")
            return check()

        wait(alive_and_checked, what)


def run_on_local_cluster(main: Callable[[LocalCluster], int]) -> int:
    """Runs this program again inside new namespaces, and there calls `main` with a started cluster."""
    try:
        if not (state := isolation.state_inside()):
            return isolation.run_inside()
        cluster = LocalCluster(state)
        cluster.start()
        return main(cluster)
    except (SandboxError, ToolchainError) as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
