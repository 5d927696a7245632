"""A Kubernetes cluster in private namespaces, driven from the host."""

import contextlib
import itertools
import shlex
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import orjson

from tandem.api import crd
from tandem.api.base import Json
from tandem.sandbox import accounts, pki, state
from tandem.sandbox.addresses import HOST_IP, HUB
from tandem.sandbox.api import Api
from tandem.sandbox.channel import Channel
from tandem.sandbox.control_plane import API_PORT, ControlPlane
from tandem.sandbox.errors import SandboxError
from tandem.sandbox.models import HubModel
from tandem.sandbox.namespace import Namespace
from tandem.sandbox.nodes import DCGM_NAMESPACE, DEFAULT_NODES, StandInNode
from tandem.sandbox.process import Operator, Process
from tandem.sandbox.runner.programs import host_environment
from tandem.sandbox.tools import Tools
from tandem.sandbox.waiting import wait_until
from tandem.toolchain.cache import cache_dir
from tandem.toolchain.progress import Progress, to_stderr

# Stand-in nodes send no heartbeat, so what would mark them NotReady is left out: this plugin, and node-lifecycle.
_API_FLAGS = ("--disable-admission-plugins=TaintNodesByCondition", "--endpoint-reconciler-type=none")
_CONTROLLERS = (
    "clusterrole-aggregation", "deployment", "disruption", "endpointslice", "garbage-collector", "job", "namespace",
    "persistentvolume-binder", "persistentvolume-protection", "persistentvolumeclaim-protection", "replicaset",
    "resourceclaim", "resourcequota", "serviceaccount", "statefulset", "taint-eviction",
    "daemonset",  # It makes the index of pods by node, without which taint-eviction finds none.
    "endpoints",  # The API server's proxy finds a Service's pods in these, and not in EndpointSlices.
)  # fmt: skip
_OPERATOR = (sys.executable, "-P", "-m", "tandem", "operator")
_FIRST_OPERATOR_PORT = 18080
_WRITES = ("create", "update", "patch", "delete", "deletecollection")


def require_linux() -> None:
    if not sys.platform.startswith("linux"):
        raise SandboxError(
            "The sandbox needs Linux. Run it in a Linux virtual machine (WSL 2, Lima), "
            "or install the chart in any cluster and set spec.engine.name to mocker."
        )


class Sandbox:
    """A context manager. Whatever it starts ends with the block, or with this process however that ends.

    Pods of `engines` (vllm, sglang) run on the CPU. The operator and the pods find `models` on a hub inside.
    """

    OPERATOR_USER = f"system:serviceaccount:{accounts.OPERATOR_NAMESPACE}:{accounts.OPERATOR_ACCOUNT}"

    def __init__(
        self,
        state_dir: Path,
        *,
        nodes: Sequence[StandInNode] = DEFAULT_NODES,
        operator: bool = True,
        runner: bool = True,
        engines: Sequence[str] = (),
        models: Sequence[HubModel] = (),
        progress: Progress = to_stderr,
    ) -> None:
        self.state = state_dir.absolute()
        self.kubeconfig = self.state / "kubeconfig"
        self.kubectl_path = self.state / "bin/kubectl"
        self.operators: list[Operator] = []
        self._nodes = nodes
        self._wants_operator = operator
        self._wants_runner = runner
        self._engines = engines
        self._models = models
        self._progress = progress
        self._urls: dict[tuple[object, ...], str] = {}
        self._serials = itertools.count(1)

    def __enter__(self) -> Self:
        require_linux()
        with contextlib.ExitStack() as stack:
            stack.enter_context(state.claim(self.state))
            self._isolate(stack)
            tools = Tools.fetch(self._progress, self._engines, self._models)
            self._plane = ControlPlane(tools.kubernetes, self.state / "cluster", HOST_IP)
            self._start_api(stack, tools)
            self._start_controllers()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _isolate(self, stack: contextlib.ExitStack) -> None:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.channel = Channel(ours)
        with theirs, (self.state / "logs/agent.log").open("wb") as log:
            launcher = subprocess.Popen(
                [sys.executable, "-P", "-m", "tandem.sandbox.isolation", str(theirs.fileno()), self.state / "hosts"],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the owner.
            )
        stack.callback(launcher.wait)
        stack.callback(self.channel.close)
        self.channel.call("start_network")

    def _start_api(self, stack: contextlib.ExitStack, tools: Tools) -> None:
        self._progress("Starting etcd and the Kubernetes API server")
        plane = self._plane
        plane.prepare()
        etcd = self.spawn("etcd", plane.etcd(), {"ETCD_UNSUPPORTED_ARCH": "arm64"})  # etcd 3.4 asks for this on Arm.
        server = self.url(HOST_IP, API_PORT).replace("http:", "https:")
        pki.kubeconfig(self.kubeconfig, plane.pki, server)
        self._write_kubectl(tools.kubernetes / "kubectl")
        self.api = Api(server, plane.pki)
        stack.callback(self.api.close)
        etcd.wait_for(lambda: self.channel.call("accepts", ip="127.0.0.1", port=2379))
        self._api_server = self.spawn("kube-apiserver", [*plane.api_server(), *_API_FLAGS])
        if self._wants_runner:
            self._start_runner(tools)
        definitions = crd.definitions()
        self._api_server.wait_for(self.api.is_ready)
        for definition in definitions:
            self.api.apply(definition)
        # The garbage collector would take 30 s to notice a kind that came after its start.
        for definition in definitions:
            self.api.path(definition["metadata"]["name"])

    def _start_runner(self, tools: Tools) -> None:
        programs = {
            "dynamo": tools.dynamo,
            "tokenizer": tools.tokenizer,
            "cache": cache_dir(),
            "engines": tools.engines,
            "proxy": tools.proxy,
        }
        plane = self._plane
        self.channel.call("start_runner", state=self.state, server=plane.server, pki=plane.pki, programs=programs)
        if self._models:
            found = zip(self._models, tools.models, strict=True)
            served = [vars(model) | {"folder": folder} for model, folder in found]
            self.channel.call("start_hub", models=served)

    def _write_kubectl(self, program: Path) -> None:
        """Bound to this cluster, so that it never acts on the one in the user's own kubeconfig."""
        settings = f"KUBECONFIG={self.kubeconfig}", f"KUBECACHEDIR={self.state}/home/kubectl"
        self.kubectl_path.touch(mode=0o700)
        self.kubectl_path.write_text(
            f'#!/bin/sh\nexport {shlex.join(settings)}\nexec {shlex.quote(str(program))} "$@"\n'
        )

    def _start_controllers(self) -> None:
        self._progress("Starting the controller manager, the scheduler" + " and the operator" * self._wants_operator)
        plane = self._plane
        controllers = ",".join(f"{name}-controller" for name in _CONTROLLERS)
        self._servers = [
            self.spawn("kube-controller-manager", [*plane.controller_manager(), f"--controllers={controllers}"]),
            self.spawn("kube-scheduler", plane.scheduler()),
        ]
        for name in (accounts.OPERATOR_NAMESPACE, DCGM_NAMESPACE, "default"):
            self.namespace(name)
        for body in accounts.operator_account():
            self.api.apply(body)
        path = self.api.path("serviceaccount", accounts.OPERATOR_ACCOUNT, accounts.OPERATOR_NAMESPACE)
        token = self.api.request("POST", f"{path}/token", {"spec": {"expirationSeconds": 365 * 24 * 3600}})
        self.operator_kubeconfig = plane.pki / "operator.kubeconfig"
        pki.kubeconfig(self.operator_kubeconfig, plane.pki, plane.server, token["status"]["token"])
        for node in self._nodes:
            self.add_node(node)
        self.operator = self._new_operator(())
        if self._wants_operator:
            self.operator.start()

    @property
    def controllers(self) -> tuple[Process, ...]:
        """The controller manager and the scheduler."""
        return tuple(self._servers)

    def check(self) -> None:
        """Raises if the API server, a controller or the operator has exited."""
        for process in (self._api_server, *self._servers, self.operator):
            process.check()

    def _environment(self) -> dict[str, str]:
        return host_environment(self.state / "home", Path(sys.executable))

    def spawn(self, name: str, argv: Sequence[str | Path], env: Mapping[str, str] | None = None) -> Process:
        """Starts a process inside, with the admin's KUBECONFIG."""
        variables = {**self._environment(), "KUBECONFIG": str(self._plane.kubeconfig), **(env or {})}
        process = Process(self.channel, name, [str(word) for word in argv], variables, self.state / f"logs/{name}.log")
        process.start()
        return process

    def run(
        self, argv: Sequence[str | Path], env: Mapping[str, str] | None = None, timeout: float = 60
    ) -> subprocess.CompletedProcess[str]:
        """Runs a command inside. Its stderr is merged into its stdout."""
        process = self.spawn(f"command-{next(self._serials)}", argv, env)
        try:
            return subprocess.CompletedProcess(argv, process.wait(timeout) or 0, process.logs(), "")
        finally:
            process.kill()

    def kubectl(
        self, *args: str | Path, stdin: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        argv, env = [self.kubectl_path, *args], self._environment()
        done = subprocess.run(argv, input=stdin or "", env=env, capture_output=True, text=True, check=False)
        if check and done.returncode:
            raise SandboxError(f"kubectl {' '.join(map(str, args))} failed: {done.stderr.strip()}")
        return done

    def namespace(self, name: str) -> Namespace:
        self.api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        self.api.apply(accounts.service_account("default", name))
        return Namespace(self, name)

    def add_node(self, node: StandInNode) -> None:
        self.api.request("POST", self.api.path("node"), node.body())
        if node.gpus and self._wants_runner:
            self.api.apply(node.exporter())

    def remove_node(self, name: str) -> None:
        """As when a machine is lost: its pods get no grace."""
        self.api.delete("node", name)
        for pod in self.api.list("pod"):
            if pod["spec"].get("nodeName") == name:
                self.api.delete("pod", pod["metadata"]["name"], 0, pod["metadata"]["namespace"])

    def _new_operator(self, flags: Sequence[str]) -> Operator:
        serial = next(self._serials)
        name, port = f"operator-{serial}" if self.operators else "operator", _FIRST_OPERATOR_PORT + serial
        argv = [*_OPERATOR, "--kubeconfig", str(self.operator_kubeconfig), "--listen", f"{HOST_IP}:{port}"]
        argv += [*(["--hub-endpoint", HUB] if self._models else []), *flags]
        env = {**self._environment(), "POD_NAME": name, "POD_NAMESPACE": accounts.OPERATOR_NAMESPACE}
        operator = Operator(self.channel, name, argv, env, self.state / f"logs/{name}.log")
        operator.url = self.url(HOST_IP, port)
        self.operators.append(operator)
        return operator

    def start_operator(self, *flags: str, wait: bool = True) -> Operator:
        """Starts an operator besides the default one."""
        operator = self._new_operator(flags)
        operator.start(wait)
        return operator

    def release_lease(self) -> None:
        """Lets the next operator lead at once, after the leader was killed."""
        self.api.delete("lease", "", namespace=accounts.OPERATOR_NAMESPACE)

    def stop_api_server(self) -> None:
        self._api_server.kill()

    def start_api_server(self) -> None:
        if not self._api_server.running:
            self._api_server.start()
            self._api_server.wait_for(self.api.is_ready)
            # Left running, their caches can stay stale for minutes. With leader election they would exit by themselves.
            for process in self.controllers:
                process.kill()
                process.start()

    def restart_api_server(self) -> None:
        self.stop_api_server()
        self.start_api_server()

    def _forward(self, method: str, listener: socket.socket | None, **target: object) -> str:
        key = method, *target.values()
        if listener or key not in self._urls:
            with listener or socket.create_server(("127.0.0.1", 0)) as server:
                self.channel.call(method, server, **target)
                self._urls[key] = f"http://127.0.0.1:{server.getsockname()[1]}"
        return self._urls[key]

    def url(self, ip: str, port: int) -> str:
        """A URL on the host's loopback that leads to an address inside."""
        return self._forward("forward", None, ip=ip, port=port)

    def service_url(self, namespace: str, name: str, listener: socket.socket | None = None) -> str:
        """A URL on the host's loopback that leads to a Service's first port. Takes `listener` over, if given."""
        service = wait_until(lambda: self.api.get("service", name, namespace), f"Service {namespace}/{name}")
        port_name = service["spec"]["ports"][0].get("name", "")
        return self._forward("forward_service", listener, namespace=namespace, name=name, port_name=port_name)

    def listen(self) -> socket.socket:
        """A listening socket that the operator and pods can reach, to be served from the host."""
        listener: socket.socket = self.channel.call("listen")
        return listener

    def audit(self, user: str | None = None, *, writes: bool = False, namespace: str | None = None) -> list[Json]:
        """The requests that ServiceAccounts have made, oldest first."""
        wanted = f'"namespace":"{namespace}"'.encode() if namespace else b""
        with self._plane.audit_log.open("rb") as log:
            lines = [line for line in log if wanted in line and line.endswith(b"\n")]
        # A watch is logged when it starts and again when it ends.
        events = {event["auditID"]: event for event in map(orjson.loads, lines)}
        return [
            event
            for event in events.values()
            if user in (None, event["user"]["username"]) and (not writes or event["verb"] in _WRITES)
        ]
