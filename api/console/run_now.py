"""Running a schedule by hand, over bounds typed in the viewer's zone."""

from typing import Literal

from fastapi import Response

from api import views
from api.console.gate import Member, Posted, console_router
from api.console.visit import Done, Fields
from api.console.wording import Clock
from api.dispatch import refuse_archived
from api.models.specs import Bounds
from api.v1 import recovery
from tickbook.core.timing.zones import DAY
from tickbook.core.values import Window, floor_second
from tickbook.store import timeline
from tickbook.store.schedules import Schedule

router = console_router()


@router.get("/schedules/{schedule}/run-now")
async def show_run_now(visit: Member, schedule: str) -> Response:
    found = await visit.session.schedule(schedule)
    refuse_archived(found)
    latest = await timeline.latest_tick(visit.session.pool, found.id)
    return visit.page(
        "run_now",
        schedule=views.schedule(visit.session, found),
        has_ticked=bool(latest),
        first=latest or _past_day(found),
    )


@router.post("/schedules/{schedule}/run-now/{preset}")
async def fill_in_preset(
    visit: Member, schedule: str, preset: Literal["latest", "past-day"], form: Posted
) -> Fields:
    found = await visit.session.schedule(schedule)
    latest = preset == "latest" and await timeline.latest_tick(visit.session.pool, found.id)
    window, clock = latest or _past_day(found), Clock(form.zone, found.now)
    return {"window_start": clock.typed(window.start), "window_end": clock.typed(window.end)}


@router.post("/schedules/{schedule}/run-now")
async def run_now(visit: Member, schedule: str, form: Posted) -> Done:
    bounds = Bounds(window_start=form.moment("window_start"), window_end=form.moment("window_end"))
    run = await recovery.run_now(visit.session, schedule, bounds)
    return Done(location=f"/runs/{run.id}")


def _past_day(found: Schedule) -> Window:
    now = floor_second(found.now)
    return Window(start=now - DAY, end=now)
