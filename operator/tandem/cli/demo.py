"""`tandem demo`: serves a manifest from the sandbox."""

import contextlib
import json
import shlex
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click

from tandem.api import keys
from tandem.api.base import Json
from tandem.cli.demo_endpoint import EndpointDemo
from tandem.cli.errors import InputError
from tandem.cli.reader import Contents, Manifest, blame, read_contents
from tandem.cli.terminal import plain
from tandem.manifests import names
from tandem.sandbox.api import ApiError
from tandem.sandbox.chat import Reply, chat
from tandem.sandbox.cluster import Sandbox, require_linux
from tandem.sandbox.errors import SandboxError
from tandem.sandbox.models import HubModel
from tandem.sandbox.namespace import Namespace, current_conditions
from tandem.sandbox.preflight import stage_on_cpu
from tandem.sandbox.staging import EXAMPLE, VLLM_EXAMPLE, Staged, nodes_for, stage
from tandem.sandbox.waiting import wait_until
from tandem.toolchain import packages
from tandem.toolchain.errors import ToolchainError

_USUAL_PORT = 8000
_READY_SECONDS = {"mocker": 300, "vllm": 1200}
_REPLY_TOKENS = {"mocker": 16, "vllm": 48}
# Long enough to fill several KV blocks, so that the router has a prefix to recognise.
_BRIEFING = "You are a helpful assistant. Answer each question in one short sentence. " * 16
_QUESTIONS = ("What is the capital of France?", "Which river flows through Paris?", "What is Kubernetes used for?")


class _Demo:
    def __init__(self, manifest: Manifest, staged: Staged, began: float) -> None:
        self._metadata = manifest.deployment.metadata
        self._model = manifest.deployment.spec.model.served
        self._staged = staged
        self._engine = staged.spec["engine"]["name"]
        self._began = began
        self._said = ""

    def say(self, message: str) -> None:
        if message != self._said:
            self._said = message
            elapsed = click.style(f"{time.monotonic() - self._began:5.1f}s", dim=True)
            # While progress bars show, sys.stdout prints above them, and click's own stream would not.
            click.echo(f"{elapsed}  {plain(message).plain}", file=sys.stdout)

    def apply(self, sandbox: Sandbox) -> None:
        name = self._metadata.name
        namespace = sandbox.namespace(self._metadata.namespace)
        workers = "mocker workers" if self._engine == "mocker" else "vLLM on the CPU"
        self.say(f"Applying {keys.KIND} {name}, with {workers} in place of GPUs")
        metadata = {"name": name, "annotations": self._metadata.annotations}
        namespace.apply(
            {"apiVersion": keys.API_VERSION, "kind": keys.KIND, "metadata": metadata, "spec": self._staged.spec}
        )

    def wait(self, sandbox: Sandbox) -> Namespace:
        name, namespace = self._metadata.name, Namespace(sandbox, self._metadata.namespace)

        def is_ready() -> bool:
            sandbox.check()
            conditions = current_conditions(namespace.get(keys.KIND, name))
            if (stalled := conditions.get("Stalled", {})).get("status") == "True":
                raise SandboxError(f"{name} is Stalled ({stalled['reason']}): {plain(stalled['message']).plain}")
            ready = conditions.get("Ready", {})
            if ready:
                self.say(f"{ready['reason']}: {ready['message']}")
            return bool(ready.get("status") == "True")

        wait_until(is_ready, f"{name} to be Ready", _READY_SECONDS[self._engine])
        service = names.service(name)
        wait_until(lambda: _has_endpoints(namespace, service), f"Service {service} to have endpoints")
        return namespace

    def converse(self, namespace: Namespace, url: str) -> None:
        mocked = self._engine == "mocker"
        self.say("Streaming a conversation" + ". Mockers answer with random tokens." * mocked)
        # A mocker would never stop by itself.
        options: Json = {"ignore_eos": mocked, "temperature": 0, "timeout": _READY_SECONDS[self._engine]}
        messages = [{"role": "system", "content": _BRIEFING}]
        for question in _QUESTIONS:
            messages.append({"role": "user", "content": question})
            click.echo(f"\n> {question}")
            reply = chat(url, self._model, messages, _REPLY_TOKENS[self._engine], on_text=_print_token, **options)
            click.echo()
            if not reply.ok:
                raise SandboxError(f"The request failed: {plain(reply.error).plain}")
            click.secho(_describe(reply, _worker_pods(namespace)), dim=True)
            messages.append({"role": "assistant", "content": reply.text})
        click.echo()
        self.say(f"All {len(_QUESTIONS)} requests succeeded")

    def suggest(self, namespace: Namespace, url: str) -> None:
        body = {
            "model": self._model,
            "messages": [{"role": "user", "content": "Hello"}],
            "max_tokens": _REPLY_TOKENS[self._engine],
            "stream": True,
        }
        sandbox, name = namespace.sandbox, self._metadata.name
        kubectl = shlex.join([str(sandbox.kubectl_path), "-n", namespace.name])
        tandem = sys.argv[0] if Path(sys.argv[0]).name == "tandem" else "tandem"
        where = shlex.join([name, "-n", namespace.name, f"--kubeconfig={sandbox.kubeconfig}"])
        click.echo(
            f"\nServing at {url}. Try, in another terminal:\n\n"
            f"  curl -N {url}/v1/chat/completions -H 'Content-Type: application/json' \\\n"
            f"    -d {shlex.quote(json.dumps(body))}\n"
            f"  {kubectl} get idep,pods\n"
            f"  {kubectl} edit idep {name}\n"
            f"  {shlex.quote(tandem)} status {where}\n"
            f"  {shlex.quote(tandem)} logs {where}\n\n"
            f"The operator's log is in {sandbox.state}/logs. Ctrl-C stops everything."
        )


def _has_endpoints(namespace: Namespace, service: str) -> bool:
    slices = namespace.list("endpointslice", f"kubernetes.io/service-name={service}")
    return any(endpoint["conditions"].get("ready") for each in slices for endpoint in each.get("endpoints") or ())


def _print_token(text: str) -> None:
    click.echo(plain(text.replace("\n", " ")).plain, nl=False)


def _worker_pods(namespace: Namespace) -> dict[int | None, str]:
    """Each worker publishes its id in an object that has its pod's name."""
    published: list[Json] = namespace.list("dynamoworkermetadatas")
    return {
        endpoint["instance_id"]: each["metadata"]["name"]
        for each in published
        for endpoint in each["spec"]["data"].get("endpoints", {}).values()
    }


def _describe(reply: Reply, pods: dict[int | None, str]) -> str:
    prefill, decode = (pods.get(worker, worker) for worker in (reply.prefill_worker, reply.decode_worker))
    workers = f"prefill on {prefill}, decode on {decode}" if prefill not in (None, decode) else f"served by {decode}"
    return f"  {reply.tokens} tokens; {workers}"


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        reason = (error.strerror or "").partition(" (")[0]
        raise InputError(f"Cannot listen on 127.0.0.1:{port}: {reason}. Choose another --port.") from None


@contextlib.contextmanager
def _state(chosen: Path | None) -> Iterator[Path]:
    """A temporary folder is kept only after a failure that left logs in it."""
    folder = chosen or Path(tempfile.mkdtemp(prefix="tandem-demo-"))
    keep = chosen is not None
    try:
        yield folder
    except SandboxError as error:
        has_logs = (folder / "logs/etcd.log").exists()
        keep = keep or has_logs
        raise InputError(f"{error}\nLogs are in {folder}" if has_logs and not chosen else str(error)) from None
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)


def _stage(manifests: list[Manifest], real: bool) -> tuple[list[Staged], list[HubModel]]:
    staged, models = list[Staged](), list[HubModel]()
    try:
        require_linux()
        packages.require(*packages.LEFT_OUT_OF_IMAGE)
        for manifest in manifests:
            with blame(manifest):
                one, needed = stage_on_cpu(manifest.body["spec"]) if real else (stage(manifest.body["spec"]), [])
            staged.append(one)
            models += [model for model in needed if model not in models]
    except (SandboxError, ToolchainError) as error:
        raise InputError(str(error)) from None
    return staged, models


def _apply_data(sandbox: Sandbox, contents: Contents) -> None:
    """The file's Secrets and ConfigMaps."""
    for body in contents.others:
        match body:
            case {"apiVersion": "v1", "kind": "Secret" | "ConfigMap" as kind, "metadata": {"name": str(name)} as about}:
                try:
                    sandbox.namespace(about.get("namespace") or "default").apply(body | {"metadata": {"name": name}})
                except ApiError as error:
                    # The server's message may quote a value.
                    why = "check that its values are text, and under `data` base64" if kind == "Secret" else error
                    raise InputError(f"{contents.source}: {kind} {name} was refused: {why}") from None


@click.command("demo")
@click.option(
    "-f",
    "--file",
    metavar="FILE",
    help="Deployments to run, with any Secrets and an endpoint. Default: a small example.",
)
@click.option(
    "--engine",
    type=click.Choice(["vllm", "mocker"]),
    help="Real vLLM on the CPU, or Dynamo's simulator, which is quicker. Default: vllm, and with -f mocker.",
)
@click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where kubeconfig, bin/kubectl and logs go. Default: a temporary folder.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help=f"Serve at 127.0.0.1:N. Default: {_USUAL_PORT}, or a free port if that is taken.",
)
@click.option("--once", is_flag=True, help="Send a few requests and exit: 0 only if all succeed.")
def command(file: str | None, engine: str | None, state_dir: Path | None, port: int | None, once: bool) -> None:
    """Serve a model in a local sandbox, with no GPU, Docker or root.

    Kubernetes' control plane, the operator and Dynamo's router are real. So are vLLM and NIXL, on the CPU, unless the
    engine is the mocker.
    """
    began = time.monotonic()
    real = engine == "vllm" or (engine is None and file is None)
    contents = read_contents(str(VLLM_EXAMPLE if real else EXAMPLE) if file is None else file)
    manifests = contents.some()
    if len(contents.endpoints) > 1:
        raise InputError(f"{contents.source}: holds several {keys.ENDPOINT_KIND}s, but the demo has one port; keep one")
    staged, models = _stage(manifests, real)
    demos = [_Demo(manifest, each, began) for manifest, each in zip(manifests, staged, strict=True)]
    first = demos[0]
    for manifest, each in zip(manifests, staged, strict=True):
        if each.left_out:
            whose = f" of {manifest.metadata.name}" * (len(manifests) > 1)
            first.say(f"Leaving out{whose} what the sandbox cannot honour: {', '.join(each.left_out)}")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with (
        _state(state_dir) as state,
        _listen(port) as listener,
        Sandbox(state, nodes=nodes_for(staged), engines=["vllm"] * real, models=models, progress=first.say) as sandbox,
    ):
        _apply_data(sandbox, contents)
        for demo in demos:
            demo.apply(sandbox)
        namespace, *_ = [demo.wait(sandbox) for demo in demos]
        if contents.endpoints:
            front = EndpointDemo(contents.endpoints[0], sandbox, first.say)
            front.deploy(listener)
            front.converse()
            suggest = front.suggest
        else:
            url = sandbox.service_url(namespace.name, names.service(manifests[0].metadata.name), listener)
            if demos[1:]:
                first.say(
                    f"The port leads to {manifests[0].metadata.name}. Add an {keys.ENDPOINT_KIND} to reach them all"
                )
            first.converse(namespace, url)
            suggest = partial(first.suggest, namespace, url)
        if once:
            click.echo("Without --once, the demo keeps serving for your own curl and kubectl.")
            return
        with contextlib.suppress(KeyboardInterrupt):
            suggest()
            while True:
                time.sleep(1)
                sandbox.check()
