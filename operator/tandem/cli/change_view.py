"""A changed field as it is printed. This ends up in CI logs and pull requests, so no secret value is in it."""

import json
import re
from collections.abc import Sequence
from itertools import takewhile

from tandem.api.base import Json
from tandem.migrate.credentials import Credentials
from tandem.revision.fields import Change

_WIDEST = 100
_MOST_LINES, _LONGEST_LINE = 6, 300
_NAME = re.compile(r"\[([^][]*)\](?:\.value)?$|\.([^][.]*)$")
"""A path's last key, or the name of the variable whose value it is."""


def _hidden(change: Change) -> Change:
    found, secrets = _NAME.search(change.path), Credentials()
    name = "".join(found.groups("")) if found else change.path
    secrets.collect(change.old, name)
    secrets.collect(change.new, name)
    return Change(change.path, secrets.hide(change.old, name), secrets.hide(change.new, name))


def as_json(change: Change) -> Json:
    return dict(zip(("path", "from", "to"), _hidden(change), strict=True))


def _shown(value: object) -> str:
    if value is None:
        return "(unset)"
    return value if isinstance(value, str) and value and value.isprintable() else json.dumps(value)


def _shared(old: list[str], new: list[str]) -> int:
    """How many words they begin with alike."""
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))))


def as_text(change: Change) -> str:
    """Of a long command line, only the part that differs and the word before it, which may be its flag."""
    _, old, new = _hidden(change)
    if isinstance(old, list) and isinstance(new, list) and old != new and len(json.dumps([old, new])) > _WIDEST:
        words = [[json.dumps(word) for word in each] for each in (old, new)]
        same = _shared(*words)
        start, end = max(0, same - 1), _shared(*(each[same:][::-1] for each in words))
        parts = (["..."] * bool(start) + each[start : len(each) - end] + ["..."] * bool(end) for each in words)
        return " -> ".join(f"[{', '.join(part)}]" for part in parts)
    return f"{_shown(old)} -> {_shown(new)}"


def in_brief(changes: Sequence[Change]) -> list[str]:
    lines = [f"{change.path}: {as_text(change)}" for change in changes]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [f"and {len(lines) - _MOST_LINES + 1} more"]
    return [line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..." for line in lines]
