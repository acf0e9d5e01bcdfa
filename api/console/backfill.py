"""Backfilling a range, with its dry run shown before it starts, and recovering a whole journal."""

from fastapi import Response
from pydantic import ValidationError

from api import views
from api.console.gate import Admin, Posted, console_router
from api.console.visit import Done, Form
from api.console.wording import is_backfilling, refusal
from api.dispatch import refuse_archived
from api.models.backfills import Backfill
from api.models.fields import Instant
from api.models.specs import BackfillRequest
from api.session import Session
from api.v1 import backfills
from tickbook.core.amounts import counted
from tickbook.core.errors import Conflict, TickbookError
from tickbook.store import graph
from tickbook.store.schedules import Schedule

router = console_router()


@router.get("/schedules/{schedule}/backfill")
async def show_backfill(
    visit: Admin,
    schedule: str,
    start: Instant | None = None,
    end: Instant | None = None,
    redo: bool = False,
) -> Response:
    found = await visit.session.schedule(schedule)
    refuse_archived(found)
    shown = views.schedule(visit.session, found)
    has_dependants = bool(
        (await graph.read(visit.session.pool, visit.session.org_id)).dependants(found.id)
    )
    return visit.page(
        "backfill",
        schedule=shown,
        has_dependants=has_dependants,
        start=start,
        end=end,
        redo=redo,
        defaults=BackfillRequest(),
    )


@router.post("/schedules/{schedule}/backfill/preview")
async def preview_backfill(visit: Admin, schedule: str, form: Posted) -> Response:
    found = await visit.session.schedule(schedule)
    try:
        # The dependants are always planned, since what is not rerun downstream becomes stale.
        asked = _read(form, dry_run=True).model_copy(update={"downstream": True})
        plan = await _start(visit.session, found, asked)
    except (TickbookError, ValidationError) as error:
        return visit.page("dry_run", fault=refusal(error))
    left_stale = []
    if not form["downstream"]:
        left_stale = [each.schedule_name for each in plan.downstream if each.redone]
        plan.downstream = []
    return visit.page("dry_run", plan=plan, left_stale=left_stale)


@router.post("/schedules/{schedule}/backfill")
async def start_backfill(visit: Admin, schedule: str, form: Posted) -> Done:
    found = await visit.session.schedule(schedule)
    started = await _start(visit.session, found, _read(form, dry_run=False))
    total = sum(part.total for part in (started, *started.downstream))
    location = f"/schedules/{found.id}{'/pipeline' if started.downstream else ''}"
    return Done(notice=f"Backfilling with {counted(total, 'run')}.", location=location)


@router.post("/schedules/{schedule}/recover")
async def recover(visit: Admin, schedule: str) -> Done:
    started = await _start(visit.session, await visit.session.schedule(schedule), BackfillRequest())
    return Done(notice=f"Recovering with {counted(started.total, 'run')}.")


@router.post("/schedules/{schedule}/recover/stop")
async def stop_recovering(visit: Admin, schedule: str) -> Done:
    await backfills.cancel_backfill(visit.session, schedule)
    return Done(notice="Stopped. Runs that have started will finish.")


async def last_backfill(session: Session, found: Schedule) -> Backfill | None:
    has_had_one = found.state and found.state.backfill
    return await backfills.get_backfill(session, found.id) if has_had_one else None


async def _start(session: Session, found: Schedule, asked: BackfillRequest) -> Backfill:
    if found.state and found.state.running_backfill:
        raise Conflict("a backfill is running; stop it on the schedule's page, or let it end")
    if is_backfilling(found.state):
        raise Conflict("the last backfill's runs are still finishing; try again when they have")
    return await backfills.start_backfill(session, found.id, asked)


def _read(form: Form, *, dry_run: bool) -> BackfillRequest:
    return BackfillRequest.model_validate(
        {name: form.moment(name) for name in ("from", "to") if form[name]}
        | {name: form.number(name) for name in ("batch", "concurrency") if form[name]}
        | {name: bool(form[name]) for name in ("redo", "include_paused", "downstream")}
        | {"dry_run": dry_run}
    )
