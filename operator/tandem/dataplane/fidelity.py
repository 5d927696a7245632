"""Compares two revisions' next-token distributions on equal prefixes, each through a router that knows only it.

The old revision writes a short greedy reply to each prompt, and the new one is asked the same. Their logprobs are
comparable up to and including the first token on which they differ. There the new one is put back on the old one's
reply, and goes on. These are ordinary requests, so the KV goes from prefill to decode, as it would not if they asked
for the prompt's logprobs.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from tandem.api.base import Json
from tandem.dataplane import divergence, logprobs, prompts
from tandem.dataplane.http import Http
from tandem.dataplane.logprobs import CHAT, COMPLETIONS, TOP_LOGPROBS, Generation, NotANumber, RequestError
from tandem.dataplane.prompts import Prompt
from tandem.rollout.fidelity import Measurement, Position

TOKENS = 24
"""Of each reply."""
_LEGS = 4
"""The most requests that follow one reply. A revision that needs more has shown enough."""
_AT_ONCE = 8
_TRIES, _PAUSE = 3, 2.0
_QUICK = 4.0
"""Seconds for the built-in prompts, below which the very long one is added."""
_PATIENCE, _TIMES_THE_OLD = 300.0, 10
"""How long the new revision may take: in seconds, and against the old one. A long prompt may compile kernels."""
_TOKENIZER_SAMPLE = "Größe 12345, naïve café. 你好, Привет!\n\tdef f(x_y):  return x**2  # 🙂"
_T = TypeVar("_T")


class Unmeasurable(Exception):
    pass


class NewRevisionFails(Exception):
    def __init__(self, prompt: Prompt, how: object) -> None:
        super().__init__(f"It fails the prompt {prompt.name}, which the old revision answers: {how}")


class _EmptyReply(RequestError):
    pass


class _Fault(RequestError):
    """No change of weights or settings explains it."""


@dataclass(frozen=True)
class Target:
    router_ip: str
    served_name: str


@dataclass
class _Run:
    """One side's requests. Each run computes its own KV, or the second run of the old revision would be a replay."""

    http: Http
    target: Target
    path: str = CHAT
    salt: str = field(default_factory=lambda: f"tandem-fidelity-{secrets.token_hex(8)}")
    turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_AT_ONCE))

    async def ask(
        self, prompt: Prompt, tokens: int = TOKENS, prefix: Sequence[int] = (), *, scored: bool = True
    ) -> Generation:
        body: Json = {"model": self.target.served_name, "max_tokens": tokens}
        body |= prompt.chat if self.path == CHAT else {"prompt": prompt.text}
        body |= TOP_LOGPROBS[self.path] if scored else {}
        tries = 0
        while True:
            try:
                async with self.turns:
                    return await logprobs.generate(self.http, self.target.router_ip, self.path, body, self.salt, prefix)
            except RequestError as error:
                if error.refused or (tries := tries + 1) == _TRIES:
                    raise
            await asyncio.sleep(_PAUSE)

    async def follow(self, prompt: Prompt, reference: Generation) -> list[Position]:
        """Scores this revision along the reference's reply."""
        reply, positions = reference.steps, list[Position]()
        prompt_ids: Sequence[int] = ()
        for _ in range(_LEGS):
            done = len(positions)
            prefix = [*prompt_ids, *(step.token for step in reply[:done])]
            own = await self.ask(prompt, len(reply) - done, prefix)
            if own.empty and not done and len(reply) > 1:
                raise _EmptyReply("its reply is empty")
            if prefix and own.prompt_tokens != len(prefix):
                break  # This router ignores token ids.
            for theirs, ours in zip(reply[done:], own.steps, strict=False):
                positions.append(Position(prompt.name, divergence.kl(theirs.top, ours.top), theirs.token == ours.token))
                if theirs.token != ours.token:
                    break
            # Its own ids first, so that a changed chat template shows at every position.
            prompt_ids = prompt_ids or own.prompt_ids or reference.prompt_ids or ()
            if len(positions) in (done, len(reply)) or not prompt_ids:
                break
        return positions


async def _each(requests: Iterable[Awaitable[_T]]) -> list[_T | RequestError]:
    async def outcome(request: Awaitable[_T]) -> _T | RequestError:
        try:
            return await request
        except RequestError as error:
            return error

    return await asyncio.gather(*map(outcome, requests))


async def check_tokenizers(http: Http, old: Target, new: Target) -> None:
    """Raises Unmeasurable unless both cut one awkward text into the same tokens."""
    sample = Prompt("tokenizer", {"messages": [{"content": _TOKENIZER_SAMPLE}]})
    one, other = await _each(_Run(http, side, COMPLETIONS).ask(sample, 1, scored=False) for side in (old, new))
    if isinstance(one, RequestError) or isinstance(other, RequestError):
        side, error = ("old", one) if isinstance(one, RequestError) else ("new", other)
        raise Unmeasurable(f"the {side} revision did not say how it cuts a text into tokens: {error}")
    told = one.prompt_ids and other.prompt_ids
    if one.prompt_tokens != other.prompt_tokens or (told and one.prompt_ids != other.prompt_ids):
        raise Unmeasurable("the two revisions have different tokenizers")


async def _references(run: _Run, own: Sequence[Prompt] | None) -> list[tuple[Prompt, Generation | RequestError]]:
    asked = list(own or prompts.BUILT_IN)
    began = time.monotonic()
    replies = await _each(map(run.ask, asked))
    if not own and time.monotonic() - began < _QUICK:
        (reply,) = await _each([run.ask(prompts.VERY_LONG)])
        if isinstance(reply, Generation):  # Many a context is too short for it.
            asked, replies = [*asked, prompts.VERY_LONG], [*replies, reply]
    return list(zip(asked, replies, strict=True))


def _usable(replies: Sequence[tuple[Prompt, Generation | RequestError]]) -> list[tuple[Prompt, Generation]]:
    return [(prompt, reply) for prompt, reply in replies if isinstance(reply, Generation) and reply.steps]


async def measure(http: Http, old: Target, new: Target, own: Sequence[Prompt] | None = None) -> Measurement:
    """On the user's `own` prompts, or else the built-in ones. Raises Unmeasurable or NewRevisionFails."""
    began = time.monotonic()
    path, replies = CHAT, await _references(_Run(http, old), own)
    errors = [reply for _, reply in replies if isinstance(reply, RequestError)]
    if len(errors) == len(replies) and errors[0].refused:  # A base model has no chat path.
        path, replies = COMPLETIONS, await _references(_Run(http, old, COMPLETIONS), own)
    if not (references := _usable(replies)):
        raise Unmeasurable(f"the old revision gave no logprobs{f': {errors[0]}' if errors else ''}")

    # The old revision gets them in the other order this time, so that they are batched differently.
    candidate, again = _Run(http, new, path), _Run(http, old, path)
    patience = max(_PATIENCE, _TIMES_THE_OLD * (time.monotonic() - began))
    changes, noises = await asyncio.gather(
        _each(_examine(candidate, *one, patience) for one in references),
        _each(again.follow(*one) for one in reversed(references)),
    )
    empty = []
    for (prompt, _), found in zip(references, changes, strict=True):
        if isinstance(found, _Fault):
            raise NewRevisionFails(prompt, found)
        if isinstance(found, _EmptyReply):
            empty.append(prompt.name)
    if len(empty) == len(references):
        raise NewRevisionFails(references[0][0], "its reply is empty, as are all the others")
    change, noise = _positions(changes, "new"), _positions(noises, "old")
    compared = {position.prompt for position in change}
    return Measurement(
        change,
        noise,
        longest_prompt=max(reply.prompt_tokens for prompt, reply in references if prompt.name in compared),
        skipped=[prompt.name for prompt, _ in replies if prompt.name not in {*compared, *empty}],
        empty=empty,
    )


async def _examine(run: _Run, prompt: Prompt, reference: Generation, patience: float) -> list[Position]:
    """Follows the reference, and tells a revision that cannot answer from one that only cannot give logprobs."""
    try:
        async with asyncio.timeout(patience):
            try:
                return await run.follow(prompt, reference)
            except RequestError as error:
                if not (error.refused or isinstance(error, _EmptyReply | NotANumber)):
                    await _ask_plainly(run, prompt)
                raise
    except NotANumber as error:
        raise _Fault(str(error)) from None
    except TimeoutError:
        raise _Fault(f"no reply within {patience:g}s") from None


async def _ask_plainly(run: _Run, prompt: Prompt) -> None:
    try:
        await run.ask(prompt, scored=False)
    except RequestError as error:
        raise _Fault(str(error)) from None


def _positions(outcomes: Sequence[list[Position] | RequestError], side: str) -> list[Position]:
    positions = [position for found in outcomes if isinstance(found, list) for position in found]
    if not positions:
        said = next((f": {found}" for found in outcomes if isinstance(found, RequestError)), "")
        raise Unmeasurable(f"the {side} revision gave no logprobs{said}")
    return positions
