"""One greedy reply from a router, with the top logprobs at each of its tokens."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

import aiohttp

from tandem.api.base import Json
from tandem.api.keys import HTTP_PORT
from tandem.dataplane.http import FAILURES, Http, Reply, chunks, url

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
TOP_LOGPROBS: Mapping[str, Json] = {CHAT: {"logprobs": True, "top_logprobs": 20}, COMPLETIONS: {"logprobs": 5}}
"""The most that Dynamo allows."""
_ID = "token_id:"


@dataclass(frozen=True)
class Step:
    token: int
    top: Mapping[str, float]


@dataclass(frozen=True)
class Generation:
    steps: Sequence[Step]
    prompt_tokens: int
    prompt_ids: Sequence[int] | None
    """Only vLLM tells them."""
    empty: bool = False
    """It ended at its first token."""


class RequestError(Exception):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(" ".join(message.split())[:200])
        self.refused = status in (400, 404, 413, 422)
        """Asking again cannot help."""


class NotANumber(RequestError):
    def __init__(self) -> None:
        super().__init__("a logprob is not a number")


async def generate(http: Http, ip: str, path: str, body: Json, salt: str, prefix: Sequence[int] = ()) -> Generation:
    """Requests share cached KV only under the same `salt`. A `prefix` of token ids takes the place of the prompt."""
    nvext = {"extra_fields": ["engine_data", "completion_token_ids"], **({"token_data": prefix} if prefix else {})}
    body = body | {"temperature": 0, "return_tokens_as_token_ids": True, "nvext": nvext}
    try:
        async with http.session.post(
            url(ip, HTTP_PORT, path),
            json=body,
            headers={"x-tenant-id": salt},
            timeout=aiohttp.ClientTimeout(sock_connect=5),
            allow_redirects=False,
        ) as response:
            reply = Reply(response.status, b"".join([chunk async for chunk in chunks(response)]))
    except FAILURES as error:
        raise RequestError(f"the connection broke ({type(error).__name__}: {error})") from error
    if reply.status != 200:
        said = reply.json().get("message") or reply.body[:200].decode(errors="replace")
        raise RequestError(f"HTTP {reply.status}: {said}", reply.status)
    try:
        return _read(reply.json())
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise RequestError(f"its reply cannot be read ({type(error).__name__}: {error})") from error


def _read(reply: Json) -> Generation:
    nvext, logprobs = reply.get("nvext") or {}, reply["choices"][0].get("logprobs") or {}
    if "tokens" in logprobs:
        pairs = list(zip(logprobs["tokens"], logprobs["top_logprobs"], strict=False))
    else:
        pairs = [
            (one["token"], {each["token"]: each["logprob"] for each in one["top_logprobs"]})
            for one in logprobs.get("content") or ()
        ]
    steps = [
        Step(int(token.removeprefix(_ID)), _numbers(top))
        for token, top in takewhile(lambda pair: pair[0].startswith(_ID) and pair[1], pairs)
    ]
    if ids := nvext.get("completion_token_ids"):
        # A parser may swallow tokens with their logprobs, and what follows a gap has no known prefix.
        steps = [step for step, _ in takewhile(lambda pair: pair[0].token == pair[1], zip(steps, ids, strict=False))]
    prompt_ids = (nvext.get("engine_data") or {}).get("prompt_token_ids")
    usage = reply["usage"]
    empty = not steps and usage.get("completion_tokens") in (0, 1)
    return Generation(steps, int(usage["prompt_tokens"]), prompt_ids and list(map(int, prompt_ids)), empty)


def _numbers(top: Json) -> dict[str, float]:
    # JSON has no NaN and no infinity, so Dynamo sends null for both. Only some of a list can be minus infinity.
    found = {token: float(logprob) for token, logprob in top.items() if logprob is not None}
    if not found or any(map(math.isnan, found.values())):
        raise NotANumber
    return found
