"""What both measurements share: a deployment of the real model, text that no cache has seen, and a table."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import median
from typing import Any

from tandem.api.base import Json
from tandem.sandbox.chat import Reply, achat
from tandem.sandbox.cluster import Sandbox
from tandem.sandbox.namespace import Namespace
from tandem.sandbox.waiting import wait_until
from tests.real_engine.deployments import MODEL, PATIENCE, deploy, ready

Figures = dict[str, float]
# Each is one token of this model.
_WORDS = "river stone market window garden letter winter bridge paper forest music table light engine island".split()  # noqa: SIM905


@contextmanager
def serving(sandbox: Sandbox, name: str, **spec: Json | None) -> Iterator[Namespace]:
    ns = sandbox.namespace(name)
    deploy(ns, **spec)
    ready(ns)
    yield ns
    ns.remove()
    wait_until(lambda: not ns.pods(), "the workers to go")


def text(seeded: random.Random, tokens: int) -> str:
    return " ".join(seeded.choices(_WORDS, k=tokens))


async def ask(url: str, prompt: str | Sequence[Json], tokens: int, **options: Any) -> Reply:
    reply = await achat(url, MODEL, prompt, tokens, timeout=PATIENCE, temperature=0, **options)
    if not reply.ok or reply.first_token_seconds is None:
        raise RuntimeError(f"A request failed, so the figures would mean nothing: {reply}")
    return reply


def table(title: str, runs: Mapping[str, Sequence[Figures]]) -> str:
    """Each cell is the median of the repeats, then their range."""

    def cell(values: Sequence[float]) -> str:
        digits = 0 if median(values) >= 20 else 1
        return f"{median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"

    columns = list(next(iter(runs.values()))[0])
    rows = [[name, *(cell([run[column] for run in repeats]) for column in columns)] for name, repeats in runs.items()]
    lines = [[title, *columns], ["---", *["--:"] * len(columns)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
