"""The API server, on plain dicts: credentials that rotate, bounded retries, and a fence before every write."""

import asyncio
import logging
import os
import random
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from typing import Any

import aiohttp
import orjson
from kubernetes.aio import config
from kubernetes.aio.client import Configuration
from kubernetes.aio.client.rest import RESTClientObject
from yarl import URL

from tandem import __version__
from tandem.api import keys
from tandem.api.base import Json
from tandem.kube.kinds import Kind
from tandem.kube.nesting import shallow

log = logging.getLogger(__name__)

APPLY = "application/apply-patch+yaml"
MERGE = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
PAGE = 100
_ATTEMPTS = 4
_MAX_RETRY_AFTER = 30
_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
_TRANSIENT = (0, 429, 502, 503, 504)

CountRequest = Callable[[str, int], None]
"""Takes the method and the HTTP status of each attempt. Status 0: no answer."""


class ApiError(Exception):
    """The API server refused. Status 0: it did not answer."""

    def __init__(self, status: int, message: str) -> None:
        self.status = status
        self.message = message
        super().__init__(message)


class Conflict(Exception):
    """The pass worked from state that has changed since. It is run again, quietly."""


class CredentialsError(Exception):
    """There is no way to log in."""


def _uncounted(method: str, status: int) -> None:
    pass


async def _load(kubeconfig: str | None) -> Any:
    loaded = Configuration()
    try:
        if kubeconfig is None and "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
            config.load_incluster_config(loaded)
        else:
            await config.load_kube_config(kubeconfig, client_configuration=loaded, persist_config=False)
    except Exception as error:
        # A parser's message quotes the file, which holds secrets.
        cause = error if isinstance(error, config.ConfigException | OSError) else "the kubeconfig is malformed"
        raise CredentialsError(f"cannot load Kubernetes credentials: {str(cause).rstrip('.')}") from None
    return loaded


class Api:
    def __init__(self, kubeconfig: str | None, loaded: Any, count: CountRequest = _uncounted) -> None:
        self._count = count
        self._kubeconfig = kubeconfig
        self._loaded = loaded
        self._reloading = asyncio.Lock()
        try:
            self._tls = RESTClientObject(loaded).ssl_context
        except OSError as error:
            raise CredentialsError(f"cannot load the kubeconfig's certificates: {error}") from None
        self.server: str = loaded.host.rstrip("/")
        self.may_write: Callable[[], bool] = lambda: True
        self._session = self.session(reuse=True)
        self._streams = self.session(reuse=False)

    @classmethod
    async def connect(cls, kubeconfig: str | None, count: CountRequest = _uncounted) -> "Api":
        return cls(kubeconfig, await _load(kubeconfig), count)

    async def aclose(self) -> None:
        await self._session.close()
        await self._streams.close()

    def session(self, *outer: aiohttp.ClientMiddlewareType, reuse: bool) -> aiohttp.ClientSession:
        """Watches reuse no connection: what silenced one may have silenced the idle ones too."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls, force_close=not reuse),
            headers={"User-Agent": f"{keys.MANAGER}/{__version__}", "Accept-Encoding": "identity"},
            proxy=self._loaded.proxy or None,
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=(*outer, self._authenticated),
        )

    async def _authenticated(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        used = self._loaded
        response = await self._send(request, send)
        if response.status != 401:
            return response
        response.close()
        async with self._reloading:
            if self._loaded is used:
                await self._reload()
        return await self._send(request, send)

    async def _reload(self) -> None:
        try:
            self._loaded = await _load(self._kubeconfig)
            if self._loaded.cert_file:
                self._tls.load_cert_chain(self._loaded.cert_file, self._loaded.key_file)
        except (CredentialsError, OSError) as error:
            log.warning("The API server rejects our credentials, and reading them again failed: %s", error)

    async def _send(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        if token := await self._loaded.get_api_key_with_prefix("BearerToken"):
            request.headers["Authorization"] = token.strip()
        request.server_hostname = self._loaded.tls_server_name
        # Here, because every attempt of every request passes. Only the Lease's own writes are exempt.
        if request.method != "GET" and not self._is_lease(request.url) and not self.may_write():
            raise Conflict("this replica does not hold the Lease")
        status = 0
        try:
            response = await send(request)
            status = response.status
            return response
        finally:
            self._count(request.method, status)

    def _is_lease(self, url: URL) -> bool:
        # By path, as a URL's text drops a default port such as a pod's :443.
        return url.path.startswith(f"{URL(self.server).path.rstrip('/')}/apis/coordination.k8s.io/")

    def _url(self, path: str, params: Mapping[str, str] | None) -> URL:
        return URL(self.server + path, encoded=True).with_query(params)

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        content_type: str = "application/json",
        attempts: int = _ATTEMPTS,
    ) -> Json:
        url, data = self._url(path, params), None if body is None else orjson.dumps(body)
        attempt = 0
        while True:
            attempt += 1
            delay = 0.2 * 2**attempt * random.uniform(0.5, 1)
            try:
                async with self._session.request(
                    method, url, data=data, headers={"Content-Type": content_type}, timeout=_TIMEOUT
                ) as response:
                    raw = await response.read()
                    if response.status < 300:
                        return _parsed(shallow(raw) if keys.PLURAL in path else raw)
                    error = _refusal(response.status, raw)
                    delay = max(delay, retry_after(response))
            except (aiohttp.ClientError, TimeoutError) as cause:
                error = _unreachable(cause)
            if error.status not in _TRANSIENT or attempt == attempts:
                raise error
            await asyncio.sleep(delay)

    async def get(self, path: str) -> Json | None:
        try:
            return await self.request("GET", path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def pages(self, kind: Kind, namespace: str, selector: str) -> AsyncIterator[tuple[list[Json], int]]:
        """One consistent list, in chunks, each with the list's resourceVersion. Asking for one empties the last."""
        params = {"limit": str(PAGE), **({"labelSelector": selector} if selector else {})}
        while True:
            page = await self.request("GET", kind.path(namespace), params=params)
            items = page.get("items") or []
            for item in items:
                item["apiVersion"], item["kind"] = kind.api_version, kind.name
            yield items, int(page["metadata"]["resourceVersion"])
            items.clear()  # All kinds are listed at once, and each would hold a parsed chunk while it waits.
            params["continue"] = page["metadata"].get("continue", "")
            if not params["continue"]:
                return

    async def watch(
        self, kind: Kind, namespace: str, selector: str, since: int, timeout: float
    ) -> AsyncGenerator[list[Json], None]:
        """Batches of events, the first empty. A connection that the server does not end in time is an error."""
        params = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": str(since),
            "timeoutSeconds": str(server_timeout(timeout)),
            **({"labelSelector": selector} if selector else {}),
        }
        limit = aiohttp.ClientTimeout(total=timeout, sock_connect=5)
        try:
            async with self._streams.get(self._url(kind.path(namespace), params), timeout=limit) as response:
                if response.status != 200:
                    error = _refusal(response.status, await response.read())
                    await asyncio.sleep(retry_after(response))
                    raise error
                yield []
                rest = b""
                async for chunk in response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    yield [_parsed(line) for line in lines if line]
        except (aiohttp.ClientError, TimeoutError) as cause:
            raise _unreachable(cause) from None


def server_timeout(watch_timeout: float) -> int:
    return max(1, int(watch_timeout * random.uniform(0.5, 0.75)))


def retry_after(response: aiohttp.ClientResponse) -> float:
    asked = response.headers.get("Retry-After", "")
    return min(int(asked), _MAX_RETRY_AFTER) if asked.isdecimal() else 0


def _parsed(raw: bytes) -> Json:
    try:
        body = orjson.loads(raw)
    except orjson.JSONDecodeError:
        body = None if (cut := shallow(raw)) == raw else _parsed(cut)
    if not isinstance(body, dict):
        raise ApiError(502, "the answer is not a JSON object: is this address a Kubernetes API server?")
    return body


def _refusal(status: int, raw: bytes) -> ApiError:
    try:
        message = str(orjson.loads(raw)["message"])
    except (orjson.JSONDecodeError, KeyError, TypeError):
        message = f"HTTP {status}"
    # Server-side apply reports an unknown or mistyped field as its own failure.
    malformed = "failed to create typed patch object" in message or "failed to convert new object" in message
    return ApiError(400 if malformed else status, message)


def _unreachable(cause: Exception) -> ApiError:
    return ApiError(0, f"no answer from the API server: {str(cause) or type(cause).__name__}")
