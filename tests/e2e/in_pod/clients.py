"""Sends requests until SIGTERM, or until `streams` have begun. Prints a line of JSON for each run of equal outcomes."""

import asyncio
import json
import random
import signal
import sys
import time
from itertools import pairwise

import aiohttp

from tandem.sandbox.chat import Reply, achat

MOST_SECONDS = 3600
TIMEOUT = 240
PAUSE_AFTER_FAILURE = 0.5
SHORT_TOKENS = 6
PRINT_PERIOD = 2


async def unstreamed(url, model, prompt, tokens, session):
    body = {"model": model, "messages": [{"role": "user", "content": prompt}], "max_tokens": tokens}
    body |= {"ignore_eos": True, "nvext": {"extra_fields": ["worker_id"]}}
    reply, timeout = Reply(), aiohttp.ClientTimeout(total=TIMEOUT)
    try:
        async with session.post(f"{url}/v1/chat/completions", json=body, timeout=timeout) as response:
            reply.status = response.status
            if response.ok:
                reply.add(await response.json())
            else:
                reply.error = f"HTTP {response.status} {await response.text()}"
    except (aiohttp.ClientError, TimeoutError) as error:
        reply.error = f"{type(error).__name__}: {error}"
    return reply


async def main(url, model, clients=16, short_clients=0, tokens=200, streams=10_000_000):
    """Every other client keeps its connection alive, and every other pair of the short ones does not stream."""
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    asyncio.get_running_loop().call_later(MOST_SECONDS, stop.set)
    numbers, unprinted = iter(range(streams)), {}

    async def request(number, shape, kept_alive, session):
        # Unequal lengths keep the clients from moving in step.
        asked = random.Random(number).randint(tokens * 3 // 4, tokens * 5 // 4) if shape == "long" else SHORT_TOKENS
        times, prompt = [time.time()], f"Request {number}. " * 8
        if shape == "unstreamed":
            reply = await unstreamed(url, model, prompt, asked, session)
        else:
            reply = await achat(url, model, prompt, asked, lambda _: times.append(time.time()), TIMEOUT, session)
        times.append(time.time())
        outcome = {
            "shape": shape,
            "kept_alive": kept_alive,
            "asked": asked,
            "tokens": reply.tokens,
            "error": reply.error[:200],
            "workers": (reply.prefill_worker, reply.decode_worker),
        }
        run = unprinted.setdefault(tuple(outcome.values()), outcome | {"count": 0, "longest_pause": 0})
        pause = round(max(after - before for before, after in pairwise(times)), 3)
        run.update(count=run["count"] + 1, ended=round(times[-1], 3), longest_pause=max(run["longest_pause"], pause))
        return not reply.error

    async def client(shape, kept_alive):
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=not kept_alive)) as session:
            while not stop.is_set() and (number := next(numbers, None)) is not None:
                if not await request(number, shape, kept_alive, session):
                    await asyncio.sleep(PAUSE_AFTER_FAILURE)

    shapes = [*(("short", "unstreamed")[number // 2 % 2] for number in range(short_clients)), *["long"] * clients]
    crowd = asyncio.gather(*(client(shape, number % 2 == 1) for number, shape in enumerate(shapes)))
    while not crowd.done():
        await asyncio.wait([crowd], timeout=PRINT_PERIOD)
        # The kubelet keeps 10 MB of a log, which a line for each request would overrun.
        for run in unprinted.values():
            print(json.dumps(run, separators=(",", ":")), flush=True)
        unprinted.clear()
    await crowd


asyncio.run(main(**json.loads(sys.argv[1])))
