"""The part of `tandem demo` that puts an InferenceEndpoint in front."""

import asyncio
import json
import shlex
import socket
from collections.abc import Callable
from functools import partial

import aiohttp
import click

from tandem.api import keys
from tandem.api.base import Json
from tandem.cli.reader import EndpointManifest
from tandem.cli.terminal import plain
from tandem.endpoint import plan, table
from tandem.manifests import names
from tandem.sandbox.chat import Reply, achat
from tandem.sandbox.cluster import Sandbox
from tandem.sandbox.errors import SandboxError
from tandem.sandbox.namespace import current_conditions
from tandem.sandbox.staging import stage_endpoint
from tandem.sandbox.waiting import wait_until

_QUESTION = "What is the capital of France?"
_REPLY_TOKENS = 16
_STILL_SERVES = ("DeploymentNotFound", "SecretNotFound", "InvalidSecret")


class EndpointDemo:
    def __init__(self, manifest: EndpointManifest, sandbox: Sandbox, say: Callable[[str], None]) -> None:
        self._manifest, self._sandbox, self._say = manifest, sandbox, say
        self._name = manifest.metadata.name
        self._namespace = sandbox.namespace(manifest.metadata.namespace)
        self._models: list[str] = []
        self._url = ""

    def deploy(self, listener: socket.socket) -> None:
        """Call it once the deployments are ready."""
        namespace, name, tls = self._namespace, self._name, self._manifest.endpoint.spec.tls
        certificate = bool(tls and plan.lines_of(namespace.get("secret", tls.secret_name) or {}, "tls.key"))
        spec, left_out = stage_endpoint(self._manifest.body["spec"], certificate=certificate)
        if left_out:
            self._say(f"Leaving out of {name} what the sandbox cannot honour: {', '.join(left_out)}")
        self._say(f"Applying {keys.ENDPOINT_KIND} {name}")
        namespace.apply(
            {"apiVersion": keys.API_VERSION, "kind": keys.ENDPOINT_KIND, "metadata": {"name": name}, "spec": spec}
        )
        status = wait_until(self._serving, f"{name} to be Ready")
        answering = (each for each in status["deployments"] if each["weight"] and each["state"] != table.MISSING)
        self._models = [*dict.fromkeys(model for each in answering for model in each["models"])]
        address = self._sandbox.service_url(namespace.name, names.service(name), listener)
        self._url = address.replace("http:", "https:") if certificate else address

    def _serving(self) -> Json | None:
        self._sandbox.check()
        body = self._namespace.get(keys.ENDPOINT_KIND, self._name)
        if not (body and (conditions := current_conditions(body))):
            return None
        ready, status = conditions["Ready"], dict(body["status"])
        self._say(f"{ready['reason']}: {ready['message']}")
        if ready["status"] == "True" or (
            ready["reason"] in _STILL_SERVES and conditions["Available"]["status"] == "True"
        ):
            return status
        hopeless = all(not each["weight"] or each["state"] == table.MISSING for each in status["deployments"])
        if hopeless or (conditions["Stalled"]["status"] == "True" and ready["reason"] not in _STILL_SERVES):
            raise SandboxError(f"{self._name} cannot serve ({ready['reason']}): {plain(ready['message']).plain}")
        return None

    def _caller(self) -> tuple[str, dict[str, str]]:
        """The tenant whose allowance the demo's own requests matter least to, and its headers."""
        tenants = self._manifest.endpoint.spec.tenants
        for tenant in sorted(tenants, key=lambda each: -(each.requests_per_minute or float("inf"))):
            secret = self._namespace.get("secret", tenant.key_secret_ref.name) or {}
            if found := plan.lines_of(secret, tenant.key_secret_ref.key):
                return f", as tenant {tenant.name}", {"Authorization": f"Bearer {found[0]}"}
        if tenants:
            raise SandboxError("No tenant's key is in the file. Add the Secrets that spec.tenants names.")
        return "", {}

    def converse(self) -> None:
        who, headers = self._caller()

        async def ask(model: str) -> Reply:
            # The address is this process's own listener, which the certificate will not name.
            async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(ssl=False)) as session:
                return await achat(self._url, model, _QUESTION, _REPLY_TOKENS, session=session, ignore_eos=False)

        def answered(model: str) -> Reply | None:
            reply = asyncio.run(ask(model))
            return None if reply.status in (0, 429) else reply

        for model in self._models:
            self._say(f"Asking {model}{who}")
            reply = wait_until(partial(answered, model), f"an answer from {model}", 180)
            if not reply.ok:
                raise SandboxError(f"The request failed: {plain(reply.error).plain}")
            click.echo(f"\n> {_QUESTION}\n{plain(reply.text.replace(chr(10), ' ')).plain}\n")
        self._say("Every model answered through the endpoint")

    def suggest(self) -> None:
        body = {"model": self._models[0], "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 16}
        key = ' -H "Authorization: Bearer $KEY"' * bool(self._manifest.endpoint.spec.tenants)
        curl = f"curl{' -k' * self._url.startswith('https')}{key} {self._url}/v1"
        kubectl = shlex.join([str(self._sandbox.kubectl_path), "-n", self._namespace.name])
        status = [
            "tandem",
            "status",
            self._name,
            "-n",
            self._namespace.name,
            f"--kubeconfig={self._sandbox.kubeconfig}",
        ]
        click.echo(
            f"\nServing at {self._url}. Try, in another terminal{' with a key in $KEY' * bool(key)}:\n\n"
            f"  {curl}/models\n"
            f"  {curl}/chat/completions \\\n    -d {shlex.quote(json.dumps(body))}\n"
            f"  {kubectl} get iep,idep,pods\n"
            f"  {shlex.join(status)}\n\n"
            f"`tandem logs` takes the same arguments. The operator's log is in {self._sandbox.state}/logs. "
            "Ctrl-C stops everything."
        )
