"""`spec.rollout.canary.fidelity`, and its outcome in `status.fidelity`."""

from typing import Annotated, Literal

from pydantic import Field

from tandem.api.base import Stored, Written
from tandem.api.fields import ObjectName

PATH = "spec.rollout.canary.fidelity"


class PromptsRef(Written):
    name: ObjectName
    """A ConfigMap in this namespace. Each key holds one prompt as text, or chat requests in `.json` or `.jsonl`."""


class Fidelity(Written):
    max_divergence: Annotated[float, Field(ge=0, le=100, allow_inf_nan=False)] | None = None
    """The most mean KL divergence from the old revision, in nats. Default: a limit just above the noise if weights
    and quantization are unchanged, and otherwise none."""
    prompts_config_map_ref: PromptsRef | None = None
    """Your own prompts, in place of the built-in ones."""


class FidelityStatus(Stored):
    revision: str
    """The revision that was measured."""
    compared_with: str
    """The revision that served at the time."""
    result: Literal["Passed", "Failed", "NotGated", "NotMeasured"]
    """`NotGated`: measured, with no limit to hold it to."""
    message: str
    """The outcome in words."""
    divergence: float | None = None
    """Mean KL divergence of the next token, in nats."""
    noise_floor: float | None = None
    """The same for the old revision against itself."""
    limit: float | None = None
    """The most divergence that passes."""
    top_token_agreement: float | None = None
    """The share of positions, from 0 to 1, where both chose the same token."""
    tokens: int | None = None
    """How many positions were compared."""
