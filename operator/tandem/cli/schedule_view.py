"""Schedules as `tandem plan` shows them."""

from time import time

from tandem.api.base import Json
from tandem.api.pool import Pool
from tandem.api.units import timestamp
from tandem.autoscaling import cron


def report(pool: Pool) -> Json:
    """Each schedule with the window that is open, or else the next."""
    now = time()
    listed = [
        schedule.to_json()
        | {"window": {"start": timestamp(window.start), "end": timestamp(window.end), "open": window.start <= now}}
        | {"description": str(window)}
        for schedule in pool.schedules
        if (window := cron.window(schedule, now))
    ]
    return {"schedules": listed} if listed else {}


def lines(pool: Json) -> list[str]:
    return [
        f"Schedule: at least {each['minReplicas']}, {'now' if each['window']['open'] else 'next'} {each['description']}"
        for each in pool.get("schedules", ())
    ]
