"""Nested fields as flat paths, and what differs between two such sets."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.resource import InferenceDeployment
from tandem.api.revision import Revision
from tandem.revision import identity

_MOST_BYTES = 8192
_LONGEST_VALUE = 2048


class Change(NamedTuple):
    path: str
    old: Any
    """None for a field that is absent."""
    new: Any


def step(key: str) -> str:
    return f"[{key}]" if "." in key else f".{key}"


def _items(value: object) -> Mapping[str, object]:
    """What is inside, by the next part of its path. A list is opened only if it holds objects."""
    if isinstance(value, dict):
        return {step(key): inner for key, inner in value.items() if inner is not None}
    if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        return {}
    named = {f"[{item['name']}]": {key: item[key] for key in item if key != "name"} for item in value if "name" in item}
    return named if len(named) == len(value) else {f"[{index}]": item for index, item in enumerate(value)}


def flat(value: object, path: str, depth: int = 16) -> Json:
    if not (items := _items(value) if depth else {}):
        return {} if value is None else {path: value}
    return {key: leaf for step, inner in items.items() for key, leaf in flat(inner, path + step, depth - 1).items()}


def orders(value: object, path: str) -> Json:
    """What `flat` loses: the order of each list of named items."""
    items = _items(value)
    found: Json = {path: [step[1:-1] for step in items]} if isinstance(value, list) else {}
    return found | {key: names for step, inner in items.items() for key, names in orders(inner, path + step).items()}


def changes(old: Json, new: Json) -> Iterator[Change]:
    """Between two flat sets. An empty value that gained content is not said to have gone."""
    for path in {**old, **new}:
        was, now = old.get(path), new.get(path)
        other = new if now is None else old
        filled = (was if now is None else now) in ({}, []) and any(
            key.startswith((f"{path}.", f"{path}[")) for key in other
        )
        if was != now and not filled:
            yield Change(path, was, now)


def _short(value: object) -> object:
    text = json.dumps(value)
    return value if len(text) <= _LONGEST_VALUE else f"({len(text)} characters, digest {identity.digest(value)})"


def written(deployment: InferenceDeployment) -> Json:
    """What names the deployment's revision, for its history. It is kept small: the pods hold the whole of it."""
    fields = identity.worker_fields(deployment.spec)
    if "drainTimeout" in fields:
        fields["drainTimeout"] = deployment.spec.drain_timeout
    asked = {
        key: deployment.metadata.annotations.get(key) for key in (keys.RESTART_ANNOTATION, keys.REFRESH_ANNOTATION)
    }
    for depth in (16, 2):
        found = flat(fields, "spec", depth) | {f"metadata.annotations[{key}]": at for key, at in asked.items() if at}
        found = {path: _short(value) for path, value in found.items()}
        if len(json.dumps(found)) <= _MOST_BYTES:
            break
    return found


def _resolved(revision: Revision) -> Json:
    resolved = revision.resolved
    found = {"modelCommit": resolved.model_commit, "draftCommit": resolved.draft_commit}
    found |= {"engineImage": resolved.engine_image, "routerImage": resolved.router_image}
    found |= {"transport": resolved.fabric.transport if resolved.fabric else None}
    for role, pool in resolved.pools.items():
        sizes = [f"{name} {size}" for name, size in pool.layout if size > 1 or name == "tensor"]
        found[role] = ", ".join(sizes) + (f" on {pool.gpu_type}" if pool.gpu_type else "")
    return flat(found, "resolved")


def _rendered(revision: Revision, endings: tuple[str, ...]) -> Json:
    pods = json.loads(json.dumps(revision.templates).replace(revision.name, "REVISION"))
    found = {path: value for path, value in flat(pods, "pods").items() if path.endswith(endings)}
    return {"engine": revision.engine, "servedName": revision.served_name, **found}


def between(old: Revision, new: Revision) -> list[Change]:
    """The fields that the user changed, and then what was resolved differently.

    Release 0.1.0 did not store the fields, so its pods are compared. A later version's differ in much that no user
    wrote, so of those only the arguments count, and what their `podTemplate` sets.
    """
    if old.written is not None and new.written is not None:
        found = list(changes(old.written, new.written))
        given = [change.new for change in found]
        return found + [
            each for each in changes(_resolved(old), _resolved(new)) if each.new is None or each.new not in given
        ]
    endings: tuple[str, ...] = ("",)
    if later := old.written or new.written:
        endings = ("[main].args", *filter(None, (path.partition(".podTemplate")[2] for path in later)))
    before, after = (_resolved(each) | _rendered(each, endings) for each in (old, new))
    return list(changes(before, after))
