"""The real proxy on loopback, with its rendered configuration, and routers that answer as Dynamo's do."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
from dataclasses import dataclass, field

import httpx
from aiohttp import web

from tandem.api.endpoint import InferenceEndpoint
from tandem.endpoint import nginx, table
from tandem.sandbox import tools
from tandem.sandbox.waiting import wait_until

# The bodies of Dynamo 1.6.1's refusals, in OpenAI's paths and in Anthropic's.
TOO_LONG = {"message": "Invalid request", "type": "Bad Request", "code": 400, "details": {"type": "context_length"}}
TOO_LONG_ANTHROPIC = {"type": "error", "error": {"type": "invalid_request_error", "message": "Invalid request"}}
NOT_READY = {"message": "Model `m` is not ready to serve requests yet.", "type": "Service Unavailable", "code": 503}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def replace_file(path, text):
    """In one step, as a kubelet does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (draft := path.with_name(".draft")).write_text(text)
    draft.rename(path)


class Proxy:
    def __init__(self, folder, *, tls=False):
        self.folder, self.tls = folder, tls
        names = ("program", "routes", "secrets", "tls", "state")
        paths = {name: str(folder / name) for name in names}
        self.layout = nginx.Layout(**paths, host="127.0.0.1", api_port=free_port(), system_port=free_port())
        self.url = f"http{'s' * tls}://127.0.0.1:{self.layout.api_port}"
        self.log = folder / "nginx.log"
        (folder / "state").mkdir()
        for name, text in nginx.program(self.layout, tls=tls).items():
            replace_file(folder / "program" / name, text)

    def configure(self, routers, keys=None, **spec):
        """`keys` are by tenant. Without `tenants` in the spec, they are the tenants."""
        tenants = spec.pop("tenants", {})
        spec["tenants"] = [
            {"name": name, "keySecretRef": {"name": "keys", "key": name}, **tenants.get(name, {})}
            for name in keys or {}
        ]
        for name, key in (keys or {}).items():
            (self.folder / "secrets/keys" / name).unlink(missing_ok=True) if key is None else self.set_key(name, key)
        spec["deployments"] = [{"name": router.name, "weight": router.weight} for router in routers]
        endpoint = InferenceEndpoint.model_validate({"metadata": {"name": "api"}, "spec": {"replicas": 1, **spec}})
        variants = {
            each.name: table.Variant(each.state, each.models, each.context, each.name, images=each.images)
            for each in routers
        }
        text = json.dumps({"version": "1", **table.build(endpoint, variants)})
        for router in routers:
            text = text.replace(f'"{router.name}:8000"', f'"{router.host}:{router.port}"')
        replace_file(self.folder / "routes" / nginx.TABLE, text)

    def set_key(self, tenant, key):
        replace_file(self.folder / "secrets/keys" / tenant, key)

    def system(self, path):
        return httpx.get(f"http://127.0.0.1:{self.layout.system_port}{path}", trust_env=False, timeout=30)

    def __enter__(self):
        env = {"PATH": f"{tools.nginx()}:{os.defpath}"}
        with self.log.open("ab") as log:
            command = nginx.start_command(self.layout, tls=self.tls)
            self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log)

        def listens():
            if self.process.poll() is not None:
                raise RuntimeError(self.log.read_text())
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.layout.system_port)) == 0

        wait_until(listens, "nginx to listen")
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()


@dataclass
class Router:
    """A character of the last message is a token. A stream sends one event, and the rest once `finish` is set."""

    name: str
    context: int | None = 1000
    models: tuple = ("m",)
    weight: int = 100
    state: str = table.SERVING
    images: bool = False
    answer: tuple | None = None
    """A status and a body to give to everything. Status 0 drops the connection."""
    breaks: bool = False
    """Its streams end with a dropped connection."""
    host: str = "127.0.0.1"
    port: int = field(default_factory=free_port)
    seen: list = field(default_factory=list)
    cancelled: int = 0
    finish: asyncio.Event = field(default_factory=asyncio.Event)

    async def handle(self, request):
        raw = await request.read()
        self.seen.append((request.path_qs, request.headers, raw))
        body = json.loads(raw)
        if self.answer:
            return await self.refuse(request, *self.answer)
        if len(body["messages"][-1]["content"]) + body.get("max_tokens", 0) > (self.context or 2**40):
            return await self.refuse(request, 400, TOO_LONG_ANTHROPIC if "messages" in request.path else TOO_LONG)
        if not body.get("stream"):
            return web.json_response({"by": self.name})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"data: first\n\n")
        try:
            await self.finish.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        if self.breaks:
            return await self.refuse(request, 0, None)
        await response.write_eof(b"data: [DONE]\n\n")
        return response

    async def refuse(self, request, status, body):
        """The header goes first and by itself, which is the harder case for the proxy."""
        if not status:
            request.transport.abort()
            return web.Response()
        response = web.StreamResponse(status=status, headers={"Content-Type": "application/json"})
        response.content_length = len(data := json.dumps(body).encode())
        await response.prepare(request)
        await asyncio.sleep(0.01)
        await response.write_eof(data)
        return response

    @contextlib.asynccontextmanager
    async def serving(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", "/{path:.*}", self.handle)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", self.port).start()
            yield self
        finally:
            await runner.cleanup()
