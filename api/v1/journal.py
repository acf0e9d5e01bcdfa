"""A schedule's journal, and how much of a range it covers."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import AwareDatetime

from api import views
from api.models import replies
from api.models.fields import Instant
from api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, page_of, place_in
from api.session import Authenticated, Session
from tickbook.core.entries import EntryKind, EntryState
from tickbook.core.errors import Invalid
from tickbook.core.values import SECOND, Window, ceil_second, floor_second
from tickbook.store import entries, schedules

router = APIRouter(tags=["journal"])

SegmentStatus = Literal["covered", "hole", "pending", "paused"]


@router.get("/schedules/{schedule}/journal")
async def list_entries(
    session: Authenticated,
    schedule: str,
    needs_recovery: bool | None = None,
    until: Instant | None = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[replies.Entry]:
    """`until` leaves out the entries that end after it."""
    found = await session.schedule(schedule)
    until, pause = place_in(cursor, AwareDatetime) or until, views.open_pause(found)
    first = [pause] if pause and not (needs_recovery or until) else []
    rows = await entries.newest(
        session.pool,
        found.id,
        needs_recovery=needs_recovery,
        until=pause.window_start if pause and first else until,
        limit=limit + 1,
    )
    listed = [*first, *(views.entry(found.id, row) for row in rows)]
    return page_of(listed, limit, lambda entry: entry, lambda entry: entry.window_start)


@router.get("/schedules/{schedule}/coverage")
async def get_coverage(
    session: Authenticated,
    schedule: str,
    start: Annotated[Instant | None, Query(alias="from")] = None,
    end: Annotated[Instant | None, Query(alias="to")] = None,
    segments: Annotated[int, Query(ge=1, le=2000)] = 400,
    ignore_paused: bool = False,
) -> replies.Coverage:
    """By default the range is the whole journal. Paused time counts as not processed."""
    found = await session.schedule(schedule)
    if start and end and start >= end:
        raise Invalid("must be before `to`", field="from")
    now = floor_second(found.row["now"])
    whole = found.journal or Window(start=now, end=now)
    start = floor_second(start or min(whole.start, end or whole.start))
    span = Window(start=start, end=ceil_second(end or max(whole.end, start)))
    covered_until = await _covered_until(session, found, span, ignore_paused)
    exact, shown = await segments_of(session, found, span, segments)
    return replies.Coverage(
        from_=span.start,
        to=span.end,
        complete=span.start < covered_until == span.end,
        covered_until=covered_until,
        holes=await entries.holes_in(session.pool, found.id, span),
        exact=exact,
        segments=shown,
    )


async def segments_of(
    session: Session, found: schedules.Schedule, span: Window, most: int
) -> tuple[bool, list[replies.Segment]]:
    """Return whether the range has few enough entries to show each one, and its segments."""
    rows = await entries.overlapping(session.pool, found.id, span, most + 1)
    exact = len(rows) <= most
    if exact or found.journal is None:
        parts = [(row["window_start"], row["window_end"], row) for row in rows]
    else:
        start, end = max(span.start, found.journal.start), min(span.end, found.journal.end)
        seconds = (end - start) // SECOND
        bounds = sorted({start + seconds * n // most * SECOND for n in range(most + 1)})
        rows = await entries.sampled(session.pool, found.id, bounds)
        parts = [(row["slice_start"], row["slice_end"], row) for row in rows]
    shown = [(start, end, views.entry(found.id, row)) for start, end, row in parts]
    if pause := views.open_pause(found):
        shown.append((pause.window_start, floor_second(found.row["now"]), pause))
    clipped = ((max(start, span.start), min(end, span.end), entry) for start, end, entry in shown)
    return exact, [_segment(start, end, entry) for start, end, entry in clipped if start < end]


def status_of(kind: EntryKind, state: EntryState, needs_recovery: bool) -> SegmentStatus:
    if needs_recovery:
        return "hole"
    if kind == "paused":
        return "paused"
    return "pending" if state in ("PENDING", "RUNNING") else "covered"


def _segment(start: datetime, end: datetime, entry: replies.Entry) -> replies.Segment:
    status = status_of(entry.kind, entry.state, entry.needs_recovery)
    return replies.Segment(start=start, end=end, status=status, entry=entry)


async def _covered_until(
    session: Session, found: schedules.Schedule, span: Window, ignore_paused: bool
) -> datetime:
    state, journal = found.state, found.journal
    if state is None or journal is None or span.start < journal.start:
        return span.start
    # The state was read first, so a run that has ended since is still counted as open.
    open_entries = [run.entry_window for run in state.active.values() if run.entry_window]
    stops = [
        span.end,
        floor_second(found.row["now"]) if ignore_paused and state.open_pause else journal.end,
        await entries.first_unprocessed(
            session.pool, found.id, span.start, pauses=not ignore_paused
        ),
        *(window.start for window in open_entries if window.end > span.start),
    ]
    return max(span.start, min(stop for stop in stops if stop))
