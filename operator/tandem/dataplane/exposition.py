"""Picks a few series out of Prometheus text. A worker sends hundreds of lines, and parsing them all costs too much."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from yarl import URL

from tandem.dataplane.http import FAILURES, Http

_LABEL = re.compile(r'\b(\w+)="([^"\\]*(?:\\.[^"\\]*)*)"')


class Series(NamedTuple):
    labels: dict[str, str]
    value: float
    """NaN where the line is garbled, or its number is negative or infinite."""


class Metrics(dict[str, list[Series]]):
    @classmethod
    def joined(cls, replies: Iterable["Metrics"]) -> "Metrics":
        """The series of several pods, as if one had sent them all."""
        joined = cls()
        for reply in replies:
            for name, series in reply.items():
                joined.setdefault(name, []).extend(series)
        return joined

    def total(self, name: str, **labels: str) -> float:
        """The sum of the matching series: 0 if there are none, NaN if any is unreadable."""
        return sum(series.value for series in self.get(name, ()) if labels.items() <= series.labels.items())

    def ranks(self, name: str, **labels: str) -> list[float]:
        """One value for each data-parallel rank, or none at all if any is unreadable.

        SGLang repeats a rank's figure for each pipeline stage, and again in parts for each priority.
        """
        highest: dict[tuple[str | None, ...], float] = {}
        for found, value in self.get(name, ()):
            if math.isnan(value):
                return []
            if labels.items() <= found.items():
                rank = (found.get("engine"), found.get("dp_rank"))
                highest[rank] = max(value, highest.get(rank, 0))
        return list(highest.values())


class Reader:
    def __init__(self, names: Iterable[str]) -> None:
        self._line = re.compile(rf"\n({_any_of(names)})(?![\w:])(\{{.*\}})?(.*)".encode())

    async def scrape(self, http: Http, address: URL | str) -> Metrics | None:
        """None unless a whole reply came and had some of the names. It is sifted as it arrives, not kept."""
        metrics, rest = Metrics(), bytearray(b"\n")
        try:
            async for chunk in http.stream(address):
                rest += chunk
                end = rest.rfind(b"\n")
                self._sift(rest, end, metrics)
                del rest[:end]
        except FAILURES:
            return None
        self._sift(rest, len(rest), metrics)
        return metrics or None

    def read(self, text: bytes) -> Metrics:
        metrics = Metrics()
        self._sift(bytearray(b"\n" + text), len(text) + 1, metrics)
        return metrics

    def _sift(self, text: bytearray, end: int, into: Metrics) -> None:
        for name, labels, value in self._line.findall(text, 0, end):
            # A label set is short, and the cap keeps the search through a garbled one cheap.
            found = dict(_LABEL.findall(labels[:4096].decode(errors="replace")))
            into.setdefault(name.decode(), []).append(Series(found, _number(value)))


def _any_of(names: Iterable[str]) -> str:
    """A pattern that tries the words which names begin with once, and not again for each name."""
    rests: dict[str, list[str]] = {}
    for name in names:
        word, joint, rest = name.partition("_")
        rests.setdefault(word + joint, []).append(rest)
    return "|".join(re.escape(word) + (f"(?:{_any_of(rest)})" if any(rest) else "") for word, rest in rests.items())


def known(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _number(text: bytes) -> float:
    try:
        value = float(text.split(maxsplit=1)[0])
    except (ValueError, IndexError):
        return math.nan
    return value if 0 <= value < 2**64 else math.nan
