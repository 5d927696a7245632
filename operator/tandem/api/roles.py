"""What each role of worker does. Code asks this table and not a role's name, so an unknown role raises KeyError."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tandem.api.keys import DECODE, ENCODE, PREFILL


@dataclass(frozen=True, kw_only=True)
class Role:
    reads_prompts: bool
    """It computes prompts when serving is disaggregated. A deployment's only pool always does."""
    generates: bool
    """It holds each request for the whole reply, so its load is the sequences in flight and not their arrival."""
    kv_direction: Literal["send", "receive"] | None
    """None for a role that runs no language model."""
    latency: Literal["ttft", "itl"]
    """The field of `spec.slo` that it is sized for."""


ROLES: Mapping[str, Role] = {
    ENCODE: Role(reads_prompts=False, generates=False, kv_direction=None, latency="ttft"),
    PREFILL: Role(reads_prompts=True, generates=False, kv_direction="send", latency="ttft"),
    DECODE: Role(reads_prompts=False, generates=True, kv_direction="receive", latency="itl"),
}
