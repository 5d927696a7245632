"""Measures hangs, a dead node and overload with the default settings, and prints Markdown."""

import argparse
import signal
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tandem.sandbox import models
from tandem.sandbox.chat import Reply
from tandem.sandbox.cluster import Sandbox
from tandem.sandbox.namespace import Namespace
from tests.integration import stress
from tests.real_engine import hangs
from tests.real_engine.deployments import MODEL, deploy, greedy, ready

ENGINES = ("vllm", "sglang")
Timed = Sequence[tuple[Reply, float]]


def recovery(name: str, seen: stress.Recovery) -> str:
    whole = sum(reply.ok for reply in seen.replies)
    streams = f"{whole} of {len(seen.replies)} whole, {seen.moved} moves, last ended at {seen.streams_ended:.0f} s"
    return f"- {name}: out of routing at {seen.out_of_routing:.0f} s, replaced at {seen.replaced:.0f} s; {streams}"


def shed(name: str, replies: Timed) -> str:
    counts = Counter(reply.status for reply, _ in replies)
    slowest = {code: max(took for reply, took in replies if reply.status == code) for code in counts}
    return f"- {name}: " + "; ".join(f"{counts[code]} got {code}, within {slowest[code]:.2f} s" for code in counts)


def span(replies: Timed) -> str:
    return f"{min(took for _, took in replies):.1f} to {max(took for _, took in replies):.1f} s"


def mocker(sandbox: Sandbox) -> Iterator[str]:
    run = partial(stress.run, sandbox)
    faults: dict[str, Callable[[Namespace], stress.Recovery]] = {
        name: stress.SCENARIOS[name] for name in ("frozen-decode", "frozen-router", "dead-node")
    }
    faults["frozen-prefill"] = lambda ns: stress.frozen_pod(ns, "prefill", 0)
    with ThreadPoolExecutor(len(faults)) as pool:
        yield from map(recovery, faults, pool.map(run, faults, faults.values()))
    yield shed("ten times decode's capacity", run("overload", stress.overload_decode)[0])
    overtaking, starving, limited, _ = run("order", stress.reorder_then_limit)
    yield f"- shortest first: long prompts took {span(overtaking[:8])}, later short ones {span(overtaking[8:])}"
    yield f"- one long prompt in an overload of short ones: {starving[0][1]:.1f} s; they took {span(starving[1:])}"
    yield shed("a burst on an aggregated worker", limited)


def real(sandbox: Sandbox, engine: str) -> Iterator[str]:
    def scenario(ns: Namespace) -> list[str]:
        deploy(ns, engine={"name": engine}, prefill=None, decode={"replicas": 2})
        url, (pod, _) = ready(ns), ns.pods("chat", "decode")
        with ThreadPoolExecutor(4) as pool:
            slow = list(pool.map(lambda _: hangs.long_prefill(url, 7000), range(4)))
        waits = ", ".join(f"{reply.first_token_seconds:.0f}" for reply in slow if reply.ok)
        restarted = sum(stress.restarts(ns, each) for each in ns.pods("chat", "decode"))

        def ask(on_text: Callable[[str], object]) -> Reply:
            reply: Reply = greedy(url, stress.fresh(10), 150, ignore_eos=True, on_text=on_text)
            return reply

        def replaced() -> bool:
            return bool(stress.restarts(ns, pod)) and len(ns.pods("chat", "decode", ready=True)) == 2

        seen = stress.recover(ns, url, pod, lambda: hangs.signal_core(pod, signal.SIGSTOP), replaced, 4, ask)
        return [
            f"- {engine}, four prompts of 7,000 tokens: first tokens at {waits} s, {restarted} restarts",
            f"- {engine}, a prompt that is too long: {[code for code, _ in hangs.too_long(url)]}",
            recovery(f"{engine}, core stopped", seen) + f"; {hangs.last_words(ns, pod)}",
        ]

    yield from stress.run(sandbox, engine, scenario)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stress", description=__doc__)
    parser.add_argument("--part", action="append", choices=("mocker", *ENGINES), help="repeatable; default: all")
    parts = parser.parse_args().part or ["mocker", *ENGINES]
    engines = [part for part in parts if part in ENGINES]
    with (
        tempfile.TemporaryDirectory() as state,
        Sandbox(Path(state), engines=engines, models=[models.look_up(MODEL)] if engines else []) as sandbox,
    ):
        for part in parts:
            for line in mocker(sandbox) if part == "mocker" else real(sandbox, part):
                print(line, flush=True)


if __name__ == "__main__":
    main()
