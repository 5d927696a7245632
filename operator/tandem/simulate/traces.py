"""Reads request traces, Mooncake JSONL or Azure CSV, as people save them."""

import codecs
import csv
import gzip
import io
import itertools
import json
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from tandem.simulate.errors import SimulationError

BLOCK = 512
"""Tokens that one of Mooncake's `hash_ids` stands for."""
MAX_BYTES = 512 * 2**20
MAX_TOKENS = 10_000_000
MAX_DAYS = 31

_MOONCAKE = ("timestamp", "input_length", "output_length")
_AZURE = ("TIMESTAMP", "ContextTokens", "GeneratedTokens")
_FORMATS = f"give Mooncake JSONL ({', '.join(_MOONCAKE)}) or Azure CSV ({', '.join(_AZURE)})"
_BAD_HASHES = "hash_ids must be a list of numbers; mend it, or leave it out"
_MARKS = ((codecs.BOM_UTF32_LE, "utf-32"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))
# A spreadsheet's error, such as #N/A or ####, starts a bad row and not a comment.
_COMMENT = re.compile(r"^[ \t]*(?!#([A-Z/0]+[!?]?|#+)[,;\t|])(#|//|```).*", re.MULTILINE)
_EPOCH_SECONDS = (1e9, 4e9)
_NUMBER = re.compile(r"[-+]?\d{1,20}(\.\d+)?([eE][-+]?\d{1,2})?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.' \u00a0\u202f\u2019])\d{3}(\1\d{3})*")


class Request(NamedTuple):
    millisecond: float
    input_length: int
    output_length: int
    hash_ids: Sequence[float | str] = ()


class _BadRow(Exception):
    pass


def too_long(requests: Sequence[Request], context: int | None) -> int:
    """How many do not fit the context, if there is one."""
    return sum(request.input_length + request.output_length > context for request in requests) if context else 0


def read(path: Path) -> list[Request]:
    """The requests in order of arrival, the first at time 0."""
    return read_dated(path)[0]


def read_dated(path: Path) -> tuple[list[Request], datetime | None]:
    """Also when the first came, if the trace has dates or milliseconds since 1970."""
    text = _text(path)
    # Emptied rather than removed, so that lines keep their numbers.
    text = _COMMENT.sub("", text)
    is_json = re.match(r"[\s\[]*+(\{|\]?\s*$)", text)
    try:
        requests = list(_json_requests(text) if is_json else _csv_requests(text))
    except _BadRow as error:
        raise SimulationError(f"{path}:{error}") from None
    if not requests:
        raise SimulationError(f"{path}: holds no requests; {_FORMATS}")
    requests.sort(key=lambda request: request.millisecond)
    first = requests[0].millisecond
    if _EPOCH_SECONDS[0] <= first < _EPOCH_SECONDS[1]:
        raise SimulationError(
            f"{path}: its first timestamp, {first:.0f}, looks like seconds since 1970; "
            "give milliseconds, and start from 0 if they are that already"
        )
    if (days := (requests[-1].millisecond - first) / 86_400_000) > MAX_DAYS:
        raise SimulationError(
            f"{path}: spans {days:.0f} days, and at most {MAX_DAYS} can be replayed; "
            "look for a stray date, and give numeric timestamps in milliseconds"
        )
    began = datetime.fromtimestamp(first / 1000, UTC) if _EPOCH_SECONDS[0] <= first / 1000 < _EPOCH_SECONDS[1] else None
    return [request._replace(millisecond=round(request.millisecond - first, 3)) for request in requests], began


def write(requests: Sequence[Request], path: Path) -> None:
    """As the simulator wants them: an id for every block. A block that had none is shared with no other request."""
    fresh = itertools.count()
    ids: dict[float | str, int] = {}
    with path.open("w") as file:
        for request in requests:
            count = math.ceil(request.input_length / BLOCK)
            blocks = [ids.setdefault(given, next(fresh)) for given in request.hash_ids[:count]]
            blocks += itertools.islice(fresh, count - len(blocks))
            print(json.dumps(dict(zip(_MOONCAKE, request, strict=False), hash_ids=blocks)), file=file)


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if data.startswith(b"\x1f\x8b") and len(data) <= MAX_BYTES:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise SimulationError(f"{path}: a damaged gzip file ({error}); download it again") from None
    except OSError as error:
        raise SimulationError(f"{path}: cannot be read: {error.strerror}; check the path") from None
    if len(data) > MAX_BYTES:
        raise SimulationError(f"{path}: holds more than {MAX_BYTES >> 20} MiB; replay a part of it")
    unmarked = "utf-16-be" if data[:1] == b"\0" else "utf-16-le" if data[1:2] == b"\0" else "utf-8"
    # Only ASCII matters here, so a title in another encoding does no harm.
    text = data.decode(next((name for mark, name in _MARKS if data.startswith(mark)), unmarked), "replace")
    if "\0" in text:
        raise SimulationError(f"{path}: not a text file; {_FORMATS}, plain or gzipped")
    return re.sub(r"\r+\n?", "\n", text.replace("\ufeff", "").rstrip("\x1a"))


def _json_requests(text: str) -> Iterator[Request]:
    """One object a line, but also an array of them, or objects spread over lines."""
    decoder, between = json.JSONDecoder(), re.compile(r"[\s,\[\]]*")
    end = 0
    while (found := between.match(text, end)) and (start := found.end()) < len(text):
        try:
            try:
                row, end = decoder.raw_decode(text, start)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", "too long or too deeply nested")
                raise _BadRow(f"not valid JSON ({cause}); mend or remove the row") from None
            yield _from_json(row)
        except _BadRow as error:
            line = text.count("\n", 0, start) + 1
            raise _BadRow(f"{line}: {error}") from None


def _from_json(row: Any) -> Request:
    if not isinstance(row, dict) or (absent := [name for name in _MOONCAKE if row.get(name) is None]):
        lacks = f"has no {absent[0]}" if isinstance(row, dict) else "is not an object"
        raise _BadRow(f"the row {lacks}; each needs {', '.join(_MOONCAKE)}")
    hashes = row.get("hash_ids") or []
    if not isinstance(hashes, list) or not all(type(each) in (int, float, str) for each in hashes):
        raise _BadRow(_BAD_HASHES)
    return _request([str(row[name]) for name in _MOONCAKE], _MOONCAKE)._replace(hash_ids=hashes)


def _csv_requests(text: str) -> Iterator[Request]:
    lines = text.split("\n")
    top, delimiter, names, columns = _header(lines)
    # Strict, or a quote that is never closed would take all later rows into its cell.
    ended = (line.rstrip(" ") + "\n" for line in lines[top:])
    rows = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = top + 1
    try:
        header = next(rows)
        hashes = next((column for column, name in enumerate(header) if _plain(name) == "hashids"), len(header))
        line = top + rows.line_num + 1
        for row in rows:
            if row != header and "".join(row).strip():
                if len(row) <= max(columns) or any(cell.strip() for cell in row[len(header) :]):
                    raise _BadRow(f"has {len(row)} fields, and the header {len(header)}; mend or remove the row")
                request = _request([row[column] for column in columns], names, dots_group=delimiter != ",")
                yield request._replace(hash_ids=_hashes(row[hashes])) if hashes < len(row) else request
            line = top + rows.line_num + 1
    except csv.Error as error:
        raise _BadRow(f"{line}: not valid CSV ({error}); check the row's quotes") from None
    except _BadRow as error:
        raise _BadRow(f"{line}: {error}") from None


def _hashes(cell: str) -> list[str]:
    """A list in one cell, as pandas, NumPy or a database writes it."""
    found = re.findall(r"[^\s,;\[\]{}()'\"]+", cell)
    if not all(map(_NUMBER.fullmatch, found)):
        raise _BadRow(_BAD_HASHES)
    return found


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _header(lines: Sequence[str]) -> tuple[int, str, Sequence[str], list[int]]:
    """Where it is, below any title; its delimiter; the format's names, and their columns."""
    nearest = f"1: found no header; {_FORMATS}"
    for (top, line), delimiter, names in itertools.product(enumerate(lines[:50]), ",;\t|", (_AZURE, _MOONCAKE)):
        cells = [_plain(cell) for cell in next(csv.reader([line[:4096]], delimiter=delimiter), [])]
        absent = [name for name in names if _plain(name) not in cells]
        if len(absent) == 1:
            nearest = f"{top + 1}: the header has no {absent[0]}; {_FORMATS}"
        elif not absent:
            return top, delimiter, names, [cells.index(_plain(name)) for name in names]
    raise _BadRow(nearest)


def _request(cells: Sequence[str], names: Sequence[str], *, dots_group: bool = False) -> Request:
    """`dots_group`: 4.808 is 4808. In JSON and between commas, a dot is a decimal point."""
    when, prompt, reply = (cell.strip() for cell in cells)
    return Request(
        _milliseconds(when, names[0]), _tokens(prompt, names[1], dots_group), _tokens(reply, names[2], dots_group)
    )


def _milliseconds(cell: str, name: str) -> float:
    numeric = name == _MOONCAKE[0]  # under Azure's header, a number would have no known unit
    if numeric and _NUMBER.fullmatch(cell):
        return float(cell)
    spelled = re.sub(r"^(\d{4})[/.](\d\d)[/.]", r"\1-\2-", re.sub(r" ?(UTC|GMT|z)$", "Z", cell))
    spelled = re.sub(r"(?<= )(?=\d:)", "0", spelled, count=1)  # spreadsheets write 8:05:00
    try:
        if not re.match(r"\d{4}-\d\d-\d\d.\d\d:\d\d:\d\d", spelled):
            raise ValueError
        moment = datetime.fromisoformat(spelled)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000
    except ValueError:
        form = "in milliseconds" if numeric else "year first and with seconds, such as 2023-11-16 18:17:03.98"
        raise _BadRow(f"{name} is {cell[:40]!r}; write it {form}") from None


def _tokens(cell: str, name: str, dots_group: bool) -> int:
    if re.fullmatch(r"[1-9]\d{0,2}\.000", cell):
        raise _BadRow(f"{name} is {cell!r}, which may mean {cell[:-4]} or {cell[:-4]}000; write it with digits only")
    grouped = _GROUPED.fullmatch(cell) and (dots_group or "." not in cell)
    digits = re.sub(r"\D", "", cell) if grouped else cell.replace(",", ".")
    if not _NUMBER.fullmatch(digits) or not (count := float(digits)).is_integer() or not 0 <= count <= MAX_TOKENS:
        raise _BadRow(f"{name} is {cell[:40]!r}; give a whole number of tokens, from 0 to {MAX_TOKENS:,}")
    return max(int(count), 1)  # logs hold requests of no tokens; an engine's least is one
