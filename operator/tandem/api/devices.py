"""Counts the devices that nodes offer by DRA, so that they read like any other resource of a node."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from sys import intern

from tandem.api.base import Json
from tandem.api.keys import DEVICE_CLASS_PREFIX
from tandem.api.site import Node

_DRIVER = "/driver"
_EQUALS = re.compile(r"""\s*device\.(?:driver|attributes\[['"][^'"]+['"]\]\.(\w+))\s*==\s*(?:'([^']*)'|"([^"]*)")\s*""")


@dataclass(frozen=True)
class DeviceClass:
    name: str
    wanted: frozenset[tuple[str, str]]
    """The driver and attributes that its selectors compare with text. Other terms are left to the scheduler."""
    extended_resource: str = ""

    @classmethod
    def of(cls, body: Json) -> "DeviceClass":
        spec = body.get("spec", {})
        expressions = (selector.get("cel", {}).get("expression", "") for selector in spec.get("selectors", ()))
        terms = (term for expression in expressions if "||" not in expression for term in expression.split("&&"))
        found = filter(None, map(_EQUALS.fullmatch, terms))
        wanted = frozenset((term[1] or _DRIVER, term[2] or term[3] or "") for term in found)
        return cls(body["metadata"]["name"], wanted, spec.get("extendedResourceName", ""))


@dataclass(frozen=True)
class Slice:
    node: str
    pool: tuple[str, str]
    generation: int
    devices: tuple[frozenset[tuple[str, str]], ...]

    @classmethod
    def of(cls, body: Json) -> "Slice | None":
        """None for devices that belong to no one node."""
        spec = body["spec"]

        def texts(device: Json) -> frozenset[tuple[str, str]]:
            named = (
                (name.rpartition("/")[2], value.get("string")) for name, value in device.get("attributes", {}).items()
            )
            return frozenset(
                [(_DRIVER, spec["driver"]), *((intern(name), intern(text)) for name, text in named if text)]
            )

        if not spec.get("nodeName"):
            return None
        devices = tuple(map(texts, spec.get("devices") or ()))
        return cls(spec["nodeName"], (spec["driver"], spec["pool"]["name"]), spec["pool"]["generation"], devices)


def with_devices(nodes: Iterable[Node], classes: Iterable[DeviceClass], slices: Iterable[Slice]) -> list[Node]:
    slices, classes = list(slices), list(classes)
    newest: dict[tuple[str, str], int] = {}
    for each in slices:
        newest[each.pool] = max(each.generation, newest.get(each.pool, 0))
    offered: Mapping[str, Counter[str]] = defaultdict(Counter)
    for each in slices:
        for device_class in classes if each.generation == newest[each.pool] else ():
            count = sum(device_class.wanted <= device for device in each.devices)
            for name in filter(None, (DEVICE_CLASS_PREFIX + device_class.name, device_class.extended_resource)):
                offered[each.node][name] += count
    # A device plugin's own count stands. One that has been removed leaves a 0 behind.
    return [
        replace(node, allocatable={**node.allocatable, **(+offered[node.name]), **+Counter(node.allocatable)})
        if node.name in offered
        else node
        for node in nodes
    ]
