from datetime import UTC, datetime, timedelta

import pytest

from tickbook.core.errors import Invalid
from tickbook.core.timing.preview import describe, preview
from tickbook.core.timing.ticks import parse_timing

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def warnings(cron, now=NOW):
    return preview(parse_timing(cron=cron, timezone="Europe/Berlin"), now=now).warnings


@pytest.mark.parametrize(
    ("cron", "words"),
    [
        ("0 9 * * 1-5", "At 09:00, on Monday through Friday"),
        ("*/5 9-17 * * 0,6", "Every 5 minutes, between 09:00 and 17:59, on Saturday and Sunday"),
        ("*/45 * * * *", "At 0 and 45 minutes past the hour"),
        ("@yearly", "At 00:00, on day 1 of the month, in January"),
        ("0 9 * * 5#2", "At 09:00, on the second Friday of the month"),
        ("0 0 L * 1", "At 00:00, on the last day of the month, and also on Monday"),
        ("0 0 */15 * 1", "At 00:00, on day 1, 16 and 31 of the month, but only on Monday"),
        ("0 0 1-31 * 1", "At 00:00"),
    ],
)
def test_a_cron_is_described_by_what_it_does(cron, words):
    assert describe(parse_timing(cron=cron, timezone="Asia/Tokyo")) == f"{words} (Asia/Tokyo)"


def test_an_interval_is_described_with_its_start():
    assert describe(parse_timing(cron="@every 90m")) == "Every 90 minutes"
    timing = parse_timing(interval="24h", start_at="2026-01-01T00:00Z", timezone="Asia/Tokyo")
    assert describe(timing) == "Every day, counted from 2026-01-01 09:00 (Asia/Tokyo)"


def test_an_interval_is_previewed_as_if_just_saved_unless_it_has_an_anchor():
    timing, minute = parse_timing(interval="1h"), timedelta(minutes=1)
    assert preview(timing, now=NOW, count=2).ticks == [NOW + 2 * minute, NOW + 62 * minute]
    assert preview(timing, now=NOW, count=1, anchor=NOW - minute).ticks == [NOW + 59 * minute]


def test_the_coming_years_dropped_and_doubled_ticks_are_named():
    spring, autumn = warnings("30 2 * * *")
    assert "2026-03-29" in spring and "the tick at 02:30 is dropped" in spring
    assert "2026-10-25" in autumn and "the tick at 02:30 is doubled" in autumn
    assert "the 4 ticks from 02:00 to 02:45 are dropped" in warnings("*/15 * * * *")[0]


@pytest.mark.parametrize("cron", ["0 3 * * *", "59 1 * * *", "30 2 * * 1-5", "@every 1h"])
def test_a_timing_that_no_clock_change_touches_has_no_warning(cron):
    assert warnings(cron) == []


def test_a_doubled_tick_is_named_until_its_second_pass():
    assert warnings("30 2 25 10 *", datetime(2026, 10, 25, 1, 15, tzinfo=UTC))
    assert not warnings("30 2 25 10 *", datetime(2026, 10, 25, 1, 30, tzinfo=UTC))


@pytest.mark.parametrize(
    "asked", [{"count": 0}, {"count": 1001}, {"after": NOW.replace(year=9999)}]
)
def test_an_absurd_preview_is_refused(asked):
    with pytest.raises(Invalid) as refusal:
        preview(parse_timing(cron="@daily"), now=NOW, **asked)
    assert refusal.value.field in asked
