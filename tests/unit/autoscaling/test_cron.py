"""Windows against an oracle that reads no cron: it watches a zone's clock, one minute after another."""

import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, reset_tzpath

import pytest
from click.testing import CliRunner

from tandem.api.schedule import Schedule
from tandem.api.spec import Spec
from tandem.api.units import epoch, timestamp
from tandem.autoscaling import cron, schedules
from tandem.cli import schedule_view
from tandem.cli.main import cli

MINUTE = timedelta(minutes=1)
CHANGES = {
    "Europe/Paris": ("2026-03-29", "2026-10-25"),
    "America/New_York": ("2026-03-08", "2026-11-01"),
    "Australia/Lord_Howe": ("2026-04-05", "2026-10-04"),  # By half an hour.
    "America/Santiago": ("2026-04-05", "2026-09-06"),  # At midnight.
    "Pacific/Chatham": ("2026-04-05", "2026-09-27"),  # At a quarter to the hour.
    "Antarctica/Troll": ("2026-03-29", "2026-10-25"),  # By two hours.
    "Pacific/Apia": ("2011-12-30",),  # By a whole day.
}


def at(hour, minute, weekdays=None):
    days = ",".join(map(str, weekdays)) if weekdays else "*"
    return (
        f"{minute} {hour} * * {days}",
        lambda t: (t.hour, t.minute) == (hour, minute) and (not weekdays or t.isoweekday() in weekdays),
    )


PAIRS = [
    (at(8, 0, range(1, 6)), at(18, 0, range(1, 6))),
    (at(22, 0, [5]), at(6, 0, [1])),
    (at(8, 0, [6]), at(8, 0)),
    (at(0, 0), at(23, 30)),
    (at(2, 15), at(6, 0)),
    (at(22, 0), at(2, 15)),
    (at(1, 45), at(2, 50)),
    (at(2, 10), at(2, 20)),
    (at(2, 20), at(2, 10)),
    (at(23, 30), at(1, 40)),
    (("*/20 * * * *", lambda t: t.minute % 20 == 0), ("5,50 * * * *", lambda t: t.minute in (5, 50))),
]


def watched(zone, day):
    """Each minute of the days around `day`, with the times that the clock has reached in it for the first time."""
    first = datetime.fromisoformat(day).replace(tzinfo=UTC) - timedelta(days=4)
    reached, minutes = first.astimezone(zone).replace(tzinfo=None), []
    for number in range(1, 6 * 1440):
        now, passed = first + number * MINUTE, []
        while reached < now.astimezone(zone).replace(tzinfo=None):
            passed.append(reached := reached + MINUTE)
        minutes.append((now.timestamp(), passed))
    return minutes


@pytest.mark.parametrize(("zone", "day"), [(zone, day) for zone, days in CHANGES.items() for day in days])
def test_windows_are_open_just_when_the_zones_clock_says_so(zone, day):
    minutes = watched(ZoneInfo(zone), day)
    odd = [now for now, passed in minutes if len(passed) != 1]
    assert odd, "the clocks do not change on that day"
    for (start, starts), (end, ends) in PAIRS:
        schedule = Schedule.model_validate({"start": start, "end": end, "timeZone": zone, "minReplicas": 2})
        is_open, window = False, None
        for number, (now, passed) in enumerate(minutes):
            for time in passed:
                is_open = starts(time) or (is_open and not ends(time))
            if number < 2.5 * 1440:  # The oracle has yet to see an edge.
                continue
            # Asked anew throughout the change, as by an operator that has just started.
            if not window or now >= window.end or (odd[0] - 600 < now < odd[-1] + 600 and number % 3 == 0):
                window = cron.window(schedule, now + 59.5 * (number % 2))
            assert (window.start <= now < window.end) == is_open, (start, end, timestamp(now), str(window))


def test_zones_need_no_data_of_the_systems():
    reset_tzpath([])
    try:
        assert datetime(2026, 1, 1, tzinfo=ZoneInfo.no_cache("Australia/Lord_Howe")).utcoffset() == timedelta(hours=11)
    finally:
        reset_tzpath()


def plan(*arguments, budget=None, **changes):
    schedule = {"start": "0 8 * * 1-5", "end": "0 18 * * 1-5", "timeZone": "Europe/Paris", "minReplicas": 4} | changes
    spec = {"model": {"name": "Qwen/Qwen3-8B"}, "gpu": {"type": "h200", "budget": budget}}
    spec["decode"] = {"autoscaling": {"maxReplicas": 8, "schedules": [schedule]}}
    head = {"apiVersion": "serving.tandem.dev/v1alpha1", "kind": "InferenceDeployment", "metadata": {"name": "q"}}
    return CliRunner().invoke(cli, ["plan", "-f", "-", *arguments], input=json.dumps(head | {"spec": spec}))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        *(
            ({"start": line}, "[0].start: must be cron's five fields")
            for line in ("8:00", "0 0 8 * * 1-5", "0 8 * *", "@daily", "60 8 * * *", "0 24 * * *", "0 8 * * 1\n", "")
        ),
        ({"end": "0 18 * * 8"}, "[0].end: bad day-of-week in `0 18 * * 8`"),
        ({"end": "0 18 * * FRI-MON"}, "a range must rise"),
        ({"start": "0 22-6 * * *"}, "bad hour"),
        ({"start": "*/0 8 * * *"}, "bad minute"),
        ({"start": "0 8 32 * *"}, "bad day-of-month"),
        ({"start": "0 8 * 13 *"}, "bad month"),
        ({"start": "0 8 30 2 *"}, "[0].start: bad day-of-month in `0 8 30 2 *`; hours are 0-23, days must exist"),
        ({"end": "0 8 */31 * 1#5"}, "[0].end: `0 8 */31 * 1#5` never comes"),
        ({"end": "0 8 * * 1-5"}, "[0].end: must differ from start"),
        ({"end": "00 08 * * mon-fri"}, "never closes"),
        ({"start": "* * * * *"}, "never closes"),
        ({"start": "10 2 * 3 0L", "end": "40 2 * 3 0L"}, "never opens"),
        *(
            ({"timeZone": zone}, "[0]: timeZone must be an IANA name")
            for zone in ("Europe/Pariss", "Europe", "europe/paris", "+02:00", "Local", "../UTC", "A//B", "")
        ),
        ({"minReplicas": 9}, "schedules: a schedule's minReplicas must not exceed maxReplicas"),
        ({"minReplicas": 0}, "must be at least 1"),
        ({"timezone": "UTC"}, "did you mean timeZone?"),
    ],
)
def test_plan_names_what_is_wrong(changes, said):
    result = plan(**changes)
    assert (result.exit_code, said in result.stderr) == (1, True), result.output


@pytest.mark.parametrize(
    ("changes", "now", "line"),
    [
        ({}, "2026-03-27T17:00:00Z", "next from Mon 2026-03-30 08:00 to 18:00 (Europe/Paris)"),
        ({}, "2026-03-27T16:59:59Z", "now from Fri 2026-03-27 08:00 to 18:00 (Europe/Paris)"),
        (
            {"start": "0 8 L * *", "timeZone": None},
            "2026-02-03T00:00Z",
            "Sat 2026-02-28 08:00 to Mon 2026-03-02 18:00 (UTC)",
        ),
        ({"start": "0 8 29 FEB *"}, "2026-02-03T00:00Z", "next from Tue 2028-02-29 08:00 to 18:00"),
        ({"start": "0 8 * 1-11 *", "end": "0 8 * * *"}, "2026-12-03T00:00Z", "next from Fri 2027-01-01 08:00"),
    ],
)
def test_plan_shows_the_open_or_the_next_window(monkeypatch, changes, now, line):
    monkeypatch.setattr(schedule_view, "time", lambda: epoch(now))
    assert line in plan(**changes).stdout
    (listed,) = json.loads(plan("-o", "json", **changes).stdout)["pools"]["decode"]["schedules"]
    assert listed["window"]["open"] == (listed["window"]["start"] < now) == line.startswith("now")


@pytest.mark.parametrize(("ends", "longer"), [("1-5", True), ("2-6", False)])
def test_plan_shows_a_night_that_runs_through_the_weekend(monkeypatch, ends, longer):
    monkeypatch.setattr(schedule_view, "time", lambda: epoch("2026-10-19T12:00Z"))
    shown = plan(start="0 22 * * 1-5", end=f"0 6 * * {ends}").stdout
    assert ("A later window is longer: from Fri 2026-10-23 22:00 to Mon 2026-10-26 06:00" in shown) == longer
    assert ("longer" in shown) == longer


@pytest.mark.parametrize(("zone", "warned"), [("America/New_York", ["decode"]), ("Pacific/Auckland", [])])
def test_the_budget_must_hold_the_windows_of_all_pools_that_overlap(zone, warned):
    def pool(zone):
        schedule = {"start": "0 8 * * *", "end": "0 18 * * *", "timeZone": zone, "minReplicas": 4}
        return {"autoscaling": {"maxReplicas": 8, "schedules": [schedule]}}

    pools = {"prefill": pool("Europe/Paris"), "decode": pool(zone)}
    spec = Spec.model_validate({"model": {"name": "m"}, "gpu": {"budget": 10}} | pools)
    assert list(schedules.warnings(spec, {"prefill": 1, "decode": 2})) == [
        f"spec.{role}.autoscaling.schedules[0]: needs 12 GPUs, so with a gpu.budget of 10 some will not start"
        for role in warned
    ]


def test_plan_warns_of_a_floor_that_changes_nothing_or_passes_the_budget():
    assert "schedules[0]" not in plan(budget=4).stdout
    assert "schedules[0]: needs 4 GPUs" in plan(budget=3).stdout
    assert "schedules[0]: changes nothing" in plan(minReplicas=1).stdout
