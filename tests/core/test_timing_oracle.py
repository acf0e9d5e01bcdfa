"""Ticks against an oracle that looks at the wall clock every quarter of an hour."""

from calendar import monthrange
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from random import Random

import pytest

from tickbook.core.timing.ticks import parse_timing, ticks_after
from tickbook.core.timing.zones import zone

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
}
WEEKDAYS = {
    "*": lambda wall: True,
    "0-7": lambda wall: True,
    "7": lambda wall: wall.isoweekday() == 7,
    "fri-sun": lambda wall: wall.isoweekday() >= 5,
    "*/3": lambda wall: wall.isoweekday() in (7, 3, 6),
    "0#1,6": lambda wall: wall.isoweekday() == 6 or (wall.isoweekday() == 7 and wall.day <= 7),
    "5#5": lambda wall: wall.isoweekday() == 5 and wall.day > 28,
}


def matches(wall, minute, hour, date, month, weekday):
    combine = all if "*" in (date[0], weekday[0]) else any
    return (
        wall.minute in MINUTES[minute]
        and wall.hour in HOURS[hour]
        and wall.month in MONTHS[month]
        and combine([DATES[date](wall), WEEKDAYS[weekday](wall)])
    )


@pytest.mark.parametrize(("name", "year"), ODD_YEARS)
def test_ticks_are_the_instants_at_which_the_wall_clock_matches(name, year):
    random, place, start = Random(name), zone(name), datetime(year, 1, 3, tzinfo=UTC)
    instants = [start + timedelta(minutes=15 * n) for n in range(1, 366 * 96)]
    walls = [instant.astimezone(place) for instant in instants]
    changes = [n for n in range(1, len(walls)) if walls[n].utcoffset() != walls[n - 1].utcoffset()]
    assert changes

    crons = [["*/15", hour, "*", "*", "*"] for hour in ("*", "0,23")]
    for _ in range(10):
        crons.append([random.choice([*f]) for f in (MINUTES, HOURS, DATES, MONTHS, WEEKDAYS)])
    for fields in crons:
        timing = parse_timing(cron=" ".join(fields), timezone=name)
        expected = [at for at, wall in zip(instants, walls, strict=True) if matches(wall, *fields)]
        found = takewhile(lambda tick: tick <= instants[-1], ticks_after(timing, None, start))
        assert list(found) == expected, timing
        for after in (instants[n + near] for n in changes for near in range(-9, 10, 2)):
            if following := next((tick for tick in expected if tick > after), None):
                assert next(ticks_after(timing, None, after)) == following, (timing, after)
