"""Creating, reading, changing, pausing and archiving schedules."""

from typing import Annotated

from fastapi import APIRouter, Header

from api import unstartable, views
from api.dispatch import carry_out, confirm, refuse_archived, status_of
from api.editing import Editor, Edits, patched, spec_of
from api.models import replies
from api.models.specs import (
    NewSchedule,
    PreviewRequest,
    ResumeRequest,
    ScheduleEdit,
)
from api.paging import DEFAULT_LIMIT, Cursor, Limit, Number, Page, page_of, place_in
from api.resolving import timing_of
from api.session import Authenticated, Session, check_version
from tickbook.core import commands as c
from tickbook.core.state import Status
from tickbook.core.timing import preview
from tickbook.store import schedules
from tickbook.store.database import Connection, now, rehearsal

router = APIRouter(tags=["schedules"])

IfMatch = Annotated[str | None, Header(alias="If-Match")]


@router.post("/schedules", status_code=201)
async def create_schedule(session: Authenticated, new: NewSchedule) -> replies.SavedSchedule:
    session.require("admin")

    async def create(connection: Connection) -> Edits:
        editor = await Editor.begin(session, connection)
        await editor.create(new)
        return await editor.finish()

    return await _saved(session, await session.write(Edits, create))


@router.get("/schedules")
async def list_schedules(
    session: Authenticated,
    name: str | None = None,
    search: str | None = None,
    state: Status | None = None,
    has_holes: bool | None = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[replies.Schedule]:
    """Archived schedules are listed only for `state=ARCHIVED`."""
    found = await schedules.listed(
        session.pool,
        session.org_id,
        name=name,
        search=search,
        status=state,
        has_holes=has_holes,
        before=place_in(cursor, Number),
        limit=limit + 1,
    )
    return page_of(found, limit, lambda s: views.schedule(session, s), lambda s: s.n)


@router.post("/schedules/preview")
async def preview_timing(session: Authenticated, asked: PreviewRequest) -> preview.Preview:
    timing, moment = timing_of(asked, session.settings.min_interval), await now(session.pool)
    return preview.preview(timing, now=moment, after=asked.after, count=asked.count)


@router.get("/schedules/{schedule}")
async def get_schedule(session: Authenticated, schedule: str) -> replies.Schedule:
    found = await session.schedule(schedule)
    session.tag(found.version)
    return views.schedule(session, found)


@router.patch("/schedules/{schedule}")
async def edit_schedule(
    session: Authenticated, schedule: str, patch: ScheduleEdit, if_match: IfMatch = None
) -> replies.SavedSchedule:
    session.require("admin")
    done = await session.write(Edits, lambda sql: _edit(session, sql, schedule, patch, if_match))
    return await _saved(session, done)


@router.post("/schedules/{schedule}/preview")
async def preview_edit(
    session: Authenticated, schedule: str, patch: ScheduleEdit
) -> replies.PlannedChange:
    """What this PATCH would change, and whether it would start an epoch."""
    session.require("admin")
    async with rehearsal(session.pool) as connection:
        planned = await _edit(session, connection, schedule, patch, None)
        planned.warnings += await unstartable.warnings(
            session, connection, planned.changes[0].id or ""
        )
    return replies.PlannedChange(**dict(planned.changes[0]), warnings=planned.warnings)


@router.delete("/schedules/{schedule}")
async def archive_schedule(session: Authenticated, schedule: str) -> replies.Schedule:
    session.require("admin")

    async def archive(connection: Connection) -> Edits:
        editor = await Editor.begin(session, connection)
        await editor.archive(await session.schedule(schedule, connection))
        return await editor.finish()

    (sent,) = (await session.write(Edits, archive)).sent
    await confirm(session, sent)
    return await get_schedule(session, sent.schedule_id)


@router.post("/schedules/{schedule}/pause")
async def pause_schedule(session: Authenticated, schedule: str) -> replies.Schedule:
    return await _switch(session, schedule, c.Pause())


@router.post("/schedules/{schedule}/resume")
async def resume_schedule(
    session: Authenticated, schedule: str, asked: ResumeRequest | None = None
) -> replies.Schedule:
    return await _switch(session, schedule, c.Resume(catch_up=bool(asked and asked.catch_up)))


@router.get("/commands/{command}")
async def get_command(session: Authenticated, command: str) -> replies.CommandStatus:
    """Where a command stands that was accepted with 202."""
    return await status_of(session, command)


async def _switch(session: Session, schedule: str, order: c.Pause | c.Resume) -> replies.Schedule:
    session.require("admin")
    found = await session.schedule(schedule)
    refuse_archived(found)
    await carry_out(session, found, order)
    return await get_schedule(session, found.id)


async def _edit(
    session: Session, connection: Connection, name: str, patch: ScheduleEdit, if_match: str | None
) -> Edits:
    editor = await Editor.begin(session, connection)
    found = await session.schedule(name, connection)
    check_version(if_match, found.version)
    spec = patched(spec_of(found), patch)
    await editor.edit(found, spec, patch.position, pause=bool(patch.paused))
    return await editor.finish()


async def _saved(session: Session, done: Edits) -> replies.SavedSchedule:
    schedule_id = done.changes[0].id or ""
    warnings = [*done.warnings, *await unstartable.warnings(session, session.pool, schedule_id)]
    if done.sent:
        await confirm(session, *done.sent, warnings=warnings)
    shown = await get_schedule(session, schedule_id)
    return replies.SavedSchedule(**dict(shown), warnings=warnings)
