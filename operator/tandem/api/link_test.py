"""`spec.kvTransfer.linkTest`, and its outcome in `status.linkTest`."""

from typing import Annotated, Literal

from pydantic import Field

from tandem.api.base import Stored, Written


class LinkTest(Written):
    min_gigabytes_per_second: Annotated[float, Field(ge=0, le=100_000, allow_inf_nan=False)] = 0
    """The least speed that passes, for one GPU."""


class LinkTestStatus(Stored):
    revision: str
    """Whose pods were copied."""
    inputs: dict[str, str] = Field(default_factory=dict)
    """What started it."""
    result: Literal["Waiting", "Running", "Passed", "Failed", "NotRun"]
    """Where it stands."""
    reason: str | None = None
    """Why it failed."""
    message: str = ""
    """What was found."""
    start_time: str | None = None
    """When it began."""
    gigabytes_per_second: float | None = None
    """Of the slowest GPU."""
    transport: str | None = None
    """What carried the data."""
