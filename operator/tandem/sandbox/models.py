"""Brings models from the hub into the cache, from which the sandbox's own hub serves them."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import quote

import httpx
import orjson

from tandem.api.base import Json
from tandem.api.site import PUBLIC_HUB
from tandem.sandbox.errors import SandboxError
from tandem.toolchain.cache import cached, entry
from tandem.toolchain.progress import Progress, bar, to_stderr

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TOKENIZER_COMMIT = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
_TOKENIZER_FILES = ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json")
_LOADED = ("*.safetensors", "*.json", "*.jinja", "*.model", "*.txt", "*.tiktoken", "*.py")
CONFIG, TOKENIZER_CONFIG = "config.json", "tokenizer_config.json"
_LISTING = "listing.json"
_ACCESS = "Check the name and the revision; for a gated or private model, set HF_TOKEN."
_NETWORK = "Check the network, or set HF_ENDPOINT to a mirror."


@contextlib.contextmanager
def _get(path: str) -> Iterator[httpx.Response]:
    hub = (os.environ.get("HF_ENDPOINT") or PUBLIC_HUB).rstrip("/")
    token = os.environ.get("HF_TOKEN", "").strip()
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        with httpx.stream("GET", f"{hub}/{quote(path)}", headers=headers, follow_redirects=True, timeout=60) as reply:
            if not reply.is_success:
                remedy = _ACCESS if reply.status_code in (401, 403, 404) else _NETWORK
                raise SandboxError(f"The hub answered {reply.status_code} for {path}. {remedy}")
            yield reply
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise SandboxError(f"Cannot download {path} from the hub: {error}. {_NETWORK}") from error


def _download(name: str, commit: str, file: str, folder: Path) -> None:
    with _get(f"{name}/resolve/{commit}/{file}") as reply, bar(file) as show, (folder / file).open("wb") as saved:
        for chunk in reply.iter_bytes(1 << 20):
            saved.write(chunk)
            show(reply.num_bytes_downloaded, int(reply.headers.get("Content-Length", saved.tell())))


def tokenizer(progress: Progress = to_stderr) -> Path:
    """A model folder with everything but weights."""

    def build(path: Path) -> None:
        progress(f"Downloading the tokenizer of {SMALL_MODEL} (first run only)")
        for file in _TOKENIZER_FILES:
            _download(SMALL_MODEL, _TOKENIZER_COMMIT, file, path)

    return cached(entry("tokenizer", _TOKENIZER_COMMIT, *_TOKENIZER_FILES), build)


def one_file(name: str, revision: str, file: str, progress: Progress = to_stderr) -> Path:
    def build(path: Path) -> None:
        progress(f"Downloading {file} of {name} (first run only)")
        _download(name, revision, file, path)

    return cached(entry("file", name, revision, file), build) / file


@dataclass(frozen=True)
class HubModel:
    name: str
    revision: str
    commit: str
    files: tuple[str, ...]
    """Those that an engine loads."""
    configs: Path
    """A folder with its config.json and, if it has one, its tokenizer_config.json."""

    def fetch(self, progress: Progress = to_stderr) -> Path:
        def build(path: Path) -> None:
            progress(f"Downloading {self.name} (first run only)")
            for file in self.files:
                _download(self.name, self.commit, file, path)

        return cached(entry("model", self.name, self.commit), build)


def look_up(name: str, revision: str = "main") -> HubModel:
    """Downloads only the list of files and the two configs. A branch stays at the commit that it first led to."""

    def build(path: Path) -> None:
        with _get(f"api/models/{name}/revision/{revision}") as reply:
            (path / _LISTING).write_bytes(reply.read())
        commit, files = _listing(path)
        for file in (CONFIG, *{TOKENIZER_CONFIG}.intersection(files)):
            _download(name, commit, file, path)
            read_json(path / file)

    folder = cached(entry("listing", name, revision, TOKENIZER_CONFIG), build)
    return HubModel(name, revision, *_listing(folder), folder)


def _listing(folder: Path) -> tuple[str, tuple[str, ...]]:
    try:
        listing = orjson.loads((folder / _LISTING).read_bytes())
        names = [file["rfilename"] for file in listing["siblings"] if re.fullmatch(r"\w[^/]*", file["rfilename"])]
        return listing["sha"], tuple(name for name in names if any(fnmatch(name, each) for each in _LOADED))
    except (ValueError, LookupError, TypeError):
        raise SandboxError(f"The hub's answer is not a list of a model's files. {_NETWORK}") from None


def read_json(file: Path) -> Json:
    try:
        return dict(orjson.loads(file.read_text("utf-8-sig")))
    except (OSError, ValueError, TypeError) as error:
        raise SandboxError(f"Cannot read the model's {file.name}: {error}") from None
