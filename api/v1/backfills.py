"""Starting, following and cancelling a backfill."""

from fastapi import APIRouter

from api.backfills import plan_backfill, progress_of
from api.dispatch import Sent, carry_out, confirm, enqueue, journaled, refuse_archived
from api.models.backfills import Backfill
from api.models.specs import BackfillRequest
from api.session import Authenticated
from tickbook.core import commands as c
from tickbook.core.errors import Invalid
from tickbook.core.values import Window, ceil_second, floor_second
from tickbook.store import schedules
from tickbook.store.database import Connection, snapshot

router = APIRouter(tags=["recovery"])


@router.post("/schedules/{schedule}/backfill")
async def start_backfill(session: Authenticated, schedule: str, asked: BackfillRequest) -> Backfill:
    """Rerun what needs recovery in a range, which by default is the whole journal."""
    session.require("admin")
    found = await session.schedule(schedule)
    refuse_archived(found)
    order = _order(found, asked)
    plan = await plan_backfill(session, found.id, journaled(found), order)
    if asked.dry_run:
        return plan
    await carry_out(session, found, order)
    progress = await get_backfill(session, found.id)
    # Its followers may not have heard of it yet, so they are given as planned.
    known = progress.model_fields_set - {"downstream"}
    return plan.model_copy(update={name: getattr(progress, name) for name in known})


@router.get("/schedules/{schedule}/backfill")
async def get_backfill(session: Authenticated, schedule: str) -> Backfill:
    """The running backfill, or else the last one."""
    async with snapshot(session.pool) as sql:
        return await progress_of(sql, session.org_id, await session.schedule(schedule, sql))


@router.post("/schedules/{schedule}/backfill/cancel")
async def cancel_backfill(session: Authenticated, schedule: str) -> Backfill:
    """Start no more of its runs, nor of its followers'. Those that are running finish."""
    session.require("admin")
    found = await session.schedule(schedule)
    orders = {found.id: c.CancelBackfill()}
    # Followers outlast it, and one that has ended has no receipt left to tell them with.
    if (backfill := found.state and found.state.backfill) and backfill.root:
        followers = (await get_backfill(session, found.id)).downstream
        orders = {
            each.schedule_id: c.CancelBackfill(root=backfill.root) for each in followers
        } | orders

    async def cancel(sql: Connection) -> list[Sent]:
        return [await enqueue(session, sql, to, orders[to]) for to in sorted(orders)]

    await confirm(
        session,
        *sorted(
            await session.write(list[Sent], cancel), key=lambda each: each.schedule_id == found.id
        ),
    )
    return await get_backfill(session, found.id)


def _order(found: schedules.Schedule, asked: BackfillRequest) -> c.StartBackfill:
    now, fetched_from = ceil_second(found.now), found.state and found.state.fetched_from
    # An incremental schedule also covers time before its journal, and dependants rely on that.
    whole_start = min(found.journal.start, fetched_from or now) if found.journal else now
    start = floor_second(asked.from_ or whole_start)
    if asked.from_ and start >= min(asked.to or now, now):
        raise Invalid("must be in the past, and before `to`", field="from")
    span = Window(start=start, end=max(start, min(ceil_second(asked.to or now), now)))
    return c.StartBackfill(range=span, **asked.model_dump(exclude={"from_", "to", "dry_run"}))
