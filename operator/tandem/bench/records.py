"""What became of each request, from AIPerf's records. No I/O."""

import contextlib
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tandem.api.base import Json
from tandem.bench.load import Load


@dataclass(frozen=True)
class Reply:
    """Times are in seconds."""

    due: float
    """From the start of the run."""
    sent: float
    ended: float
    """Both on the wall clock."""
    error: str | None = None
    ttft: float = math.inf
    prompt_tokens: int = 0
    tokens: int = 0
    cached_tokens: int | None = None

    @property
    def itl(self) -> float | None:
        """The mean over the reply."""
        return max(0, self.ended - self.sent - self.ttft) / (self.tokens - 1) if self.tokens > 1 else None


def replies(lines: Iterable[str], load: Load) -> Iterator[Reply]:
    for line in lines:
        if not line.endswith("\n"):  # It was stopped in mid-record.
            return
        record = json.loads(line)
        about, values = record["metadata"], {name: each["value"] for name, each in record["metrics"].items()}
        request = load.requests[int(about["conversation_id"].rpartition("-")[2])]
        times = request.millisecond / 1000, about["request_start_ns"] / 1e9, about["request_end_ns"] / 1e9
        if error := record.get("error"):
            yield Reply(*times, _described(error))
        # AIPerf passes over an error that comes inside a stream. Only a whole reply ends with its usage.
        elif not {"usage_completion_tokens", "time_to_first_token"} <= values.keys():
            yield Reply(*times, "the stream ended early")
        else:
            counts = values.get("usage_prompt_tokens", 0), values["usage_completion_tokens"]
            yield Reply(
                *times,
                None,
                values["time_to_first_token"] / 1000,
                *counts,
                values.get("usage_prompt_cache_read_tokens"),
            )


def _described(error: Json) -> str:
    if error.get("type") == "TimeoutError":
        return "no whole reply within --timeout"
    return refusal(error["code"], error["message"]) if error.get("code") else f"{error['message'][:200]}"


def refusal(status: int, body: str) -> str:
    """The message in an HTTP error of Dynamo, an endpoint or the API server."""
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        parsed = json.loads(body)
        body = ("the API server: " if parsed.get("kind") == "Status" else "") + parsed.get("error", parsed)["message"]
    return f"HTTP {status}: {' '.join(body.split())[:300].rstrip('.')}"
