"""Running by hand: run now, rerun, and setting the position."""

from datetime import datetime, timedelta

from fastapi import APIRouter

from api.dispatch import carry_out, journaled
from api.entries import reading
from api.models import replies
from api.models.specs import Bounds, PositionRequest, RerunRequest
from api.session import Authenticated, Session
from api.v1.runs import get_run, window_of
from tickbook.core import commands as c
from tickbook.core.entries import entry_start
from tickbook.core.errors import Invalid, NotFound
from tickbook.core.quoting import brief
from tickbook.core.terms import PositionChange
from tickbook.core.timestamps import read_timestamp
from tickbook.core.values import SECOND, Window
from tickbook.store import positions, schedules, timeline

router = APIRouter(tags=["recovery"])

_CLOCK_SKEW = timedelta(minutes=1)


@router.post("/schedules/{schedule}/run-now", status_code=201)
async def run_now(session: Authenticated, schedule: str, bounds: Bounds) -> replies.Run:
    found = await session.schedule(schedule)
    order = c.RunNow(window=window_of(bounds.window_start, bounds.window_end))
    status = await carry_out(session, found, order)
    return await get_run(session, status.run_id or "")


@router.post("/schedules/{schedule}/rerun", status_code=201)
async def rerun(
    session: Authenticated, schedule: str, asked: RerunRequest
) -> replies.Run | replies.Entry:
    """If the entry's inputs are not covered, the rerun waits, and the reply is the entry."""
    session.require("admin")
    found = await session.schedule(schedule)
    start = await _start_of_entry(session, found, asked.entry)
    status = await carry_out(session, found, c.Rerun(window_start=start, force=asked.force))
    if status.run_id:
        return await get_run(session, status.run_id)
    async with reading(session, found.id) as journal:
        first_second = Window(start=start, end=start + SECOND)
        (entry,) = await journal.show(
            await timeline.overlapping(journal.sql, found.id, first_second, 1)
        )
    return entry


@router.get("/schedules/{schedule}/position")
async def get_position(session: Authenticated, schedule: str) -> replies.Position:
    found = await session.schedule(schedule)
    if (position := journaled(found).position) is None:
        raise NotFound("the schedule runs no incremental command", code="not_incremental")
    count = await positions.count(session.pool, found.id)
    return replies.Position(watermark=position.watermark, seen_count=count, set_at=position.set_at)


@router.put("/schedules/{schedule}/position")
async def set_position(
    session: Authenticated, schedule: str, asked: PositionRequest
) -> replies.Position:
    session.require("admin")
    found = await session.schedule(schedule)
    clear_ids = asked.clear_ids or asked.seen_count == 0
    if asked.watermark is None and not clear_ids:
        raise Invalid("give a watermark, clear_ids, or both", field="watermark")
    if asked.watermark and asked.watermark > found.now + _CLOCK_SKEW:
        raise Invalid("is in the future, so records would be passed over", field="watermark")
    change = PositionChange(watermark=asked.watermark, clear_ids=clear_ids)
    await carry_out(session, found, c.SetPosition(position=change))
    return await get_position(session, found.id)


async def _start_of_entry(session: Session, found: schedules.Schedule, entry: str) -> datetime:
    named = entry_start(found.id, entry)
    moment = named or _moment_in(entry)
    if moment and found.journal and found.journal.start <= moment < found.journal.end:
        span = Window(start=moment, end=moment + SECOND)
        for each in await timeline.overlapping(session.pool, found.id, span, 1):
            if named in (None, each.start):
                return each.start
    elif moment and found.state and (paused := found.state.open_pause) and moment >= paused:
        return paused
    raise NotFound(f"the journal has no entry {brief(entry)}", field="entry")


def _moment_in(text: str) -> datetime | None:
    try:
        moment = read_timestamp(text)
    except (ValueError, OverflowError):
        return None
    if moment.tzinfo is None:
        raise Invalid("a time needs an offset, like Z or +02:00", field="entry")
    return moment
