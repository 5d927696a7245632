"""Streams over kept-alive connections. None is ever sent again, so that every loss shows."""

import asyncio
import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import aiohttp

_serials = itertools.count()


@dataclass(frozen=True)
class Stream:
    began: float
    first: float
    """Seconds to the first token."""
    ended: float
    outcome: str
    """`whole`, a status, or what broke."""


def session(key: str) -> aiohttp.ClientSession:
    """The peers are this benchmark's own, with certificates that change under it."""
    connector = aiohttp.TCPConnector(limit=0, ssl=False)
    return aiohttp.ClientSession(connector=connector, headers={"x-api-key": key}, timeout=aiohttp.ClientTimeout(60))


async def stream(http: aiohttp.ClientSession, url: str, model: str, tokens: int, words: int = 100) -> Stream:
    messages = [{"role": "user", "content": f"{next(_serials)} " + "word " * words}]
    body = {"model": model, "messages": messages, "max_tokens": tokens, "ignore_eos": True, "stream": True}
    began, first, text = time.monotonic(), 0.0, bytearray()
    try:
        async with http.post(f"{url}/v1/chat/completions", json=body) as response:
            async for chunk in response.content.iter_any():
                first = first or time.monotonic() - began
                text += chunk
        whole = b'"finish_reason":"length"' in text and text.endswith(b"data: [DONE]\n\n")
        outcome = "whole" if whole else str(response.status)
    except (aiohttp.ClientError, TimeoutError) as error:
        outcome = type(error).__name__
    return Stream(began, first, time.monotonic(), outcome)


async def back_to_back(
    url: str,
    key: str,
    model: str,
    tokens: int,
    *,
    clients: int,
    ramp: float,
    pause: float,
    more: Callable[[], bool],
    into: list[Stream],
) -> None:
    """The clients start evenly over `ramp` seconds, and each sends at most one request in `pause` seconds."""

    async def client(number: int) -> None:
        await asyncio.sleep(ramp * number / clients)
        while more():
            into.append(done := await stream(http, url, model, tokens))
            await asyncio.sleep(done.began + pause - time.monotonic())

    async with session(key) as http:
        await asyncio.gather(*map(client, range(clients)))


def for_seconds(
    seconds: float, url: str, key: str, model: str, tokens: int, clients: int = 1, ramp: float = 0, pause: float = 0
) -> list[Stream]:
    streams, end = list[Stream](), time.monotonic() + seconds
    options = {"clients": clients, "ramp": ramp, "pause": pause, "into": streams}
    asyncio.run(back_to_back(url, key, model, tokens, more=lambda: time.monotonic() < end, **options))
    return streams


def first_token(streams: list[Stream], percentile: int) -> float:
    """In milliseconds."""
    return (
        1000 * statistics.quantiles([each.first for each in streams if each.outcome == "whole"], n=100)[percentile - 1]
    )
