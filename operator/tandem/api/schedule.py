"""`autoscaling.schedules`: times at which a pool has a higher floor."""

import re
from typing import Annotated

from pydantic import Field

from tandem.api.base import Rule, Written

MAX_SCHEDULES = 16
_Text = Annotated[str, Field(max_length=100)]
# Loose enough for every cron line. What the days and months may be is the cron library's to say.
_CRON = "^ *([*]|[0-5]?[0-9])([-,/]([*]|[0-6]?[0-9]))* +([*]|[01]?[0-9]|2[0-3])([-,/]([*]|[01]?[0-9]|2[0-4]))*"
_CRON += "( +[-,/*#0-9A-Za-z]+){3} *$"
_ZONE = "^[A-Z][-+/_0-9A-Za-z]*$"
UNKNOWN_ZONE = "timeZone must be an IANA name, such as Europe/Paris or America/New_York"


def _cron(field: str) -> Rule:
    return Rule(
        f"self.{field}.matches('{_CRON}')",
        lambda schedule: bool(re.fullmatch(_CRON, getattr(schedule, field))),
        "must be cron's five fields: minute (0-59), hour (0-23), day, month and weekday, as in 0 8 * * 1-5",
        field,
    )


class Schedule(Written):
    start: _Text
    """When the replicas must be ready, in cron's five fields."""
    end: _Text
    """When the floor ends."""
    time_zone: _Text = "UTC"
    """An IANA name, such as `Europe/Paris`."""
    min_replicas: Annotated[int, Field(ge=1)]
    """The floor from `start` to `end`."""

    @property
    def key(self) -> str:
        return f"{self.start} {self.time_zone}"

    rules = (
        _cron("start"),
        _cron("end"),
        Rule(
            "self.start != self.end", lambda schedule: schedule.start != schedule.end, "must differ from start", "end"
        ),
        # CEL fails on a zone that it cannot load. Go would also load an offset, and Local. Here `cron.fault` loads it,
        # since the API server may know a zone that the operator does not, and the spec must then stay readable.
        Rule(
            f"!has(self.timeZone) || self.timeZone.matches('{_ZONE}') && self.timeZone != 'Local'"
            " && timestamp(0).getHours(self.timeZone) >= 0",
            lambda schedule: bool(re.fullmatch(_ZONE, schedule.time_zone)) and schedule.time_zone != "Local",
            UNKNOWN_ZONE,
        ),
    )
