"""When a schedule ticks: by the calendar of its zone, or by elapsed time."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Literal

from tickbook.core.errors import Invalid
from tickbook.core.timing.calendars import Calendar
from tickbook.core.timing.cron import Cron, parse_cron
from tickbook.core.timing.durations import duration_in_words, format_duration, read_duration
from tickbook.core.timing.zones import (
    DAY,
    offset_at,
    read_local_time,
    steady_until,
    wall_time,
    zone,
)
from tickbook.core.values import SECOND, StrictValue, ceil_second, floor_second, sparse

ClockChange = Literal["calendar", "once"]

FIRST_TICK_DELAY = timedelta(minutes=2)
"""How soon a short interval first ticks, so that its author sees it work."""

_END_OF_TIME = datetime(9900, 1, 1, tzinfo=UTC)
_DECADES = (datetime.fromisoformat("2030-01-01"), datetime.fromisoformat("2060-01-01"))
"""A timing that has no tick in these years has none worth waiting for."""
_EVERY = re.compile(r"\s*@every(.*)", re.IGNORECASE | re.DOTALL)


class Timing(StrictValue):
    """Made by `parse_timing`, in one spelling. `@every` has both a `cron` and an interval."""

    cron: str | None = None
    interval_seconds: int | None = None
    start_at: datetime | None = None
    timezone: str = "UTC"
    calendar: Calendar | None = sparse(None)
    clock_change: ClockChange = sparse("calendar")

    @property
    def interval(self) -> str | None:
        """The `interval` that would be typed to get this timing."""
        if self.cron or not self.interval_seconds:
            return None
        return format_duration(self.interval_seconds)


def parse_timing(
    *,
    cron: str | None = None,
    interval: str | None = None,
    start_at: str | None = None,
    timezone: str | None = None,
    calendar: Calendar | None = None,
    clock_change: ClockChange | None = None,
    min_interval_seconds: int = 60,
) -> Timing:
    place = zone("UTC" if timezone is None else timezone)
    if interval is not None:
        if cron is not None:
            raise Invalid("give either cron or interval, not both", field="interval")
        start = None if start_at is None else read_local_time(start_at, place, "start_at")
        timing = Timing(
            interval_seconds=read_duration(interval, "interval"),
            start_at=start and floor_second(start),
            timezone=place.key,
        )
    elif cron is None:
        raise Invalid("give either cron (like 0 9 * * 1-5) or interval (like 90m)", field="cron")
    elif start_at is not None:
        raise Invalid("only an interval has a start; remove it or use interval", field="start_at")
    elif every := _EVERY.match(cron):
        seconds = read_duration(every[1].strip(), "cron")
        spelling = f"@every {format_duration(seconds)}"
        timing = Timing(cron=spelling, interval_seconds=seconds, timezone=place.key)
    else:
        timing = Timing(cron=parse_cron(cron).text, timezone=place.key)
    rules = {"calendar": calendar, "clock_change": clock_change or "calendar"}
    timing = timing.model_copy(update=rules)
    _check_gap(timing, min_interval_seconds)
    _check_calendar(timing)
    return timing


def cron_of(timing: Timing) -> Cron:
    """A cron timing's expression, less the days that its calendar takes out."""
    cron = parse_cron(timing.cron or "")
    return replace(cron, calendar=timing.calendar) if timing.calendar else cron


def ticks_once(timing: Timing) -> bool:
    """Whether a clock change neither drops nor doubles a cron timing's ticks."""
    return timing.clock_change == "once" and parse_cron(timing.cron or "").fixed_time


def shortest_gap_seconds(timing: Timing) -> int:
    """Clock changes are left aside: a daily cron counts as a day, though one is 23 hours long."""
    return timing.interval_seconds or parse_cron(timing.cron or "").shortest_gap() // SECOND


def first_tick(timing: Timing, saved_at: datetime) -> datetime | None:
    """The anchor of an interval saved at this moment, which fixes its phase. A calendar has none.

    It is plain arithmetic, so a workflow's replay cannot change with tzdata or croniter.
    """
    if timing.interval_seconds is None:
        return None
    saved_at, interval = ceil_second(saved_at), timing.interval_seconds * SECOND
    if timing.start_at is not None:
        return _next_in_phase(timing.start_at, interval, saved_at)
    if timing.cron is None and interval < DAY:
        return saved_at + min(interval, FIRST_TICK_DELAY)
    return saved_at + interval


def ticks_after(timing: Timing, anchor: datetime | None, after: datetime) -> Iterator[datetime]:
    """Every tick later than `after`, in order and in UTC. `anchor` is from `first_tick`."""
    if timing.interval_seconds is None:
        return _cron_ticks(timing, after)
    if anchor is None:
        raise ValueError("an interval has no ticks without its anchor")
    return _interval_ticks(anchor.astimezone(UTC), timing.interval_seconds * SECOND, after)


def count_cron_ticks(timing: Timing, start: datetime, end: datetime) -> int:
    """How many ticks are in `[start, end)`. It takes a step for each day, not each tick."""
    cron, place, count = cron_of(timing), zone(timing.timezone), 0
    while start < end:
        offset, stop = offset_at(place, start), min(steady_until(place, start), end)
        moved, first = _after_clock_change(timing, start, stop)
        count += len(moved) + cron.count(wall_time(first, offset), wall_time(stop, offset))
        start = stop
    return count


def _check_calendar(timing: Timing) -> None:
    if timing.calendar and timing.interval_seconds:
        fix = "remove the calendar, or use five cron fields"
        raise Invalid(f"an interval has no days to take out; {fix}", field="calendar")
    if timing.calendar and next(cron_of(timing).wall_times(*_DECADES), None) is None:
        raise Invalid(f"takes out every day of {timing.cron}, so no tick comes", field="calendar")


def _check_gap(timing: Timing, min_interval_seconds: int) -> None:
    if timing.interval_seconds is None and min_interval_seconds <= 60:
        return
    if (gap := shortest_gap_seconds(timing)) < min_interval_seconds:
        raise Invalid(
            f"ticks would be {duration_in_words(gap)} apart, and the least allowed is "
            f"{duration_in_words(min_interval_seconds)}; space them further, or have the "
            "operator lower TICKBOOK_MIN_INTERVAL",
            field="cron" if timing.cron else "interval",
        )


def _next_in_phase(anchor: datetime, interval: timedelta, after: datetime) -> datetime:
    return anchor + max(0, (after - anchor) // interval + 1) * interval


def _interval_ticks(anchor: datetime, interval: timedelta, after: datetime) -> Iterator[datetime]:
    tick = _next_in_phase(anchor, interval, after)
    while tick < _END_OF_TIME:
        yield tick
        tick += interval


def _cron_ticks(timing: Timing, after: datetime) -> Iterator[datetime]:
    """Walks through UTC in spans with one offset each.

    A removed wall time is in no span and a repeated one is in two, so neither is a special case.
    """
    cron, place, start = cron_of(timing), zone(timing.timezone), floor_second(after) + SECOND
    while start < _END_OF_TIME:
        offset, end = offset_at(place, start), steady_until(place, start)
        moved, first = _after_clock_change(timing, start, end)
        yield from moved
        for wall in cron.wall_times(wall_time(first, offset), wall_time(end, offset)):
            yield (wall - offset).replace(tzinfo=UTC)
        # No offset reaches a day, so it is safe to leap to a day before the next wall time.
        coming = next(cron.wall_times(wall_time(end, -DAY), wall_time(_END_OF_TIME, DAY)), None)
        start = max(end, coming.replace(tzinfo=UTC) - DAY) if coming else _END_OF_TIME


def _after_clock_change(
    timing: Timing, start: datetime, end: datetime
) -> tuple[list[datetime], datetime]:
    """What `clock_change: once` does to a span with one offset.

    Return the tick that stands for removed wall times, if the span begins with one, and the moment
    from which the wall clock gives the ticks.
    """
    if not ticks_once(timing):
        return [], start
    place = zone(timing.timezone)
    old, new = offset_at(place, start - DAY), offset_at(place, start)
    change = steady_until(place, start - DAY)
    if new < old:
        return [], min(end, max(start, change + old - new))
    if change == start and cron_of(timing).count(wall_time(start, old), wall_time(start, new)):
        return [start], start + SECOND
    return [], start
