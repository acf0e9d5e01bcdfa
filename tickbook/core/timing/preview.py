"""What a timing will do, shown before it is saved."""

from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time
from functools import lru_cache
from itertools import islice

from cron_descriptor import ExpressionDescriptor, Options  # type: ignore[import-untyped]

from tickbook.core.errors import Invalid
from tickbook.core.timing.cron import LAST, MONTHS, WEEKDAYS, Cron, Days, parse_cron
from tickbook.core.timing.durations import duration_in_words
from tickbook.core.timing.ticks import Timing, cron_of, first_tick, ticks_after, ticks_once
from tickbook.core.timing.zones import DAY, check_year, offset_at, steady_until, wall_time, zone
from tickbook.core.values import SECOND, Value, floor_second

MOST_TICKS = 1000

_ENGLISH = Options(use_24hour_time_format=True, locale_code="en_US")
_ORDINALS = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth", LAST: "last"}


class DayOff(Value):
    date: date
    reason: str


class Preview(Value):
    ticks: list[datetime]
    description: str
    warnings: list[str]
    left_out: list[DayOff]
    """The days of the coming year that would have a tick but for the calendar."""


def preview(
    timing: Timing,
    *,
    now: datetime,
    after: datetime | None = None,
    count: int = 5,
    anchor: datetime | None = None,
) -> Preview:
    """The ticks later than `after` (by default `now`), and the clock changes in the year from it.

    Without a saved schedule's `anchor`, an interval is shown as if it were saved at `after`.
    """
    after = after or now
    check_year(after, "after")
    if not 1 <= count <= MOST_TICKS:
        raise Invalid(f"must be from 1 to {MOST_TICKS}", field="count")
    ticks = ticks_after(timing, anchor or first_tick(timing, floor_second(after)), after)
    return Preview(
        ticks=list(islice(ticks, count)),
        description=describe(timing),
        warnings=[] if timing.interval_seconds else list(_clock_change_warnings(timing, after)),
        left_out=list(_left_out(timing, after)),
    )


@lru_cache(maxsize=4096)
def describe(timing: Timing) -> str:
    """`At 09:00, on Monday through Friday (Asia/Tokyo)`, or `Every 90 minutes`."""
    if timing.interval_seconds is None:
        cron = parse_cron(timing.cron or "")
        parts = [_times_in_words(cron), _days_in_words(cron.days)]
        if len(cron.months) < 12:
            parts.append(f"in {_listed(cron.months, ['', *MONTHS.split()])}")
        if timing.calendar:
            code, count = timing.calendar.holidays, len(timing.calendar.dates)
            days_off = [f"{code} holidays"] if code else []
            days_off += [f"{count} listed date{'s' * (count > 1)}"] if count else []
            parts.append(f"except on {_joined(days_off)}")
        return f"{', '.join(filter(None, parts))} ({timing.timezone})"
    words = f"Every {duration_in_words(timing.interval_seconds).removeprefix('1 ')}"
    if timing.start_at is None:
        return words
    start = timing.start_at.astimezone(zone(timing.timezone))
    clock = f"{start:%H:%M:%S}".removesuffix(":00")
    return f"{words}, counted from {start.date()} {clock} ({timing.timezone})"


def _left_out(timing: Timing, after: datetime) -> Iterator[DayOff]:
    if timing.calendar is None:
        return
    cron = parse_cron(timing.cron or "")
    start = after.astimezone(zone(timing.timezone)).replace(tzinfo=None) + SECOND
    days_off = {**timing.calendar.days_off(start.year), **timing.calendar.days_off(start.year + 1)}
    for day, reason in sorted(days_off.items()):
        midnight = datetime.combine(day, time())
        coming = start - DAY < midnight < start + 366 * DAY
        if coming and cron.count(max(start, midnight), midnight + DAY):
            yield DayOff(date=day, reason=reason)


def _clock_change_warnings(timing: Timing, after: datetime) -> Iterator[str]:
    if ticks_once(timing):
        return
    cron, place = cron_of(timing), zone(timing.timezone)
    moment = floor_second(after) - DAY  # The second pass of a change just made may be still ahead.
    while moment < after + 366 * DAY:
        moment = steady_until(place, moment)
        old, new = offset_at(place, moment - SECOND), offset_at(place, moment)
        moved = cron.wall_times(wall_time(moment, min(old, new)), wall_time(moment, max(old, new)))
        # A dropped tick would have come by the old offset, and an extra one comes by the new.
        ahead = wall_time(after.astimezone(UTC), min(old, new))
        if walls := [wall for wall in moved if wall > ahead]:
            yield _warning(walls, timing.timezone, removed=new > old)


def _warning(walls: list[datetime], timezone: str, *, removed: bool) -> str:
    ticks = f"the tick at {walls[0]:%H:%M} is"
    if len(walls) > 1:
        ticks = f"the {len(walls)} ticks from {walls[0]:%H:%M} to {walls[-1]:%H:%M} are"
    change = f"On {walls[0].date()} the clocks in {timezone} go"
    if removed:
        return f"{change} forward, so {ticks} dropped. The next window covers that time."
    return f"{change} back, so {ticks} doubled. Each pass has a window of its own."


def _times_in_words(cron: Cron) -> str:
    if len(cron.hours) * len(cron.minutes) <= 6:
        clocks = [f"{hour:02}:{minute:02}" for hour in cron.hours for minute in cron.minutes]
        return f"At {_joined(clocks)}"
    fields = f"{_plain_field(cron.minutes, 60)} {_plain_field(cron.hours, 24)} * * *"
    return str(ExpressionDescriptor(fields, _ENGLISH).get_description())


def _plain_field(values: tuple[int, ...], size: int) -> str:
    """A step only where it is even: `*/45` is not every 45 minutes, but at 0 and at 45."""
    step = size // len(values)
    if len(values) > 1 and step * len(values) == size and values == tuple(range(0, size, step)):
        return "*" if step == 1 else f"*/{step}"
    if len(values) > 2 and values[-1] - values[0] == len(values) - 1:
        return f"{values[0]}-{values[-1]}"
    return ",".join(map(str, values))


def _days_in_words(days: Days) -> str:
    """Not left to cron-descriptor, which doesn't know when both day fields must match."""
    any_date, any_weekday = len(days.of_month) == 31, len(days.weekdays) == 7
    if (any_date or any_weekday) if days.either else (any_date and any_weekday):
        return ""
    names = WEEKDAYS.split() * 2
    dates = [f"day {_listed(days.of_month, [str(n) for n in range(32)])}"] if days.of_month else []
    dates += ["the last day"] if days.last_of_month else []
    dates += [
        "the last weekday" if day == LAST else f"the weekday nearest to day {day}"
        for day in days.nearest_weekdays
    ]
    from_monday = sorted(weekday or 7 for weekday in days.weekdays)
    weekdays = [_listed(from_monday, names)] if days.weekdays else []
    weekdays += [f"the {_ORDINALS[nth]} {names[day]}" for day, nth in days.nth_weekdays]
    by_date = f"on {_joined(dates)} of the month"
    by_weekday = f"on {_joined(weekdays)}{' of the month' if days.nth_weekdays else ''}"
    if any_date or any_weekday:
        return by_weekday if any_date else by_date
    return f"{by_date}, {'and also' if days.either else 'but only'} {by_weekday}"


def _listed(values: Sequence[int], names: list[str]) -> str:
    if len(values) > 2 and values[-1] - values[0] == len(values) - 1:
        return f"{names[values[0]]} through {names[values[-1]]}"
    return _joined([names[value] for value in values])


def _joined(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
