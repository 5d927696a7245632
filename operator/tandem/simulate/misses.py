"""Says which pool made a request miss its SLO, from the simulator's record of the request."""

from math import inf

from tandem.api.base import Json
from tandem.api.keys import DECODE, PREFILL

_DECODE_WAIT_SHARE = 0.5


def culprit(record: Json, *, ttft_ms: float = inf, itl_ms: float = inf) -> str | None:
    """None if the request was within the SLO."""
    read_at, admitted_at = record.get("source_held_ms"), record.get("destination_reserved_ms")
    if record["terminal_status"] != "completed" or (record["itl_ms"] or 0) > itl_ms:
        return DECODE
    if (record["ttft_ms"] or 0) <= ttft_ms:
        return None
    # A prompt that has been read still waits for room in a decode replica's KV cache.
    if read_at is None or admitted_at is None or admitted_at - read_at > _DECODE_WAIT_SHARE * ttft_ms:
        return DECODE
    return PREFILL
