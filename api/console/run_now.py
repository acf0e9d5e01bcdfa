"""Running a schedule by hand, over bounds typed in the viewer's zone."""

from fastapi import Response

from api import views
from api.console.gate import Member, Posted, console_router
from api.console.visit import Done
from api.dispatch import refuse_archived
from api.models.specs import Bounds
from api.v1 import recovery
from tickbook.core.timing.zones import DAY
from tickbook.core.values import Window, floor_second
from tickbook.store import timeline

router = console_router()


@router.get("/schedules/{schedule}/run-now")
async def show_run_now(visit: Member, schedule: str) -> Response:
    found = await visit.session.schedule(schedule)
    refuse_archived(found)
    now = floor_second(found.now)
    return visit.page(
        "run_now",
        schedule=views.schedule(visit.session, found),
        latest=await timeline.latest_tick(visit.session.pool, found.id),
        past_day=Window(start=now - DAY, end=now),
    )


@router.post("/schedules/{schedule}/run-now")
async def run_now(visit: Member, schedule: str, form: Posted) -> Done:
    bounds = Bounds(window_start=form.moment("window_start"), window_end=form.moment("window_end"))
    run = await recovery.run_now(visit.session, schedule, bounds)
    return Done(location=f"/runs/{run.id}")
