"""One schedule: its timeline, journal and charts, and what can be done to it."""

from datetime import datetime

from fastapi import Response

from api import views
from api.console import days, drawing
from api.console.backfill import last_backfill
from api.console.gate import Admin, Member, Posted, console_router
from api.console.time_view import TimeView, Viewed
from api.console.visit import Done
from api.console.wording import is_backfilling
from api.models import replies
from api.models.fields import Instant
from api.models.specs import RerunRequest, ResumeRequest
from api.paging import Cursor
from api.session import Session
from api.v1 import journal, receipts, recovery, schedules
from api.v1.runs import list_runs
from tickbook.core.entries import ANY
from tickbook.core.overdue import EXPLANATIONS
from tickbook.core.values import ALL_TIME, SECOND, Window, ceil_second
from tickbook.store import commands, graph, health, runs, timeline
from tickbook.store.entries import StoredJournals
from tickbook.store.schedules import Schedule

router = console_router()

_RECENT_ENTRIES = 60
_SEGMENTS = 200
_JOURNAL_PAGE = 20
_LISTED_APART = 4


@router.get("/schedules/{schedule}")
async def show_schedule(
    visit: Member,
    schedule: str,
    view: Viewed,
    at: Instant | None = None,
    needs_recovery: bool = False,
    until: Instant | None = None,
    cursor: Cursor = None,
) -> Response:
    session, found = visit.session, await visit.session.schedule(schedule)
    shown, span = views.schedule(session, found), await _span(session, found, view)
    until = until or await _end_of_last_in(session, found, view.fixed)
    coverage = await journal.get_coverage(session, found.id, span.start, span.end, _SEGMENTS)
    page = await journal.list_entries(
        session, found.id, needs_recovery or None, until, _JOURNAL_PAGE, cursor
    )
    run_ids = [run_id for entry in page.items for run_id in entry.attempts]
    attempts = await runs.find(session.pool, session.org_id, run_ids)
    latest = await list_runs(session, found.id, limit=_RECENT_ENTRIES)
    overdue = (await health.overdue(session.pool)).get(found.id)
    saved = await graph.read(session.pool, session.org_id)
    queued = await commands.unanswered(session.pool, found.id)
    return visit.page(
        "schedule",
        schedule=shown,
        upstream_ids={name: each for each, name in found.upstream_names.items()},
        dependants=[saved.nodes[each] for each in saved.dependants(found.id)],
        backfill=await last_backfill(session, found),
        backfilling=is_backfilling(found.state),
        queued=[each for each in queued if each.order.kind != "input-changed"],
        holes=(await journal.list_entries(session, found.id, True, limit=_LISTED_APART)).items,
        has_paused_time=await _has_paused_time(session, found),
        waiting=found.state.waiting if found.state else 0,
        overdue=overdue and EXPLANATIONS[overdue.why],
        view=view,
        span=span,
        months=await days.months_of(session, found.id, span, visit.zone),
        coverage=coverage,
        timeline=drawing.timeline(coverage, visit.zone),
        journal=page,
        attempts={run.id: views.run(run) for run in attempts},
        needs_recovery=needs_recovery,
        marked=at,
        newer=await _newer(session, found, page.items, needs_recovery) if cursor or until else None,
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


@router.get("/commands/{command}")
async def show_command(visit: Member, command: str) -> replies.CommandStatus:
    """A page polls this after a form was answered with 202."""
    return await schedules.get_command(visit.session, command)


async def _has_paused_time(session: Session, found: Schedule) -> bool:
    if found.open_pause or found.journal is None:
        return bool(found.open_pause)
    return bool(await StoredJournals(session.pool).spans(found.id, ["paused"], found.journal, 1))


async def _end_of_last_in(
    session: Session, found: Schedule, span: Window | None
) -> datetime | None:
    """Where the journal's page ends, so that it lists the entries that are in view."""
    if span is None or found.journal is None or span.end > found.journal.end:
        return None
    last = span.end - SECOND
    return (await timeline.windows_at(session.pool, found.id, [last])).get(last, span).end


async def _newer(
    session: Session, found: Schedule, shown: list[replies.Entry], holes_only: bool
) -> datetime | None:
    """Where the journal's next newer page ends, if there is one."""
    if found.journal is None:
        return None
    after = (shown[0].window_end or ALL_TIME.end) if shown else found.journal.start
    following = await StoredJournals(session.pool).entries(
        found.id,
        [Window(start=after, end=max(after, found.journal.end))],
        {"status": "hole"} if holes_only else ANY,
        _JOURNAL_PAGE,
    )
    return following[-1].end if following else None


async def _span(session: Session, found: Schedule, view: TimeView) -> Window:
    """The range to draw. `recent` fits the last entries, however far apart their ticks are."""
    now, whole = ceil_second(found.now), found.journal
    if view.range != "recent" or whole is None:
        return view.span(now)
    recent = await timeline.newest(
        session.pool, found.id, needs_recovery=None, until=None, limit=_RECENT_ENTRIES
    )
    start = min((entry.start for entry in recent), default=whole.start)
    # A long standstill would squeeze the entries into a sliver.
    return Window(start=start, end=max(whole.end, min(now, whole.end + (whole.end - start) / 2)))
