"""Runs Dynamo's vLLM worker with the adapters in its deployment's status.

Arguments: the deployment, the model's name, a folder, the packed scripts `adapter_fetch` and `bucket`, then Python's.

Dynamo's own loader would leave a new worker without adapters while it already takes requests, check nothing on prefill,
and swap the pools at different times. This wraps private parts of its worker, which the real-engine tests pin.
"""

import asyncio
import json
import os
import runpy
import shutil
import ssl
import subprocess
import sys
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from http.client import HTTPSConnection
from importlib import import_module
from itertools import count
from pathlib import Path
from threading import Thread
from typing import Any

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
STAMP = "tandem_adapter"
START_SECONDS = 600
FETCH_SECONDS = 1800
RETIRE_SECONDS = 30
"""For requests that are between prefill and decode."""


def watch(deployment: str, tell: "Callable[[Any], object]") -> None:
    """The API server and not the operator, so that a worker gets its adapters while the operator is down."""
    path = f"/apis/serving.tandem.dev/v1alpha1/namespaces/{os.environ['POD_NAMESPACE']}/inferencedeployments"
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])

    def get(query: str) -> Any:
        headers = {"Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}"}
        connection.request("GET", f"{path}?fieldSelector=metadata.name%3D{deployment}{query}", headers=headers)
        if (response := connection.getresponse()).status != 200:
            raise OSError(f"the API server answered {response.status}")
        return response

    def take(body: Any) -> None:
        # One that was restored from a backup has no status yet.
        if body.get("status", {}).get("observedGeneration", 0) > 0:
            tell(body["status"].get("adapters", []))

    while True:
        trust = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
        connection = HTTPSConnection(host, port, timeout=330, context=trust)
        try:
            # A watch with no version to start from needs more of etcd than every cluster has.
            listed = json.load(get(""))
            for body in listed["items"]:
                take(body)
            since = listed["metadata"]["resourceVersion"]
            for event in map(json.loads, get(f"&watch=1&timeoutSeconds=300&resourceVersion={since}")):
                if event["type"] == "ERROR":
                    raise OSError(event["object"].get("message"))
                take(event["object"])
        except Exception as error:
            print(f"cannot watch the adapters of {deployment}: {error}", flush=True)
        connection.close()
        time.sleep(1 + 2 * os.urandom(1)[0] / 256)


class Version:
    """One adapter, as one entry in the spec described it."""

    def __init__(self, entry: Any, number: int) -> None:
        self.entry, self.number = entry, number
        self.name, self.version = entry["name"], entry["version"]
        self.checksum = self.path = ""
        self.failure: dict[str, str] = {}
        self.requests: Counter[str] = Counter()
        """In flight, by the name that the engine knows them under."""
        self.task: Any = None


class Chosen(str):
    """A request's `model`, which carries the adapter through Dynamo's handler."""

    lora: Any = None


class Adapters:
    def __init__(self, handler: Any, dynamo: Any, folder: Path, fetcher: "list[str]", facts: Any) -> None:
        self.handler, self.dynamo, self.folder = handler, dynamo, folder
        self.fetcher, self.facts = fetcher, facts
        self.entries: dict[str, Any] = {}
        self.wanted: dict[str, Version] = {}
        self.active: dict[str, Version] = {}
        self.held: list[Version] = []
        self.announced: set[str] = set()
        self.numbers, self.fetching = count(1), asyncio.Semaphore(4)
        self.changed, self.settled = asyncio.Event(), asyncio.Event()
        self.tasks: set[Any] = set()

    def spawn(self, work: Any) -> Any:
        self.tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self.tasks.discard)
        return task

    def tell(self, entries: Any) -> None:
        self.entries = {entry["name"]: entry for entry in entries}
        self.changed.set()

    async def keep(self) -> None:
        while True:
            await self.changed.wait()
            self.changed.clear()
            self.switch()
            try:
                await self.announce()
            except Exception as error:
                print(f"cannot announce the adapters: {error}", flush=True)
                await asyncio.sleep(2)
                self.changed.set()
            if all(each.checksum or each.failure for each in self.wanted.values()) and not self.changed.is_set():
                self.settled.set()

    def switch(self) -> None:
        before = {*self.wanted.values(), *self.active.values()}
        for name in {*self.entries, *self.wanted}:
            entry, version = self.entries.get(name), self.wanted.get(name)
            if entry is None or (entry["state"] == "Failed" and "version" not in entry):
                self.wanted.pop(name, None)
                self.active.pop(name, None)
            elif "version" not in entry:
                continue
            elif version is None or version.version != entry["version"]:
                version = self.wanted[name] = Version(entry, next(self.numbers))
                version.task = self.spawn(self.load(version))
            elif version.checksum and (entry.get("released") or name not in self.active):
                self.active[name] = version
            elif entry.get("released"):
                self.active.pop(name, None)
        for version in before - {*self.wanted.values(), *self.active.values()}:
            self.spawn(self.retire(version))

    async def announce(self) -> None:
        # A router refuses a whole revision that offers an adapter's name under a second served name.
        served = self.handler._served_model_name
        entries = {name: self.entries.get(name, {}) for name in self.active}
        offered = {name for name, entry in entries.items() if entry.get("servedWith", served) == served}
        for name in self.announced - offered:
            await self.handler._unregister_lora_discovery(name)
            self.announced.remove(name)
        for name in sorted(offered - self.announced):
            if entries[name].get("released"):
                await self.handler._register_lora_discovery(name, zlib.crc32(name.encode()) >> 1)
                self.announced.add(name)

    def fetch(self, version: Version) -> Any:
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            command = [*self.fetcher, json.dumps(version.entry), json.dumps(self.facts), scratch]
            try:
                done = subprocess.run(command, capture_output=True, timeout=FETCH_SECONDS, check=True)
                found = json.loads(done.stdout.splitlines()[-1])
            except (subprocess.SubprocessError, OSError) as error:
                return {"reason": "FetchFailed", "message": f"its download did not finish ({type(error).__name__})"}
            if "checksum" in found:
                # vLLM keys cached KV by this path, so other weights never find it.
                version.path = str(self.folder / f"{version.version}-{found['checksum']}")
                if not Path(version.path).exists():
                    Path(scratch).rename(version.path)
            return found

    async def load(self, version: Version) -> None:
        self.held.append(version)
        for tries in count():
            try:
                async with self.fetching:
                    found = await asyncio.to_thread(self.fetch, version)
                # On prefill too: an adapter that vLLM first meets in a request, and cannot load, ends the engine.
                if "checksum" in found:
                    await self.handler.engine_client.add_lora(self.describe(version, version.name))
            except Exception as error:
                found = {"reason": "LoadFailed", "message": f"vLLM cannot load it: {str(error)[:400]}"}
            version.checksum, version.failure = found.pop("checksum", ""), found
            print(f"adapter {version.name} at {version.version}: {found.get('message', 'loaded')}", flush=True)
            self.changed.set()
            if found.get("reason") != "FetchFailed":
                return
            await asyncio.sleep(min(60, 2 ** (tries + 1)))

    async def retire(self, version: Version) -> None:
        version.task.cancel()
        await asyncio.sleep(RETIRE_SECONDS)
        while any(version.requests.values()):
            await asyncio.sleep(1)
        self.held = [each for each in self.held if each is not version]
        if version.path:
            if all(each.path != version.path for each in self.held):
                shutil.rmtree(version.path, ignore_errors=True)
            await self.handler.engine_client.remove_lora(version.number)

    def describe(self, version: Version, name: str) -> Any:
        return self.dynamo.LoRARequest(lora_name=name, lora_int_id=version.number, lora_path=version.path)

    async def report(self, _: Any) -> Any:
        return {
            "adapters": {
                name: {"version": each.version, "checksum": each.checksum, "active": self.active.get(name) is each}
                | each.failure
                for name, each in self.wanted.items()
            }
        }

    def choose(self, name: str, request: Any) -> Version:
        """Decode goes on with the weights that read the prompt, or else reads it again."""
        stamp = ((request.get("prefill_result") or {}).get("disaggregated_params") or {}).get(STAMP)
        for version in filter(None, (self.active.get(name), *self.held)):
            if version.name == name and version.checksum == stamp:
                return version
        if name not in self.active:
            raise RuntimeError(f"The adapter {name} is not loaded. See status.adapters of its deployment.")
        if request.pop("prefill_result", None):
            request["annotations"] = [*(request.get("annotations") or ()), self.dynamo.BYPASS_REMOTE_PREFILL_ANNOTATION]
        return self.active[name]

    async def generate(self, original: Any, request: Any, context: Any) -> AsyncGenerator[Any, None]:
        name = (request.get("routing") or {}).get("lora_name") or request.get("model")
        version = self.choose(name, request)
        # vLLM tells the adapters of a batch apart by name, and the routers find cached prompts by it.
        taken = any(each.requests[name] for each in self.held if each is not version)
        label = f"{name}@{version.number}" if taken else name
        request["model"] = chosen = Chosen(name)
        chosen.lora = self.describe(version, label)
        version.requests[label] += 1
        try:
            async with aclosing(original(self.handler, request, context)) as chunks:
                async for chunk in chunks:
                    if "kv_transfer_params" in (chunk.get("disaggregated_params") or ()):
                        chunk["disaggregated_params"][STAMP] = version.checksum
                    yield chunk
        finally:
            version.requests[label] -= 1


def install(deployment: str, model: str, folder: Path, fetcher: "list[str]") -> None:
    main: Any = import_module("dynamo.vllm.main")
    handlers: Any = import_module("dynamo.vllm.handlers")
    base, running = handlers.BaseWorkerHandler, []
    create, register, register_adapter = base.__init__, main.register_vllm_model, handlers.register_model
    model_files = main._register_model_source_path

    def remember(handler: Any, *args: Any, **options: Any) -> None:
        create(handler, *args, **options)
        config = handler.engine_client.vllm_config
        text = config.model_config.hf_text_config
        facts = {"name": model, "hidden": text.hidden_size, "layers": text.num_hidden_layers}
        facts |= {"rank": config.lora_config.max_lora_rank, "multimodal": text is not config.model_config.hf_config}
        facts["architecture"] = config.model_config.architecture
        facts["tower"] = config.lora_config.enable_tower_connector_lora
        running.append(Adapters(handler, handlers, folder, fetcher, facts))

    async def register_then_load(*args: Any, **options: Any) -> None:
        """The pod turns ready only after this."""
        await register(*args, **options)
        (adapters,), loop = running, asyncio.get_running_loop()
        adapters.handler.runtime.register_engine_route("adapters", adapters.report)
        adapters.spawn(adapters.keep())
        arguments = (deployment, lambda entries: loop.call_soon_threadsafe(adapters.tell, entries))
        Thread(target=watch, args=arguments, daemon=True).start()
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(adapters.settled.wait(), START_SECONDS)

    async def register_with_local_files(**options: Any) -> None:
        """Dynamo would ask the hub for a model in a bucket."""
        handler = running[0].handler
        path = model_files(handler.config, handler.engine_client.vllm_config)
        await register_adapter(**options | {"model_path": path, "base_model_path": path})

    def routed(original: Any) -> Any:
        def generate(handler: Any, request: Any, context: Any) -> Any:
            bases = (None, "", handler._served_model_name, handler.engine_args.model, *handler._served_model_aliases)
            if request.get("model") in bases and not (request.get("routing") or {}).get("lora_name"):
                return original(handler, request, context)
            return running[0].generate(original, request, context)

        async def stream(self: Any, request: Any, context: Any) -> AsyncGenerator[Any, None]:
            async with aclosing(generate(self, request, context)) as chunks:
                async for chunk in chunks:
                    yield chunk

        return stream

    replacements: dict[str, Any] = {
        "__init__": remember,
        "_resolve_lora_request": lambda _, name: getattr(name, "lora", None),
        "_generate_with_lora_admission_lock": lambda _, lora, start: start(lora),
    }
    for name, replacement in replacements.items():
        getattr(base, name)  # Without it, requests for an adapter might reach the base model.
        setattr(base, name, replacement)
    for kind in (handlers.PrefillWorkerHandler, handlers.DecodeWorkerHandler):
        kind.generate = routed(kind.generate)
    main.register_vllm_model, handlers.register_model = register_then_load, register_with_local_files


if __name__ == "__main__":
    _, deployment, model, folder, fetch, bucket, option, program, *rest = sys.argv
    sys.argv[1:] = rest
    os.environ.setdefault("PYTHONHASHSEED", "0")  # As the module itself does, before its imports.
    for left in Path(folder).iterdir():  # By an earlier run of this container.
        shutil.rmtree(left, ignore_errors=True)
    try:
        install(deployment, model, Path(folder), [sys.executable, "-c", fetch, bucket])
    except (ImportError, AttributeError) as error:
        raise RuntimeError(f"spec.model.adapters does not work with this image's Dynamo ({error})") from None
    if option == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(program, {"__name__": "__main__"})
