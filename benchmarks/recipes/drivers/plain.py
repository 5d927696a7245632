"""An engine's configuration objects as JSON."""

import dataclasses
import enum
from collections.abc import Collection
from typing import Any


def plain(value: Any, without: Collection[str] = ()) -> Any:
    """Fields named in `without` are left out at any depth."""
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {str(key): plain(one, without) for key, one in value.items() if key not in without}
    if isinstance(value, list | tuple):
        return [plain(one, without) for one in value]
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if hasattr(value, "to_dict"):
        return plain(value.to_dict(), without)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return plain({field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}, without)
    return getattr(value, "__qualname__", None) or str(value).partition(" at 0x")[0]
