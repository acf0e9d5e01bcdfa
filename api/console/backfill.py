"""Backfilling a range, with its dry run shown before it starts."""

from fastapi import Response
from pydantic import ValidationError

from api import views
from api.console.gate import Admin, Posted, console_router
from api.console.visit import Done, Form
from api.console.wording import refusal
from api.dispatch import refuse_archived
from api.models.fields import Instant
from api.models.specs import BackfillRequest
from api.v1 import backfills
from tickbook.core.amounts import counted
from tickbook.core.errors import TickbookError
from tickbook.store import graph

router = console_router()


@router.get("/schedules/{schedule}/backfill")
async def show_backfill(
    visit: Admin, schedule: str, start: Instant | None = None, end: Instant | None = None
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
        defaults=BackfillRequest(),
    )


@router.post("/schedules/{schedule}/backfill/preview")
async def preview_backfill(visit: Admin, schedule: str, form: Posted) -> Response:
    found = await visit.session.schedule(schedule)
    if found.state and found.state.running_backfill:
        return visit.page("dry_run", fault="a backfill is running: stop it, or let it end")
    try:
        plan = await backfills.start_backfill(visit.session, found.id, _read(form, dry_run=True))
    except (TickbookError, ValidationError) as error:
        return visit.page("dry_run", fault=refusal(error))
    return visit.page("dry_run", plan=plan)


@router.post("/schedules/{schedule}/backfill")
async def start_backfill(visit: Admin, schedule: str, form: Posted) -> Done:
    found = await visit.session.schedule(schedule)
    started = await backfills.start_backfill(visit.session, found.id, _read(form, dry_run=False))
    total = sum(part.total for part in (started, *started.downstream))
    location = f"/schedules/{found.id}{'/pipeline' if started.downstream else ''}"
    return Done(notice=f"Backfilling with {counted(total, 'run')}.", location=location)


def _read(form: Form, *, dry_run: bool) -> BackfillRequest:
    return BackfillRequest.model_validate(
        {name: form.moment(name) for name in ("from", "to") if form[name]}
        | {name: form.number(name) for name in ("batch", "concurrency") if form[name]}
        | {name: bool(form[name]) for name in ("redo", "include_paused", "downstream")}
        | {"dry_run": dry_run}
    )
