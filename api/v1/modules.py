"""Modules: installing, upgrading and removing them."""

import asyncio
import hashlib
from collections.abc import Iterable
from datetime import datetime
from io import BytesIO

from fastapi import APIRouter, Request

from api.dispatch import announce
from api.editing import Editor, Edits
from api.models.replies import CatalogChange
from api.models.specs import PositionChoice
from api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, page_from_all
from api.session import Authenticated, Session
from api.v1.blobs import FILE_BODY
from tickbook.core.errors import Conflict, NotFound
from tickbook.core.quoting import brief
from tickbook.sources import modules
from tickbook.sources.manifest import Manifest
from tickbook.store import catalog, schedules
from tickbook.store.database import Connection, Sql, transaction

router = APIRouter(tags=["modules"])


class Module(Manifest):
    sha256: str
    updated_at: datetime


@router.post("/modules", status_code=201, openapi_extra=FILE_BODY)
async def install_module(
    session: Authenticated,
    request: Request,
    position: PositionChoice | None = None,
    take_over: bool = False,
) -> Module:
    """The body is the module's folder as a zip. If its id is installed, this is an upgrade."""
    session.require("admin")
    archive, org_id = await request.body(), session.org_id
    manifest = await asyncio.to_thread(modules.inspect, archive)
    sha256 = hashlib.sha256(archive).hexdigest()

    async def install(connection: Connection) -> Edits:
        await catalog.put_blob(connection, org_id, sha256, BytesIO(archive))
        editor = await Editor.begin(session, connection)
        changed = await put_module(editor, manifest, sha256)
        await editor.follow_change_of(changed, take_over=take_over, choice=position)
        return editor.done

    await announce(session, (await session.write(Edits, install)).sent)
    return await get_module(session, manifest.id)


@router.get("/modules")
async def list_modules(
    session: Authenticated, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[Module]:
    return page_from_all(await catalog.modules(session.pool, session.org_id), limit, cursor, _shown)


@router.get("/modules/{module:path}")
async def get_module(session: Authenticated, module: str) -> Module:
    return _shown(await _find(session, session.pool, module))


@router.delete("/modules/{module:path}")
async def delete_module(session: Authenticated, module: str) -> Module:
    session.require("admin")
    async with transaction(session.pool) as connection:
        await session.lock_settings(connection)
        row = await _find(session, connection, module)
        for schedule in await schedules.using(connection, session.org_id, _uses(row.commands)):
            raise Conflict(f"the schedule {schedule.name} uses it", code="in_use")
        await catalog.delete_module(connection, session.org_id, module)
    return _shown(row)


async def put_module(editor: Editor, manifest: Manifest, sha256: str) -> list[str]:
    """Install a module whose blob is stored. Returns the commands that this changes, as uses."""
    org_id, commands = editor.session.org_id, {command.id for command in manifest.commands}
    before = None
    for other in await catalog.modules(editor.sql, org_id):
        if other.sha256 == sha256:
            return []
        if other.id == manifest.id:
            before = other
        elif shared := commands & set(other.commands):
            taken = f"the module {other.id} already has the command {min(shared)}"
            raise Conflict(taken, code="command_taken", field="commands")
    await catalog.put_module(editor.sql, org_id, manifest, sha256)
    editor.done.catalog.append(CatalogChange.of("module", manifest.id, existed=bool(before)))
    return _uses(commands.union(before.commands if before else ()))


async def _find(session: Session, sql: Sql, module_id: str) -> catalog.ModuleRow:
    for row in await catalog.modules(sql, session.org_id):
        if row.id == module_id:
            return row
    raise NotFound(f"no module {brief(module_id)}")


def _uses(commands: Iterable[str]) -> list[str]:
    return [f"command:{command}" for command in commands]


def _shown(row: catalog.ModuleRow) -> Module:
    manifest = Manifest.model_validate_json(row.manifest)
    return Module(**dict(manifest), sha256=row.sha256, updated_at=row.updated_at)
