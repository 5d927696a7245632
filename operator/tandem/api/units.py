"""Durations as Go writes them, sizes as Kubernetes writes them, and timestamps."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, WithJsonSchema
from pydantic_core import PydanticCustomError

# Hours have a digit less, so that no duration overflows Go's 292 years in a CEL rule.
DURATION = r"^([0-9]{1,5}(\.[0-9]{1,6})?h|[0-9]{1,6}(\.[0-9]{1,6})?(ms|s|m)){1,4}$"
QUANTITY = r"^[0-9]{1,15}(\.[0-9]{1,6})?(Ki|Mi|Gi|Ti|k|M|G|T)?$"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_BYTES = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_POWERS_OF_TWO = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_ANY_QUANTITY = re.compile(r"([+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+))(?:[eE]([+-]?[0-9]+)|([numkMGTPE]|[KMGTPE]i))?")
_LARGEST = 2.0**63


def seconds(duration: str) -> float:
    """`1h30m` as 5400.0."""
    if not re.fullmatch(DURATION, duration):
        raise PydanticCustomError("duration", "must be a duration with a unit, such as 40ms, 30s, 5m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(r"([0-9.]+)([a-z]+)", duration))


def format_latency(value: float) -> str:
    """Seconds, for a message."""
    return f"{value:,.1f} s" if value >= 0.9995 else f"{value * 1000:.3g} ms"


def size_bytes(quantity: str) -> int:
    """`2Ki` as 2048."""
    if not re.fullmatch(QUANTITY, quantity):
        raise PydanticCustomError("quantity", "must be a size such as 512Mi, 200Gi or 1T")
    number = quantity.rstrip("kKMGTi")
    return int(Decimal(number) * _BYTES[quantity.removeprefix(number)])


def amount(quantity: object) -> float:
    """Any Kubernetes quantity, such as `500m`, `1k` or `2Gi`. What is not one counts as 0."""
    if not (found := _ANY_QUANTITY.fullmatch(str(quantity).strip())):
        return 0
    number, exponent, suffix = found.groups()
    value = float(f"{number}e{exponent or _POWERS_OF_TEN.get(suffix, 0)}") * 2.0 ** _POWERS_OF_TWO.get(suffix, 0)
    return max(-_LARGEST, min(value, _LARGEST))


def timestamp(epoch: float) -> str:
    return datetime.fromtimestamp(epoch, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def epoch(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def _duration(value: object) -> object:
    seconds(str(value))
    return value


def _quantity(value: str) -> str:
    size_bytes(value)
    return value


Duration = Annotated[
    str, BeforeValidator(_duration), WithJsonSchema({"type": "string", "pattern": DURATION, "maxLength": 64})
]
Quantity = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
    AfterValidator(_quantity),
    WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": QUANTITY, "minimum": 0, "maximum": 10**15 - 1}),
]
