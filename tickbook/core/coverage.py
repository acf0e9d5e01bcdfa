"""Which time is covered. Everything that says "covered" gets its answer from here."""

from collections.abc import Sequence
from datetime import datetime

from tickbook.core.entries import EntryStatus
from tickbook.core.reader import Reader
from tickbook.core.spans import difference, intersection, union
from tickbook.core.state import State
from tickbook.core.values import Window, floor_second


def counted_statuses(*, ignore_paused: bool) -> list[EntryStatus]:
    return ["covered", "paused"] if ignore_paused else ["covered"]


def covered_time(
    state: State, counted: Sequence[Window], now: datetime, *, ignore_paused: bool
) -> list[Window]:
    """`counted` is the time of the entries that have one of the `counted_statuses`.

    An entry with an open attempt is left out, because its data is being written again.
    """
    if ignore_paused and state.open_pause:
        counted = union([*counted, Window(start=state.open_pause, end=floor_second(now))])
    return difference(counted, state.attempted)


async def covered_in(
    reader: Reader,
    schedule_id: str,
    state: State,
    span: Window,
    now: datetime,
    *,
    ignore_paused: bool = False,
    limit: int | None = None,
) -> list[Window]:
    """The covered parts of a span. `limit` bounds how many are looked for, from its start."""
    within = Window(start=span.start, end=min(span.end, state.cursor))
    statuses = counted_statuses(ignore_paused=ignore_paused)
    counted = await reader.spans(schedule_id, statuses, within, limit)
    return intersection(covered_time(state, counted, now, ignore_paused=ignore_paused), [span])


def covered_until(covered: Sequence[Window], start: datetime) -> datetime:
    """Time is covered without a break from `start` up to this moment."""
    return next((each.end for each in covered if each.start <= start < each.end), start)
