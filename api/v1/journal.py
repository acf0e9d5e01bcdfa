"""A schedule's journal, and how much of a range it covers."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import AwareDatetime

from api.entries import JournalView, reading
from api.models import replies
from api.models.fields import Instant
from api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, page_of, place_in
from api.session import Authenticated
from tickbook.core.coverage import covered_in, covered_until
from tickbook.core.errors import Invalid
from tickbook.core.values import SECOND, Window, ceil_second, floor_second
from tickbook.store import timeline
from tickbook.store.entries import StoredJournals
from tickbook.store.timeline import Slice

router = APIRouter(tags=["journal"])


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
    async with reading(session, schedule) as journal:
        until, pause = place_in(cursor, AwareDatetime) or until, journal.schedule.open_pause
        first = [pause] if pause and not (needs_recovery or until) else []
        stored = await timeline.newest(
            journal.sql,
            journal.schedule.id,
            needs_recovery=needs_recovery,
            until=first[0].start if first else until,
            limit=limit + 1,
        )
        shown = await journal.show([*first, *stored])
    return page_of(shown, limit, lambda entry: entry, lambda entry: entry.window_start)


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
    if start and end and start >= end:
        raise Invalid("must be before `to`", field="from")
    async with reading(session, schedule) as journal:
        now = floor_second(journal.schedule.now)
        whole = journal.schedule.journal or Window(start=now, end=now)
        start = floor_second(start or min(whole.start, end or whole.start))
        span = Window(start=start, end=ceil_second(end or max(whole.end, start)))
        return await _coverage(journal, span, segments, ignore_paused)


async def _coverage(
    journal: JournalView, span: Window, segments: int, ignore_paused: bool
) -> replies.Coverage:
    found, reader, until = journal.schedule, StoredJournals(journal.sql), span.start
    if found.state:
        covered = await covered_in(
            reader, found.id, found.state, span, found.now, ignore_paused=ignore_paused, limit=1
        )
        until = covered_until(covered, span.start)
    exact, slices = await _slices(journal, span, segments)
    shown = await journal.show([each.entry for each in slices])
    return replies.Coverage(
        from_=span.start,
        to=span.end,
        complete=span.start < until == span.end,
        covered_until=until,
        holes=await timeline.holes_in(journal.sql, found.id, span, journal.stale),
        exact=exact,
        segments=[
            replies.Segment(start=start, end=end, status=entry.status, entry=entry)
            for (start, end, _), entry in zip(slices, shown, strict=True)
        ],
    )


async def _slices(journal: JournalView, span: Window, most: int) -> tuple[bool, list[Slice]]:
    """Whether the range has few enough entries to give each its own slice, and the slices."""
    found = journal.schedule
    entries = await timeline.overlapping(journal.sql, found.id, span, most + 1)
    exact = len(entries) <= most
    if exact or found.journal is None or found.state is None:
        slices = [Slice(entry.start, entry.end, entry) for entry in entries]
    else:
        start, end = max(span.start, found.journal.start), min(span.end, found.journal.end)
        seconds = (end - start) // SECOND
        bounds = sorted({start + seconds * n // most * SECOND for n in range(most + 1)})
        doubtful = [*found.state.attempted, *journal.stale]
        slices = await timeline.sampled(journal.sql, found.id, bounds, doubtful)
    if pause := found.open_pause:
        slices.append(Slice(pause.start, floor_second(found.now), pause))
    clipped = (Slice(max(a, span.start), min(b, span.end), entry) for a, b, entry in slices)
    return exact, [each for each in clipped if each.start < each.end]
