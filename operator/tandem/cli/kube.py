"""Access to the user's cluster, with kubectl's flags and its kubeconfig rules."""

import json
import logging
import os
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies

import click

from tandem.api.base import Json
from tandem.cli.errors import InputError

_TIMEOUT = (5, 20)
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_Command = TypeVar("_Command", bound=Callable[..., None])


class Unreachable(InputError):
    """The API server gave no usable answer; it may later."""


class Forbidden(InputError):
    pass


def options(command: _Command) -> _Command:
    context = click.option("--context", metavar="NAME", help="The kubeconfig's context. Default: its current one.")
    kubeconfig = click.option("--kubeconfig", metavar="FILE", help="Default: $KUBECONFIG, then ~/.kube/config.")
    return kubeconfig(context(command))


class _Complaints(logging.Handler):
    """The client only logs a failed credential plugin, and then carries on without credentials."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def _configure(settings: Any, kubeconfig: str | None, context: str | None) -> str:
    """Fills `settings` and returns the default namespace."""
    from kubernetes.config import kube_config, load_incluster_config

    chosen = kubeconfig or os.environ.get("KUBECONFIG")
    path = chosen or "~/.kube/config"
    if not any(Path(part).expanduser().exists() for part in path.split(os.pathsep) if part):
        if not chosen and not context and "KUBERNETES_SERVICE_HOST" in os.environ and _POD_NAMESPACE.exists():
            load_incluster_config(settings)
            return _POD_NAMESPACE.read_text().strip()
        raise InputError(f"{path}: no such kubeconfig; name one with --kubeconfig or $KUBECONFIG")
    complaints = _Complaints()
    logging.getLogger().addHandler(complaints)
    try:
        merged = kube_config.KubeConfigMerger(path).config
        contexts = [entry["name"] for entry in merged["contexts"].value]
        if (context or merged.safe_get("current-context")) not in contexts:
            wrong = f"has no context {context!r}" if context else "has no current context"
            raise InputError(f"{path}: {wrong}; choose one with --context: {', '.join(contexts) or 'there are none'}")
        loader = kube_config.KubeConfigLoader(merged, active_context=context, config_base_path=None)
        loader.load_and_set(settings)
    except InputError:
        raise
    except Exception as error:  # the loader checks little, so a wrong file can raise anything
        # A YAML error quotes the file, which holds credentials.
        cause = error if isinstance(error, kube_config.ConfigException | OSError) else "it is not a kubeconfig"
        raise InputError(f"{path}: cannot be used: {cause}; check it with `kubectl config view`") from None
    finally:
        logging.getLogger().removeHandler(complaints)
    if complaints.messages:
        raise InputError(f"{path}: the credential plugin failed: {complaints.messages[0]}; install it, or log in again")
    return str(loader.current_context["context"].get("namespace") or "default")


class Kube:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        import urllib3
        from kubernetes.client import ApiClient, Configuration  # slow, and --help does not need it

        # Whoever wrote insecure-skip-tls-verify knows; kubectl does not warn either.
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        settings = Configuration()
        self.namespace = _configure(settings, kubeconfig, context)
        local = urlsplit(settings.host).hostname in ("localhost", "127.0.0.1", "::1")
        if local and settings.proxy in getproxies().values():
            settings.proxy = None  # as in kubectl, $HTTPS_PROXY is not for a local cluster
        settings.retries = False
        self.server: str = settings.host
        self._client = ApiClient(settings)
        self._skew = 0.0

    def now(self) -> float:
        """By the API server's clock, which a laptop's may not match."""
        return time.time() + self._skew

    def get(self, path: str, **query: str) -> Json | None:
        """None where there is no such thing."""
        return self._request("GET", path, query_params=list(query.items()))

    def patch(self, path: str, merge: Json) -> None:
        headers = {"Content-Type": "application/merge-patch+json"}
        query = [("fieldManager", "tandem-cli")]
        if self._request("PATCH", path, query_params=query, header_params=headers, body=merge) is None:
            raise InputError(f"{path.rpartition('/')[2]} has been deleted")

    def raw(self, path: str) -> bytes | None:
        """A reply that is not JSON, as from a pod's proxy. None where there is no such thing."""
        status, data = self._send("GET", path)
        if status != 200:
            self._decode(status, data)
        return data if status == 200 else None

    def _request(self, method: str, path: str, **parts: Any) -> Json | None:
        return self._decode(*self._send(method, path, **parts))

    def _send(self, method: str, path: str, **parts: Any) -> tuple[int, bytes]:
        import urllib3
        from kubernetes.client import ApiException

        request = self._client.param_serialize(method, path, auth_settings=["BearerToken"], **parts)
        try:
            response = self._client.call_api(*request, _request_timeout=_TIMEOUT)
            data = response.read()
        except (urllib3.exceptions.HTTPError, ApiException, OSError) as error:
            cause = getattr(error, "reason", None) or error.__cause__ or error
            raise Unreachable(
                f"cannot reach the cluster at {self.server}: {cause}; check that it is up, and --context"
            ) from None
        if date := response.getheader("Date"):
            self._skew = parsedate_to_datetime(date).timestamp() - time.time()
        return response.status, data

    def _decode(self, status: int, data: bytes) -> Json | None:
        if status == 404:
            return None
        if status == 401:
            raise InputError(f"the cluster at {self.server} refused your credentials; log in again")
        try:
            body: Json = dict(json.loads(data))
        except (ValueError, TypeError):
            raise Unreachable(
                f"{self.server} answered {status}, but not as a Kubernetes API server; check the kubeconfig"
            ) from None
        if status == 403:
            raise Forbidden(f"{body.get('message', 'forbidden')}; ask an administrator for that permission")
        if status != 200:
            raise Unreachable(f"the cluster at {self.server} answered {status}: {body.get('message', '')}")
        return body

    def items(self, path: str, **query: str) -> list[Json] | None:
        """None where the user may not list them."""
        try:
            # From the API server's cache, so that a large cluster's etcd is spared.
            listed = self.get(path, resourceVersion="0", **query) or {}
        except Forbidden:
            return None
        return [{"kind": listed["kind"].removesuffix("List"), **item} for item in listed.get("items") or ()]
