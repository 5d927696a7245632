"""Judges a new revision by a few real streamed requests, sent through a router that knows only that revision."""

import asyncio
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

import aiohttp
import orjson

from tandem.api.base import Json
from tandem.api.keys import HTTP_PORT
from tandem.api.revision import ImageProbe
from tandem.dataplane import collapse, picture, transfer_counters
from tandem.dataplane.http import FAILURES, Http, url
from tandem.dataplane.transfer import FAULTS
from tandem.dataplane.transfer_counters import TransferCounters
from tandem.dataplane.workers import Worker

DEADLINE = 180.0
"""For all requests together. An engine may compile kernels for over a minute on its first."""
_PAUSE = 0.5
_MAX_TOKENS = 256
_MAX_LINES = 16 * _MAX_TOKENS
_CHAT, _COMPLETIONS = "/v1/chat/completions", "/v1/completions"
# Path, and whether the prompt is long. A base model has no chat path, and a tiny context refuses the long prompt.
_FORMS = ((_CHAT, True), (_CHAT, False), (_COMPLETIONS, True), (_COMPLETIONS, False))
_TOPICS = ("why bread rises", "how a river shapes a valley", "why the sky is blue", "how bees find flowers")
_BACKGROUND = (
    "The town library is putting together a booklet of short answers for curious readers. Last spring, volunteers "
    "collected questions at the market, in the schools and on the ferry, and sorted them by subject over several "
    "rainy evenings. Some came from children who had just learned to read, others from retired sailors and farmers "
    "who had wondered about the same thing for fifty years. The editors want each answer to stand alone, to use "
    "everyday words, and to give one example that a reader could check at home or on a walk. They would rather "
    "have a plain statement than a clever one, and they ask writers to say so when something is still unknown. "
    "A local painter will add a small drawing to every page, and the print shop by the harbour has offered paper "
    "left over from last year's calendar. Copies will be free at the front desk, with a box beside them for new "
    "questions. If enough arrive before the winter, there will be a second volume, and perhaps a public reading. "
)


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str
    message: str
    warning: str | None = None


@dataclass
class _Reply:
    pieces: list[str] = field(default_factory=list)
    finish_reason: str | None = None


class _Failed(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(" ".join(message.split())[:300])
        self.status = status


async def probe(
    http: Http,
    router_ip: str,
    served_name: str,
    decode_workers: Sequence[Worker],
    *,
    disaggregated: bool,
    image: ImageProbe | None = None,
    deadline: float = DEADLINE,
) -> Verdict:
    before = await transfer_counters.gather(http, decode_workers) if disaggregated else {}
    try:
        async with asyncio.timeout(deadline):
            path, replies = await _converse(http, router_ip, served_name)
            blind = await _show_image(http, router_ip, served_name) if image else None
    except TimeoutError:
        return Verdict(False, "RequestFailed", f"The probe requests did not finish within {deadline:g}s.")
    except _Failed as failure:
        return Verdict(False, "RequestFailed", f"A probe request failed: {failure}")
    if problem := _degenerate(replies):
        return Verdict(False, "OutputCollapsed", f"{problem} Check the image, quantization and KV cache settings.")

    if blind and image == "Required":
        return Verdict(False, "RequestFailed", f"A probe request with an image failed: {blind}")
    note = blind and f"It answers text, but a request with an image failed: {blind} See spec.model.multimodal."

    passed = f"{len(replies)} streamed requests to {path} were answered."
    if not disaggregated:
        return Verdict(True, "ProbePassed", passed, note)
    gain = await _evidence_since(http, decode_workers, before)
    # The pair takes live traffic too, of which decode may compute much by right. Of the probe's prompts it may not.
    if gain.failures or gain.receives_nothing:
        fault = "TransfersFailing" if gain.failures else "PromptsRecomputed"
        return Verdict(False, fault, f"A new decode worker {FAULTS[fault]}")
    unproven = "The decode workers gave no evidence of KV transfer, so it is unchecked. The mocker never gives any."
    return Verdict(True, "ProbePassed", passed, note or (None if gain.transfers else unproven))


def _degenerate(replies: Sequence[_Reply]) -> str | None:
    for reply in replies:
        if reply.finish_reason != "length":
            continue
        if not reply.pieces:  # Special tokens, such as padding, are streamed as no text.
            return "The model used up its tokens without writing any text."
        if unit := collapse.repeated(reply.pieces):
            return f"The model repeats {unit!r} without end."
    return None if any(reply.pieces for reply in replies) else "Every reply was empty."


async def _evidence_since(
    http: Http, workers: Sequence[Worker], before: dict[str, TransferCounters]
) -> TransferCounters:
    """A worker that missed the first reading is judged on its whole life, which for a canary is short."""
    gain = TransferCounters()
    for pause in (0, _PAUSE, 2 * _PAUSE):  # Engines publish their counters a moment after the last token.
        await asyncio.sleep(pause)
        after = await transfer_counters.gather(http, workers)
        gain = transfer_counters.combined(
            counts.since(before.get(pod, TransferCounters())) or counts for pod, counts in after.items()
        )
        proven = gain.transfers and not gain.receives_nothing
        if proven or gain.failures or all(pod.engine == "mocker" for pod in workers):
            break
    return gain


async def _converse(http: Http, ip: str, model: str) -> tuple[str, list[_Reply]]:
    """Finds the first form of request that the model takes, then sends the rest together, so that they are batched."""
    refusals = []
    for path, long in _FORMS:
        first, *others = (_request(model, path, topic, long) for topic in _TOPICS)
        try:
            replies = [await _ask(http, ip, path, first)]
        except _Failed as failure:
            if failure.status not in (400, 404):
                raise
            refusals.append(failure)
            continue
        for reply in await asyncio.gather(*(_ask(http, ip, path, body) for body in others), return_exceptions=True):
            if isinstance(reply, BaseException):
                raise reply
            replies.append(reply)
        return path, replies
    raise refusals[0]


async def _show_image(http: Http, ip: str, model: str) -> str | None:
    """Why a request with an image failed, if it did. The colours are new, so that no cache can answer for the tower."""
    image = {"type": "image_url", "image_url": {"url": picture.data_url(*map(secrets.token_bytes, (3, 3)))}}
    content = [image, {"type": "text", "text": "Name the two colours in this picture."}]
    body = {"model": model, "stream": True, "max_tokens": _MAX_TOKENS // 4}
    try:
        reply = await _ask(http, ip, _CHAT, body | {"messages": [{"role": "user", "content": content}]})
    except _Failed as failure:
        return str(failure)
    return _degenerate([reply]) if reply.finish_reason == "length" else None


def _request(model: str, path: str, topic: str, long: bool) -> Json:
    # The prompt starts with something new, so that no prefix cache can stand in for the transfer.
    text = f"Note {secrets.token_hex(4)}. {_BACKGROUND if long else ''}Explain in a few sentences {topic}."
    prompt = {"messages": [{"role": "user", "content": text}]} if path == _CHAT else {"prompt": f"{text}\nAnswer:"}
    return {"model": model, "stream": True, "max_tokens": _MAX_TOKENS if long else _MAX_TOKENS // 4, **prompt}


async def _ask(http: Http, ip: str, path: str, body: Json) -> _Reply:
    try:
        return await _stream(http, ip, path, body)
    except FAILURES:
        await asyncio.sleep(_PAUSE)
    try:
        return await _stream(http, ip, path, body)
    except FAILURES as error:
        raise _Failed(f"the connection to the canary's router broke twice ({type(error).__name__}: {error})") from error


async def _stream(http: Http, ip: str, path: str, body: Json) -> _Reply:
    timeout = aiohttp.ClientTimeout(sock_connect=5)
    async with http.session.post(
        url(ip, HTTP_PORT, path), json=body, timeout=timeout, allow_redirects=False
    ) as response:
        if response.status != 200:
            said = (await response.content.read(1024)).decode(errors="replace")
            raise _Failed(f"HTTP {response.status} from {path}: {said}", response.status)
        reply = _Reply()
        for _ in range(_MAX_LINES):
            try:
                line = await response.content.readline()
            except aiohttp.http.HttpProcessingError as error:
                raise _Failed("the stream holds a line of no sensible length") from error
            name, _colon, data = line.decode(errors="replace").partition(":")
            if not line or (name, data.strip()) == ("data", "[DONE]"):
                if reply.finish_reason is None:
                    raise _Failed("the stream ended before the reply was finished")
                return reply
            if name == "data":
                _take(data, reply)
        reply.finish_reason = "length"
        if not collapse.repeated(reply.pieces):
            raise _Failed("the stream went on far beyond max_tokens")
        return reply


def _take(data: str, reply: _Reply) -> None:
    try:
        event = orjson.loads(data)
        if event.get("error"):
            raise _Failed(f"the stream carried an error: {event['error']}")
        for choice in event["choices"]:
            delta = choice.get("delta") or {"content": choice.get("text")}
            parts = (delta.get(key) for key in ("reasoning_content", "reasoning", "content", "tool_calls"))
            if piece := next(filter(None, parts), None):
                reply.pieces.append(str(piece))
            reply.finish_reason = choice.get("finish_reason") or reply.finish_reason
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise _Failed(f"the stream carried something that is no completion: {data}") from error
    if reply.finish_reason in ("error", "abort", "cancelled"):
        raise _Failed(f"the reply ended with finish_reason {reply.finish_reason}")
