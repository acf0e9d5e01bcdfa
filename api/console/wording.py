"""Times, amounts and states, as people read and type them."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from api.models.replies import Entry, Schedule, Segment
from api.problems import fault_in
from tickbook.core.amounts import MICROS_PER_CREDIT
from tickbook.core.errors import Invalid, TickbookError
from tickbook.core.quoting import brief
from tickbook.core.state import State
from tickbook.core.timing.zones import YEARS
from tickbook.core.values import SECOND, iso

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_LABELS = {
    "AUTO_DISABLED": "Auto-disabled",
    "EXCLUDED": "Paused",
    "UNCOVERED": "Gap",
    "stopped": "Stopped by itself",
}
_COMMANDS = {"edit-epoch": "edit", "rerun-gap": "rerun", "archive": "delete"}
_MOST_CREDITS = 10**9
_SHAPES = {
    "region": "write it with lower-case letters, digits and hyphens, like eu-west-1",
    "sha256": "must be 64 hexadecimal digits",
    "endpoint": "must be a URL like https://s3.example.com:9000",
    "main_class": "must be a Java class name, like com.example.Main",
    "name": "write a short name with letters, digits and hyphens, like nightly-load",
    "image": "must be an image's name, like python:3.12-slim",
}
"""What each field that is checked against a regular expression must look like."""
_REASONS = {
    "outage": "Tickbook was not running at the tick",
    "paused_after_failures": "Too many ticks in a row failed",
    "held_after_restore": "The schedule was held after its database was restored, lost commits "
    "or was copied",
    "late": "Tickbook was overloaded, and the next tick came first",
    "overlap": "The run before was still active",
    "too_many_runs": "Too many runs were active",
    "edited": "An edit started a new epoch before the next tick",
    "paused": "The schedule was paused before this could run",
    "archived": "The schedule was deleted before this could run",
    "superseded": "An edit replaced the settings before this could run",
    "recovery": "It waits for a retry or recovery of an earlier window",
    "history": "Added as history",
    "redo": "A backfill was asked to redo it",
    "truncated": "The run delivered only part of what the source has",
    "auto_disabled": "Too many starts in a row failed",
}


@dataclass(frozen=True)
class Clock:
    """The viewer's time zone and the present time."""

    zone: ZoneInfo
    now: datetime

    def typed(self, moment: datetime) -> str:
        """Format a time as it would be typed into a form."""
        local = moment.astimezone(self.zone)
        if local.year not in YEARS:  # It would be refused, though the same time in UTC is not.
            return iso(moment)
        return f"{local:%Y-%m-%d %H:%M:%S}{_offset_if_repeated(local)}"

    def full(self, moment: datetime) -> str:
        local = moment.astimezone(self.zone)
        return f"{local:%a %Y-%m-%d %H:%M:%S %Z}"

    def short(self, moment: datetime, *, seconds: bool = True) -> str:
        local = moment.astimezone(self.zone)
        year = "" if local.year == self.now.astimezone(self.zone).year else f" {local.year}"
        return f"{local:%b} {local.day}{year}, {_time_of_day(local, seconds)}"

    def window(self, start: datetime, end: datetime | None) -> str:
        if end is None:
            return f"{self.short(start)} → now"
        first, last = start.astimezone(self.zone), end.astimezone(self.zone)
        seconds = bool(first.second or last.second)
        same_day = first.date() == last.date()
        until = _time_of_day(last, seconds) if same_day else self.short(end, seconds=seconds)
        return f"{self.short(start, seconds=seconds)} → {until}"

    def relative(self, moment: datetime) -> str:
        distance = abs(moment - self.now)
        if distance < timedelta(seconds=1):
            return "now"
        words = length_of_time(distance // timedelta(seconds=1))
        return f"in {words}" if moment > self.now else f"{words} ago"


def length_of_time(length: timedelta | float) -> str:
    """`340 ms`, `4.2s`, or the two largest units: `1h 30m`."""
    seconds = max(0, length.total_seconds() if isinstance(length, timedelta) else length)
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    left, parts = round(seconds), list[tuple[int, str]]()
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append((count, unit))
    return " ".join(f"{count}{unit}" for count, unit in parts[:2] if count)


def read_credits(text: str, field: str) -> int:
    # A comma is refused, because 1,500 means different amounts in different countries.
    if not re.fullmatch(r"[0-9]{1,10}(\.[0-9]{0,6})?|\.[0-9]{1,6}", text):
        rule = "write it like 12.50, with at most six decimals"
        raise Invalid(f"{brief(text)} is not an amount of credits; {rule}", field=field)
    if not 0 < Decimal(text) <= _MOST_CREDITS:
        raise Invalid(f"must be more than 0, and at most {_MOST_CREDITS:,}", field=field)
    return int(Decimal(text) * MICROS_PER_CREDIT)


def label(state: str) -> str:
    return _LABELS.get(state) or state.replace("_", " ").capitalize()


def command(kind: str) -> str:
    return _COMMANDS.get(kind) or kind.replace("-", " ")


def next_run(schedule: Schedule) -> datetime | None:
    return schedule.next_tick and schedule.next_tick + schedule.delay_seconds * SECOND


def is_backfilling(state: State | None) -> bool:
    """A backfill that was stopped still bars another, until the runs that it started have ended."""
    return bool(state and (state.running_backfill or state.count_active("backfill")))


def first_and_last_second(segment: Segment) -> str:
    return f"{iso(segment.start)} {iso(segment.end - SECOND)}"


def entry_state(entry: Entry) -> str:
    """A truncated run succeeds, but its entry must not look as if that covered it."""
    return "TRUNCATED" if entry.reason == "truncated" else entry.state


def reason(code: str | None) -> str:
    match (code or "").partition(": "):
        case ("input_changed", _, name):
            return f"Its input {name} has changed" if name else "An input has changed"
        case ("upstream", _, detail):
            return sentence(detail) or "It waited for its inputs"
    return _REASONS.get(code or "") or sentence(code or "")


def refusal(error: TickbookError | ValidationError | RequestValidationError) -> TickbookError:
    if isinstance(error, TickbookError):
        return error
    first = error.errors()[0]
    fault = fault_in(first)
    message = fault.message.replace("Input should be", "must be").replace("String should", "must")
    if first["type"] == "string_pattern_mismatch":
        message = _SHAPES.get(fault.field.rpartition(".")[2], "has a character that is not allowed")
    return Invalid(message, field=fault.field)


def sentence(text: str) -> str:
    """Capitalize the text, unless its first word is a code or an address."""
    return text[0].upper() + text[1:] if text.partition(" ")[0].isalpha() else text


def _time_of_day(local: datetime, seconds: bool) -> str:
    return local.strftime("%H:%M:%S" if seconds else "%H:%M") + _offset_if_repeated(local)


def _offset_if_repeated(local: datetime) -> str:
    repeated = local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()
    return local.replace(microsecond=0).isoformat()[19:] if repeated else ""
