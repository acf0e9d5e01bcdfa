"""The list of schedules."""

from collections import defaultdict
from typing import Annotated

from fastapi import Query, Response

from api import views
from api.console.gate import Member, console_router
from tickbook.core.coverage import as_stale_soon, going_stale
from tickbook.core.entries import EntryStatus
from tickbook.store import health, overview, runners, timeline
from tickbook.store.database import snapshot
from tickbook.store.entries import StoredJournals

router = console_router()

PAGE_SIZE = 50
STRIP_ENTRIES = 30


@router.get("/")
@router.get("/schedules")
async def show_schedules(
    visit: Member,
    show: overview.Group = "all",
    search: str = "",
    page: Annotated[int, Query(ge=1, le=10**6)] = 1,
) -> Response:
    session, offset = visit.session, (page - 1) * PAGE_SIZE
    # Schedules that have stopped are shown and counted as stopped.
    unserved = await health.overdue(session.pool)
    overdue = [key for key, each in unserved.items() if each.why not in ("disabled", "held")]
    found = await overview.listed(
        session.pool,
        session.org_id,
        overdue,
        group=show,
        search=search.strip(),
        offset=offset,
        limit=PAGE_SIZE + 1,
    )
    shown = found[:PAGE_SIZE]
    strips: defaultdict[str, list[EntryStatus]] = defaultdict(list)
    ids = [schedule.id for schedule in shown]
    async with snapshot(session.pool) as sql:
        reader = StoredJournals(sql)
        stale = {s.id: await going_stale(reader, s.id, s.state) for s in shown if s.state}
        for schedule_id, entry in await timeline.newest_of_each(sql, ids, STRIP_ENTRIES):
            strips[schedule_id].append(as_stale_soon(entry, stale.get(schedule_id, [])).status)
    for schedule in shown:
        if schedule.open_pause:
            strips[schedule.id].append("paused")
    return visit.page(
        "schedules",
        schedules=[views.schedule(session, schedule) for schedule in shown],
        recovering={s.id for s in shown if s.state and s.state.running_backfill},
        strips=strips,
        strip_entries=STRIP_ENTRIES,
        totals=await overview.totals(session.pool, session.org_id, overdue),
        overdue=overdue,
        has_worker=bool(await runners.alive(session.pool)),
        show=show,
        search=search,
        page=page,
        more=len(found) > PAGE_SIZE,
    )
