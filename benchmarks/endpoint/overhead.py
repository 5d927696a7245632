"""Runs inside the sandbox, where nothing but the proxy stands between client and router. Prints Markdown.

Arguments: the addresses of the routers of `slow` and of `fast`.
"""

import asyncio
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.endpoint.traffic import Stream, first_token, for_seconds, session, stream
from tests.proxy_rig import Proxy, Router

STREAMS, TOKENS = 500, 20
RAMP, WINDOW = 4, 6
NOISE = {"flood": {"clients": 50, "ramp": 0.1, "pause": 0.1}, "polite": {"pause": 0.81}}


def one_at_a_time(ways: dict[str, str], words: int, count: int) -> Iterator[str]:
    async def take_turns() -> dict[str, list[Stream]]:
        found = defaultdict(list)
        async with session("quiet") as http:
            for _ in range(count):
                for way, url in ways.items():
                    found[way].append(await stream(http, url, "fast", 1, words))
        return found

    medians = {way: first_token(streams, 50) for way, streams in asyncio.run(take_turns()).items()}
    for way, median in medians.items():
        yield f"| {way} | {median:.2f} ms | {median - medians['direct']:+.2f} ms |"


def crowded(ways: dict[str, str]) -> Iterator[str]:
    """Two rounds, the second in reverse, so that drift falls on all alike."""
    steady, tokens, lost = defaultdict(list), Counter(), Counter()
    for way in (*ways, *reversed(ways)):
        start = time.monotonic() + RAMP
        streams = for_seconds(RAMP + WINDOW, ways[way], "quiet", "slow", TOKENS, STREAMS, RAMP)
        lost[way] += sum(each.outcome != "whole" for each in streams)
        steady[way] += (each for each in streams if each.began >= start)
        for each in (each for each in streams if each.outcome == "whole"):
            inside = min(each.ended, start + WINDOW) - max(each.began, start)
            tokens[way] += TOKENS * max(0, inside) / (each.ended - each.began)
    base = first_token(steady["direct"], 50)
    for way in ways:
        median, rate = first_token(steady[way], 50), tokens[way] / (2 * WINDOW)
        more = f"{median - base:+.1f} ms ({median / base - 1:+.1%})"
        yield f"| {way} | {median:.1f} ms | {more} | {rate:,.0f} | {tokens[way] / tokens['direct']:.1%} | {lost[way]} |"


def flooded(name: str, url: str, key: str, rounds: int) -> str:
    """The key `polite` sends no more than gets through of the flood, which tells the refusals' cost from the work's."""
    alone, beside, others = [], [], Counter()
    with ProcessPoolExecutor(1) as process:
        for _ in range(rounds):
            alone += for_seconds(2, url, "quiet", "fast", 1, pause=0.03)
            noise = process.submit(for_seconds, 2.4, url, key, "fast", 16, **NOISE[key])
            time.sleep(0.2)
            beside += for_seconds(2, url, "quiet", "fast", 1, pause=0.03)
            others.update(each.outcome for each in noise.result())
    before, after = first_token(alone, 95), first_token(beside, 95)
    served = f"{others['whole']} of {others.total():,}"
    return f"| {name} | {before:.1f} ms | {after:.1f} ms | {after / before - 1:+.0%} | {served} |"


def start(stack: ExitStack, hosts: dict[str, str], variants: int) -> str:
    """A second variant is never needed, but makes each request take the proxy's second hop."""
    proxy = Proxy(Path(stack.enter_context(tempfile.TemporaryDirectory())))
    routers = [
        Router(f"{model}-{number}", 2**20 * (number + 1), (model,), host=host, port=8000)
        for model, host in hosts.items()
        for number in range(variants)
    ]
    limits = {name: {"maxConcurrent": 2, "requestsPerMinute": 30} for name in NOISE}
    proxy.configure(routers, {name: name for name in ("quiet", *NOISE)}, tenants=limits)
    return stack.enter_context(proxy).url


def main(slow: str, fast: str) -> None:
    with ExitStack() as stack:
        hosts = {"slow": slow, "fast": fast}
        proxies = {"one variant": start(stack, hosts, 1), "two variants": start(stack, hosts, 2)}
        to_slow, to_fast = ({"direct": f"http://{host}:8000", **proxies} for host in (slow, fast))
        for_seconds(2, to_slow["direct"], "", "slow", 2, 100, 1)
        print("| One request at a time | First token, median | More |\n|---|--:|--:|")
        print(*one_at_a_time(to_fast, 100, 100), sep="\n")
        print(f"\n| {STREAMS} streams | First token, median | More | Tokens a second | Of direct | Failed |")
        print("|---|--:|--:|--:|--:|--:|", *crowded(to_slow), sep="\n")
        print(
            "\n| The other tenant | Quiet p95, alone | Beside it | More | Its requests served |\n|---|--:|--:|--:|--:|"
        )
        print(flooded("floods the endpoint", to_fast["two variants"], "flood", 4))
        print(flooded("keeps to its limit", to_fast["two variants"], "polite", 4))
        print(flooded("floods a direct router", to_fast["direct"], "flood", 1))


if __name__ == "__main__":
    main(*sys.argv[1:])
