"""Reading and removing projects. `apply` deploys them."""

from datetime import datetime

from fastapi import APIRouter
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, page_from_all
from api.session import Authenticated, Session
from api.v1.workflows import project_of
from tickbook.core.errors import Conflict, NotFound
from tickbook.core.quoting import brief
from tickbook.store import catalog, projects, schedules
from tickbook.store.database import Sql, transaction

router = APIRouter(tags=["projects"])


class Project(BaseModel):
    """One version of a project."""

    name: str
    sha256: str
    commit: str | None = Field(description="Its git commit, if the folder was clean.")
    files: int
    size_bytes: int
    deployed_by: str
    deployed_at: datetime


class Files(BaseModel):
    files: dict[str, str] = Field(description="By path: the mode in octal, a colon, the SHA-256.")


@router.get("/projects")
async def list_projects(
    session: Authenticated, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[Project]:
    rows = await projects.all_current(session.pool, session.org_id)
    return page_from_all(rows, limit, cursor, _shown)


@router.get("/projects/{name}")
async def get_project(session: Authenticated, name: str) -> Project:
    return _shown(await _find(session, session.pool, name))


@router.delete("/projects/{name}")
async def delete_project(session: Authenticated, name: str) -> Project:
    """Its bundles can still be fetched."""
    session.require("admin")
    async with transaction(session.pool) as connection:
        await session.lock_settings(connection)
        found = await _find(session, connection, name)
        for schedule in await schedules.unarchived(connection, session.org_id):
            if schedule.project == name:
                raise Conflict(f"the schedule {schedule.name} belongs to it", code="in_use")
        for workflow in await catalog.workflows(connection, session.org_id):
            if project_of(workflow) == name:
                raise Conflict(f"the saved workflow {workflow.name} belongs to it", code="in_use")
        await projects.remove(connection, session.org_id, name)
    return _shown(found)


@router.get("/projects/{name}/files")
async def list_files(session: Authenticated, name: str) -> Files:
    await _find(session, session.pool, name)
    return Files(files=await projects.listing(session.pool, session.org_id, name))


@router.get("/projects/{name}/bundles")
async def list_bundles(
    session: Authenticated, name: str, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[Project]:
    """The versions that are kept, the latest deployed first."""
    if not (rows := await projects.history(session.pool, session.org_id, name)):
        raise NotFound(f"no project {brief(name)}")
    return page_from_all(rows, limit, cursor, _shown)


@router.get("/projects/{name}/bundles/{sha256}", response_class=StreamingResponse)
async def get_bundle(session: Authenticated, name: str, sha256: str) -> StreamingResponse:
    """A tar archive whose SHA-256 is this digest."""
    if await projects.parts(session.pool, session.org_id, name, sha256) is None:
        raise NotFound(f"no project {brief(name)} has a bundle {brief(sha256)}")
    chunks = projects.read_bundle(session.pool, session.org_id, name, sha256)
    return StreamingResponse(chunks, media_type="application/x-tar")


async def _find(session: Session, sql: Sql, name: str) -> projects.Bundle:
    if found := await projects.current(sql, session.org_id, name):
        return found
    raise NotFound(f"no project {brief(name)}")


def _shown(row: projects.Bundle) -> Project:
    return Project(name=row.project, **row._asdict())
