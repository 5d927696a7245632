"""Reads InferenceDeployments and InferenceEndpoints from files as people save them, and says where each mistake is."""

import codecs
import pathlib
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field, ValidationError

from tandem.api import keys
from tandem.api.base import Json, Written
from tandem.api.endpoint import EndpointSpec, InferenceEndpoint
from tandem.api.fields import SUBDOMAIN
from tandem.api.problems import Refusal
from tandem.api.resource import MAX_NAME, InferenceDeployment, Metadata
from tandem.api.spec import Spec
from tandem.autoscaling import cron
from tandem.cli.documents import Document, Path, Unreadable, parse
from tandem.cli.errors import InputError
from tandem.cli.explain import closest, dotted, explain, shown

MAX_BYTES = 4 * 2**20
MAX_SHOWN = 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# What the API server adds, so that the output of `kubectl get` reads back.
_SERVER_METADATA = {
    *("creationTimestamp", "deletionGracePeriodSeconds", "deletionTimestamp", "finalizers", "generateName"),
    *("managedFields", "ownerReferences", "resourceVersion", "selfLink"),
}


class _Metadata(Written):
    name: Annotated[str, Field(max_length=MAX_NAME, pattern=rf"^{SUBDOMAIN}$")]
    namespace: Annotated[str, Field(max_length=63, pattern=r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$")] = ""
    labels: dict[str, str | None] = Field(default_factory=dict)
    annotations: dict[str, str | None] = Field(default_factory=dict)
    uid: str = ""
    generation: int = 0


class _Resource(Written):
    """The whole document, as strict about unknown fields as `kubectl apply`."""

    api_version: str
    kind: str
    metadata: _Metadata
    status: Json | None = None


class _Deployment(_Resource):
    spec: Spec


class _Endpoint(_Resource):
    spec: EndpointSpec


@dataclass(frozen=True)
class Manifest:
    source: str
    """The file's name, or `<stdin>`."""
    deployment: InferenceDeployment
    body: Json
    lines: dict[str, int] = field(default_factory=dict, repr=False, compare=False)
    """Where each field is written, by its dotted path."""

    @property
    def metadata(self) -> Metadata:
        return self.deployment.metadata


@dataclass(frozen=True)
class EndpointManifest:
    source: str
    endpoint: InferenceEndpoint
    body: Json
    lines: dict[str, int] = field(default_factory=dict, repr=False, compare=False)

    @property
    def metadata(self) -> Metadata:
        return self.endpoint.metadata


@dataclass(frozen=True)
class Contents:
    source: str
    deployments: list[Manifest]
    endpoints: list[EndpointManifest]
    others: list[Any] = field(repr=False)
    """Resources of other kinds, unchecked."""

    def some(self) -> list[Manifest]:
        """At least one deployment."""
        if not self.deployments:
            kinds = {*map(_kind, self.others), *(_kind(each.body) for each in self.endpoints)}
            found = f"it holds only {', '.join(sorted(kinds)[:8])}" if kinds else "it is empty"
            if any(re.search("DynamoGraphDeployment|LLMInferenceService", kind) for kind in kinds):
                found += f"; convert it with `tandem import -f {self.source.replace('<stdin>', '-')}`"
            raise InputError(
                f"{self.source}: no {keys.KIND} found: {found}. "
                f"A manifest begins with `apiVersion: {keys.API_VERSION}` and `kind: {keys.KIND}`"
            )
        return self.deployments

    def one(self) -> Manifest:
        if len(self.some()) > 1:
            names = ", ".join(manifest.metadata.name for manifest in self.deployments[:8])
            raise InputError(
                f"{self.source}: holds {len(self.deployments)} {keys.KIND}s ({names}), but this command takes one; "
                "put it in a file of its own"
            )
        return self.deployments[0]


def source_name(path: str) -> str:
    return "<stdin>" if path == "-" else path


@dataclass(frozen=True)
class Saved:
    text: str
    """With LF line ends and no byte order mark."""
    encoding: str = "utf-8"
    mark: str = ""
    newline: str = "\n"

    def encode(self, text: str) -> bytes:
        """Other text, saved the same way."""
        return (self.mark + text.replace("\n", self.newline)).encode(self.encoding)


def read_text(path: str, limit: int = MAX_BYTES) -> str:
    return read_saved(path, limit).text


def read_saved(path: str, limit: int = MAX_BYTES) -> Saved:
    """A file of at most `limit` bytes, or stdin for `-`."""
    source = source_name(path)
    try:
        if path != "-":
            with pathlib.Path(path).expanduser().open("rb") as file:
                data = file.read(limit + 1)
        elif sys.stdin is None or sys.stdin.isatty():
            raise InputError(f"{source}: nothing is piped in; pipe a file to this command, or name one")
        else:
            data = sys.stdin.buffer.read(limit + 1)
    except IsADirectoryError:
        raise InputError(f"{source}: is a folder; name a file in it") from None
    except FileNotFoundError:
        remedy = "download it, or pipe it in and name the file -" if "://" in path else "check the path"
        raise InputError(f"{source}: no such file; {remedy}") from None
    except (OSError, RuntimeError) as error:
        raise InputError(f"{source}: cannot be read: {getattr(error, 'strerror', error)}") from None
    if len(data) > limit:
        size = f"{limit >> 20} MiB" if limit % 2**20 == 0 else f"{limit:,} bytes"
        raise InputError(f"{source}: larger than the limit of {size}; check that it is the right file, or split it")
    text, encoding = _decode(data, source)
    mark = "\ufeff" * text.startswith("\ufeff")
    newline = "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"
    # Files joined with `cat` keep a byte order mark at the start of each.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").lstrip("\ufeff")
    return Saved(text, encoding, mark, newline)


def _decode(data: bytes, source: str) -> tuple[str, str]:
    unmarked = {(False, True): "utf-16-le", (True, False): "utf-16-be"}.get((data[:1] == b"\0", data[1:2] == b"\0"))
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), unmarked or "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8" or b"\0" not in data:
            line = data.count(b"\n", 0, error.start) + 1
            raise InputError(f"{source}:{line}: not valid {encoding.upper()}; save the file as UTF-8") from None
        text = "\0"
    if "\0" in text:
        raise InputError(f"{source}: not a text file; if it is compressed, unpack it first")
    return text, encoding


def read_manifests(path: str, text: str | None = None) -> list[Manifest]:
    """Every InferenceDeployment in the file: at least one. Other kinds are passed over. `text` is its content."""
    return read_contents(path, text).some()


def read_contents(path: str, text: str | None = None) -> Contents:
    source = source_name(path)
    try:
        documents = parse(read_text(path) if text is None else text)
    except Unreadable as error:
        raise InputError(_located(source, error.line, "", str(error))) from None
    manifests: dict[tuple[str, str], Manifest] = {}
    mistakes: list[str] = []
    endpoints: dict[tuple[str, str], EndpointManifest] = {}
    others: list[Any] = []
    for document in documents:
        for at, body in objects_in(document.value, ()):
            # With no --- between two documents, the second one's keys hide the first.
            flaws = [(where[len(at) :], flaw) for where, flaw in document.flaws if where[: len(at)] == at]
            if not _ours(body) and not any(where == ("kind",) for where, _ in flaws):
                others.append(body)
                continue
            resource, problems = (None, flaws) if flaws else _validate(body)
            if resource:
                key = (resource.metadata.namespace, resource.metadata.name)
                if key in (endpoints if isinstance(resource, InferenceEndpoint) else manifests):
                    problems = [(("metadata", "name"), f"{'/'.join(key)} is defined twice; rename or remove one")]
                if isinstance(resource, InferenceEndpoint):
                    endpoints[key] = EndpointManifest(source, resource, body, _lines(document, at))
                else:
                    manifests[key] = Manifest(source, resource, body, _lines(document, at))
            problems.sort(key=lambda problem: document.line(at + problem[0]) or 0)
            # JSON has no line numbers here, so the path says which item is meant.
            prefix = () if document.lines else at
            mistakes += (
                _located(source, document.line(at + where), dotted(prefix + where), text) for where, text in problems
            )
    if mistakes:
        raise _refuse(mistakes)
    return Contents(source, list(manifests.values()), list(endpoints.values()), others)


def read_one(path: str, text: str | None = None) -> Manifest:
    return read_contents(path, text).one()


@contextmanager
def blame(manifest: Manifest | EndpointManifest) -> Iterator[None]:
    """Turns a Refusal into an InputError that names the file, the line and the field."""

    def line(path: str) -> int | None:
        while path and path not in manifest.lines:
            path = re.sub(r"[.\[]?[^.\[]*$", "", path, count=1)
        return manifest.lines.get(path)

    try:
        yield
    except Refusal as refusal:
        raise _refuse(_located(manifest.source, line(p.path), p.path, p.message) for p in refusal.problems) from None


def _located(source: str, line: int | None, path: str, message: str) -> str:
    return ": ".join(filter(None, (f"{source}:{line}" if line else source, path, message)))


def _refuse(mistakes: Iterable[str]) -> InputError:
    lines = list(mistakes)
    if len(lines) == 1:
        return InputError(lines[0])
    rest = [f"and {len(lines) - MAX_SHOWN} more"] if len(lines) > MAX_SHOWN else []
    return InputError("\n  ".join([f"{len(lines)} problems", *lines[:MAX_SHOWN], *rest]))


def _lines(document: Document, at: Path) -> dict[str, int]:
    found: dict[str, int] = {}

    def visit(value: Any, path: Path) -> None:
        if at + path in document.lines:
            found[dotted(path)] = document.lines[at + path]
            items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
            for key, item in items:
                visit(item, (*path, key))

    body = document.value
    for part in at:
        body = body[part]
    visit(body, ())
    return found


def objects_in(value: Any, at: Path) -> Iterator[tuple[Path, Any]]:
    """The resources in a document, out of any `kind: List` or plain list."""
    if isinstance(value, dict) and str(value.get("kind")).endswith("List") and isinstance(value.get("items"), list):
        value, at = value["items"], (*at, "items")
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from objects_in(item, (*at, index))
    elif value is not None:
        yield at, value


def _kind(body: Any) -> str:
    return shown(body["kind"]) if isinstance(body, dict) and "kind" in body else "content with no `kind`"


def _ours(body: Any) -> bool:
    """Also what was meant to be ours: a typo in `kind` or `apiVersion` must not hide a resource."""
    if not isinstance(body, dict):
        return False
    kind, version = str(body.get("kind")), str(body.get("apiVersion"))
    if version.partition("/")[0] == keys.GROUP:
        return kind != keys.SCALE_KIND
    meant = "tandem" in version and closest(kind, [keys.KIND, keys.ENDPOINT_KIND]) is not None
    return meant or kind.lower() == keys.KIND.lower()


def _validate(body: Json) -> tuple[InferenceDeployment | InferenceEndpoint | None, list[tuple[Path, str]]]:
    is_endpoint = closest(str(body.get("kind")), [keys.KIND, keys.ENDPOINT_KIND]) == keys.ENDPOINT_KIND
    kind, shape = (keys.ENDPOINT_KIND, _Endpoint) if is_endpoint else (keys.KIND, _Deployment)
    problems: list[tuple[Path, str]] = [
        ((name,), f"must be {wanted}" + (f", not {shown(body[name])}" if name in body else ""))
        for name, wanted in (("apiVersion", keys.API_VERSION), ("kind", kind))
        if body.get(name) != wanted
    ]
    checked = body | {"apiVersion": keys.API_VERSION, "kind": kind}
    if isinstance(body.get("metadata"), dict):
        checked["metadata"] = {key: value for key, value in body["metadata"].items() if key not in _SERVER_METADATA}
    try:
        resource = shape.model_validate(checked)
    except ValidationError as error:
        return None, problems + explain(error, shape)
    written = resource.metadata
    metadata = Metadata(
        name=written.name,
        namespace=written.namespace or "default",
        uid=written.uid,
        generation=written.generation,
        annotations={key: value or "" for key, value in written.annotations.items()},
    )
    if isinstance(resource, _Endpoint):
        return InferenceEndpoint(metadata=metadata, spec=resource.spec), problems
    assert isinstance(resource, _Deployment)
    problems += cron.faults(resource.spec)
    return InferenceDeployment(metadata=metadata, spec=resource.spec), problems
