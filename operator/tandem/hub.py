"""Reads a model's commit, its config and the size of its weights from the configured hub, and from nowhere else."""

import asyncio
import json
import re
import ssl
from urllib.parse import quote

import httpx

from tandem.api.base import Json
from tandem.api.site import Site
from tandem.sizing.checkpoint import Checkpoint

_COMMIT = re.compile(r"[0-9a-f]{40}")
_MOST_BYTES = 16 * 2**20  # Mixed-precision checkpoints list every tensor in config.json.
_MOST_REDIRECTS = 5
_MOST_SIZE = 10**15
_ACCESS = "if it is private or gated, set spec.model.tokenSecretRef to a token that may read it"


class HubError(Exception):
    def __init__(self, message: str, transient: bool, denied: bool = False, missing: bool = False) -> None:
        super().__init__(message)
        self.message = message
        self.transient = transient
        """Whether the same request may work later."""
        self.denied = denied
        """The hub will not show this model to this token."""
        self.missing = missing


class Hub:
    def __init__(self, site: Site, timeout: float = 15) -> None:
        self._endpoint = httpx.URL(site.hub_endpoint.rstrip("/"))
        self._shown = str(self._endpoint.copy_with(userinfo=b""))
        self._timeout = timeout
        trust = httpx.create_ssl_context()
        if site.hub_ca:
            trust.load_verify_locations(cadata=site.hub_ca)
        self._http = httpx.AsyncClient(
            verify=trust,
            proxy=site.hub_proxy or None,
            trust_env=False,
            timeout=timeout,
            # A compressed reply could grow far past the limit in one step.
            headers={"Accept-Encoding": "identity"},
        )

    async def commit(self, name: str, revision: str, token: str | None) -> str:
        if _COMMIT.fullmatch(revision):
            return revision
        path = f"/api/models/{_repository(name)}/revision/{_segment(revision)}?expand=sha"
        commit = (await self._object(path, token, f"{name} at {revision}")).get("sha")
        if not isinstance(commit, str) or not _COMMIT.fullmatch(commit):
            raise HubError(f"{self._shown} named no commit for {name} at {revision}; check the hub endpoint", True)
        return commit

    async def config(self, name: str, commit: str, token: str | None) -> Json:
        """Its config.json, or else Mistral's params.json."""
        folder = f"/{_repository(name)}/resolve/{_segment(commit)}"
        try:
            return await self._object(f"{folder}/config.json", token, f"the config.json of {name}")
        except HubError as error:
            if not error.missing:
                raise
        return await self._object(f"{folder}/params.json", token, f"a config.json or params.json for {name}")

    async def checkpoint(self, name: str, commit: str, token: str | None) -> Checkpoint:
        """Whatever the hub will say. Many mirrors have neither listing, and the config alone is enough."""
        model, what = f"/api/models/{_repository(name)}", f"the files of {name}"
        tree, summary = await asyncio.gather(
            self._get(f"{model}/tree/{_segment(commit)}", token, what),
            self._get(f"{model}/revision/{_segment(commit)}?expand=safetensors", token, what),
            return_exceptions=True,
        )
        listed = tree if isinstance(tree, list) else []
        files = {str(_field(file, "path")): _field(file, "size") for file in listed}
        return Checkpoint(
            _sizes({path: size for path, size in files.items() if path.endswith(".safetensors")}),
            _sizes(_field(_field(summary, "safetensors"), "parameters")),
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _object(self, path: str, token: str | None, what: str) -> Json:
        if not isinstance(parsed := await self._get(path, token, what), dict):
            raise HubError(f"{self._shown} sent something other than a JSON object for {what}", True)
        return parsed

    async def _get(self, path: str, token: str | None, what: str) -> object:
        """None if the reply is not JSON."""
        token = (token or "").strip()  # Secrets made with `echo` end in a newline.
        if not re.fullmatch(r"[!-~]*", token):
            raise HubError(
                "the hub token has spaces or characters outside ASCII; check spec.model.tokenSecretRef", False
            )
        try:
            async with asyncio.timeout(self._timeout):
                body = await self._follow(httpx.URL(f"{self._endpoint}{path}"), token, what)
            return json.loads(body)
        except (TimeoutError, httpx.TimeoutException):
            raise HubError(f"{self._shown} did not answer within {self._timeout:g} s for {what}", True) from None
        except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError) as error:
            # A protocol error quotes what the other side sent, which could be the token.
            cause = str(error) if isinstance(error, httpx.ConnectError) else type(error).__name__
            raise HubError(
                f"cannot read {what} from {self._shown} ({cause}); check the operator's hub endpoint, proxy and CA",
                True,
            ) from None
        except (ValueError, RecursionError):
            return None

    async def _follow(self, url: httpx.URL, token: str, what: str) -> bytes:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        for _ in range(_MOST_REDIRECTS + 1):
            async with self._http.stream("GET", url, headers=headers) as response:
                if not response.next_request:
                    self._check(response, what)
                    return await self._read(response, what)
                url = response.next_request.url
            if (url.scheme, url.netloc) != (self._endpoint.scheme, self._endpoint.netloc):
                raise HubError(
                    f"{self._shown} redirects {what} to another host, which the operator does not follow; "
                    "use spec.model.configMapRef, or that host as the hub endpoint",
                    False,
                )
        raise HubError(f"{self._shown} redirects {what} more than {_MOST_REDIRECTS} times", False)

    def _check(self, response: httpx.Response, what: str) -> None:
        status = response.status_code
        if status in (401, 403):
            raise HubError(f"{self._shown} refused {what} (HTTP {status}); check the name, and {_ACCESS}", False, True)
        if status == 404:
            message = f"{self._shown} does not have {what}; check the name and the revision, and {_ACCESS}"
            raise HubError(message, False, missing=True)
        if status != 200:
            raise HubError(f"{self._shown} answered HTTP {status} for {what}", status in (408, 429) or status >= 500)

    async def _read(self, response: httpx.Response, what: str) -> bytes:
        body = bytearray()
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > _MOST_BYTES:
                raise HubError(f"{self._shown} sent more than {_MOST_BYTES // 2**20} MiB for {what}", False)
        return bytes(body)


def _field(value: object, key: str) -> object:
    return value.get(key) if isinstance(value, dict) else None


def _sizes(sizes: object) -> dict[str, int]:
    """All or nothing, as a partial sum would pass for a smaller model."""
    if isinstance(sizes, dict) and all(type(size) is int and 0 <= size < _MOST_SIZE for size in sizes.values()):
        return sizes
    return {}


def _repository(name: str) -> str:
    return "/".join(map(_segment, name.split("/", 1)))


def _segment(text: str) -> str:
    """One path segment, whatever it holds. Quoting leaves dots alone, and `..` would climb."""
    return quote(text, safe="") if text.strip(".") else "%2E" * len(text)
