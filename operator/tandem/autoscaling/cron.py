"""The windows of a schedule. One runs from a `start` to the first `end` after it.

Cron is read on a clock without a zone. Each time on that clock then stands for the first instant at which the zone's
clocks show it or a later one. So a skipped time is the moment of the jump, and a repeated one counts once.
The library could apply the zone, but it would move 02:10 and 02:20 to the same instant, and lose which came first.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from tandem.api.problems import Problem
from tandem.api.schedule import UNKNOWN_ZONE, Schedule
from tandem.api.spec import Spec

_SECOND, _MINUTE = timedelta(seconds=1), timedelta(minutes=1)
_CYCLE = timedelta(days=28 * 366)
"""Dates and weekdays repeat within this."""
CHECKED_FROM = datetime(2026, 1, 1, tzinfo=UTC)
"""Fixed, so that what is said of a spec is the same on every day."""
WEEK = 7
"""How many windows of a schedule are looked over for a warning: a week of a daily one."""
_RANGES = "hours are 0-23, days must exist in the month, months are 1-12, weekdays 0-7, and a range must rise"


class Window(NamedTuple):
    start: float
    end: float
    """Epoch seconds."""
    schedule: Schedule

    def __str__(self) -> str:
        start, end = (
            datetime.fromtimestamp(edge, ZoneInfo(self.schedule.time_zone)) for edge in (self.start, self.end)
        )
        day = "" if end.date() == start.date() else f"{end:%a %Y-%m-%d} "
        return f"from {start:%a %Y-%m-%d %H:%M} to {day}{end:%H:%M} ({self.schedule.time_zone})"


def _instant(clock: datetime, zone: ZoneInfo) -> float:
    while True:
        instant = clock.replace(tzinfo=zone, fold=0).timestamp()
        if datetime.fromtimestamp(instant, zone).replace(tzinfo=None) == clock:
            return instant
        clock += _MINUTE


@lru_cache(maxsize=4096)
def _window(schedule: Schedule, now: float) -> Window | None:
    zone = ZoneInfo(schedule.time_zone)
    clock = datetime.fromtimestamp(now, zone).replace(tzinfo=None)
    end = next(CronSim(schedule.end, clock + _SECOND, reverse=True))
    while end < clock + _CYCLE:
        start = next(CronSim(schedule.start, end - _SECOND))
        end = next(CronSim(schedule.end, start))
        window = Window(_instant(start, zone), _instant(end, zone), schedule)
        if window.end > max(now, window.start):
            return window
    return None


def window(schedule: Schedule, now: float) -> Window | None:
    """The one that is open, or else the next. None if the schedule has a fault."""
    return None if fault(schedule) else _window(schedule, now - now % 60)


def windows(schedule: Schedule, now: float) -> Iterator[Window]:
    while found := window(schedule, now):
        yield found
        now = found.end


def _never_closes(starts: CronSim, ends: CronSim) -> bool:
    """Whether each end is also a start."""
    if not (ends.minutes <= starts.minutes and ends.hours <= starts.hours):
        return False
    days = (CHECKED_FROM.date() + timedelta(days=number) for number in range(_CYCLE.days))
    ending = (day for day in days if day.month in ends.months and ends.match_day(day))
    return all(day.month in starts.months and starts.match_day(day) for day in ending)


@lru_cache(maxsize=4096)
def fault(schedule: Schedule) -> tuple[tuple[str, ...], str] | None:
    """The field, if it is one, and what is wrong, beyond what the API server can tell."""
    try:
        ZoneInfo(schedule.time_zone)
    except (KeyError, OSError, ValueError):
        return (), UNKNOWN_ZONE
    lines = []
    for field, line in (("start", schedule.start), ("end", schedule.end)):
        try:
            lines.append(CronSim(line, CHECKED_FROM))
            next(lines[-1])
        except CronSimError as error:
            return (field,), f"{str(error).lower()} in `{line}`; {_RANGES}"
        except StopIteration:
            return (field,), f"`{line}` never comes, as no such date exists; check its day and month"
    if _never_closes(*lines):
        return ("end",), "is always a start too, so the window never closes; for that, raise the pool's own minReplicas"
    if not _window(schedule, CHECKED_FROM.timestamp()):
        return ("start",), "the window never opens, as daylight saving always skips all of it; make it longer"
    return None


def faults(spec: Spec) -> Iterator[tuple[tuple[str | int, ...], str]]:
    """Each with the steps of its field's path."""
    for role, pool in spec.pools.items():
        for index, schedule in enumerate(pool.schedules):
            if found := fault(schedule):
                yield ("spec", role, "autoscaling", "schedules", index, *found[0]), found[1]


def problems(spec: Spec) -> list[Problem]:
    return [
        Problem(".".join(["{}.{}.{}.{}[{}]".format(*path), *map(str, path[5:])]), message)
        for path, message in faults(spec)
    ]
