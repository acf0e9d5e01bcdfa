"""The rules of an incremental command's position: what it is asked for, and how far it got."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, time, timedelta
from hashlib import sha256
from typing import Any, NamedTuple

from tickbook.core.incremental import Incremental
from tickbook.core.quoting import brief
from tickbook.core.timestamps import read_timestamp
from tickbook.core.timing.zones import zone
from tickbook.core.values import UNIX_EPOCH

LONGEST_KEY = 256
_EXACT_FLOATS = 2**53


class Held(Exception):
    """The position must stay where it is. `reason` is the code in the receipt."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


class Item(NamedTuple):
    key: str
    """What ids are compared by. It is short and printable, whatever the id is."""
    id: str | int | float
    time: datetime
    body: Mapping[str, Any]


class Batch(NamedTuple):
    returned: int
    truncated: bool
    items: list[Item]
    """One for each id, with its first body and its newest time."""
    times: list[datetime]
    """One for each row, repeats included."""


def first_watermark(incremental: Incremental, created_at: datetime, timezone: str) -> datetime:
    if incremental.initial == "epoch":
        return UNIX_EPOCH
    if incremental.initial == "now":
        return created_at.astimezone(UTC)
    place = zone(timezone)
    # Where a clock change removes midnight, this is the instant of the change.
    return datetime.combine(created_at.astimezone(place).date(), time(), place).astimezone(UTC)


def cutoff(incremental: Incremental, watermark: datetime) -> datetime:
    """The time that a run is asked to fetch from, inclusive."""
    lookback = timedelta(seconds=incremental.lookback_seconds)
    return max(watermark, UNIX_EPOCH + lookback).astimezone(UTC) - lookback


def read_batch(
    incremental: Incremental, output: object, quote: Callable[[object], str] = brief
) -> Batch:
    """The items in a handler's output. One bad row holds them all, so that none is passed over.

    `quote` puts a value into a message.
    """
    if not isinstance(output, Mapping):
        raise Held("unreadable_output", f"the output is {quote(output)}, not an object")
    rows = _field(output, incremental.items_field)
    if not isinstance(rows, Iterable) or isinstance(rows, str | Mapping):
        problem = f"the output has no list called {incremental.items_field!r}"
        raise Held("items_field_missing", f"{problem}: {quote(output)}")
    truncated = output.get("truncated")
    if truncated not in (True, False, None):
        raise Held("unreadable_output", f"truncated is {quote(truncated)}, not true or false")

    id_field, time_field = incremental.cursor_field, incremental.watermark_from
    items: dict[str, Item] = {}
    times = []
    for index, row in enumerate(rows):
        id = _field(row, id_field)
        if not (key := _key(id)):
            problem = f"has no text or number in {id_field!r}: {quote(row)}"
            raise Held("cursor_missing", f"{incremental.items_field}[{index}] {problem}")
        try:
            moment = _instant(_field(row, time_field), quote)
        except ValueError as error:
            item = f"{incremental.items_field}[{index}] ({id_field} {quote(id)})"
            raise Held("bad_timestamp", f"{item}: {time_field} {error}") from None
        times.append(moment)
        if (first := items.get(key)) is None:
            items[key] = Item(key, id, moment, row)
        elif moment > first.time:
            items[key] = first._replace(time=moment)
    return Batch(len(times), bool(truncated), list(items.values()), times)


def newest_time(batch: Batch, ended_at: datetime) -> datetime | None:
    """A row dated after its run says nothing about how far the source has been read."""
    return max((moment for moment in batch.times if moment <= ended_at), default=None)


def advance(watermark: datetime, newest: datetime | None, started_at: datetime) -> datetime:
    """Never backwards, and never past the run's start: it may have missed rows written since."""
    return watermark if newest is None else max(watermark, min(newest, started_at))


def stalled(new_count: int, truncated: bool) -> Held | None:
    if new_count or not truncated:
        return None
    return Held(
        "stalled",
        "the output was truncated and had nothing new, so no run will get further; "
        "raise the cap, or have the handler leave out the ids in seen_param",
    )


def _field(value: object, path: str) -> Any:
    """The value under that very key, or else at the end of a path like `fields.updated`."""
    if not isinstance(value, Mapping):
        return None
    first, dot, rest = path.partition(".")
    found = value.get(path)
    return _field(value.get(first), rest) if found is None and dot else found


def _key(id: object) -> str:
    """Empty for what cannot be an id: a boolean, a container, a float that has lost digits."""
    if type(id) is float and abs(id) < _EXACT_FLOATS:
        return str(int(id) if id.is_integer() else id)
    if type(id) is not str and type(id) is not int:
        return ""
    key = str(id)
    if len(key) <= LONGEST_KEY and key.isprintable():
        return key
    return f"sha256:{sha256(key.encode(errors='surrogatepass')).hexdigest()}"


def _instant(value: object, quote: Callable[[object], str]) -> datetime:
    if value is None:
        raise ValueError("is missing")
    if not isinstance(value, str):
        raise ValueError(f"is {quote(value)}; return ISO 8601 text, like 2026-01-31T09:00:00Z")
    try:
        moment = read_timestamp(value)
        if moment.tzinfo is not None:
            return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError(f"{quote(value)} is not a time like 2026-01-31T09:00:00Z") from None
    raise ValueError(f"{quote(value)} has no offset; add Z, or one like +02:00")
