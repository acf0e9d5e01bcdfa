"""A long range as a calendar, in which each day is drawn as its worst entry."""

from datetime import date, datetime, timedelta
from itertools import groupby, pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

from api.console.time_view import start_of
from api.entries import reading
from api.session import Session
from tickbook.core.coverage import as_stale_soon
from tickbook.core.entries import EntryStatus
from tickbook.core.timing.zones import DAY
from tickbook.core.values import SECOND, Window
from tickbook.store import timeline

_SHORTEST, _LONGEST = timedelta(days=14), timedelta(days=800)


class Day(NamedTuple):
    date: date
    start: datetime
    end: datetime
    status: EntryStatus | None
    """None for a day outside the journal."""


async def months_of(
    session: Session, schedule_id: str, span: Window, zone: ZoneInfo
) -> list[list[Day]]:
    """The days that the span touches, by month. There are none if a calendar would not help."""
    if not _SHORTEST <= span.end - span.start <= _LONGEST:
        return []
    first, last = (each.astimezone(zone).date() for each in (span.start, span.end - SECOND))
    dates = [first + n * DAY for n in range((last - first).days + 2)]
    bounds = [start_of(each, zone) for each in dates]
    statuses = await _worst_between(session, schedule_id, bounds)
    days = (
        Day(each, start, end, statuses.get(start))
        for each, (start, end) in zip(dates, pairwise(bounds), strict=False)
    )
    return [list(month) for _, month in groupby(days, lambda day: day.date.month)]


async def _worst_between(
    session: Session, schedule_id: str, bounds: list[datetime]
) -> dict[datetime, EntryStatus]:
    async with reading(session, schedule_id) as journal:
        found = journal.schedule
        doubtful = [*(found.state.attempted if found.state else []), *journal.stale]
        slices = await timeline.sampled(journal.sql, found.id, bounds, doubtful)
    worst = {each.start: as_stale_soon(each.entry, journal.stale).status for each in slices}
    if pause := found.open_pause:
        for start, end in pairwise(bounds):
            if pause.start < end and start < found.now and worst.get(start) in (None, "covered"):
                worst[start] = "paused"
    return worst
