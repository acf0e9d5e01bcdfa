"""One schedule: its timeline, journal and charts, and what can be done to it."""

from datetime import timedelta
from typing import Literal

from fastapi import Response

from api import views
from api.console import drawing
from api.console.gate import Admin, Member, Posted, console_router
from api.console.visit import Done
from api.models import replies
from api.models.fields import Instant
from api.models.specs import BackfillRequest, RerunRequest, ResumeRequest
from api.paging import Cursor
from api.session import Session
from api.v1 import backfills, journal, receipts, recovery, schedules
from api.v1.runs import list_runs
from tickbook.core.amounts import counted
from tickbook.core.overdue import EXPLANATIONS
from tickbook.core.values import Window, ceil_second
from tickbook.store import graph, health, runs, timeline
from tickbook.store.entries import StoredJournals
from tickbook.store.schedules import Schedule

router = console_router()

Range = Literal["recent", "1h", "6h", "24h", "7d", "30d", "1y"]

HOURS: dict[Range, int] = {"1h": 1, "6h": 6, "24h": 24, "7d": 168, "30d": 720, "1y": 8760}
_RECENT_ENTRIES = 60
_JOURNAL_PAGE = 20
_LISTED_APART = 4


@router.get("/schedules/{schedule}")
async def show_schedule(
    visit: Member,
    schedule: str,
    range: Range = "recent",
    needs_recovery: bool = False,
    until: Instant | None = None,
    cursor: Cursor = None,
) -> Response:
    session, found = visit.session, await visit.session.schedule(schedule)
    shown, span = views.schedule(session, found), await _span(session, found, range)
    coverage = await journal.get_coverage(session, found.id, span.start, span.end)
    page = await journal.list_entries(
        session, found.id, needs_recovery or None, until, _JOURNAL_PAGE, cursor
    )
    run_ids = [run_id for entry in page.items for run_id in entry.attempts]
    attempts = await runs.find(session.pool, session.org_id, run_ids)
    latest = await list_runs(session, found.id, limit=_RECENT_ENTRIES)
    overdue = (await health.overdue(session.pool)).get(found.id)
    saved = await graph.read(session.pool, session.org_id)
    running = found.state and found.state.running_backfill
    return visit.page(
        "schedule",
        schedule=shown,
        upstream_ids={name: each for each, name in found.upstream_names.items()},
        dependants=[saved.nodes[each] for each in saved.dependants(found.id)],
        backfill=running and await backfills.get_backfill(session, found.id),
        holes=(await journal.list_entries(session, found.id, True, limit=_LISTED_APART)).items,
        has_paused_time=await _has_paused_time(session, found),
        waiting=found.state.waiting if found.state else 0,
        overdue=overdue and EXPLANATIONS[overdue.why],
        ranges=["recent", *HOURS],
        chosen_range=range,
        coverage=coverage,
        timeline=drawing.timeline(coverage, visit.zone),
        journal=page,
        attempts={run.id: views.run(run) for run in attempts},
        needs_recovery=needs_recovery,
        from_newest=not (cursor or until),
        manual=await list_runs(session, found.id, "manual", limit=_LISTED_APART),
        charts=drawing.charts(latest.items, shown.watermark, found.now),
    )


@router.get("/schedules/{schedule}/receipts")
async def download_receipts(visit: Member, schedule: str) -> Response:
    found = await visit.session.schedule(schedule)
    export = await receipts.export_receipts(visit.session, found.id, upstream=True)
    export.headers["Content-Disposition"] = f'attachment; filename="{found.id}.jsonl"'
    return export


@router.post("/schedules/{schedule}/pause")
async def pause(visit: Admin, schedule: str) -> Done:
    await schedules.pause_schedule(visit.session, schedule)
    return Done(notice="Paused. Runs that have started will finish.")


@router.post("/schedules/{schedule}/resume")
async def resume(visit: Admin, schedule: str, form: Posted) -> Done:
    asked = ResumeRequest(catch_up=bool(form["catch_up"]))
    await schedules.resume_schedule(visit.session, schedule, asked)
    return Done(notice="Resumed, and catching up." if asked.catch_up else "Resumed.")


@router.post("/schedules/{schedule}/delete")
async def delete(visit: Admin, schedule: str) -> Done:
    await schedules.archive_schedule(visit.session, schedule)
    return Done(notice="Deleted. Its journal and receipts are under Archived.", location="/")


@router.post("/schedules/{schedule}/rerun")
async def rerun(visit: Admin, schedule: str, form: Posted) -> Done:
    asked = RerunRequest(entry=form["entry"], force=bool(form["force"]))
    run = await recovery.rerun(visit.session, schedule, asked)
    if isinstance(run, replies.Entry):
        return Done(notice="It will be rerun as soon as its inputs are covered.")
    return Done(notice=f"Attempt {run.attempt} has begun.")


@router.post("/schedules/{schedule}/recover")
async def recover(visit: Admin, schedule: str) -> Done:
    backfill = await backfills.start_backfill(visit.session, schedule, BackfillRequest())
    return Done(notice=f"Recovering with {counted(backfill.total, 'run')}.")


@router.post("/schedules/{schedule}/recover/stop")
async def stop_recovering(visit: Admin, schedule: str) -> Done:
    await backfills.cancel_backfill(visit.session, schedule)
    return Done(notice="Stopped. Runs that have started will finish.")


@router.get("/commands/{command}")
async def show_command(visit: Member, command: str) -> replies.CommandStatus:
    """A page polls this after a form was answered with 202."""
    return await schedules.get_command(visit.session, command)


async def _has_paused_time(session: Session, found: Schedule) -> bool:
    if found.open_pause or found.journal is None:
        return bool(found.open_pause)
    return bool(await StoredJournals(session.pool).spans(found.id, ["paused"], found.journal, 1))


async def _span(session: Session, found: Schedule, chosen: Range) -> Window:
    """The range to draw. `recent` fits the last entries, however far apart their ticks are."""
    now, whole = ceil_second(found.now), found.journal
    if chosen != "recent" or whole is None:
        return Window(start=now - timedelta(hours=HOURS.get(chosen, 1)), end=now)
    recent = await timeline.newest(
        session.pool, found.id, needs_recovery=None, until=None, limit=_RECENT_ENTRIES
    )
    start = min((entry.start for entry in recent), default=whole.start)
    # A long standstill would squeeze the entries into a sliver.
    return Window(start=start, end=max(whole.end, min(now, whole.end + (whole.end - start) / 2)))
