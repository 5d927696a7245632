"""What live traffic has shown of a rollout so far. It is kept in the status, so that a restart loses little of it.

Counts are fractional, because old evidence is scaled down to make room for new.
"""

from tandem.api.base import Stored


class Outcomes(Stored):
    """Requests at the routers, which do not say which revision each one went to."""

    requests: float = 0
    ended: float = 0
    failed: float = 0
    refused: float = 0
    """As invalid, or by a revision that had room for them."""


class Replies(Stored):
    """Requests on one side's decode workers."""

    finished: float = 0
    abandoned: float = 0
    """By their clients."""
    guarded: float = 0
    """Watched by `model.loopGuard`."""
    looped: float = 0
    unchecked: float = 0
    """Finished while the routers' errors could not be read, or could have been an old worker's."""


class Split(Stored):
    """Who took the requests, over the times when each revision's share was known."""

    new: float = 0
    old: float = 0
    due: float = 0
    """The new revision's share of those."""


class Latency(Stored):
    score: int = 0
    """One up for each round in which the new revision was too slow, and one down for each other."""
    new: float = 0
    """The last round's median, in seconds."""
    old: float = 0


class LiveTraffic(Stored):
    time: float = 0
    quiet: bool = False
    """The deployment is idle."""
    first_reply: float = 0
    """When the new revision first finished a request."""
    earlier: Outcomes = Outcomes()
    """From the routers' start to the rollout's."""
    before: Outcomes = Outcomes()
    """From then until the new revision took traffic."""
    after: Outcomes = Outcomes()
    due: float = 0
    """The new revision's share of `after.requests`."""
    worst_failed: tuple[float, ...] = ()
    """The failures in the two worst readings, which is as many as a single accident shows in."""
    refused_readings: int = 0
    split: Split = Split()
    new: Replies = Replies()
    old: Replies = Replies()
    cache_miss: float = 1
    """The share of prompt tokens that no cache held, before the new revision took traffic."""
    usual_itl: float = 0
    """The mean time between tokens at that time."""
    ttft: Latency = Latency()
    itl: Latency = Latency()
