from datetime import datetime
from itertools import islice

import pytest

from tickbook.core.errors import Invalid
from tickbook.core.timing.calendars import parse_calendar
from tickbook.core.timing.preview import describe, preview
from tickbook.core.timing.ticks import Timing, parse_timing, ticks_after
from tickbook.core.values import iso

at = datetime.fromisoformat


def test_the_preview_names_the_days_that_lose_a_tick():
    calendar = parse_calendar("nyse", ["2027-12-23", "2027-12-26"])
    timing = parse_timing(cron="0 9 * * 1-5", timezone="America/New_York", calendar=calendar)
    shown = preview(timing, now=at("2027-12-22T00:00Z"), count=2)
    assert list(map(iso, shown.ticks)) == ["2027-12-22T14:00:00Z", "2027-12-27T14:00:00Z"]
    assert [(str(day.date), day.reason) for day in shown.left_out[:2]] == [
        ("2027-12-23", "listed"),
        ("2027-12-24", "Christmas Day (observed)"),
    ]
    assert "except on NYSE holidays and 2 listed dates" in shown.description


def test_a_region_has_holidays_of_its_own():
    epiphany = at("2027-01-06").date()
    assert epiphany in parse_calendar("de_by", []).days_off(2027)
    assert epiphany not in parse_calendar("DE", []).days_off(2027)


def test_receipts_hold_the_new_fields_only_if_they_are_used():
    assert "calendar" not in parse_timing(cron="@daily").model_dump_json()
    timing = parse_timing(cron="@daily", calendar=parse_calendar("US", ["2027-12-24"]))
    assert '"calendar":{"holidays":"US","except":["2027-12-24"]}' in timing.model_dump_json()
    assert Timing.model_validate_json(timing.model_dump_json()) == timing


def test_once_serves_a_removed_time_at_a_change_that_is_not_on_the_hour():
    timing = parse_timing(cron="30 0 * * *", timezone="America/St_Johns", clock_change="once")
    ticks = islice(ticks_after(timing, None, at("2006-04-02T00:00Z")), 2)
    assert list(map(iso, ticks)) == ["2006-04-02T03:31:00Z", "2006-04-03T03:00:00Z"]
    assert preview(timing, now=at("2006-01-01T00:00Z")).warnings == []


def test_the_last_and_nearest_weekdays_are_put_in_words():
    assert "the last weekday and the weekday nearest to day 15" in describe(
        parse_timing(cron="0 9 15W,LW * *")
    )
    assert "on the last Friday of the month" in describe(parse_timing(cron="0 9 * * 5L"))


@pytest.mark.parametrize(
    ("timing", "holidays", "dates", "message"),
    [
        ({"cron": "@daily"}, "Narnia", [], "no holidays are known"),
        ({"cron": "@daily"}, "GB-XX", [], "its regions are ENG, NIR"),
        ({"cron": "@daily"}, None, ["24.12.2027"], "is not a date"),
        ({"cron": "0 0 25 12 *"}, "US", [], "takes out every day"),
        ({"interval": "1d"}, "US", [], "an interval has no days"),
        ({"cron": "0 22-6/2 * * *"}, None, [], "write 22,0,2,4,6$"),
        ({"cron": "cron(0 9 ? * 2-6 *)"}, None, [], "number the weekdays from Sunday as 1"),
        ({"cron": "CRON_TZ=Asia/Tokyo 0 6 * * *"}, None, [], "give the zone as timezone"),
        ({"cron": "0 0 L-2 * *"}, None, [], "counts back from the last day"),
        ({"cron": "@daily", "timezone": "GMT+8"}, None, [], r"Etc/GMT-8, which is UTC\+8"),
        ({"cron": "@daily", "timezone": "CEST"}, None, [], "such as Europe/Berlin$"),
        ({"cron": "@daily", "timezone": "America/San_Jose"}, None, [], "such as Europe/Berlin$"),
    ],
)
def test_a_refusal_names_the_cause_and_a_fix_with_the_same_ticks(timing, holidays, dates, message):
    with pytest.raises(Invalid, match=message):
        parse_timing(**timing, calendar=parse_calendar(holidays, dates))
