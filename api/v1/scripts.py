"""The script store."""

from collections.abc import AsyncIterable
from datetime import datetime

from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from api.dispatch import announce
from api.editing import Editor
from api.models.fields import check_script_key
from api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, page_from_all
from api.session import Authenticated, Session
from api.v1.blobs import FILE_BODY, spooled
from tickbook.core.errors import Invalid, NotFound
from tickbook.core.quoting import brief
from tickbook.core.recipe import STORE_SCHEME
from tickbook.store import catalog
from tickbook.store.database import transaction

router = APIRouter(tags=["scripts"])


class StoredScript(BaseModel):
    key: str
    uri: str
    sha256: str
    size_bytes: int
    updated_at: datetime


@router.put("/scripts/{key:path}", openapi_extra=FILE_BODY)
async def put_script(
    session: Authenticated, key: str, request: Request, take_over: bool = False
) -> StoredScript:
    """The body is the file. An overwrite changes every later run."""
    return await store_script(session, key, request.stream(), take_over=take_over)


async def store_script(
    session: Session, key: str, chunks: AsyncIterable[bytes], *, take_over: bool = False
) -> StoredScript:
    session.require("admin")
    try:
        check_script_key(key)
    except ValueError as error:
        raise Invalid(str(error), field="key") from None
    org_id = session.org_id
    async with spooled(session, chunks) as body, transaction(session.pool) as connection:
        await catalog.put_blob(connection, org_id, body.sha256, body.file)
        editor = await Editor.begin(session, connection)
        row = await catalog.script(connection, org_id, key)
        if row is None or row.sha256 != body.sha256:
            row = await catalog.put_script(connection, org_id, key, body.sha256, body.size_bytes)
            await editor.follow_change_of([STORE_SCHEME + key], take_over=take_over)
    await announce(session, editor.done.sent)
    return _shown(row)


@router.get("/scripts")
async def list_scripts(
    session: Authenticated, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[StoredScript]:
    return page_from_all(await catalog.scripts(session.pool, session.org_id), limit, cursor, _shown)


@router.get("/scripts/{key:path}", response_class=StreamingResponse)
async def get_script(session: Authenticated, key: str) -> StreamingResponse:
    row = await _find(session, key)
    chunks = catalog.read_blob(session.pool, session.org_id, row.sha256)
    return StreamingResponse(chunks, media_type="application/octet-stream")


@router.delete("/scripts/{key:path}")
async def delete_script(session: Authenticated, key: str) -> StoredScript:
    """Schedules that still use it fail to start."""
    session.require("admin")
    row = await _find(session, key)
    await catalog.delete_script(session.pool, session.org_id, key)
    return _shown(row)


async def _find(session: Session, key: str) -> catalog.ScriptRow:
    if row := await catalog.script(session.pool, session.org_id, key):
        return row
    raise NotFound(f"no script {brief(key)}")


def _shown(row: catalog.ScriptRow) -> StoredScript:
    return StoredScript(uri=STORE_SCHEME + row.key, **row._asdict())
