from datetime import UTC, datetime

import pytest

from tests.support.world import at
from tickbook.core.incremental import Incremental
from tickbook.core.position import (
    Held,
    advance,
    cutoff,
    first_watermark,
    newest_time,
    read_batch,
    stalled,
)
from tickbook.core.values import UNIX_EPOCH

RULES = Incremental(
    since_param="since",
    seen_param="skip",
    items_field="rows",
    cursor_field="id",
    watermark_from="at",
)
TEN = "2026-01-01T10:00:00Z"


def batch(*rows):
    return read_batch(RULES, {"rows": [{"id": id, "at": time} for id, time in rows]})


def moved(*rows):
    """The watermark after a run from 12:00 to 12:10 that began with it at 09:00."""
    return advance(at("09:00"), newest_time(batch(*rows), at("12:10")), at("12:00"))


@pytest.mark.parametrize(
    ("initial", "timezone", "expected"),
    [
        ("now", "UTC", "2018-11-04T16:00Z"),
        ("epoch", "UTC", "1970-01-01T00:00Z"),
        ("today", "Asia/Tokyo", "2018-11-04T15:00Z"),
        ("today", "America/Sao_Paulo", "2018-11-04T03:00Z"),  # a day with no midnight
        ("today", "America/Havana", "2018-11-04T04:00Z"),  # and one with two
    ],
)
def test_the_first_watermark_is_in_the_schedules_zone(initial, timezone, expected):
    rules, created_at = (
        RULES.model_copy(update={"initial": initial}),
        datetime(2018, 11, 4, 16, tzinfo=UTC),
    )
    assert first_watermark(rules, created_at, timezone) == datetime.fromisoformat(expected)


def test_the_cutoff_looks_back_but_not_before_1970():
    assert cutoff(RULES, at("02:30")) == at("02:25")
    assert cutoff(RULES, UNIX_EPOCH) == UNIX_EPOCH


def test_a_repeated_id_keeps_its_first_body_and_its_newest_time():
    found = batch((7, TEN), ("7", "2026-01-01T11:00:00Z"), (7.0, TEN), (0, TEN))
    assert found.returned == 4
    assert found.items[0] == ("7", 7, at("11:00"), {"id": 7, "at": TEN})
    assert [item.key for item in found.items] == ["7", "0"]


def test_any_text_is_an_id_with_a_key_that_a_database_can_index():
    ids = ["a\0b", "a\0c", "\ud800", "x" * 9000, "x" * 9001]
    items = batch(*((id, TEN) for id in ids)).items
    assert [item.id for item in items] == ids
    assert all(item.key.isprintable() and len(item.key) < 100 for item in items)


@pytest.mark.parametrize(
    "written",
    [
        "2026-01-01T12:00:00+02:00",
        "2026-01-01T10:00:00.000000999Z",
        "2026-01-01t10:00:00z",
        "2026-01-01 10:00:00+00",
        "2026-01-01 05:00:00 -0500",
        "2026-01-01 10:00:00 UTC",
        "2026-01-01 10:00:00 +0000 UTC",
        "2026-01-01T15:30:00,000+0530",
        "2026-01-01T11:00+01:00[Europe/Paris]",
        " 20260101T100000Z\n",
        "Thu, 01 Jan 2026 10:00:00 GMT",
        "1 Jan 2026 10:00:00 -0000",
    ],
)
def test_a_time_with_one_reading_is_read(written):
    assert batch((1, written)).items[0].time == at("10:00")


@pytest.mark.parametrize(
    "written",
    [
        None,
        "",
        "2026-01-01T10:00:00",
        "2026-01-01",
        "2026-01-01+02:00",
        "2026-02-30T10:00:00Z",
        "2026-01-01T10:00:00+00:99",
        "2026-01-01T10.5Z",
        "2026-01-01 10:00:00 GMT+2",
        "0001-01-01T00:00:00+01:00",
        "01/02/2026 10:00 +0000",
        "Thu, 01 Jan 2026 10:00:00 CST",
        1767261600,
        "1767261600000",
    ],
)
def test_any_other_time_holds_the_position_and_names_its_item(written):
    with pytest.raises(Held, match=r"bad_timestamp: rows\[1\] \(id 'B'\): at "):
        batch(("A", TEN), ("B", written))


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ([], "unreadable_output"),
        ({"rows": [], "truncated": "false"}, "unreadable_output"),
        ({"Rows": []}, "items_field_missing"),
        ({"rows": None}, "items_field_missing"),
        ({"rows": [7]}, "cursor_missing"),
        *(
            ({"rows": [{"id": id, "at": TEN}]}, "cursor_missing")
            for id in ("", None, True, [1], 1e20, float("nan"))
        ),
    ],
)
def test_a_malformed_output_holds_the_position(output, reason):
    with pytest.raises(Held) as held:
        read_batch(RULES, output)
    assert held.value.reason == reason


def test_times_are_compared_as_instants():
    rows = (1, TEN), (2, "2026-01-01T10:00:00.5Z"), (3, "2026-01-01T12:00:00+02:00")
    assert moved(*rows) == at("10:00:00.5")


def test_the_watermark_is_rounded_down_so_that_the_next_cutoff_includes_its_item():
    assert moved((1, "2026-01-01T10:00:00.123456789Z")) == at("10:00:00.123456")


def test_the_watermark_never_moves_back_or_past_the_runs_start():
    assert moved() == moved((1, "2026-01-01T08:58:00Z")) == at("09:00")
    assert moved((1, "2026-01-01T12:09:00Z")) == at("12:00")


def test_a_future_date_does_not_move_the_watermark_or_hide_another_row():
    assert moved(("X", "2099-01-01T00:00:00Z")) == at("09:00")
    assert moved(("X", "2099-01-01T00:00:00Z"), ("X", TEN)) == at("10:00")


def test_only_a_truncated_run_with_nothing_new_is_stalled():
    assert "raise the cap" in stalled(0, True).detail
    assert stalled(1, True) is stalled(0, False) is None
