from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest

from tickbook.core.errors import Invalid
from tickbook.core.timing.ticks import (
    Timing,
    first_tick,
    parse_timing,
    read_local_time,
    shortest_gap_seconds,
    ticks_after,
    zone,
)

PACIFIC = "America/Los_Angeles"


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


# The behaviour, then: cron | zone | after | the ticks that follow, in UTC.
CALENDAR = f"""
a spring change drops 02:30
    30 2 * * * | {PACIFIC} | 2025-03-08 | 2025-03-08T10:30 2025-03-10T09:30 2025-03-11T09:30
an autumn change doubles 01:30
    30 1 * * * | {PACIFIC} | 2025-11-01T08:30 | 2025-11-02T08:30 2025-11-02T09:30 2025-11-03T09:30
the day before an autumn change is ordinary
    30 1 * * * | {PACIFIC} | 2025-11-01 | 2025-11-01T08:30 2025-11-02T08:30
a search from within the first 01:00 hour finds the second
    30 1 * * * | {PACIFIC} | 2025-11-02T08:59 | 2025-11-02T09:30 2025-11-03T09:30
a yearly tick is doubled too
    30 1 2 11 * | {PACIFIC} | 2025-11-02T08:30 | 2025-11-02T09:30
06:00 stays 06:00 when the offset moves
    0 6 * * * | {PACIFIC} | 2025-03-08 | 2025-03-08T14:00 2025-03-09T13:00 2025-03-10T13:00
a dropped tick makes a window of 47 hours
    0 2 * * * | America/New_York | 2024-03-09 | 2024-03-09T07:00 2024-03-11T06:00
a search from within the second pass does not go back
    30 * * * * | Europe/Helsinki | 2017-10-29T01:45 | 2017-10-29T02:30 2017-10-29T03:30
daytime hours resume after a night with a change
    0,15,30,45 6-22 * * * | Europe/Brussels | 2023-10-28T20:45 | 2023-10-29T05:00 2023-10-29T05:15
clocks may move by half an hour
    0 * * * * | Australia/Lord_Howe | 2019-10-05T15:13 | 2019-10-05T16:00 2019-10-05T17:00
midnight itself may be dropped
    0 0 * * 0 | America/Santiago | 2022-08-28T04:00 | 2022-09-04T04:00 2022-09-18T03:00
a day with no midnight keeps its other ticks
    0 1 4 11 * | America/Sao_Paulo | 2018-11-04T02:00 | 2018-11-04T03:00
a weekday matches without the date
    0 0 29 2 1 | UTC | 2023-05-05 | 2024-02-05 2024-02-12 2024-02-19 2024-02-26 2024-02-29
a weekday matches even if the date never comes
    0 0 30 2 1 | UTC | 2026-01-01 | 2026-02-02
a starred step must match along with the weekday
    0 0 */2 * 1 | UTC | 2026-01-01 | 2026-01-05 2026-01-19 2026-02-09
Sunday is 0
    0 2 * * 0 | UTC | 2019-12-19 | 2019-12-22T02:00
Sunday is 7
    0 2 * * 7 | UTC | 2019-12-19 | 2019-12-22T02:00
Sunday may end a range
    0 0 * jan Sat-Sunday | UTC | 2026-01-01 | 2026-01-03 2026-01-04 2026-01-10
9-9 is 9 alone
    0 9-9 * * * | UTC | 2026-01-01 | 2026-01-01T09:00 2026-01-02T09:00
a step does not wrap round
    59/15 * * * * | UTC | 2026-01-01 | 2026-01-01T00:59 2026-01-01T01:59
29 February waits for a leap year
    0 0 29 2 * | UTC | 2026-01-01 | 2028-02-29
weekdays are those of the zone
    0 9 * * 1-5 | Asia/Tokyo | 2026-01-01T12:00 | 2026-01-02 2026-01-05 2026-01-06
L is the last day
    0 0 L * * | UTC | 2026-02-01 | 2026-02-28 2026-03-31
5#2 is the second Friday
    0 9 * * 5#2 | UTC | 2026-02-01 | 2026-02-13T09:00 2026-03-13T09:00
the rarest dates are found
    0 0 * 2 5#5 | UTC | 2092-03-01 | 2104-02-29
a shortcut is a cron
    @weekly | UTC | 2026-01-01 | 2026-01-04 2026-01-11
""".strip().splitlines()


@pytest.mark.parametrize("row", CALENDAR[1::2], ids=CALENDAR[::2])
def test_cron_follows_the_calendar(row):
    cron, timezone, after, ticks = row.split(" | ")
    expected = [at(tick) for tick in ticks.split()]
    found = ticks_after(parse_timing(cron=cron, timezone=timezone), None, at(after))
    assert list(islice(found, len(expected))) == expected


@pytest.mark.parametrize(
    ("cron", "says"),
    [
        ("0 0 30 2 *", "never comes"),
        ("0 0 31 4,6 *", "never comes"),
        ("0 0 */31 2 5#2", "never comes"),
        ("*/0 * * * *", "step of 0"),
        ("*/90 * * * *", "@every 90m"),
        ("0 */36 * * *", "@every 36h"),
        ("/15 * * *", "found 4"),
        ("0 30 9 * * *", "leave out seconds"),
        ("", "found 0"),
        ("R * * * *", "random"),
        ("H * * * *", "hashed"),
        ("0~30 * * * *", "random"),
        ("@reboot", "not a time"),
        ("@fortnightly", "@weekly"),
        ("@every 30s", "least allowed is 1 minute"),
        ("@every", "like 90m"),
        ("60 * * * *", "minute field is out of range; use 0 to 59"),
        ("0 22-2 * * *", "write 22-23,0-2"),
        ("0 0 ? * 1", "use *"),
        ("0 0 1, * *", "cannot be read"),
        ("0 0 * * 5#6", "1 to 5"),
        ("0 0 * * \N{SUPERSCRIPT TWO}#1", "out of range"),
        ("1," * 600 + "1 * * * *", "longer than"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_cron_is_refused_with_a_fix(cron, says):
    with pytest.raises(Invalid) as refusal:
        parse_timing(cron=cron)
    assert refusal.value.field == "cron"
    assert says in refusal.value.message


@pytest.mark.parametrize(
    ("typed", "field", "says"),
    [
        ({}, "cron", "either"),
        ({"cron": "@daily", "interval": "1d"}, "interval", "not both"),
        ({"cron": "@daily", "start_at": "2026-01-01"}, "start_at", "only an interval"),
        ({"cron": "@daily", "timezone": "tokyo"}, "timezone", "Asia/Tokyo"),
        ({"cron": "@daily", "timezone": "../zones"}, "timezone", "IANA"),
        ({"interval": "90"}, "interval", "a unit"),
        ({"interval": "-5m"}, "interval", "a unit"),
        ({"interval": "1 month"}, "interval", "need cron"),
        ({"interval": "0m"}, "interval", "from 1s"),
        ({"interval": "60.5s"}, "interval", "whole seconds"),
        ({"interval": "999999999999w"}, "interval", "3660d"),
        ({"interval": "59s"}, "interval", "TICKBOOK_MIN_INTERVAL"),
        ({"cron": "0,5 * * * *", "min_interval_seconds": 600}, "cron", "5 minutes apart"),
        ({"interval": "1h", "start_at": "01/02/2026"}, "start_at", "not a time"),
        ({"interval": "1h", "start_at": "0001-01-01T00:00+05:00"}, "start_at", "year"),
    ],
)
def test_a_bad_timing_names_its_field(typed, field, says):
    with pytest.raises(Invalid, match=says) as refusal:
        parse_timing(**typed)
    assert refusal.value.field == field


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"cron": " 00  09\tl * mon-Fri\n"}, {"cron": "0 9 L * MON-FRI", "timezone": "utc"}),
        ({"cron": "@DAILY"}, {"cron": "@daily"}),
        ({"cron": "@Every  1H30M"}, {"cron": "@every 90m"}),
        ({"interval": "60m"}, {"interval": "1 Hour"}),
        ({"interval": "1.5d"}, {"interval": "36h"}),
        (
            {"interval": "1w", "start_at": "2026-01-01 09:00", "timezone": "asia/tokyo"},
            {"interval": "7d", "start_at": "2026-01-01T00:00:00.5Z", "timezone": "Asia/Tokyo"},
        ),
    ],
)
def test_spelling_does_not_change_a_timing(one, other):
    timing = parse_timing(**one)
    assert timing == parse_timing(**other) == Timing.model_validate_json(timing.model_dump_json())


@pytest.mark.parametrize(
    ("typed", "first"),
    [
        ({"cron": "@every 90m"}, "2026-01-01T11:30"),
        ({"interval": "90m"}, "2026-01-01T10:02"),
        ({"interval": "1s"}, "2026-01-01T10:00:01"),
        ({"interval": "1d"}, "2026-01-02T10:00"),
        ({"interval": "1h", "start_at": "2026-03-01T00:15Z"}, "2026-03-01T00:15"),
        ({"interval": "1h", "start_at": "1999-03-01T00:15Z"}, "2026-01-01T10:15"),
        ({"interval": "1h", "start_at": "2026-01-01T10:00Z"}, "2026-01-01T11:00"),
    ],
)
def test_an_interval_first_ticks_after_it_is_saved(typed, first):
    timing, saved_at = parse_timing(**typed, min_interval_seconds=1), at("2026-01-01T09:59:59.2")
    anchor = first_tick(timing, saved_at)
    assert anchor == next(ticks_after(timing, anchor, saved_at)) == at(first)


def test_an_interval_keeps_its_phase_through_restarts_and_clock_changes():
    timing, saved_at = parse_timing(interval="7d", timezone=PACIFIC), at("2025-03-05T12:00")
    anchor = first_tick(timing, saved_at)
    restarts = [saved_at + timedelta(days=day) for day in range(8)]
    ticks = [next(ticks_after(timing, anchor, restart)) for restart in restarts]
    assert ticks == [at("2025-03-12T12:00")] * 7 + [at("2025-03-19T12:00")]


@pytest.mark.parametrize(
    ("cron", "minutes"),
    [("*/7 * * * *", 4), ("0 1,23 * * *", 120), ("0 1,23 * * 1", 1320), ("0 0 1,L * *", 1440)],
)
def test_the_shortest_gap_counts_the_turn_of_an_hour_a_day_and_a_month(cron, minutes):
    assert shortest_gap_seconds(parse_timing(cron=cron)) == minutes * 60


@pytest.mark.parametrize(
    ("text", "says"),
    [("2025-03-09T02:30", "removes"), ("2025-11-02T01:30", "01:30:00-07:00 or .*01:30:00-08:00")],
)
def test_a_missing_or_repeated_wall_time_needs_an_offset(text, says):
    with pytest.raises(Invalid, match=says):
        read_local_time(text, zone(PACIFIC), "start_at")
    assert read_local_time(f"{text}-08:00", zone(PACIFIC), "x") == at(text) + timedelta(hours=8)
