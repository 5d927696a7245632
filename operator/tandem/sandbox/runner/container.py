"""One container: its process, probes, hooks, restarts and status."""

import asyncio
import contextlib
import hashlib
import signal
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import SubprocessError

import aiohttp

from tandem.api.base import Json
from tandem.sandbox.child import Child
from tandem.sandbox.mounts import Mount, mount_proc, prepare_container
from tandem.sandbox.network import PodNetwork
from tandem.sandbox.runner import environment, volumes
from tandem.sandbox.runner.kube import Kube
from tandem.sandbox.runner.programs import (
    CannotStart,
    Programs,
    command_of,
    expand,
    host_environment,
)
from tandem.sandbox.runner.run_log import RunLog

LOAD_ANNOTATION = "sandbox.tandem.dev/load-seconds"
_AFTER_DELAY = ("/bin/sh", "-c", 'sleep -- "$0" && exec "$@"')
_EAGER_SECONDS = 0.25
_CONFIG_RETRY_SECONDS = 2
_MAX_BACK_OFF_SECONDS = 300
_LAST_WORDS_SECONDS = 2
"""What a kubelet leaves between SIGTERM and SIGKILL even when the hook has used up the grace period."""


def timestamp() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


@dataclass
class PodContext:
    """What the containers of one pod share."""

    body: Json
    ip: str
    folder: Path
    kube: Kube
    programs: Programs
    changed: Callable[[], None]
    network: PodNetwork = field(init=False)


class Container:
    def __init__(self, pod: PodContext, spec: Json, *, init: bool) -> None:
        self.spec = spec
        self.blocks = init and spec.get("restartPolicy") != "Always"
        """An init container that must succeed before the next one starts; a sidecar need only start."""
        self.started = asyncio.Event()
        self.ready = False
        waiting = "PodInitializing" if pod.body["spec"].get("initContainers") else "ContainerCreating"
        self.state: Json = {"waiting": {"reason": waiting}}
        self.child: Child | None = None
        self.has_run = False
        self.latest_run: RunLog | None = None
        self.previous_run: RunLog | None = None
        """The one that `lastState` describes."""
        self._pod = pod
        self._init = init
        self._image = pod.programs.image(spec)
        self._log = pod.folder / f"{spec['name']}.log"
        self._message = pod.folder / f"{spec['name']}.message"
        self._variables: dict[str, str] = {}
        self._last_state: Json = {}
        self._restarts = 0
        self._stopping = asyncio.Event()

    def status(self) -> Json:
        return {
            "name": self.spec["name"],
            "image": self.spec.get("image", ""),
            "imageID": f"sha256:{hashlib.sha256(self.spec.get('image', '').encode()).hexdigest()}" * self.has_run,
            "ready": self.ready,
            "started": self.started.is_set(),
            "restartCount": self._restarts,
            "state": self.state,
            "lastState": self._last_state,
        }

    @property
    def succeeded(self) -> bool:
        return bool(self.state.get("terminated", {}).get("exitCode") == 0)

    async def run(self) -> None:
        """Returns when the container has ended and will not be restarted."""
        policy = self.spec.get("restartPolicy") or self._pod.body["spec"]["restartPolicy"]
        back_off = 0
        while not self._stopping.is_set():
            try:
                await self._run_once()
            except CannotStart as obstacle:
                self._enter({"waiting": obstacle.waiting})
                await self._pause(_CONFIG_RETRY_SECONDS)
                continue
            done = policy == "Never" or (self.succeeded and (policy == "OnFailure" or self.blocks))
            if done or self._stopping.is_set():
                return
            self._last_state, self.previous_run = self.state, self.latest_run
            if back_off:
                message = f"back-off {back_off}s restarting failed container={self.spec['name']}"
                self._enter({"waiting": {"reason": "CrashLoopBackOff", "message": message}})
                await self._pause(back_off)
            back_off = min(2 * back_off or 2, _MAX_BACK_OFF_SECONDS)

    async def stop(self, grace: float) -> None:
        self._stopping.set()
        await self._terminate(grace)

    def _enter(self, state: Json) -> None:
        if state != self.state:
            self.state = state
            self._pod.changed()

    async def _pause(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)

    def _spawn(self, command: Sequence[str], log: Path, prefix: Sequence[str] = ()) -> Child:
        pod = self._pod
        argv = [*prefix, *pod.programs.argv(self._image, command)]
        # Wherever the pod would have these, it would be a folder of the host's.
        private = {"XDG_CACHE_HOME": f"{volumes.HOME}/.cache", "HF_HOME": f"{volumes.HOME}/hub"}
        hostname = pod.body["spec"].get("hostname") or pod.body["metadata"]["name"]
        host = host_environment(volumes.HOME, self._image.python)
        env = {"HOSTNAME": hostname, **self._image.env, **self._variables, **host, **private}
        mounts = volumes.mounts(pod.body, self.spec, pod.folder, pod.programs.folders)
        mounts.append(Mount(self._message, Path(self.spec["terminationMessagePath"])))

        def enter() -> None:
            pod.network.enter()
            prepare_container(mounts)
            if self._image.own_proc:
                mount_proc()

        try:
            return Child(argv, env, log, pod.folder / "home", enter)
        except (OSError, ValueError, SubprocessError) as error:
            raise CannotStart("RunContainerError", str(error)) from error

    async def _run_once(self) -> None:
        pod = self._pod
        if pulling := pod.programs.pull_seconds(pod.body["spec"]["nodeName"], self.spec.get("image", "")):
            pod.changed()
            await self._pause(pulling)
        pod.programs.check(self.spec, pod.body["spec"])
        self._variables = await environment.resolve(pod.kube, pod.body, pod.ip, self.spec)
        if self._stopping.is_set():
            return
        delay = None if self._init else pod.body["metadata"].get("annotations", {}).get(LOAD_ANNOTATION)
        written = RunLog(self._log)
        self._message.write_bytes(b"")
        command = [expand(word, self._variables) for word in command_of(self.spec)]
        self.child = child = self._spawn(command, self._log, (*_AFTER_DELAY, delay) if delay else ())
        self._restarts += self.has_run
        self.has_run, self.latest_run = True, written
        started_at = timestamp()
        self._enter({"running": {"startedAt": started_at}})
        probes = asyncio.create_task(self._probe())
        clock = asyncio.create_task(written.keep_time())
        try:
            code = await child.wait()
        finally:
            probes.cancel()
            clock.cancel()
            child.signal(signal.SIGKILL)
            written.end()
        ended = {"exitCode": code, "reason": "Error" if code else "Completed"}
        if message := self._message.read_bytes()[-4096:]:
            ended["message"] = message.decode(errors="replace")
        elif code and self.spec.get("terminationMessagePolicy") == "FallbackToLogsOnError":
            ended["message"] = self._log_tail(written.start)
        self.started.clear()
        self.ready = self.blocks and not code
        self._enter({"terminated": {**ended, "startedAt": started_at, "finishedAt": timestamp()}})

    def _log_tail(self, start: int) -> str:
        with self._log.open("rb") as log:
            log.seek(max(start, self._log.stat().st_size - 2048))
            return b"".join(log.readlines()[-80:]).decode(errors="replace")

    async def _terminate(self, grace: float) -> None:
        if not (child := self.child) or child.exit_code is not None:
            return
        deadline = time.monotonic() + grace
        exited = asyncio.create_task(child.wait())
        if hook := self.spec.get("lifecycle", {}).get("preStop"):
            acting = asyncio.create_task(self._act(hook, grace))
            try:
                await asyncio.wait([acting, exited], return_when=asyncio.FIRST_COMPLETED)
            finally:
                acting.cancel()
        child.signal(signal.SIGTERM)
        await asyncio.wait([exited], timeout=max(deadline - time.monotonic(), _LAST_WORDS_SECONDS))
        child.signal(signal.SIGKILL)
        await exited

    async def _probe(self) -> None:
        if await self._starts():
            self.started.set()
            self.ready = not self.blocks and "readinessProbe" not in self.spec
            self._pod.changed()
            async with asyncio.TaskGroup() as probes:
                if probe := self.spec.get("readinessProbe"):
                    probes.create_task(self._track_readiness(probe))
                if probe := self.spec.get("livenessProbe"):
                    async for alive in self._verdicts(probe):
                        if not alive:
                            await self._restart_after(probe)

    async def _starts(self) -> bool:
        probe = self.spec.get("startupProbe")
        if not probe or await anext(self._verdicts(probe, eager=True)):
            return True
        await self._restart_after(probe)
        return False

    async def _track_readiness(self, probe: Json) -> None:
        async for ready in self._verdicts(probe, eager=True):
            if ready != self.ready:
                self.ready = ready
                self._pod.changed()

    async def _restart_after(self, probe: Json) -> None:
        if not self._stopping.is_set():
            grace = self._pod.body["spec"]["terminationGracePeriodSeconds"]
            await self._terminate(probe.get("terminationGracePeriodSeconds", grace))

    async def _verdicts(self, probe: Json, *, eager: bool = False) -> AsyncIterator[bool]:
        """Yields each result that has reached its threshold.

        Until an `eager` network probe first passes, it is also tried between periods; those failures do not count.
        """
        await asyncio.sleep(probe.get("initialDelaySeconds", 0))
        eager = eager and "exec" not in probe
        last, streak, due = None, 0, 0.0
        while True:
            began = time.monotonic()
            passed = await self._act(probe, probe["timeoutSeconds"])
            if passed or began >= due or not eager:
                last, streak, due = passed, streak + 1 if passed == last else 1, began + probe["periodSeconds"]
                eager = eager and not passed
                if streak >= probe["successThreshold" if passed else "failureThreshold"]:
                    yield passed
            await asyncio.sleep(_EAGER_SECONDS if eager else due - time.monotonic())

    async def _act(self, action: Json, seconds: float) -> bool:
        """Carries out a probe or a hook."""
        try:
            async with asyncio.timeout(seconds):
                if "exec" in action:
                    return await self._exec(action)
                if "sleep" in action:
                    await asyncio.sleep(action["sleep"]["seconds"])
                    return True
                if get := action.get("httpGet"):
                    url = f"http://{self._pod.ip}:{self._port(get['port'])}/{get['path'].lstrip('/')}"
                    async with self._pod.kube.http.get(url, allow_redirects=False) as response:
                        return response.ok
                port = self._port((action.get("tcpSocket") or action["grpc"])["port"])
                (await asyncio.open_connection(self._pod.ip, port))[1].close()
                return True
        except (OSError, aiohttp.ClientError, CannotStart):
            return False

    async def _exec(self, action: Json) -> bool:
        command = action["exec"]["command"]
        if "periodSeconds" in action:
            # A kubelet expands a probe's command, from literal values only, and leaves a hook's as it is.
            literals = {entry["name"]: entry.get("value", "") for entry in self.spec.get("env", ())}
            command = [expand(word, literals) for word in command]
        child = self._spawn(command, self._log.with_suffix(".exec.log"))
        try:
            return await child.wait() == 0
        finally:
            child.signal(signal.SIGKILL)

    def _port(self, port: int | str) -> int:
        named: dict[str, int] = {each.get("name"): each["containerPort"] for each in self.spec.get("ports", ())}
        return port if isinstance(port, int) else named.get(port, 0)
