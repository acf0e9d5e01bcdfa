"""Lengths of elapsed time, such as `90m`."""

import re
from fractions import Fraction

from tickbook.core.errors import Invalid
from tickbook.core.quoting import brief

LONGEST_DAYS = 3660

_UNITS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
_SPELLINGS = {
    spelling: seconds
    for name, seconds in {**_UNITS, "week": 604800, "hr": 3600, "min": 60, "sec": 1}.items()
    for spelling in (name, f"{name}s", name[0])
}
_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,6})?) ?([a-z]+) ?")


def read_duration(text: str, field: str) -> int:
    """The seconds in `90m`, `1h30m`, `1.5h` or `2 days`."""
    typed = " ".join(text.lower().split()) if len(text) <= 100 else ""
    parts = _PART.findall(typed)
    if not parts or _PART.sub("", typed) or any(unit not in _SPELLINGS for _, unit in parts):
        fix = "write a number and a unit (s, m, h, d or w), like 90m; months and years need cron"
        raise Invalid(f"{brief(text)} is not a duration; {fix}", field=field)
    seconds = sum(Fraction(number) * _SPELLINGS[unit] for number, unit in parts)
    if seconds % 1 or not 1 <= seconds <= LONGEST_DAYS * _UNITS["day"]:
        raise Invalid(f"{typed} must be whole seconds, from 1s to {LONGEST_DAYS}d", field=field)
    return int(seconds)


def format_duration(seconds: int) -> str:
    """`90m`: the spelling in the largest unit that divides it."""
    count, unit = _in_largest_unit(seconds)
    return f"{count}{unit[0]}"


def duration_in_words(seconds: int) -> str:
    count, unit = _in_largest_unit(seconds)
    return f"{count} {unit}{'' if count == 1 else 's'}"


def _in_largest_unit(seconds: int) -> tuple[int, str]:
    return next((seconds // size, unit) for unit, size in _UNITS.items() if seconds % size == 0)
