"""The account of the input. Every value is a Node, and one that no rule settles is reported as dropped."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

_UNCLAIMED = "Tandem has no field for it"


class Unimportable(Exception):
    """No manifest can be made. The message has the cause and the remedy."""


@dataclass(frozen=True)
class Entry:
    source: str
    value: Any
    note: str
    """Why it was dropped, or where it went."""


class Node:
    """A value of the input. Asking for what is not there gives an empty node, whatever the input's shape."""

    def __init__(self, source: str = "", scalar: Any = None) -> None:
        self.source = source
        """Empty for a node that only groups others, or that a rule supplied."""
        self.scalar = scalar
        self.parts: dict[str, Node] | list[Node] | None = None
        self.settled = False

    @classmethod
    def of(cls, value: Any, source: str = "") -> "Node":
        """Nodes inside `value` stay themselves, so a rule can rearrange the input and keep its account."""
        if isinstance(value, Node):
            return value
        node = cls(source)
        if isinstance(value, dict):
            parts = {key: cls.of(item, source and _inside(source, key)) for key, item in value.items()}
            node.parts = {key: part for key, part in parts.items() if part}
        elif isinstance(value, list):
            node.parts = [cls.of(item, source and f"{source}[{index}]") for index, item in enumerate(value)]
        else:
            node.scalar = value
        return node

    def __bool__(self) -> bool:
        return self.parts is not None or self.scalar is not None

    def __getitem__(self, key: str) -> "Node":
        return self.fields.get(key) or Node()

    @property
    def fields(self) -> dict[str, "Node"]:
        return self.parts if isinstance(self.parts, dict) else {}

    @property
    def items(self) -> list["Node"]:
        return self.parts if isinstance(self.parts, list) else []

    @property
    def children(self) -> list["Node"]:
        return [*self.fields.values(), *self.items]

    @property
    def value(self) -> Any:
        if isinstance(self.parts, dict):
            return {key: part.value for key, part in self.parts.items()}
        return self.scalar if self.parts is None else [part.value for part in self.parts]

    @property
    def text(self) -> str:
        """Empty for a mapping or a list."""
        return "" if self.scalar is None else self.scalar if isinstance(self.scalar, str) else json.dumps(self.scalar)

    @property
    def count(self) -> int | None:
        return whole(self.text)

    @property
    def touched(self) -> bool:
        return self.settled or any(child.touched for child in self.children)

    def written(self) -> Iterator["Node"]:
        """The nodes of the input that this one stands for."""
        if self.source:
            yield self
        else:
            for child in self.children:
                yield from child.written()


def whole(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None


def _inside(source: str, key: str) -> str:
    if source.endswith(":"):
        return f"{source} {key}"
    return f"{source}.{key}" if re.fullmatch(r"[\w-]+", key) else f"{source}[{key}]"


@dataclass
class Ledger:
    roots: list[Node] = field(default_factory=list)
    carried: list[Entry] = field(default_factory=list)
    dropped: list[Entry] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def open(self, source: str, value: Any) -> Node:
        """Enters a document, or something that was found inside a text: a statement, a flag, a variable."""
        self.roots.append(node := Node.of(value, source))
        return node

    def carry(self, where: str, *nodes: Node) -> None:
        self.carried += self._settle(nodes, where)

    def drop(self, why: str, *nodes: Node) -> None:
        self.dropped += self._settle(nodes, why)

    def drop_rest(self, why: str, *nodes: Node) -> None:
        """Drops what no rule has settled so far."""
        for node in nodes:
            if not node.touched:
                self.drop(why, node)
            elif not node.settled:
                self.drop_rest(why, *node.children)

    def unpack(self, *nodes: Node) -> None:
        """For a text whose every part is entered on its own."""
        self._settle(nodes, "")

    def close(self) -> None:
        self.drop_rest(_UNCLAIMED, *self.roots)

    def _settle(self, nodes: Sequence[Node], note: str) -> list[Entry]:
        written = [each for node in nodes for each in node.written()]
        for each in written:
            each.settled = True
        return [Entry(each.source.removesuffix(":"), each.value, note) for each in written]

    def overlay(self, base: Node, over: Node) -> Node:
        """Merges as a strategic merge patch does: mappings by key, and lists of named things by name."""
        if not (base and over):
            return over or base
        if isinstance(base.parts, dict) and isinstance(over.parts, dict):
            return Node.of({key: self.overlay(base[key], over[key]) for key in base.fields | over.fields})
        both = [*base.items, *over.items]
        if base.items and over.items and all(item["name"] for item in both):
            merged: dict[str, Node] = {}
            for item in both:
                key = item["mountPath"].text or item["name"].text
                earlier = merged.get(key, Node())
                if any(one["value"] or one["valueFrom"] for one in (earlier, item)):  # Halves of a variable are none.
                    self.drop("a later value replaces it", earlier)
                    earlier = Node()
                merged[key] = self.overlay(earlier, item)
            return Node.of(list(merged.values()))
        if base.value == over.value:
            self.carry("repeated later", base)
        else:
            self.drop("a later value replaces it", base)
        return over
