"""Reads a status that holds values which this operator does not know."""

from copy import deepcopy
from typing import Any

from pydantic import ValidationError

from tandem.api.base import Json
from tandem.api.status import Status


def readable_part(written: Json) -> tuple[Status, dict[str, object]]:
    """The status without what cannot be read, and those values by their paths.

    As little as possible goes: the rest may be a decision that cannot be made again, such as a rollout's failure.
    """
    dropped: dict[str, object] = {}
    while True:
        try:
            return Status.model_validate(written), dropped
        except ValidationError as error:
            location = error.errors()[0]["loc"]
        written = deepcopy(written)
        if location[0] == "pools":  # Without them all, the counts are taken from the workloads, as after a restore.
            location = location[:1]
        # A required field that is missing takes the object that holds it along.
        steps: list[tuple[Any, Any]] = []
        value: Any = written
        for step in location:
            if not _holds(value, step):
                break
            steps.append((value, step))
            value = value[step]
        holder, last = steps[-1]
        dropped[".".join(["status", *(str(step) for _, step in steps)])] = holder.pop(last)


def _holds(value: object, step: int | str) -> bool:
    return (isinstance(value, list) and isinstance(step, int)) or (isinstance(value, dict) and step in value)
