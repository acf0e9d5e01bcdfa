from datetime import UTC, datetime

import pytest
from starlette.datastructures import FormData

from api.console.timing_form import read_timing, timing_fields
from api.console.visit import Form
from api.console.wording import Clock, length_of_time, read_credits
from api.models.specs import TimingSpec
from tickbook.core.amounts import credits
from tickbook.core.errors import Invalid
from tickbook.core.timing.zones import read_local_time, zone

CLOCK = Clock(zone("America/New_York"), datetime(2026, 6, 1, tzinfo=UTC))


@pytest.mark.parametrize(
    ("cron", "repeat"),
    [
        ("* * * * *", "minutes"),
        ("*/15 * * * *", "minutes"),
        ("*/7 * * * *", "cron"),
        ("20 * * * *", "hourly"),
        ("0,30 9,17 * * *", "daily"),
        ("5 6 * * 0,3", "weekly"),
        ("0 0 1,15,L * *", "monthly"),
        ("0 0 1 * 1", "cron"),
        ("@every 90m", "cron"),
    ],
)
def test_the_builder_gives_back_the_cron_that_it_was_filled_from(cron, repeat):
    fields = timing_fields(TimingSpec(cron=cron), CLOCK)
    assert fields["repeat"] == repeat
    assert read_timing(Form.of(fields))["cron"] == cron


@pytest.mark.parametrize(
    ("times", "cause"),
    [("09:00, 17:30", "also tick at 09:30"), ("9pm", "24-hour"), ("", "24-hour")],
)
def test_times_that_no_calendar_means_are_refused(times, cause):
    with pytest.raises(Invalid, match=cause):
        read_timing(Form(FormData(repeat="daily", times=times)))


@pytest.mark.parametrize("hour", [4, 5, 6, 7])
def test_a_time_is_typed_back_as_itself_even_when_the_clocks_repeat_it(hour):
    instant = datetime(2026, 11, 1, hour, 30, tzinfo=UTC)
    assert read_local_time(CLOCK.typed(instant), CLOCK.zone, "at") == instant


def test_credits_are_exact_and_an_ambiguous_amount_is_refused():
    assert [credits(n) for n in (0, 10, 1_234_500_000)] == ["0.00", "0.00001", "1,234.50"]
    assert credits(-36_000) == "-0.036"
    assert read_credits("8.000001", "amount") == 8_000_001
    for typed in ("1,500", "0.0000001", "-1", "NaN"):
        with pytest.raises(Invalid):
            read_credits(typed, "amount")


def test_a_length_of_time_shows_its_two_largest_units():
    shown = [length_of_time(seconds) for seconds in (0, 0.25, 4.21, 59.9, 5400, 86460)]
    assert shown == ["0s", "250 ms", "4.2s", "1m", "1h 30m", "1d"]
