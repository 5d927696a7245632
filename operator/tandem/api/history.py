"""What the status keeps of past rollouts, and of a rollback by hand."""

import re
from typing import NamedTuple, Self

from pydantic import Field

from tandem.api.base import Stored

IN_PROGRESS, COMPLETED, SUPERSEDED = "InProgress", "Completed", "Superseded"
ROLLED_BACK, FAILED = "RolledBack", "Failed"
MANUAL = "Manual"
"""The reason of a rollback that a user asked for."""


class RevisionRecord(Stored):
    revision: str
    """Its name."""
    previous: str | None = None
    """The revision that it followed."""
    outcome: str | None = None
    """`InProgress`, `Completed`, `Superseded`, `RolledBack` or `Failed`. Absent if not recorded."""
    reason: str | None = None
    """Why it failed, or `Manual`."""
    message: str | None = None
    """The same in words."""
    time: str | None = None
    """When it got that outcome."""
    replicas: dict[str, int] | None = None
    """Its counts when it last served alone."""


class RollbackStatus(Stored):
    request: str
    """The annotation's value."""
    revision: str
    """The revision that is held."""
    spec_revision: str
    """The spec's own. The hold ends when the spec names another."""
    replicas: dict[str, int] = Field(default_factory=dict)
    """The counts to keep if the spec's are for another layout."""


class RollbackRequest(NamedTuple):
    """The annotation. It names the spec by its revision: a generation would change with a scale, or a restore."""

    revision: str
    spec_revision: str
    time: str

    def __str__(self) -> str:
        return "@".join(self)

    @classmethod
    def parse(cls, value: str) -> Self | None:
        found = re.fullmatch(r"([0-9a-f]{8})@([0-9a-f]{8})@([-0-9:.TZ]{1,32})", value)
        return cls(*found.groups()) if found else None
