"""Cuts JSON that is nested too deeply to parse.

The API server stores 10,000 levels where there is no schema, as in a podTemplate, and parsers here give up far sooner.
One such object would break the list and the watch for every namespace. What is left of it is still past the limit for a
spec, so it is refused rather than acted on.
"""

import re
from collections.abc import AsyncIterator

import aiohttp
import orjson

_KEPT_LEVELS = 100
_TOKEN = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|([\[{])|([\]}])', re.DOTALL)


def shallow(raw: bytes) -> bytes:
    """`raw` itself, or with `{}` in place of whatever lies too deep."""
    try:
        orjson.dumps(orjson.loads(raw))  # Writing has the lower limit.
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return _cut(raw)
    return raw


def _cut(raw: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for token in _TOKEN.finditer(raw):
        if token[1] and (depth := depth + 1) == _KEPT_LEVELS + 1:
            kept += [raw[start : token.start()], b"{}"]
        elif token[2] and (depth := depth - 1) == _KEPT_LEVELS:
            start = token.end()
    return raw if depth else b"".join([*kept, raw[start:]])  # With brackets left open, it is not JSON at all.


class ShallowBody:
    """Stands in for a response's content, for a library that reads a list whole and a watch in chunks."""

    def __init__(self, content: aiohttp.StreamReader) -> None:
        self._content = content

    def __getattr__(self, name: str) -> object:
        return getattr(self._content, name)

    async def read(self) -> bytes:
        return shallow(await self._content.read())

    async def iter_chunked(self, size: int) -> AsyncIterator[bytes]:
        rest = b""
        async for chunk in self._content.iter_chunked(size):
            *lines, rest = (rest + chunk).split(b"\n")
            yield b"".join(shallow(line) + b"\n" for line in lines)
        yield shallow(rest)
