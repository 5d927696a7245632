"""What an edit changes in a resource, and which of those fields are behind an effect."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cache
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.endpoint import InferenceEndpoint
from tandem.api.resource import InferenceDeployment
from tandem.api.roles import ROLES
from tandem.revision import fields
from tandem.revision.fields import Change

Path = tuple[str, ...]
Resource = TypeVar("Resource", InferenceDeployment, InferenceEndpoint)
_FREE_FORM = ("podTemplate",)


def _body(resource: Resource) -> Json:
    ours = {key: value for key, value in resource.metadata.annotations.items() if key.startswith(f"{keys.GROUP}/")}
    spec = resource.spec.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)
    return {"spec": spec, "metadata": {"annotations": ours}}


def _at(body: Json, path: Path) -> Any:
    return _at(body.get(path[0]) or {}, path[1:]) if path[1:] else body.get(path[0])


def _paths(old: Any, new: Any, path: Path) -> Iterator[Path]:
    """The smallest parts that can be changed alone. A pool comes or goes as a whole."""
    if old == new:
        return
    pool = len(path) == 2 and path[1] in ROLES and None in (old, new)
    if (
        pool
        or path[-1:] == _FREE_FORM
        or not all(isinstance(each, dict | None) for each in (old, new))
        or not (old or new)
    ):
        yield path
        return
    old, new = old or {}, new or {}
    for key in {**old, **new}:
        yield from _paths(old.get(key), new.get(key), (*path, key))


def _taking(base: Json, source: Json, path: Path) -> Json:
    """`base`, with what `source` has at `path`."""
    key, *rest = path
    inner = _taking(base.get(key) or {}, source.get(key) or {}, tuple(rest)) if rest else deepcopy(source.get(key))
    if inner is None or (inner == {} and key not in source):
        return {name: value for name, value in base.items() if name != key}
    return base | {key: inner}


class Edit(Generic[Resource]):
    def __init__(self, old: Resource, new: Resource) -> None:
        self._old: Resource = old
        self._new: Resource = new
        self._bodies = _body(old), _body(new)
        self.paths = list(_paths(*self._bodies, ()))

    def changes(self, path: Path) -> list[Change]:
        dotted = "".join(map(fields.step, path)).removeprefix(".")
        old, new = (_at(body, path) for body in self._bodies)
        return (
            list(fields.changes(fields.flat(old, dotted), fields.flat(new, dotted)))
            or list(fields.changes(fields.orders(old, dotted), fields.orders(new, dotted)))
            or [Change(dotted, old, new)]
        )

    def _mixed(self, base: Json, source: Json, path: Path) -> Resource | None:
        body = _taking(base, source, path)
        metadata = self._new.metadata.model_copy(update=body["metadata"])
        try:
            return type(self._new).model_validate({"metadata": metadata, "spec": body["spec"]})
        except ValidationError:
            return None

    def causes(self, effect: Callable[[Resource], object]) -> list[Path]:
        """Found by trial: each part is changed alone, and left out alone. So no list of fields can go out of date."""
        old, new = self._bodies
        ends = effect(self._old), effect(self._new)

        @cache
        def tried(path: Path) -> list[bool]:
            trials = self._mixed(old, new, path), self._mixed(new, old, path)
            return [effect(trial) != end for trial, end in zip(trials, ends, strict=True) if trial]

        def matters(path: Path) -> list[bool]:
            return tried(path) or matters(path[:-1])  # It is valid only together with its neighbours.

        # A setting that only moves to another field matters in one trial. So do two that act only together.
        return [path for path in self.paths if all(matters(path))] or [
            path for path in self.paths if any(matters(path))
        ]
