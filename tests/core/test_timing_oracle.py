"""Ticks against an oracle that looks at the wall clock every quarter of an hour."""

from calendar import monthrange
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from random import Random

import holidays
import pytest

from tickbook.core.timing.calendars import parse_calendar
from tickbook.core.timing.ticks import parse_timing, ticks_after
from tickbook.core.timing.windows import Grid
from tickbook.core.timing.zones import zone
from tickbook.core.values import Window

QUARTER, WEEK = timedelta(minutes=15), timedelta(days=7)
ODD_YEARS = [
    ("Australia/Lord_Howe", 2019),  # by half an hour
    ("Pacific/Apia", 2011),  # loses 30 December
    ("Pacific/Kwajalein", 1993),  # loses a day of August
    ("Antarctica/Troll", 2024),  # by two hours
    ("Antarctica/Casey", 2010),  # back three hours, into the day before
    ("Africa/Casablanca", 2012),  # four times
    ("America/Santiago", 2022),  # at midnight
    ("America/Sao_Paulo", 2018),
    ("America/Havana", 2024),  # repeats midnight
    ("America/St_Johns", 2006),  # at one minute past midnight
    ("Europe/Dublin", 2024),  # winter is the exception
    ("Pacific/Chatham", 2024),  # at 02:45
    ("Asia/Pyongyang", 2018),  # for good
]


def is_last_day(wall):
    return wall.day == monthrange(wall.year, wall.month)[1]


def is_weekday_nearest(wall, day):
    length = monthrange(wall.year, wall.month)[1]
    if day > length:
        return False
    moves = {6: 2 if day == 1 else -1, 7: -2 if day == length else 1}
    return wall.day == day + moves.get(wall.replace(day=day).isoweekday(), 0)


# Each field as it is typed, with its meaning written apart from the parser.
MINUTES = {"0": {0}, "30": {30}, "*/15": {0, 15, 30, 45}, "15-59/30": {15, 45}}
HOURS = {"*": range(24), "0": {0}, "1-3": {1, 2, 3}, "2-2": {2}, "0,23": {0, 23}}
MONTHS = {"*": range(1, 13), "1-12": range(1, 13), "mar-apr,10/1": {3, 4, 10, 11, 12}}
DATES = {
    "*": lambda wall: True,
    "1-31": lambda wall: True,
    "*/2": lambda wall: wall.day % 2 == 1,
    "1-7,30": lambda wall: wall.day <= 7 or wall.day == 30,
    "L": is_last_day,
    "31,L,4": lambda wall: is_last_day(wall) or wall.day == 4,
    "LW": lambda wall: is_weekday_nearest(wall, monthrange(wall.year, wall.month)[1]),
    "1w,15W,31W": lambda wall: any(is_weekday_nearest(wall, day) for day in (1, 15, 31)),
}
WEEKDAYS = {
    "*": lambda wall: True,
    "0-7": lambda wall: True,
    "7": lambda wall: wall.isoweekday() == 7,
    "fri-sun": lambda wall: wall.isoweekday() >= 5,
    "*/3": lambda wall: wall.isoweekday() in (7, 3, 6),
    "0#1,6": lambda wall: wall.isoweekday() == 6 or (wall.isoweekday() == 7 and wall.day <= 7),
    "5#5": lambda wall: wall.isoweekday() == 5 and wall.day > 28,
    "5L,sunL": lambda wall: wall.isoweekday() in (5, 7) and (wall + WEEK).month != wall.month,
}


def matches(wall, minute, hour, date, month, weekday):
    combine = all if "*" in (date[0], weekday[0]) else any
    return (
        wall.minute in MINUTES[minute]
        and wall.hour in HOURS[hour]
        and wall.month in MONTHS[month]
        and combine([DATES[date](wall), WEEKDAYS[weekday](wall)])
    )


def times_reached(walls):
    """As Vixie cron keeps time: at each instant, the wall times that it has not served yet."""
    served = walls[0].replace(tzinfo=None) - QUARTER
    for wall in walls:
        due = []
        while served < wall.replace(tzinfo=None):
            due.append(served := served + QUARTER)
        yield due


@pytest.mark.parametrize(("name", "year"), ODD_YEARS)
def test_ticks_are_the_instants_at_which_the_wall_clock_matches(name, year):
    random, place, start = Random(name), zone(name), datetime(year, 1, 3, tzinfo=UTC)
    instants = [start + timedelta(minutes=15 * n) for n in range(1, 366 * 96)]
    walls = [instant.astimezone(place) for instant in instants]
    changes = [n for n in range(1, len(walls)) if walls[n].utcoffset() != walls[n - 1].utcoffset()]
    assert changes
    # St John's changes at one minute past midnight, between two of the oracle's looks.
    exact = name != "America/St_Johns"
    on_the_clock, newly_reached = [[wall] for wall in walls], list(times_reached(walls))

    cases = [(["*/15", hour, "*", "*", "*"], "once", None) for hour in ("*", "0,23")]
    for minute, hour in (("0", "1-3"), ("15-59/30", "1-3"), ("30", "0,23"), ("0", "0")):
        cases.append(([minute, hour, "*", "*", "*"], "once", None))
    for _ in range(10):
        fields = [random.choice([*f]) for f in (MINUTES, HOURS, DATES, MONTHS, WEEKDAYS)]
        cases.append((fields, random.choice(["calendar", "once"]), random.choice([None, "US"])))
    for fields, clock_change, country in cases:
        clock_change = clock_change if exact else "calendar"
        listed = [walls[random.choice(changes)].date()] if country else []
        days_off = {*listed, *(holidays.US(years=[year, year + 1]) if country else ())}
        calendar = parse_calendar(country, [str(day) for day in listed])
        timing = parse_timing(
            cron=" ".join(fields), timezone=name, calendar=calendar, clock_change=clock_change
        )
        once = clock_change == "once" and "*" not in (fields[0][0], fields[1][0])
        expected = [
            at
            for at, shown in zip(instants, newly_reached if once else on_the_clock, strict=True)
            for wall in shown
            if matches(wall, *fields) and wall.date() not in days_off
        ]
        expected = sorted(set(expected))
        found = takewhile(lambda tick: tick <= instants[-1], ticks_after(timing, None, start))
        assert list(found) == expected, timing
        for after in (instants[n + near] for n in changes for near in range(-9, 10, 2)):
            if following := next((tick for tick in expected if tick > after), None):
                assert next(ticks_after(timing, None, after)) == following, (timing, after)
                assert_grid_agrees(Grid(timing, None), expected, after)


def assert_grid_agrees(grid, ticks, moment):
    if earlier := [tick for tick in ticks if tick <= moment][-20:]:
        assert grid.last_tick(moment) == earlier[-1]
        if earlier[0] < moment:
            windows = sum(tick < moment for tick in earlier)
            assert grid.count(Window(start=earlier[0], end=moment)) == windows
