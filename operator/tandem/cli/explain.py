"""Validation errors in a user's words: what is wrong with which field, and what to write."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tandem.cli.documents import Path

_SUBDOMAIN = "lower-case letters, digits, '-' and '.', with a letter or digit at each end"
_WORD = "one word of letters, digits, '-', '_' and '.'"
# By the end of a field's path; the first match wins.
_FORMS = (
    (r"Model\.name", "a hub id such as Qwen/Qwen3-32B, or an absolute path inside the pod"),
    (
        r"model\.name",
        "a hub id such as Qwen/Qwen3-32B, an absolute path inside the pod, or a folder such as s3://bucket/qwen or"
        " gs://bucket/qwen, of letters, digits and -_.=@+",
    ),
    (r"image\.reference", "an image reference such as registry.example.com/qwen:1"),
    (r"metadata\.namespace", "lower-case letters, digits and '-', with a letter or digit at each end"),
    (r"servedName", "free of spaces and commas, and must not begin with '-'"),
    (r"revision", "a branch, tag or commit, such as main"),
    (r"image", "an image reference, with no spaces"),
    (r"gpu\.type", "a GPU type such as h200"),
    (r"resourceName", "a resource name such as nvidia.com/gpu"),
    (r"topologyKey", "a label key such as topology.kubernetes.io/zone"),
    (r"devices\[\d+\]", "one device name, such as mlx5_0:1"),
    (r"hostnames\[\d+\]", "a host name in lower case, such as llm.example.com or *.example.com"),
    (r"\.name|Name|\.namespace", _SUBDOMAIN),
    (r"key|dtype|quantization|Parser|backend", _WORD),
)
_POD = r"spec(\.(prefill|decode|workers|router|engine))?"
# Fields that other operators have. A similar name elsewhere in the schema would only mislead.
_HINTS = (
    (
        r".*\.gpu\.(count|number|num|limit)|spec(\.\w+)?\.(gpus|gpuCount)",
        "a replica's GPUs follow from its parallelism",
    ),
    (r".*\.gpu\.(memory|vram)", "GPU memory follows from gpu.type"),
    (r"spec\.engine\.(version|tag)", "the version is part of spec.engine.image"),
    (
        rf"{_POD}\.(resources|env|envFrom|volumeMounts)",
        "set it on the container named main, in the podTemplate of workers, a pool or the router",
    ),
    (
        rf"{_POD}\.(nodeSelector|tolerations|affinity|volumes|imagePullSecrets)",
        "set it under podTemplate.spec, in workers, a pool or the router",
    ),
)
_TEMPLATES = {
    "greater_than_equal": "must be at least {ge:,}, not {input}",
    "less_than_equal": "must be at most {le:,}, not {input}",
    "string_too_long": "must have at most {max_length} characters",
    "too_long": "must have at most {max_length} entries, not {actual_length}",
    "list_type": "must be a list such as [a, b], not {input}",
    "dict_type": "must be a mapping of `key: value` lines, not {input}",
    "bool_type": "must be true or false, with no quotes, not {input}",
}


def dotted(path: Path) -> str:
    """`spec.engine.extraArgs[0]`."""
    parts = (
        f"[{p}]" if isinstance(p, int) else f".{p}" if re.fullmatch(r"[\w-]{1,80}", p) else f"[{shown(p)}]"
        for p in path
    )
    return "".join(parts).removeprefix(".")


def shown(value: object) -> str:
    """A value as it was read: short, and with odd characters escaped."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    text = json.dumps(f"{value[:57]}..." if isinstance(value, str) and len(value) > 60 else value, ensure_ascii=False)
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def closest(word: str, names: Iterable[str]) -> str | None:
    """The name that was probably meant, whatever the case and separators."""

    def plain(text: str) -> str:
        return re.sub(r"[\W_]", "", text[:100].lower())

    known, word = {plain(name): name for name in names}, plain(word)
    close = get_close_matches(word, known, n=1, cutoff=0.75) or [
        name for name in known if min(len(name), len(word)) > 3 and (word in name or word.startswith(name))
    ]
    return known[close[0]] if len(close) == 1 else None


def _inner(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_inner, get_args(annotation))), None)


def _fields(model: type[BaseModel] | None, at: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for name, field in model.model_fields.items() if model else ():
        path = (*at, field.alias or name)
        yield path
        yield from _fields(_inner(field.annotation), path)


class _Schema:
    def __init__(self, model: type[BaseModel]) -> None:
        self.fields = list(_fields(model))

    def under(self, path: Path) -> list[str]:
        names = tuple(part for part in path if isinstance(part, str))
        return [field[-1] for field in self.fields if field[:-1] == names]

    def _misplaced(self, name: str | None, parent: Path) -> list[tuple[str, ...]]:
        """Deep inside one section, a common name such as `image` is not about another section's field."""
        same = [field for field in self.fields if field[-1] == name]
        section = parent[:2]
        if parent == section or len(same) == 1:
            return same
        return [field for field in same if field[:2] == section or field[:-1] == section[:1]]

    def meant(self, path: Path) -> Sequence[Path]:
        """For an unknown field: the same name at another level, or a similar one at this level."""
        parent, name = path[:-1], str(path[-1])
        same = self._misplaced(name, parent)
        if not same and (sibling := closest(name, self.under(parent))):
            return [(*parent, sibling)]
        if not same:
            # Not a name that merely contains the word, as serviceAccountName does count.
            similar = closest(name, (field[-1] for field in self.fields if len(field[-1]) <= len(name) + 2))
            same = self._misplaced(similar, parent)

        def distance(field: tuple[str, ...]) -> tuple[int, int]:
            shared = next((n for n, (a, b) in enumerate(zip(field, parent, strict=False)) if a != b), len(parent))
            return -shared, len(field)

        return [field for field in same if distance(field) == min(map(distance, same))][:3]


def explain(error: ValidationError, model: type[BaseModel]) -> list[tuple[Path, str]]:
    schema = _Schema(model)
    details = error.errors(include_url=False)
    # Suggestions are the slow part, and nobody reads past the first few.
    unknown = [detail["loc"] for detail in details if detail["type"] == "extra_forbidden"][:100]
    meant = {path: schema.meant(path) for path in unknown}
    explained = {paths[0] for paths in meant.values() if len(paths) == 1}
    found: list[tuple[Path, str]] = []
    for detail in details:
        path = detail["loc"]
        if detail["type"] == "extra_forbidden":
            found.append((path, _unknown(path, meant.get(path, []), schema)))
        elif detail["type"] == "rule" and detail["ctx"]["field"]:
            found.append(((*path, detail["ctx"]["field"]), detail["msg"]))
        elif detail["type"] != "missing" or path not in explained:
            found.append((path, _message(detail, schema)))
    return found


def _unknown(path: Path, meant: Sequence[Path], schema: _Schema) -> str:
    if hint := next((hint for pattern, hint in _HINTS if re.fullmatch(pattern, dotted(path))), None):
        return f"unknown field; {hint}"
    if not meant:
        return f"unknown field; the fields here are {', '.join(schema.under(path[:-1]))}"
    if meant[0][:-1] == path[:-1]:
        return f"unknown field; did you mean {meant[0][-1]}?"
    places = " or ".join(map(dotted, meant))
    return (
        f"unknown field here; it belongs at {places}"
        if meant[0][-1] == path[-1]
        else f"unknown field; did you mean {places}?"
    )


def _message(detail: ErrorDetails, schema: _Schema) -> str:
    kind, path, value, context = detail["type"], detail["loc"], detail["input"], detail.get("ctx", {})
    text, fields = shown(value), schema.under(path)
    if isinstance(value, str) and re.search(r"\$\{\w+\}|\{\{.*\}\}", value[:1000]):
        return f"{text} is a placeholder that was never filled in; render the template first"
    if value == "None" and kind in ("int_type", "bool_type", "model_type", "dict_type", "list_type", "duration"):
        return "YAML reads None as text; leave the field out, or write null"
    match kind:
        case "missing" if path[-1] == "decode":
            return "is required; write `decode: {}` for one replica"
        case "missing":
            return "is required"
        case "model_type":
            example = f"{{{fields[0]}: ...}}" if fields else "{}"
            return f"must be a mapping such as {example}, not {text}; its fields are {', '.join(fields)}"
        case "string_type" if isinstance(value, int | float):
            return f"must be text, but YAML reads it as {text}; put it in quotes"
        case "string_type":
            return f"must be text, not {text}"
        case "int_type" if isinstance(value, str) and re.fullmatch(r"[0-9]+", value):
            return f"must be a number, not the text {text}; remove the quotes"
        case "int_type":
            return f"must be a whole number, not {text}"
        case "literal_error":
            choices = re.findall(r"'([^']*)'", context["expected"])
            close = closest(str(value), choices)
            return f"must be one of {', '.join(choices)}, not {text}" + (f"; did you mean {close}?" if close else "")
        case "string_pattern_mismatch":
            forms = (form for ending, form in _FORMS if re.search(f"({ending})$", dotted(path)))
            return f"{text} is not valid: it must be {next(forms, 'of the form ' + context['pattern'])}"
        case "greater_than_equal" if path[-1] == "replicas" and value == 0:
            return "must be at least 1, not 0; to free every GPU, set spec.suspend: true"
        case "duration" | "quantity":
            return f"{detail['msg']}, not {text}"
    return _TEMPLATES[kind].format(input=text, **context) if kind in _TEMPLATES else detail["msg"]
