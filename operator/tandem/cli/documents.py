"""YAML and JSON text to plain values, read as kubectl reads them, with line numbers and within limits.

PyYAML only parses here. Its own loader disagrees with kubectl about `y`, `1e3`, `1:30`, `2.0` and dates, keeps the
last of two equal keys without a word, and expands aliases without bound.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

MAX_DEPTH = 64
MAX_VALUES = 250_000
MAX_EXPANDED_TEXT = 16 * 2**20

Path = tuple[str | int, ...]

_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("y yes true on", True), ("n no false off", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]{1,16}|0[oO][0-7]{1,22}|0[bB][01]{1,64}|[1-9][0-9]{0,19})")
_OCTAL = re.compile(r"[-+]?0[0-7]{0,22}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
_SPACE = re.compile(r"\s*")
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep, which is the limit"


class Unreadable(Exception):
    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class Document:
    value: Any = None
    lines: dict[Path, int] = field(default_factory=dict)
    flaws: list[tuple[Path, str]] = field(default_factory=list)
    """Wrong whatever the kind, but worth a refusal only in a resource that Tandem reads."""

    def line(self, path: Path) -> int | None:
        """Where the field is written, or else the nearest field around it."""
        return next((self.lines[path[:n]] for n in range(len(path), -1, -1) if path[:n] in self.lines), None)


def parse(text: str) -> list[Document]:
    if not text.lstrip().startswith(("{", "[")):
        return _from_yaml(text)
    try:
        return list(_from_json(text))
    except json.JSONDecodeError as error:
        try:
            return _from_yaml(text)  # flow style looks like JSON
        except Unreadable:
            if re.match(r'[\s\[]*\{\s*"', text) and "\n---" not in text:
                raise Unreadable(f"not valid JSON: {error.msg} (column {error.colno})", error.lineno) from None
            raise


def _number(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


def scalar(text: str) -> object:
    """What it means without quotes."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)):
        return _number(digits)
    return math.nan if _NOT_FINITE.fullmatch(text) else text


class _Pairs(list[tuple[str, Any]]):
    """A JSON object with its repeated keys still in it."""


def _from_json(text: str) -> Iterator[Document]:
    """One value, or several in a row as jq prints them."""
    decoder = json.JSONDecoder(
        object_pairs_hook=_Pairs, parse_float=_number, parse_int=lambda s: int(s) if len(s) < 21 else float(s)
    )
    values = 0

    def build(value: Any, path: Path) -> Any:
        nonlocal values
        values += 1
        if values > MAX_VALUES:
            raise Unreadable(f"has more than {MAX_VALUES:,} values, which is the limit; split the file")
        if len(path) > MAX_DEPTH:
            raise Unreadable(_TOO_DEEP)
        if isinstance(value, _Pairs):
            mapping = {}
            for key, item in value:
                if key in mapping:
                    document.flaws.append(((*path, key), "is given twice; keep one"))
                mapping[key] = build(item, (*path, key))
            return mapping
        if isinstance(value, list):
            return [build(item, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, float) and not math.isfinite(value):
            document.flaws.append((path, "is not a finite number"))
        # Go reads half of a surrogate pair as U+FFFD; Python would keep it and fail when printing.
        return re.sub("[\ud800-\udfff]", "\ufffd", value) if isinstance(value, str) else value

    position = 0
    while (gap := _SPACE.match(text, position)) and gap.end() < len(text):
        try:
            raw, position = decoder.raw_decode(text, gap.end())
        except RecursionError:
            raise Unreadable(_TOO_DEEP) from None
        document = Document()
        document.value = build(raw, ())
        yield document


class _Builder:
    """Builds values from the parser's events, so that a limit stops it before the rest is read."""

    def __init__(self, text: str) -> None:
        self.events: Iterator[Any] = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self.document = Document()
        self.anchors: dict[str, Any] = {}
        self.values = self.characters = 0

    def documents(self) -> Iterator[Document]:
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                self.document, self.anchors = Document(), {}
                self.document.value = self.value(next(self.events), ())
                yield self.document

    def count(self, value: object, depth: int, line: int) -> None:
        self.values += 1
        self.characters += len(value) if isinstance(value, str) else 0
        if depth > MAX_DEPTH:
            raise Unreadable(_TOO_DEEP, line)
        if self.values > MAX_VALUES or self.characters > MAX_EXPANDED_TEXT:
            raise Unreadable(
                f"has more than {MAX_VALUES:,} values or {MAX_EXPANDED_TEXT >> 20} MiB of text with its aliases "
                "expanded, which is the limit; split the file or use fewer aliases",
                line,
            )

    def copy(self, value: Any, depth: int, line: int) -> Any:
        self.count(value, depth, line)
        if isinstance(value, dict):
            return {self.copy(key, depth, line): self.copy(item, depth + 1, line) for key, item in value.items()}
        return [self.copy(item, depth + 1, line) for item in value] if isinstance(value, list) else value

    def until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self.events), end):
            yield event

    def value(self, event: Any, path: Path) -> Any:
        line = event.start_mark.line + 1
        self.document.lines.setdefault(path, line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise Unreadable(
                    f"the alias *{event.anchor} has no finished anchor &{event.anchor} before it; "
                    "text that begins with * needs quotes",
                    line,
                )
            return self.copy(self.anchors[event.anchor], len(path), line)
        self.count(getattr(event, "value", None), len(path), line)
        value: Any
        if isinstance(event, yaml.MappingStartEvent):
            value = self.mapping(path)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.value(item, (*path, n)) for n, item in enumerate(self.until(yaml.SequenceEndEvent))]
        else:
            typed = event.tag in _TYPED_TAGS or (event.tag is None and not event.style)
            value = scalar(event.value) if typed else event.value
            if isinstance(value, float) and math.isnan(value):
                self.document.flaws.append((path, "is not a finite number; put it in quotes if it is text"))
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def mapping(self, path: Path) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        written: dict[str, int] = {}
        for event in self.until(yaml.MappingEndEvent):
            line = event.start_mark.line + 1
            key = self.value(event, (*path, 0))
            if key is None or isinstance(key, dict | list):
                raise Unreadable("a key must be text; if this is a template ({{ ... }}), render it first", line)
            if key == "<<" and not getattr(event, "style", None):
                merged = self.value(next(self.events), (*path, key))
                for source in reversed(merged if isinstance(merged, list) else [merged]):
                    if not isinstance(source, dict):
                        raise Unreadable("<< takes a mapping or a list of mappings", line)
                    mapping |= source  # as in kubectl, this also replaces keys written above it
                continue
            key = key if isinstance(key, str) else json.dumps(key)
            if key in written:
                self.document.flaws.append(
                    (
                        (*path, key),
                        f"is given twice, first on line {written[key]}; "
                        + ("keep one" if path else "keep one, or put --- between two documents"),
                    )
                )
            written[key] = self.document.lines[(*path, key)] = line
            mapping[key] = self.value(next(self.events), (*path, key))
        return mapping


def _from_yaml(text: str) -> list[Document]:
    try:
        return list(_Builder(text).documents())
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml reads ahead, and may meet its own limit first
            raise Unreadable(_TOO_DEEP) from None
        lines = text.split("\n")
        number = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
        began = error.context_mark.line + 1 if error.context_mark else number
        context = f" ({error.context} from line {began})" if began != number else ""
        hint = _hint(*lines[max(0, min(began, number - 2) - 1) : number])
        raise Unreadable(f"not valid YAML: {error.problem}{context}; {hint}", number) from None
    except yaml.reader.ReaderError as error:
        character = error.character if isinstance(error.character, int) else ord(error.character)
        raise Unreadable(
            f"has the control character U+{character:04X}, which YAML does not allow; remove it",
            text.count("\n", 0, max(0, text.find(chr(character)))) + 1,
        ) from None


def _hint(*lines: str) -> str:
    if any(re.match(r"[ -]*\t", line) for line in lines):
        return "indent with spaces, not tabs"
    if any("{{" in line for line in lines):
        return "if this is a template, render it first"
    if any(line.startswith("```") for line in lines):
        return "remove the Markdown fence"
    if any(line.lstrip().startswith(("//", "/*")) for line in lines):
        return "remove the comment: JSON has none, and YAML's begin with #"
    if any("\xa0" in line for line in lines):
        return "replace the no-break spaces with plain ones"
    return "check the indentation, quotes and brackets, and that a space follows each colon"
