"""Open-loop clients: requests arrive at random, whether or not the earlier ones have been answered."""

import asyncio
import random
import threading
import time
from dataclasses import dataclass
from typing import Self

import aiohttp

from tandem.sandbox.chat import Reply, achat

MODEL = "org/model"
_LONGEST_RUN = 1800
_JUNK = {"temperature": -1}


@dataclass(frozen=True)
class Shape:
    rate: float = 4.0
    """Requests a second, outside bursts."""
    burst: float = 1.0
    """The rate is this many times higher for 3 to 6 s, every 10 to 25 s."""
    words: tuple[int, ...] = (100,)
    """Prompt lengths to draw from."""
    documents: int = 0
    """If any, each prompt starts with one of this many texts, which a warm cache holds."""
    junk: float = 0.0
    """The share of a burst's requests that are invalid."""
    tokens: int = 16
    patience: float = 60.0


@dataclass(frozen=True)
class Sent:
    began: float
    reply: Reply
    whole: bool


class Load:
    def __init__(self, url: str, shape: Shape, seed: int = 0) -> None:
        self.sent: list[Sent] = []
        """The valid requests that have ended."""
        self._url, self._shape, self._random = url, shape, random.Random(seed)
        self._done = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()))

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    async def _one(self, http: aiohttp.ClientSession, *, junk: bool) -> None:
        shape, draw, began = self._shape, self._random, time.time()
        opening = draw.randrange(shape.documents) if shape.documents else time.time_ns()
        prompt = f"{opening}{' word' * draw.choice(shape.words)} {draw.random()}"
        extra = _JUNK if junk else {}
        reply = await achat(self._url, MODEL, prompt, shape.tokens, timeout=shape.patience, session=http, **extra)
        if not junk:
            self.sent.append(Sent(began, reply, reply.ok and reply.finish == "length"))

    async def _run(self) -> None:
        shape, draw, began = self._shape, self._random, time.monotonic()
        due, bursting, changes = began, False, began + draw.uniform(5, 20)
        running: set[asyncio.Task[None]] = set()
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True)) as http:
            while not self._done.is_set() and due - began < _LONGEST_RUN:
                if due >= changes:
                    bursting = not bursting
                    changes = due + (draw.uniform(3, 6) if bursting else draw.uniform(7, 19))
                task = asyncio.create_task(self._one(http, junk=bursting and draw.random() < shape.junk))
                running.add(task)
                task.add_done_callback(running.discard)
                due += draw.expovariate(shape.rate * (shape.burst if bursting else 1))
                await asyncio.sleep(due - time.monotonic())
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
