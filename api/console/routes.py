"""All of the console's routes."""

from mimetypes import guess_type

from fastapi import Response

from api.console import (
    backfill,
    capacity,
    channels,
    editor,
    library,
    overview,
    pipeline,
    run_now,
    runs,
    schedule,
    settings,
    sign_in,
    time_view,
    window,
)
from api.console.gate import console_router
from api.console.rendering import ASSETS
from tickbook.core.errors import NotFound

_assets = console_router()


@_assets.get("/static/{name}")
async def get_asset(name: str) -> Response:
    if name not in ASSETS:
        raise NotFound("no such file")
    # The address changes with the content.
    forever = {"Cache-Control": "max-age=31536000, immutable"}
    return Response(ASSETS[name], media_type=guess_type(name)[0], headers=forever)


# The editor is first, so that /schedules/new is not taken for a schedule's name.
_SCHEDULES = (editor, overview, schedule, time_view, window, pipeline, backfill, run_now)
_PARTS = (*_SCHEDULES, runs, library, capacity, settings, channels, sign_in)
ROUTERS = [*(part.router for part in _PARTS), _assets]
