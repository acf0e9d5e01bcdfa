"""Creating, reading, changing, pausing and archiving schedules."""

from collections import Counter
from typing import Annotated

from fastapi import APIRouter, Header

from api import views
from api.dispatch import announce, carry_out, confirm, refuse_archived, status_of
from api.editing import Editor, Edits, patched, spec_of
from api.models import replies
from api.models.specs import (
    Application,
    NewSchedule,
    PreviewRequest,
    ResumeRequest,
    ScheduleEdit,
    TimingSpec,
)
from api.paging import DEFAULT_LIMIT, Cursor, Limit, Number, Page, page_of, place_in
from api.resolving import timing_of
from api.session import Authenticated, Session, check_version
from tickbook.core import commands as c
from tickbook.core.errors import Invalid, TickbookError
from tickbook.core.state import Status
from tickbook.core.timing import preview
from tickbook.store import schedules
from tickbook.store.database import Connection, now, rehearsal

router = APIRouter(tags=["schedules"])

IfMatch = Annotated[str | None, Header(alias="If-Match")]


@router.post("/schedules", status_code=201)
async def create_schedule(session: Authenticated, new: NewSchedule) -> replies.Schedule:
    session.require("admin")

    async def create(connection: Connection) -> Edits:
        editor = await Editor.begin(session, connection)
        await editor.create(new)
        return editor.done

    (sent,) = (await session.write(Edits, create)).sent
    await confirm(session, sent)
    return await get_schedule(session, sent.schedule_id)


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


@router.post("/schedules/apply")
async def apply_schedules(session: Authenticated, wanted: Application) -> replies.Changes:
    """Make the schedules, matched by name, as they are given: all of them, or none."""
    session.require("admin")
    if wanted.dry_run:
        async with rehearsal(session.pool) as connection:
            planned = (await _apply(session, connection, wanted)).changes
        unsaved = [
            p.model_copy(update={"id": None}) if p.action == "create" else p for p in planned
        ]
        return replies.Changes(changes=unsaved, dry_run=True)
    done = await session.write(Edits, lambda connection: _apply(session, connection, wanted))
    queued = not await announce(session, done.sent)
    return replies.Changes(changes=done.changes, dry_run=False, queued=queued)


@router.get("/schedules/export")
async def export_schedules(session: Authenticated) -> dict[str, list[dict[str, object]]]:
    """The schedules as `apply` takes them, with only the fields that were given."""
    exported: list[dict[str, object]] = []
    for schedule in await schedules.unarchived(session.pool, session.org_id):
        spec = spec_of(schedule).model_dump(exclude_defaults=True)
        spec["run_as"] = schedule.run_as_name
        if schedule.run_as == session.caller.id:
            del spec["run_as"]
        paused = {"paused": True} if schedule.status == "PAUSED" else {}
        timing = {
            name: spec.pop(name) for name in ("name", *TimingSpec.model_fields) if name in spec
        }
        exported.append(timing | spec | paused)
    return {"schedules": exported}


@router.get("/schedules/{schedule}")
async def get_schedule(session: Authenticated, schedule: str) -> replies.Schedule:
    found = await session.schedule(schedule)
    session.tag(found.version)
    return views.schedule(session, found)


@router.patch("/schedules/{schedule}")
async def edit_schedule(
    session: Authenticated, schedule: str, patch: ScheduleEdit, if_match: IfMatch = None
) -> replies.Schedule:
    session.require("admin")
    done = await session.write(Edits, lambda sql: _edit(session, sql, schedule, patch, if_match))
    if done.sent:
        await confirm(session, *done.sent)
    return await get_schedule(session, done.changes[0].id or schedule)


@router.post("/schedules/{schedule}/preview")
async def preview_edit(
    session: Authenticated, schedule: str, patch: ScheduleEdit
) -> replies.Change:
    """What this PATCH would change, and whether it would start an epoch."""
    session.require("admin")
    async with rehearsal(session.pool) as connection:
        return (await _edit(session, connection, schedule, patch, None)).changes[0]


@router.delete("/schedules/{schedule}")
async def archive_schedule(session: Authenticated, schedule: str) -> replies.Schedule:
    session.require("admin")

    async def archive(connection: Connection) -> Edits:
        editor = await Editor.begin(session, connection)
        await editor.archive(await session.schedule(schedule, connection))
        return editor.done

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
    return editor.done


async def _apply(session: Session, connection: Connection, wanted: Application) -> Edits:
    names = Counter(new.name for new in wanted.schedules)
    for name, count in names.items():
        if count > 1:
            raise Invalid(f"{count} of them are called {name}", field="schedules")
    editor = await Editor.begin(session, connection)
    existing = {s.name: s for s in await schedules.unarchived(connection, session.org_id)}
    for name, schedule in existing.items():
        if wanted.prune and name not in names:
            await editor.archive(schedule)
    for new in wanted.schedules:
        try:
            if new.name in existing:
                await editor.edit(existing[new.name], new, wanted.position, pause=new.paused)
            else:
                await editor.create(new)
        except TickbookError as error:
            raise error.within(f"the schedule {new.name}") from None
    return editor.done
