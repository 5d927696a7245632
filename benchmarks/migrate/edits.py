"""Each setting of an input, edited alone. It knows YAML and flags, and nothing of the importer."""

import copy
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from operator import getitem
from typing import Any

import yaml

_VALUE = r"""(?:'[^']*'|"[^"]*"|(?![-\\#&|>])\S+)"""
_FLAG = re.compile(rf"(?<!\S)(?P<name>--?[a-z][\w.-]*)(?:(?:=| +)(?P<value>{_VALUE}))?")
_VARIABLE = re.compile(rf"(?<!\S)(?P<name>[A-Z][A-Z\d_]*)=(?P<value>{_VALUE})")
_COMMENT = re.compile(r"(?<!\S)#.*")
_NO_SETTING = re.compile(r"\w+ (apiVersion|.*\.containers\.\d+\.name)")
_GONE = object()
Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Edit:
    setting: str
    changed: str | None
    """The whole input with another value there. None for a flag that has no value."""
    removed: str


def of_script(text: str) -> Iterator[Edit]:
    comments = [range(*each.span()) for each in _COMMENT.finditer(text)]
    for found in (*_FLAG.finditer(text), *_VARIABLE.finditer(text)):
        if not any(found.start() in comment for comment in comments):
            start, end = found.span("value")
            changed = text[:start] + _another_word(found["value"]) + text[end:] if found["value"] else None
            yield Edit(found[0], changed, text[: found.start()] + text[found.end() :])


def of_manifest(text: str) -> Iterator[Edit]:
    documents = json.loads(json.dumps([each for each in yaml.safe_load_all(text) if each], default=str))
    for path, value in _leaves(documents, ()):
        where = f"{documents[int(path[0])].get('kind')} {'.'.join(map(str, path[1:]))}"
        if _NO_SETTING.fullmatch(where):
            continue
        put = partial(_with, documents, path)
        inner = list(of_script(value)) if isinstance(value, str) and re.search(r"\s--\w", value) else []
        for each in inner:
            yield Edit(f"{where} {each.setting}", each.changed and put(each.changed), put(each.removed))
        if not inner:
            yield Edit(f"{where}={value}", put(_another(value)), put(_GONE))


def _leaves(node: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _leaves(child, (*path, key))
    elif node is not None:
        yield path, node


def _with(documents: list[Any], path: Path, value: Any) -> str:
    edited = copy.deepcopy(documents)
    parent = reduce(getitem, path[:-1], edited)
    if value is _GONE:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return yaml.dump_all(edited, Dumper=yaml.CSafeDumper, sort_keys=False)


def _another(value: Any) -> Any:
    if isinstance(value, bool):
        return not value
    return _another_word(value) if isinstance(value, str) else value * 2 or 1


def _another_word(word: str) -> str:
    """Doubles a quantity's first number, so that it stays one."""
    if re.fullmatch(r"""["']?[\d.]+\w{0,2}["']?""", word):
        return re.sub(r"\d+", lambda digits: str(int(digits[0]) * 2 or 1), word, count=1)
    return re.sub(r"""(["'}\s]*)\Z""", r"x\1", word, count=1)
