"""The windows of a schedule. One runs from a `start` to the first `end` after it.

Cron is read on a clock without a zone. Each time on that clock then stands for the first instant at which the zone's
clocks show it or a later one. So a skipped time is the moment of the jump, and a repeated one counts once.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import islice, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from tandem.api.problems import Problem
from tandem.api.schedule import Schedule
from tandem.api.spec import Spec

_SECOND, _MINUTE = timedelta(seconds=1), timedelta(minutes=1)
_CYCLE = timedelta(days=28 * 366)
"""Dates and weekdays repeat within this."""
_CHECKED_FROM = datetime(2026, 1, 1)
"""Fixed, so that a spec is valid on every day or on none."""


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


def _window(schedule: Schedule, now: float) -> Window | None:
    zone = ZoneInfo(schedule.time_zone)
    clock = datetime.fromtimestamp(int(now), zone).replace(tzinfo=None)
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
    return None if fault(schedule) else _window(schedule, now)


def _never_closes(schedule: Schedule) -> bool:
    """Whether each end is also a start. Times of day and dates are independent, so a year of dates is compared."""
    starts, ends = CronSim(schedule.start, _CHECKED_FROM), CronSim(schedule.end, _CHECKED_FROM)
    if not (ends.minutes <= starts.minutes and ends.hours <= starts.hours):
        return False
    dates = CronSim(" ".join(["0", "0", *schedule.end.split()[2:]]), _CHECKED_FROM)
    soon = takewhile(lambda day: day < _CHECKED_FROM + _CYCLE, islice(dates, 366))
    return all(day.month in starts.months and starts.match_day(day.date()) for day in soon)


@lru_cache(maxsize=4096)
def fault(schedule: Schedule) -> tuple[str, str] | None:
    """The field and what is wrong with it, beyond what the API server can tell."""
    for field, line in (("start", schedule.start), ("end", schedule.end)):
        try:  # Day and month apart, since the library calls the 30th of February a bad day too.
            CronSim(" ".join([*line.split()[:3], "*", line.split()[4]]), _CHECKED_FROM)
            CronSim(f"0 0 * {line.split()[3]} *", _CHECKED_FROM)
        except CronSimError as error:
            ranges = "days are 1-31, months 1-12 or JAN-DEC, weekdays 0-7 or SUN-SAT, and a range must rise"
            return field, f"{str(error).lower()} in `{line}`; hours are 0-23, {ranges}"
        try:
            next(CronSim(line, _CHECKED_FROM))
        except (CronSimError, StopIteration):
            return field, f"`{line}` never comes, as no such date exists; check its day and month"
    if _never_closes(schedule):
        return "end", "is always a start too, so the window never closes; for that, raise the pool's own minReplicas"
    if not _window(schedule, _CHECKED_FROM.replace(tzinfo=UTC).timestamp()):
        return "start", "the window never opens, as daylight saving always skips all of it; make it longer"
    return None


def faults(spec: Spec) -> Iterator[tuple[tuple[str | int, ...], str]]:
    """Each with the steps of its field's path."""
    for role, pool in spec.pools.items():
        for index, schedule in enumerate(pool.schedules):
            if found := fault(schedule):
                yield ("spec", role, "autoscaling", "schedules", index, found[0]), found[1]


def problems(spec: Spec) -> list[Problem]:
    return [Problem("{}.{}.{}.{}[{}].{}".format(*path), message) for path, message in faults(spec)]
