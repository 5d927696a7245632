"""What a condition says, before it is given its time and generation."""

from enum import StrEnum
from typing import Literal, NamedTuple


class Reason(StrEnum):
    """The reasons that `status` gives. A refusal, a diagnosis and the KV transfer probe bring their own."""

    ACCEPTED = "Accepted"
    AWAITING_PROMOTION = "AwaitingPromotion"
    CANARY = "Canary"
    CHECKING_BUCKET = "CheckingBucket"
    DOWNLOADING = "Downloading"
    IDLE = "Idle"
    INVALID_SPEC = "InvalidSpec"
    KV_CACHE_FULL = "KVCacheFull"
    MISSING_CRD = "MissingCRD"
    NO_EVIDENCE = "NoEvidence"
    NO_TRAFFIC = "NoTraffic"
    NOT_ACCEPTED = "NotAccepted"
    NOT_SERVING = "NotServing"
    NOT_STALLED = "NotStalled"
    PAUSED = "Paused"
    PENDING = "Pending"
    PULLING_IMAGES = "PullingImages"
    QUEUEING = "Queueing"
    ROLLED_BACK = "RolledBack"
    ROLLING_OUT = "RollingOut"
    ROUTERS_NOT_READY = "RoutersNotReady"
    SERVING = "Serving"
    SHEDDING = "Shedding"
    SLEEPING = "Sleeping"
    SLOW_DECODE = "SlowDecode"
    SLOW_PREFILL = "SlowPrefill"
    SUSPENDED = "Suspended"
    SUSPENDING = "Suspending"
    TESTING_LINK = "TestingLink"
    WAKING = "Waking"
    WITHIN_SLO = "WithinSLO"
    WORKERS_NOT_READY = "WorkersNotReady"


class Cause(NamedTuple):
    reason: str
    message: str


class ConditionState(NamedTuple):
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str = ""
