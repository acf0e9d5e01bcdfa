"""Cron expressions, and the wall times that they name. Zones are applied in `timing`.

The fields are read here and croniter is given only plain lists of days, since it takes `9-9` for
`*` and does not combine the two day fields as Vixie cron does.
"""

import re
from bisect import bisect_left
from calendar import monthrange
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from itertools import pairwise, takewhile

from croniter import croniter

from tickbook.core.errors import Invalid
from tickbook.core.quoting import brief
from tickbook.core.timing.calendars import Calendar

LONGEST_TEXT = 1000
LAST = -1
"""Stands for the `L` of `LW` and `5L`."""
MONTHS = "January February March April May June July August September October November December"
WEEKDAYS = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday"
SHORTCUTS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}

_TERM = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>\d+))?", re.ASCII)
_CYCLE = (datetime.fromisoformat("2001-01-01"), datetime.fromisoformat("2030-01-01"))
"""Weekdays and leap years repeat after 28 years, so any date that ever comes is in this span."""
_MONTH_OF_SHAPE = {
    monthrange(year, month): (year, month) for year in range(2001, 2029) for month in range(1, 13)
}
"""Months with the same first weekday and length match on the same days. There are 28 shapes."""


@dataclass(frozen=True)
class _Field:
    name: str
    low: int
    high: int
    step_unit: str = ""
    words: str = ""

    def values(self, text: str) -> tuple[int, ...]:
        return tuple(sorted({value for term in text.split(",") for value in self._span(term)}))

    def number(self, text: str) -> int:
        for number, word in enumerate(self.words.upper().split(), self.low):
            if text in (word, word[:3]):
                return number
        high = 7 if self is _WEEKDAY else self.high
        if text.isascii() and text.isdigit() and self.low <= int(text) <= high:
            return int(text)
        names = f", or a name like {self.words[:3].upper()}" if self.words else ""
        raise self.fault(text, f"is out of range; use {self.low} to {high}{names}")

    def fault(self, term: str, problem: str) -> Invalid:
        return Invalid(f"{brief(term)} in the {self.name} field {problem}", field="cron")

    def _span(self, term: str) -> range:
        if re.fullmatch(r"[HR]([(/].*)?|.*~.*", term):
            raise self.fault(term, "is random or hashed; pick a fixed value")
        if self is _DAY and re.fullmatch(r"L-[0-9]+W?", term):
            fix = "use L, LW or a fixed day"
            raise self.fault(term, f"counts back from the last day, which is not supported; {fix}")
        if not (match := _TERM.fullmatch(term)):
            raise self.fault(term, "cannot be read; use *, a value, a list (1,3), 1-5 or */2")
        first, last = self.low, self.high
        if match["first"]:
            first = self.number(match["first"])
            last = max(first, last) if match["step"] else first
        if match["last"]:
            last = self.number(match["last"])
        if self is _WEEKDAY and first > last == 0:
            last = 7
        step = int(match["step"] or 1)
        if step == 0:
            raise self.fault(term, "has a step of 0; use 1 or more")
        if step > self.high - self.low + 1:
            fix = f"@every {step}{self.step_unit}" if self.step_unit else "an interval"
            raise self.fault(term, f"steps beyond the field; use {fix}")
        if first > last:
            raise self.fault(term, f"runs backwards; write {self._wrapped(first, last, step)}")
        return range(first, last + 1, step)

    def _wrapped(self, first: int, last: int, step: int) -> str:
        """Another spelling of a range that passes the field's end, such as `22-6/2`."""
        if step == 1:
            return f"{first}-{max(first, self.high)},{self.low}-{last}"
        values = [*range(first, self.high + 1), *range(self.low, last + 1)]
        return ",".join(map(str, values[::step]))


_MINUTE = _Field("minute", 0, 59, "m")
_HOUR = _Field("hour", 0, 23, "h")
_DAY = _Field("day-of-month", 1, 31, "d")
_MONTH = _Field("month", 1, 12, words=MONTHS)
_WEEKDAY = _Field("day-of-week", 0, 6, "d", WEEKDAYS)


@dataclass(frozen=True)
class Days:
    """The two day fields."""

    of_month: tuple[int, ...]
    last_of_month: bool
    nearest_weekdays: tuple[int, ...]
    """`15W`, the weekday nearest to the 15th, is 15. `LW` is `LAST`."""
    weekdays: tuple[int, ...]
    nth_weekdays: tuple[tuple[int, int], ...]
    """`5#2`, the second Friday, is `(5, 2)`. `5L`, the last one, is `(5, LAST)`."""
    either: bool
    """Whether it is enough for one of the two fields to match."""


@dataclass(frozen=True)
class Cron:
    text: str
    """The expression in its usual spelling."""
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    months: tuple[int, ...]
    days: Days
    fixed_time: bool
    """As in Vixie cron, it is unless the minute or the hour begins with `*`."""
    calendar: Calendar | None = None

    def wall_times(self, start: datetime, end: datetime) -> Iterator[datetime]:
        """The naive times in `[start, end)` that the expression names, in order."""
        times = _times_of_day(self.hours, self.minutes)
        for midnight in self._midnights(start, end):
            first, last = bisect_left(times, start - midnight), bisect_left(times, end - midnight)
            for index in range(first, last):
                yield midnight + times[index]

    def count(self, start: datetime, end: datetime) -> int:
        """How many `wall_times` there are, without making them."""
        times = _times_of_day(self.hours, self.minutes)
        return sum(
            bisect_left(times, end - midnight) - bisect_left(times, start - midnight)
            for midnight in self._midnights(start, end)
        )

    def shortest_gap(self) -> timedelta:
        """The least time from one tick to the next, by the wall clock."""
        times = _times_of_day(self.hours, self.minutes)
        overnight = min(b - a for a, b in pairwise(self._midnights(*_CYCLE))) + times[0] - times[-1]
        return min([overnight, *(b - a for a, b in pairwise(times))])

    def _midnights(self, start: datetime, end: datetime) -> Iterator[datetime]:
        """The starts of the matching days that reach into `[start, end)`."""
        for index in range(start.year * 12 + start.month - 1, end.year * 12 + end.month):
            year, month = index // 12, index % 12 + 1
            if month not in self.months:
                continue
            midnights = _midnights_in(self.days, year, month)
            days_off = self.calendar.days_off(year) if self.calendar else {}
            for midnight in midnights[bisect_left(midnights, start.date(), key=datetime.date) :]:
                if midnight >= end:
                    return
                if midnight.date() not in days_off:
                    yield midnight


@lru_cache(maxsize=4096)
def parse_cron(text: str) -> Cron:
    """Five fields or a shortcut. `@every` is an interval, and is read by `parse_timing`."""
    if len(text) > LONGEST_TEXT:
        raise Invalid(f"longer than {LONGEST_TEXT} characters", field="cron")
    text = re.sub(r"\b0+(?=[0-9])", "", " ".join(text.upper().split()))
    text = text.lower() if text.startswith("@") else text
    minute, hour, day, month, weekday = _five_fields(text)
    cron = Cron(
        text=text,
        minutes=_MINUTE.values(minute),
        hours=_HOUR.values(hour),
        months=_MONTH.values(month),
        days=_read_days(day, weekday),
        fixed_time=not (minute.startswith("*") or hour.startswith("*")),
    )
    if next(cron.wall_times(*_CYCLE), None) is None:
        fix = "pick a day that the month has, or L for its last"
        raise Invalid(f"day {day} of month {month} never comes; {fix}", field="cron")
    return cron


def _five_fields(text: str) -> list[str]:
    if text == "@reboot":
        fix = "start the job from your service manager"
        raise Invalid(f"@reboot is not a time, so it has no window; {fix}", field="cron")
    if text.startswith("@") and text not in SHORTCUTS:
        known = ", ".join([*SHORTCUTS, "@every 90m"])
        raise Invalid(f"unknown shortcut {brief(text)}; use one of {known}", field="cron")
    if re.match(r"(CRON_)?TZ ?=", text):
        fix = "remove it, and give the zone as timezone"
        raise Invalid(f"a time zone cannot be part of the expression; {fix}", field="cron")
    if text.startswith("CRON(") or "?" in text:
        raise Invalid(
            "this is the syntax of Quartz or AWS, which number the weekdays from Sunday as 1; "
            "write five fields, use * for ?, and name the weekdays, like 0 9 * * MON-FRI",
            field="cron",
        )
    fields = SHORTCUTS.get(text, text).split()
    if len(fields) != 5:
        fix = "leave out seconds and years" if len(fields) > 5 else "0 9 * * 1-5 is an example"
        expected = "five fields (minute, hour, day of month, month, day of week)"
        raise Invalid(f"expected {expected} but found {len(fields)}; {fix}", field="cron")
    return fields


def _read_days(day: str, weekday: str) -> Days:
    day_terms, weekday_terms = day.split(","), weekday.split(",")
    nearest = {term for term in day_terms if re.fullmatch(r"(L|[0-9]+)W", term)}
    nth = {term for term in weekday_terms if re.fullmatch(r".*#.*|([0-9]+|[A-Z]{3,})L", term)}
    of_month = {n for term in day_terms if term not in {"L", *nearest} for n in _DAY.values(term)}
    weekdays = {n % 7 for term in weekday_terms if term not in nth for n in _WEEKDAY.values(term)}
    return Days(
        of_month=tuple(sorted(of_month)),
        last_of_month="L" in day_terms,
        nearest_weekdays=tuple(
            sorted({LAST if term == "LW" else _DAY.number(term[:-1]) for term in nearest})
        ),
        weekdays=tuple(sorted(weekdays)),
        nth_weekdays=tuple(sorted({_nth_weekday(term) for term in nth})),
        either=not (day.startswith("*") or weekday.startswith("*")),
    )


def _nth_weekday(term: str) -> tuple[int, int]:
    weekday, numbered, nth = term.partition("#")
    if not numbered:
        return _WEEKDAY.number(term.removesuffix("L")) % 7, LAST
    if not re.fullmatch("[1-5]", nth):
        raise _WEEKDAY.fault(term, "needs 1 to 5 after the #, as in 5#2 for the second Friday")
    return _WEEKDAY.number(weekday) % 7, int(nth)


@lru_cache(maxsize=2048)
def _times_of_day(hours: tuple[int, ...], minutes: tuple[int, ...]) -> list[timedelta]:
    return [timedelta(hours=hour, minutes=minute) for hour in hours for minute in minutes]


@lru_cache(maxsize=4096)
def _midnights_in(days: Days, year: int, month: int) -> list[datetime]:
    like = _MONTH_OF_SHAPE[monthrange(year, month)]
    by_date = [*map(str, days.of_month), *(["L"] if days.last_of_month else [])]
    by_nth = [f"{weekday}#{nth}" for weekday, nth in days.nth_weekdays if nth != LAST]
    by_nth += [f"L{weekday}" for weekday, nth in days.nth_weekdays if nth == LAST]
    dates = _days_matching(",".join(by_date), "*", *like)
    dates |= {near for day in days.nearest_weekdays for near in _nearest_weekday(day, *like)}
    weekdays = _days_matching("*", ",".join(map(str, days.weekdays)), *like)
    weekdays |= {day for term in by_nth for day in _days_matching("*", term, *like)}
    matching = dates | weekdays if days.either else dates & weekdays
    return [_midnight(year, month, day) for day in sorted(matching)]


def _nearest_weekday(day: int, year: int, month: int) -> list[int]:
    """It is never in another month, and there is none if the month lacks the day."""
    length = monthrange(year, month)[1]
    wanted = length if day == LAST else day
    weekdays = [n for n in range(1, length + 1) if date(year, month, n).weekday() < 5]
    return [min(weekdays, key=lambda n: abs(n - wanted))] if wanted <= length else []


@lru_cache(maxsize=4096)
def _days_matching(day: str, weekday: str, year: int, month: int) -> frozenset[int]:
    if not day or not weekday:
        return frozenset()
    eve = _midnight(year, month, 1) - timedelta(minutes=1)
    coming: Iterator[datetime] = croniter(f"0 0 {day} * {weekday}", eve).all_next(datetime)
    return frozenset(match.day for match in takewhile(lambda match: match.month == month, coming))


def _midnight(year: int, month: int, day: int) -> datetime:
    return datetime.combine(date(year, month, day), time())
