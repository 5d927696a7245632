"""What a condition says, before it is given its time and generation."""

from enum import StrEnum
from typing import Literal, NamedTuple


class Reason(StrEnum):
    """The reasons that `status` gives. A refusal, a diagnosis and the KV transfer probe bring their own."""

    ACCEPTED = "Accepted"
    CANARY = "Canary"
    DOWNLOADING = "Downloading"
    IDLE = "Idle"
    INVALID_SPEC = "InvalidSpec"
    MISSING_CRD = "MissingCRD"
    NO_EVIDENCE = "NoEvidence"
    NOT_ACCEPTED = "NotAccepted"
    NOT_SERVING = "NotServing"
    NOT_STALLED = "NotStalled"
    PAUSED = "Paused"
    PENDING = "Pending"
    ROLLING_OUT = "RollingOut"
    ROUTERS_NOT_READY = "RoutersNotReady"
    SERVING = "Serving"
    SLEEPING = "Sleeping"
    SUSPENDED = "Suspended"
    SUSPENDING = "Suspending"
    WAKING = "Waking"
    WORKERS_NOT_READY = "WorkersNotReady"


class Cause(NamedTuple):
    reason: str
    message: str


class ConditionState(NamedTuple):
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str = ""
