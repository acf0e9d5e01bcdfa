"""The small values that every rule is written in."""

from datetime import UTC, datetime, timedelta
from functools import partial
from operator import eq
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

SECOND = timedelta(seconds=1)
UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Value(BaseModel):
    """Immutable, compared by content, and plain JSON on the wire. Its times are in UTC."""

    model_config = ConfigDict(frozen=True)


class StrictValue(Value):
    """Refuses unknown fields, so that no process acts on half of what a later version stored."""

    model_config = ConfigDict(extra="forbid")


def sparse(default: Any) -> Any:
    """A field that is left out of the JSON while it has its default, to keep the JSON short."""
    # An empty list's type is its factory, which costs far less than pydantic's copy of a default.
    given = {"default_factory": type(default)} if default in ([], {}) else {"default": default}
    return Field(**given, exclude_if=partial(eq, default))


class Window(Value):
    """The half-open span `[start, end)`, in whole seconds."""

    start: datetime
    end: datetime

    def __str__(self) -> str:
        return f"[{iso(self.start)}, {iso(self.end)})"

    def overlaps(self, other: "Window") -> bool:
        return self.start < other.end and other.start < self.end


ALL_TIME = Window(start=datetime(1, 1, 2, tzinfo=UTC), end=datetime(9999, 1, 1, tzinfo=UTC))


def iso(moment: datetime) -> str:
    """`2026-01-01T10:00:00Z`, with a fraction only if the moment has one."""
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def floor_second(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(microsecond=0)


def ceil_second(moment: datetime) -> datetime:
    return floor_second(moment) + (SECOND if moment.microsecond else timedelta())
