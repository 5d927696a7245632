"""Changes a deployment's spec in the text of a file, and leaves every other byte as it is.

A YAML library that keeps comments still writes the whole file again in its own style, which makes a poor diff.
"""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from tandem.api.base import Json
from tandem.cli.documents import Unreadable, parse
from tandem.cli.output import as_flow, as_yaml

_Splice = tuple[int, int, str]
_COMMA = re.compile(r"(?:\s|#.*)*+(,)\s*")
# The reader's own parser: the one in pure Python refuses a tab before a comment.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def with_spec(text: str, body: Json, spec: Json) -> str | None:
    """`body` is the deployment as it reads in `text`. None if the text cannot be edited so."""
    documents = parse(text)
    before = [document.value for document in documents]
    after = _swapped(before, body, body | {"spec": spec})
    if not any(document.lines for document in documents):  # JSON, of one value or several
        indent = re.search(r"\n([ \t]+)\S", text)
        return "".join(
            json.dumps(each, indent=indent[1] if indent else None, ensure_ascii=False) + "\n" for each in after
        )

    def attempt(written_out: Collection[str]) -> str | None:
        with suppress(yaml.YAMLError, Unreadable, RecursionError):
            edited = _edited(_without_aliases(text, written_out, before, after), before, after)
            if _meaning([document.value for document in parse(edited)]) == _meaning(after):
                return edited
        return None

    if edited := attempt(()):
        return edited
    # An edit below an anchor would reach every alias of it. Only those anchors' aliases are written out.
    with suppress(yaml.YAMLError):
        needed = {str(each.anchor) for each in _changed_events(text, before, after) if type(each) is yaml.AliasEvent}
        edited = attempt(needed)
        for anchor in sorted(needed) if edited else ():
            if smaller := attempt(needed - {anchor}):
                edited, needed = smaller, needed - {anchor}
    return edited


def _swapped(value: Any, old: Json, new: Json) -> Any:
    if value == old:
        return new
    if isinstance(value, dict):
        return {key: _swapped(item, old, new) for key, item in value.items()}
    return [_swapped(item, old, new) for item in value] if isinstance(value, list) else value


def _meaning(value: Any) -> Any:
    """To Kubernetes, a null field is an absent one."""
    if isinstance(value, dict):
        return {key: _meaning(item) for key, item in value.items() if item is not None}
    return [_meaning(item) for item in value] if isinstance(value, list) else value


def _edited(text: str, before: list[Any], after: list[Any]) -> str:
    # An alias would compose to its anchor's node, which is elsewhere in the text. As a plain word, it has its own.
    marks = (each.start_mark for each in yaml.parse(text, Loader=_LOADER) if isinstance(each, yaml.AliasEvent))
    stars = [mark.index for mark in marks if mark]
    roots = list(yaml.compose_all(_spliced(text, [(at, at + 1, "_") for at in stars]), Loader=_LOADER))
    splices = [
        splice
        for root, old, new in zip(roots, before, after, strict=False)
        for splice in _splices(text, root, old, new)
    ]
    return _spliced(text, splices)


def _spliced(text: str, splices: list[_Splice]) -> str:
    # From the end; of two at one place, the first ends up first.
    for start, end, new in sorted(splices, key=lambda splice: splice[:2])[::-1]:
        text = text[:start] + new + text[end:]
    return text


def _splices(text: str, node: Node, old: Any, new: Any) -> Iterator[_Splice]:
    if old == new:
        return
    if isinstance(node, MappingNode) and isinstance(new, dict) and node.value:
        yield from _in_mapping(text, node, old, new)
    elif isinstance(node, SequenceNode) and isinstance(new, list) and len(old) == len(new):
        for item, was, now in zip(node.value, old, new, strict=False):
            yield from _splices(text, item, was, now)
    else:
        start = node.start_mark.index
        yield start, _end(node), " " * (start == node.end_mark.index) + as_flow(new)


def _in_mapping(text: str, node: MappingNode, old: Json, new: Json) -> Iterator[_Splice]:
    entries = {key.value: (key, value) for key, value in node.value}
    # What a merge key brought in is overridden by a key of the mapping's own.
    added = {name: new.get(name) for name in old | new if name not in entries and old.get(name) != new.get(name)}
    for name, (key, value) in entries.items():
        if name in new:
            yield from _splices(text, value, old[name], new[name])
        elif name == "replicas" and old[name] is not None and "autoscaling" in added:  # It inherits the comments.
            yield key.start_mark.index, _end(value), f"autoscaling: {as_flow(added.pop('autoscaling'))}"
        elif old.get(name) is not None:
            yield from _removal(text, node, key, value)
    if not added:
        return
    last = _end(node.value[-1][1])
    if node.flow_style:
        yield last, last, f", {as_flow(added)[1:-1]}"
        return
    if text[last - 1] != "\n":
        last = text.find("\n", last) + 1 or len(text)
    indent = " " * node.value[0][0].start_mark.column
    lines = "".join(indent + line for line in as_yaml([added]).splitlines(keepends=True))
    yield last, last, "\n" * (text[last - 1] != "\n") + lines


def _removal(text: str, node: MappingNode, key: Node, value: Node) -> Iterator[_Splice]:
    start, end = key.start_mark.index, _end(value)
    earlier = [_end(other) for _, other in node.value if other.start_mark.index < start]
    if not node.flow_style:
        yield text.rfind("\n", 0, start) + 1, text.find("\n", end - 1) + 1 or len(text), ""
    elif value is not node.value[-1][1] and (comma := _COMMA.match(text, end)):
        yield start, comma.end(), ""
    elif earlier and "#" not in text[earlier[-1] : start]:
        yield earlier[-1], end, ""
    elif earlier and (comma := _COMMA.match(text, earlier[-1])):
        yield *comma.span(1), ""
        yield start, end, ""


def _end(node: Node) -> int:
    """A block's own end is after the comments that follow it."""
    if isinstance(node, ScalarNode) or getattr(node, "flow_style", False):
        return int(node.end_mark.index)
    return _end(node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1])


def _changed_events(text: str, before: list[Any], after: list[Any]) -> Iterator[Any]:
    """Those of the document that is edited."""
    documents, changed = (old != new for old, new in zip(before, after, strict=True)), False
    for event in yaml.parse(text, Loader=_LOADER):
        if isinstance(event, yaml.DocumentStartEvent):
            changed = next(documents)
        elif changed:
            yield event


def _without_aliases(text: str, names: Collection[str], before: list[Any], after: list[Any]) -> str:
    if not names:
        return text
    anchors: dict[str, Node] = {}
    starts = {
        (node.start_mark.index, type(node) is ScalarNode): node
        for root in yaml.compose_all(text, Loader=_LOADER)
        for node in _nodes(root)
    }
    splices = []
    for event in _changed_events(text, before, after):
        if (anchor := getattr(event, "anchor", "")) not in names:
            continue
        assert event.start_mark and event.end_mark
        if isinstance(event, yaml.AliasEvent):
            splices.append((event.start_mark.index, event.end_mark.index, _flow(anchors[anchor])))
        else:
            anchors[anchor] = starts[event.start_mark.index, isinstance(event, yaml.ScalarEvent)]
    return _spliced(text, splices)


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    for item in () if isinstance(node, ScalarNode) else node.value:
        for child in item if isinstance(item, tuple) else (item,):
            yield from _nodes(child)


def _flow(node: Node) -> str:
    """On one line, with each scalar meaning what it did."""
    if isinstance(node, MappingNode):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(value)}" for key, value in node.value) + "}"
    if isinstance(node, SequenceNode):
        return "[" + ", ".join(map(_flow, node.value)) + "]"
    quoted = getattr(node, "style", None) or any(mark in node.value for mark in ",[]{}:?\n")
    return json.dumps(node.value) if quoted else node.value or "null"
