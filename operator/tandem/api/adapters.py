"""`status.adapters`. Workers watch it, so its fields are also what frozen revisions read: add to them, never change."""

from typing import Literal

from tandem.api.base import Stored


class AdapterStatus(Stored):
    name: str
    """The `model` that clients ask for."""
    state: Literal["Pending", "Loading", "Ready", "Failed"] = "Pending"
    """`Ready`: the workers answer with this version, and no longer with an earlier one."""
    reason: str | None = None
    """Why it failed, in one word."""
    message: str | None = None
    """What it waits for, or what to change."""
    workers: int = 0
    """Ready worker pods that answer with it."""
    source: str | None = None
    """Where workers fetch it: a hub id, a bucket's address, or a folder in the pod."""
    commit: str | None = None
    """The hub commit that it is pinned to."""
    base_model: str | None = None
    """The spec's `baseModel`."""
    version: str | None = None
    """A digest of its entry in the spec."""
    released: bool = False
    """Every worker has fetched this version or given up, so they may switch to it."""
    served_with: str | None = None
    """The served name of the workers that announce it."""


class HeldAdapter(Stored):
    """What one worker reports of the latest version that it knows."""

    version: str
    checksum: str = ""
    """Of its files, once it is loaded."""
    active: bool = False
    reason: str = ""
    message: str = ""
