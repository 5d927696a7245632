"""Twenty adapters on real vLLM, through both pools: how soon an edit is answered, and what is lost meanwhile."""

import argparse
import itertools
import os
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from tandem.sandbox import models
from tandem.sandbox.chat import Reply, chat
from tandem.sandbox.cluster import Sandbox
from tandem.sandbox.namespace import Namespace
from tandem.sandbox.waiting import wait_until
from tests import lora
from tests.integration.serving import bound_claim, edit, status, uids, workers
from tests.real_engine.deployments import MODEL, PATIENCE, deploy, ready, settle

ADAPTERS = 20
PROMPT = "A ferry leaves the harbour at nine and returns at five. " * 3 + "Describe the trip."
Expected = Mapping[str, str]
"""By model, the right answer."""


def ask(url: str, model: str) -> Reply:
    return chat(url, model, PROMPT, 8, temperature=0, timeout=PATIENCE)


@contextmanager
def traffic(title: str, url: str, expected: Expected) -> Iterator[None]:
    """One client asks each model in turn, and never tries again."""
    counts, done = Counter[str](), threading.Event()

    def client() -> None:
        for name in itertools.islice(itertools.cycle(expected), 100_000):
            if done.is_set():
                return
            reply = ask(url, name)
            counts["lost" if not reply.ok else "right" if reply.text == expected[name] else "wrong"] += 1
            if not reply.ok:
                print(f"{name}: {reply.error}", flush=True)
                done.wait(0.2)

    (thread := threading.Thread(target=client)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        print(f"{title}: {counts.total()} requests, {counts['lost']} lost, {counts['wrong']} wrong", flush=True)


def edits(ns: Namespace, url: str, listed: dict[str, str], answers: dict[str, str], repeats: int) -> None:
    times: dict[str, list[float]] = {"Add": [], "Change": [], "Remove": []}
    before = uids(workers(ns))

    def timed(kind: str, folder: str | None, done: Callable[[Reply], bool]) -> None:
        wanted = listed | ({name: folder} if folder else {})
        began = time.monotonic()
        edit(ns, model={"adapters": list(itertools.starmap(lora.on_claim, wanted.items()))})
        wait_until(lambda: done(ask(url, name)), f"{kind} {name}", PATIENCE)
        times[kind].append(time.monotonic() - began)

    with traffic("Edits", url, answers):
        for repeat in range(repeats):
            name = f"extra-{repeat}"
            timed("Add", "a0", lambda reply: reply.text == answers["a0"])
            timed("Change", "a1", lambda reply: reply.text == answers["a1"])
            timed("Remove", None, lambda reply: reply.status == 404)
        began = time.monotonic()
        ask(url, "a0")
        plain = time.monotonic() - began
    for kind, seconds in times.items():
        print(f"{kind}: {median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})")
    print(f"One request with no edit: {plain:.1f} s. Workers replaced: {len(before - uids(workers(ns)))}", flush=True)


def scale(ns: Namespace) -> None:
    for count in (2, 1):
        edit(ns, decode={"replicas": count})
        settle(ns, prefill=1, decode=count)


def roll_out(ns: Namespace) -> None:
    old = status(ns)["currentRevision"]
    edit(ns, model={"adapterSettings": {"slots": 2}})
    wait_until(lambda: status(ns)["currentRevision"] != old, "the rollout", 2 * PATIENCE)
    settle(ns, prefill=1, decode=1)


def wake(ns: Namespace, url: str, expected: str) -> None:
    sleeper = {"replicas": None, "autoscaling": {"minReplicas": 0, "maxReplicas": 1}}
    edit(ns, prefill=sleeper, decode=sleeper, idleTimeout="1s")
    wait_until(lambda: status(ns).get("sleep") == "Asleep" and not workers(ns), "the workers to sleep", PATIENCE)
    reply = ask(url, "a0")
    print(f"Waking: {'right' if reply.text == expected else reply}", flush=True)


def main() -> None:
    parts = ("edits", "scaling", "rollout", "waking")
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_engine.adapters", description=__doc__)
    parser.add_argument("--part", action="append", choices=parts, help="repeatable; default: all")
    parser.add_argument("--repeats", type=int, default=5, choices=range(1, 101), metavar="N", help="default: 5")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as state,
        Sandbox(Path(state), engines=["vllm"], models=[models.look_up(MODEL)]) as sandbox,
    ):
        ns, listed = sandbox.namespace("adapters"), {f"a{seed}": f"a{seed}" for seed in range(ADAPTERS)}
        bound_claim(ns, "adapters")
        for seed, name in enumerate(listed):
            lora.write(ns.log_dir / "_claims/adapters" / name, seed)
        settings = {"maxRank": 8, "claimNames": ["adapters"]}
        deploy(ns, model={"name": MODEL, "adapters": list(map(lora.on_claim, listed)), "adapterSettings": settings})
        url = ready(ns)
        replies = {name: ask(url, name) for name in (MODEL, *listed)}
        answers = {name: reply.text for name, reply in replies.items()}
        if not all(reply.ok for reply in replies.values()) or answers["a0"] == answers["a1"]:
            raise RuntimeError(f"The adapters cannot be told apart, so the figures would mean nothing: {replies}")
        same = sum(answers[name] == answers[MODEL] for name in listed)
        print(f"{len(set(answers.values()))} different answers; {same} adapters answer as the base model", flush=True)
        for part in options.part or parts:
            if part == "edits":
                edits(ns, url, listed, answers, options.repeats)
            elif part == "waking":
                wake(ns, url, answers["a0"])
            else:
                with traffic(part.title(), url, answers):
                    (scale if part == "scaling" else roll_out)(ns)
            print(f"Load average: {os.getloadavg()[0]:.1f}", flush=True)


if __name__ == "__main__":
    main()
