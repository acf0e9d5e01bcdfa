"""The commands that have been accepted and that no worker has answered yet."""

from fastapi import APIRouter

from api.dispatch import shown
from api.models.replies import CommandStatus
from api.paging import DEFAULT_LIMIT, Cursor, Limit, Number, Page, page_of, place_in
from api.session import Authenticated
from tickbook.store import commands

router = APIRouter(tags=["schedules"])


@router.get("/commands")
async def list_queued_commands(
    session: Authenticated, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[CommandStatus]:
    before = place_in(cursor, Number)
    found = await commands.queued(session.pool, session.org_id, before=before, limit=limit + 1)
    return page_of(found, limit, shown, lambda stored: stored.n)
