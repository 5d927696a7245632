"""Works inside the sandbox for its owner. Each public method of `Agent` answers the call of that name."""

import asyncio
import logging
import os
import resource
import socket
from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING

from tandem.api.base import Json
from tandem.sandbox import channel, proxy
from tandem.sandbox.addresses import HOST_IP
from tandem.sandbox.child import Child
from tandem.sandbox.cluster_ips import ClusterIps
from tandem.sandbox.errors import SandboxError
from tandem.sandbox.network import Network

if TYPE_CHECKING:
    from tandem.sandbox.runner.dcgm import Exporter
    from tandem.sandbox.runner.pods import Runner


class Agent:
    def __init__(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks = tasks
        self._network = Network()
        self._children: dict[str, Child] = {}
        self._servers: list[asyncio.Server] = []
        self._slices: dict[tuple[str, str], dict[str, Json]] = {}
        self._cluster_ips = ClusterIps(self._slices)
        self._started: tuple[Runner, Exporter] | None = None

    async def start_network(self) -> None:
        await self._network.start()

    async def spawn(self, name: str, argv: list[str], env: dict[str, str], log: str, cwd: str) -> int:
        self._children[name] = Child(argv, env, Path(log), Path(cwd))
        return self._children[name].host_pid

    async def signal(self, name: str, number: int) -> None:
        self._children[name].signal(number)

    async def exit_code(self, name: str) -> int | None:
        return self._children[name].exit_code

    async def accepts(self, ip: str, port: int) -> bool:
        with socket.socket() as attempt:
            return attempt.connect_ex((ip, port)) == 0

    async def listen(self) -> socket.socket:
        return socket.create_server((HOST_IP, 0))

    async def forward(self, listener: socket.socket, ip: str, port: int) -> None:
        self._servers.append(await proxy.serve(listener, lambda: (ip, port)))

    async def forward_service(self, listener: socket.socket, namespace: str, name: str, port_name: str) -> None:
        slices = self._slices.setdefault((namespace, name), {})
        self._servers.append(await proxy.serve(listener, lambda: proxy.pick_endpoint(slices.values(), port_name)))

    async def start_runner(self, state: str, server: str, pki: str, programs: Json) -> None:
        # Imported late, so that loading aiohttp overlaps with the API server's start.
        from tandem.sandbox.runner import kubelet
        from tandem.sandbox.runner.dcgm import Exporter
        from tandem.sandbox.runner.kube import Kube
        from tandem.sandbox.runner.pods import Runner
        from tandem.sandbox.runner.programs import Programs

        kube = Kube(server, Path(pki))
        runner = Runner(kube, self._network, Programs.of(**programs), Path(state))
        exporter = Exporter(runner.pods, kube.http)
        runner.on_network = exporter.answer_for
        self._started = runner, exporter
        await kubelet.serve(runner.pods, Path(pki))
        self._keep(kube.watch("/api/v1/pods", runner.observe))
        self._keep(kube.watch("/apis/discovery.k8s.io/v1/endpointslices", self._observe_slice))
        self._keep(kube.watch("/api/v1/services", self._cluster_ips.observe))
        self._keep(self._cluster_ips.run())

    async def start_hub(self, models: list[Json]) -> None:
        from tandem.sandbox import mirror

        await mirror.serve(models)

    async def signal_pod(self, namespace: str, name: str, container: str | None, number: int) -> None:
        self._parts()[0].signal(namespace, name, container, number)

    async def set_gpu_utilization(self, namespace: str, role: str | None, percent: float | None) -> None:
        self._parts()[1].override(namespace, role, percent)

    def _parts(self) -> "tuple[Runner, Exporter]":
        if not self._started:
            raise SandboxError("This sandbox runs no pods: it was started with runner=False.")
        return self._started

    def _keep(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.create_task(work)

    def _observe_slice(self, body: Json, gone: bool) -> None:
        metadata = body["metadata"]
        service = metadata.get("labels", {}).get("kubernetes.io/service-name", "")
        slices = self._slices.setdefault((metadata["namespace"], service), {})
        if gone:
            slices.pop(metadata["uid"], None)
        else:
            slices[metadata["uid"]] = body
        self._cluster_ips.changed.set()


async def _answer(owner: socket.socket) -> None:
    readable = asyncio.Event()
    loop = asyncio.get_running_loop()
    async with asyncio.TaskGroup() as tasks:
        agent = Agent(tasks)
        while True:
            loop.add_reader(owner, readable.set)
            await readable.wait()
            loop.remove_reader(owner)
            readable.clear()
            try:
                request, sockets = channel.receive(owner)
            except ConnectionError:
                os._exit(0)  # The owner has gone, and the kernel is about to clear up everything.
            try:
                result = await getattr(agent, request["method"])(*sockets, **request["arguments"])
            except (OSError, SandboxError) as error:
                channel.send(owner, {"id": request["id"], "error": str(error)})
                continue
            if isinstance(result, socket.socket):
                with result:
                    channel.send(owner, {"id": request["id"]}, [result])
            else:
                channel.send(owner, {"id": request["id"], "result": result})


def main(owner: socket.socket) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    asyncio.run(_answer(owner))
