"""Where two resolved configurations differ, and which of those differences are explained."""

import json
import re
from collections.abc import Iterable, Iterator

from tandem.api.base import Json


def between(theirs: Json, ours: Json, prefix: str = "") -> Iterator[str]:
    """Lines of the form `key: the recipe's -> Tandem's`. A missing key counts as null."""
    for key in sorted(theirs.keys() | ours.keys()):
        left, right = theirs.get(key), ours.get(key)
        if isinstance(left, dict) and isinstance(right, dict):
            yield from between(left, right, f"{prefix}{key}.")
        elif left != right:
            yield f"{prefix}{key}: {_shown(left)} -> {_shown(right)}"


def _shown(value: object) -> str:
    return value if isinstance(value, str) and value else json.dumps(value, sort_keys=True)


def matches(pattern: str, line: str) -> bool:
    """A line starts with its role, which a pattern may leave out."""
    return bool(re.fullmatch(r"(?:\w+ )?" + ".*".join(map(re.escape, pattern.split("*"))), line))


def unexplained(lines: Iterable[str], patterns: list[str]) -> list[str]:
    return [line for line in lines if not any(matches(pattern, line) for pattern in patterns)]


def unused(patterns: Iterable[str], lines: list[str]) -> list[str]:
    return [pattern for pattern in patterns if not any(matches(pattern, line) for line in lines)]
