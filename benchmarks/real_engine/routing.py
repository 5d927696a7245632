"""Time to first token in conversations with long shared prefixes: KV routing against round robin."""

import asyncio
import random
from collections import defaultdict
from statistics import mean, median

from benchmarks.real_engine.rig import Figures, ask, serving, table, text
from tandem.sandbox.cluster import Sandbox
from tandem.sandbox.waiting import wait_until
from tandem.toolchain.progress import to_stderr
from tests.integration.serving import edit
from tests.real_engine.deployments import ready, settle

CONVERSATIONS, TURNS = 5, 4
PREFIX_TOKENS, QUESTION_TOKENS, REPLY_TOKENS = 768, 12, 4
POOL_SIZES = (4, 2)
MODES = ("KV", "RoundRobin")
MEDIAN = "Median, ms"


async def _converse(url: str, order: random.Random, words: random.Random) -> Figures:
    """One request at a time. Each round's order is shuffled, or round robin would keep in step with the turns."""
    histories = [[{"role": "system", "content": text(words, PREFIX_TOKENS)}] for _ in range(CONVERSATIONS)]
    waits, first_turns = [], []
    for turn in range(TURNS):
        for history in order.sample(histories, len(histories)):
            history.append({"role": "user", "content": f"What follows {text(words, QUESTION_TOKENS)}?"})
            reply = await ask(url, history, REPLY_TOKENS)
            history.append({"role": "assistant", "content": reply.text})
            waits.append(1000 * (reply.first_token_seconds or 0))
            first_turns += [] if turn else waits[-1:]
    return {MEDIAN: median(waits), "Mean, ms": mean(waits), "First turns alone, median ms": median(first_turns)}


def measure(sandbox: Sandbox, repeats: int) -> str:
    runs: dict[str, list[Figures]] = defaultdict(list)
    with serving(sandbox, "routing", prefill={"replicas": POOL_SIZES[0]}) as ns:
        for size in POOL_SIZES:
            for repeat in range(repeats):
                for mode in MODES[:: -1 if repeat % 2 else 1]:
                    edit(ns, prefill={"replicas": size}, router={"mode": mode})
                    url = ready(ns)
                    wait_until(lambda: len(ns.pods("chat", "router")) == 1, "the other router to go")
                    settle(ns, prefill=size, decode=1)
                    words = random.Random(f"{size} {repeat} {mode}")
                    figures = asyncio.run(_converse(url, random.Random(repeat), words))
                    runs[f"{size} prefill workers, {mode}"].append(figures)
                    to_stderr(f"{size} prefill workers, {mode}: {figures}")
    lines = []
    for size in POOL_SIZES:
        ours, theirs = (runs[f"{size} prefill workers, {mode}"] for mode in MODES)
        ratios = ", ".join(f"{slow[MEDIAN] / fast[MEDIAN]:.1f}" for fast, slow in zip(ours, theirs, strict=True))
        lines.append(
            f"With {size} prefill workers, round robin's median over KV routing's, in each repeat: {ratios}.\n"
        )
    return f"{table('Time to first token', runs)}\n{''.join(lines)}"
