"""Schedules as `tandem plan` shows them."""

from collections.abc import Iterator
from itertools import islice
from time import time

from tandem.api.base import Json
from tandem.api.pool import Pool
from tandem.api.units import timestamp
from tandem.autoscaling import cron
from tandem.autoscaling.cron import Window

_DAYLIGHT_SAVING = 2 * 3600
"""The most by which it stretches a window."""


def _describe(window: Window, now: float) -> Json:
    times = {"start": timestamp(window.start), "end": timestamp(window.end), "open": window.start <= now}
    return {"window": times, "description": str(window)}


def report(pool: Pool) -> Json:
    """Each schedule with the window that is open, or else the next."""
    now, listed = time(), []
    for schedule in pool.schedules:
        if coming := list(islice(cron.windows(schedule, now), cron.WEEK)):
            # 22:00 to 06:00, both on weekdays, also runs from Friday night to Monday, which its writer may not mean.
            longest = max(coming, key=lambda window: window.end - window.start)
            uneven = longest.end - longest.start > coming[0].end - coming[0].start + _DAYLIGHT_SAVING
            more = {"longer": _describe(longest, now)} if uneven else {}
            listed.append(schedule.to_json() | _describe(coming[0], now) | more)
    return {"schedules": listed} if listed else {}


def lines(pool: Json) -> Iterator[str]:
    for each in pool.get("schedules", ()):
        when = "now" if each["window"]["open"] else "next"
        yield f"Schedule: at least {each['minReplicas']}, {when} {each['description']}"
        if longer := each.get("longer"):
            yield f"  A later window is longer: {longer['description']}"
