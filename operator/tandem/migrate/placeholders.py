"""Text whose value is not in the input, such as `${MODEL}`. It is marked, so that it cannot reach a manifest."""

import re
from collections.abc import Mapping
from typing import Any

OPEN, CLOSE = "\ue000", "\ue001"
MARKED = re.compile(f"{OPEN}[^{CLOSE}]*{CLOSE}")
ANGLED = r"<[A-Za-z][-\w./: ]{0,60}(?<! )>"
_TEMPLATED = re.compile(
    rf"\$\{{[A-Za-z_][^{{}}]{{0,200}}\}}|\$[A-Z][A-Z0-9_]+|\{{\{{[- ]*[.\w][^{{}}]{{0,200}}\}}\}}|^{ANGLED}|{ANGLED}$"
)
_DEFAULTED = re.compile(r"\$\{\w+:?[-=]([^{}$]{0,500})\}")


def mark(text: str) -> str:
    return OPEN + bare(text) + CLOSE


def bare(text: str) -> str:
    return text.replace(OPEN, "").replace(CLOSE, "")


def find(value: Any) -> str | None:
    """The first placeholder in a value: one that a shell could not fill, or one for a template tool."""
    if isinstance(value, dict | list):
        return next(filter(None, map(find, [*value, *value.values()] if isinstance(value, dict) else value)), None)
    found = isinstance(value, str) and (MARKED.search(value) or _TEMPLATED.search(value))
    return bare(found[0]) if found else None


def remedy(placeholder: str) -> str:
    if placeholder.startswith("{{"):
        return f"{placeholder} belongs to a template; render that first"
    if named := re.fullmatch(r"\$\{(\w+)\W.*|\$\(?(\w+)\)?|<(.*)>", placeholder):
        name = named[1] or named[2] or named[3]
        if not (placeholder.startswith("$(") and name.islower()):
            return f"{placeholder} has no value in the input; give it one with --set {name}=VALUE"
    return f"only running {placeholder} would give its value, and import runs nothing; write the value in its place"


def fill(text: str, given: Mapping[str, str]) -> str:
    """As envsubst would, but only for the names given."""
    if not given:
        return text
    names = "|".join(map(re.escape, given))
    pattern = rf"\$\{{({names})(?::?[-=?][^{{}}]{{0,500}})?\}}|\$({names})\b|\$\(({names})\)|<({names})>"
    return re.sub(pattern, lambda found: given[next(filter(None, found.groups()))], text)


def with_defaults(text: str) -> str:
    return _DEFAULTED.sub(r"\1", text)
