"""The gap between tokens while long prompts arrive: one prefill and one decode worker against two aggregated ones."""

import asyncio
import random
import time
from itertools import pairwise
from statistics import median, quantiles

from benchmarks.real_engine.rig import Figures, ask, serving, table, text
from tandem.api.base import Json
from tandem.sandbox.cluster import Sandbox
from tandem.sandbox.waiting import wait_until
from tandem.toolchain.progress import to_stderr
from tests.real_engine.deployments import ready

STREAMS = 4
PROMPTS, PROMPT_TOKENS, SECONDS_APART = 4, 1024, 6
LAYOUTS: dict[str, Json] = {
    "Disaggregated": {},
    "Aggregated": {"prefill": None, "decode": {"replicas": 2}},
    "Aggregated, prompts in chunks of 128": {
        "prefill": None,
        "decode": {"replicas": 2, "extraArgs": ["--max-num-batched-tokens", "128", "--max-num-seqs", "16"]},
    },
}


async def _disturb(url: str, words: random.Random) -> Figures:
    arrivals: list[list[float]] = [[] for _ in range(STREAMS)]
    streams = []
    for times in arrivals:
        story = f"Tell a story about {text(words, 3)}."
        streams.append(
            asyncio.create_task(ask(url, story, 7000, on_text=lambda _, t=times: t.append(time.monotonic())))
        )
        await asyncio.to_thread(wait_until, lambda times=times: len(times) > 2, "a stream to begin")
    began, prompts = time.monotonic(), []
    for _ in range(PROMPTS):
        prompts.append(asyncio.create_task(ask(url, f"{text(words, PROMPT_TOKENS)}\nWhat is this?", 2)))
        await asyncio.sleep(SECONDS_APART)
    replies = await asyncio.gather(*prompts)
    seconds = time.monotonic() - began
    for stream in streams:
        if not stream.cancel():
            raise RuntimeError(f"A stream ended too early: {stream.result()}")
    await asyncio.wait(streams)
    gaps = [1000 * (late - early) for times in arrivals for early, late in pairwise(times) if late > began]
    return {
        "Median gap, ms": median(gaps),
        "p99 gap, ms": quantiles(gaps, n=100)[-1],
        "Longest gap, ms": max(gaps),
        "Streams' tokens a second": len(gaps) / seconds,
        "Long prompts' first token, median ms": median(1000 * (reply.first_token_seconds or 0) for reply in replies),
    }


def measure(sandbox: Sandbox, repeats: int) -> str:
    runs: dict[str, list[Figures]] = {name: [] for name in LAYOUTS}
    for index, (name, spec) in enumerate(LAYOUTS.items()):
        with serving(sandbox, f"layout-{index}", **spec) as ns:
            for repeat in range(repeats):
                runs[name].append(asyncio.run(_disturb(ready(ns), random.Random(repeat))))
                to_stderr(f"{name}: {runs[name][-1]}")
    return table("Two workers of one thread", runs)
