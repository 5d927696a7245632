"""Runs the pods that the scheduler has placed, and keeps their status true."""

import asyncio
import contextlib
import itertools
import logging
import shutil
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path

from tandem.api.base import Json
from tandem.sandbox.addresses import HOST_IP, POD_NETWORK
from tandem.sandbox.errors import SandboxError
from tandem.sandbox.mounts import LOCAL_HOSTS
from tandem.sandbox.network import Network
from tandem.sandbox.pki import write_private
from tandem.sandbox.runner import projections, volumes
from tandem.sandbox.runner.container import Container, PodContext, timestamp
from tandem.sandbox.runner.kube import Kube
from tandem.sandbox.runner.programs import Programs

_TOKEN_SECONDS = 365 * 24 * 3600
_LINGER_SECONDS = 30
"""How long the address of a pod that has gone still refuses connections, rather than leaving them unanswered."""


class Pod:
    def __init__(self, body: Json, ip: str, folder: Path, runner: "Runner") -> None:
        self._runner = runner
        self._dirty = asyncio.Event()
        self._updated = asyncio.Event()
        self.resources = contextlib.ExitStack()
        """Released when the pod no longer exists."""
        self.context = PodContext(body, ip, folder, runner.kube, runner.programs, self._dirty.set)
        self.containers = [Container(self.context, spec, init=False) for spec in body["spec"]["containers"]]
        self._init = [Container(self.context, spec, init=True) for spec in body["spec"].get("initContainers", ())]
        self.all_containers = (*self._init, *self.containers)
        self._namespace = f"/api/v1/namespaces/{body['metadata']['namespace']}"
        self._path = f"{self._namespace}/pods/{body['metadata']['name']}"
        self._start_time = timestamp()
        self._conditions: dict[str, Json] = {}
        self._initialized = not self._init
        self.ended = False
        self._grace: int | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._reporting = self._start(self._report())
        self._running = self._start(self._run())
        self._deleting: asyncio.Task[None] | None = None

    def update(self, body: Json) -> None:
        self.context.body = body
        self._updated.set()
        volumes.publish_fields(body, self.context.ip, self.context.folder)
        grace = body["metadata"].get("deletionGracePeriodSeconds")
        if grace is not None and grace != self._grace:  # A later request may shorten the grace period.
            if self._deleting:
                self._deleting.cancel()
            self._grace, self._deleting = grace, self._start(self._delete(grace))

    def discard(self) -> None:
        """Kills what is left of a pod that no longer exists. Its logs stay."""
        for task in self._tasks:
            task.cancel()
        self.resources.close()
        shutil.rmtree(self.context.folder / "home", ignore_errors=True)

    def _start(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        def log_failure(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and task.exception():
                logging.error("Cannot run %s", self._path, exc_info=task.exception())

        self._tasks.append(task := asyncio.create_task(work))
        task.add_done_callback(log_failure)
        return task

    async def _prepare(self) -> None:
        body, folder, kube = self.context.body, self.context.folder, self.context.kube
        self.context.network = network = await self._runner.network.attach(self.context.ip)
        self.resources.callback(asyncio.get_running_loop().call_later, _LINGER_SECONDS, network.close)
        if self._runner.on_network:
            await self._runner.on_network(self)
        for name in ("home", "account"):
            shutil.rmtree(folder / name, ignore_errors=True)  # A StatefulSet's pod has the name of its forerunner.
            (folder / name).mkdir(parents=True)
        volumes.publish_fields(self.context.body, self.context.ip, folder)
        await projections.refresh(kube, body, folder / "home/.volumes")
        self._start(self._follow_projections())
        # Admission adds this volume unless the pod or its account opts out of a token.
        if not any(volume["name"].startswith("kube-api-access-") for volume in body["spec"].get("volumes", ())):
            return
        bound = {"apiVersion": "v1", "kind": "Pod", "name": body["metadata"]["name"], "uid": body["metadata"]["uid"]}
        request = {"spec": {"expirationSeconds": _TOKEN_SECONDS, "boundObjectRef": bound}}
        path = f"{self._namespace}/serviceaccounts/{body['spec']['serviceAccountName']}/token"
        while not (issued := await kube.request("POST", path, request)):
            if self._grace is not None:
                return
            await asyncio.sleep(1)
        write_private(folder / "account/token", issued["status"]["token"])
        (folder / "account/ca.crt").write_text(kube.ca)
        (folder / "account/namespace").write_text(body["metadata"]["namespace"])

    async def _follow_projections(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(projections.PERIOD_SECONDS):
                    await self._updated.wait()
            self._updated.clear()
            await projections.refresh(self.context.kube, self.context.body, self.context.folder / "home/.volumes")

    async def _run(self) -> None:
        await self._prepare()
        for container in self._init:
            if container.blocks:
                await container.run()
                if not container.succeeded:
                    break
            else:
                first = [self._start(container.run()), self._start(_started(container))]
                await asyncio.wait(first, return_when=asyncio.FIRST_COMPLETED)
        else:
            self._initialized = True
            await asyncio.gather(*(container.run() for container in self.containers))
        grace = self.context.body["spec"]["terminationGracePeriodSeconds"]
        await asyncio.gather(*(sidecar.stop(grace) for sidecar in self._init))
        self.ended = True
        self._dirty.set()

    async def _delete(self, grace: int) -> None:
        await asyncio.gather(*(container.stop(grace) for container in (*self.containers, *self._init)))
        await asyncio.wait([self._running])
        self._reporting.cancel()
        await self._write_status()
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": self.context.body["metadata"]["uid"]}}
        await self.context.kube.request("DELETE", self._path, options)

    async def _report(self) -> None:
        while await self._dirty.wait():
            self._dirty.clear()
            await self._write_status()

    def _phase(self) -> str:
        if self.ended:
            return "Succeeded" if all(container.succeeded for container in self.containers) else "Failed"
        return "Running" if all(container.has_run for container in self.containers) else "Pending"

    def _condition(self, kind: str, holds: bool, reason: str) -> Json:
        status = str(holds)
        if self._conditions.get(kind, {}).get("status") != status:
            since = timestamp()
            self._conditions[kind] = {"type": kind, "status": status, "lastTransitionTime": since}
        return {**self._conditions[kind], "reason": None if holds else reason}

    async def _write_status(self) -> None:
        ready = all(container.ready for container in (*self._init, *self.containers))
        status = {
            "phase": self._phase(),
            "hostIP": HOST_IP,
            "podIP": self.context.ip,
            "podIPs": [{"ip": self.context.ip}],
            "startTime": self._start_time,
            "conditions": [
                self._condition("Initialized", self._initialized, "ContainersNotInitialized"),
                self._condition("ContainersReady", ready, "ContainersNotReady"),
                self._condition("Ready", ready, "ContainersNotReady"),
            ],
            "initContainerStatuses": [container.status() for container in self._init],
            "containerStatuses": [container.status() for container in self.containers],
        }
        patch = {"metadata": {"uid": self.context.body["metadata"]["uid"]}, "status": status}
        await self.context.kube.request("PATCH", f"{self._path}/status", patch)


async def _started(container: Container) -> None:
    await container.started.wait()


def _host_names(pod: Json) -> str:
    spec = pod["spec"]
    labels = [spec["hostname"], spec["subdomain"], pod["metadata"]["namespace"], "svc", "cluster.local"]
    return " ".join(".".join(labels[:count]) for count in (5, 4, 3, 2))


class Runner:
    def __init__(self, kube: Kube, network: Network, programs: Programs, state: Path) -> None:
        self.pods: dict[str, Pod] = {}
        self.kube = kube
        self.network = network
        self.programs = programs
        self.on_network: Callable[[Pod], Awaitable[None]] | None = None
        self._state = state
        addresses = map(str, POD_NETWORK.hosts())
        self._addresses = itertools.cycle(address for address in addresses if address != HOST_IP)

    def observe(self, body: Json, gone: bool) -> None:
        metadata, spec = body["metadata"], body["spec"]
        uid = metadata["uid"]
        if gone and uid in self.pods:
            self.pods.pop(uid).discard()
        elif gone or not spec.get("nodeName"):
            return
        elif uid in self.pods:
            self.pods[uid].update(body)
            return
        else:
            taken = {pod.context.ip for pod in self.pods.values()}
            ip = next(address for address in self._addresses if address not in taken)
            folder = self._state / "pods" / metadata["namespace"] / metadata["name"]
            self.pods[uid] = Pod(body, ip, folder, self)
            self.pods[uid].update(body)
        if "subdomain" in spec:
            self._write_hosts()

    def signal(self, namespace: str, name: str, container: str | None, number: int) -> None:
        for pod in self.pods.values():
            metadata = pod.context.body["metadata"]
            if (metadata["namespace"], metadata["name"]) == (namespace, name):
                for each in pod.containers:
                    if container in (None, each.spec["name"]) and each.child and each.child.exit_code is None:
                        each.child.signal(number)
                        return
        raise SandboxError(f"Pod {namespace}/{name} has no such running container.")

    def _write_hosts(self) -> None:
        named = [
            pod.context for pod in self.pods.values() if {"hostname", "subdomain"} <= pod.context.body["spec"].keys()
        ]
        # In place, because the file is mounted on /etc/hosts.
        with (self._state / "hosts").open("r+") as hosts:
            hosts.write(LOCAL_HOSTS + "".join(f"{pod.ip} {_host_names(pod.body)}\n" for pod in named))
            hosts.truncate()
