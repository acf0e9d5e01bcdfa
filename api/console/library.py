"""What schedules are made of: projects, stored scripts, modules and saved workflows."""

from collections import Counter
from collections.abc import AsyncIterator
from urllib.parse import quote

from fastapi import Response

from api.console.gate import Admin, Member, Posted, console_router
from api.console.visit import Done, Visit
from api.paging import Cursor
from api.v1 import modules, projects, scripts, workflows
from tickbook.core.errors import Invalid
from tickbook.store import overview

router = console_router()

PAGE_SIZE = 50
_MOST_FILES = 500


@router.get("/projects")
async def show_projects(visit: Member, cursor: Cursor = None) -> Response:
    listed = await projects.list_projects(visit.session, PAGE_SIZE, cursor)
    named = await overview.unarchived(visit.session.pool, visit.session.org_id)
    members = Counter(each.project for each in named)
    return visit.page("library/projects", listed=listed, cursor=cursor, members=members)


@router.get("/projects/{name}")
async def show_project(visit: Member, name: str, cursor: Cursor = None) -> Response:
    paths = sorted((await projects.list_files(visit.session, name)).files)
    return visit.page(
        "library/project",
        project=await projects.get_project(visit.session, name),
        listed=await projects.list_bundles(visit.session, name, PAGE_SIZE, cursor),
        cursor=cursor,
        paths=paths[:_MOST_FILES],
        paths_left_out=len(paths[_MOST_FILES:]),
    )


@router.get("/projects/{name}/bundles/{sha256}")
async def download_bundle(visit: Member, name: str, sha256: str) -> Response:
    bundle = await projects.get_bundle(visit.session, name, sha256)
    return as_download(bundle, f"{name}-{sha256[:12]}.tar")


@router.post("/projects/remove")
async def remove_project(visit: Admin, form: Posted) -> Done:
    removed = await projects.delete_project(visit.session, form["name"])
    return Done(notice=f"Removed {removed.name}.")


@router.get("/scripts")
async def show_scripts(visit: Member, cursor: Cursor = None) -> Response:
    listed = await scripts.list_scripts(visit.session, PAGE_SIZE, cursor)
    return visit.page("library/scripts", listed=listed, cursor=cursor, used=await uses(visit))


@router.get("/scripts/download")
async def download_script(visit: Member, key: str) -> Response:
    return as_download(await scripts.get_script(visit.session, key), key.rpartition("/")[2])


@router.post("/scripts")
async def upload_script(visit: Admin, form: Posted) -> Done:
    if (file := form.file("file")) is None:
        raise Invalid("choose a file", field="file")
    key, take_over = form["key"] or file.filename or "", bool(form["take_over"])
    stored = await store_script(visit, key, await file.read(), take_over=take_over)
    return Done(notice=f"Stored as {stored.uri}.")


@router.post("/scripts/remove")
async def remove_script(visit: Admin, form: Posted) -> Done:
    return Done(notice=f"Removed {(await scripts.delete_script(visit.session, form['name'])).key}.")


@router.get("/modules")
async def show_modules(visit: Member, cursor: Cursor = None) -> Response:
    listed = await modules.list_modules(visit.session, PAGE_SIZE, cursor)
    return visit.page("library/modules", listed=listed, cursor=cursor, used=await uses(visit))


@router.post("/modules/remove")
async def remove_module(visit: Admin, form: Posted) -> Done:
    return Done(notice=f"Removed {(await modules.delete_module(visit.session, form['name'])).id}.")


@router.get("/workflows")
async def show_workflows(visit: Member, cursor: Cursor = None) -> Response:
    listed = await workflows.list_workflows(visit.session, PAGE_SIZE, cursor)
    return visit.page("library/workflows", listed=listed, cursor=cursor, used=await uses(visit))


@router.post("/workflows/remove")
async def remove_workflow(visit: Admin, form: Posted) -> Done:
    removed = await workflows.delete_workflow(visit.session, form["name"])
    return Done(notice=f"Removed {removed.name}.")


async def uses(visit: Visit) -> Counter[str]:
    """How many schedules use each script, command, saved workflow and pool."""
    named = await overview.unarchived(visit.session.pool, visit.session.org_id)
    return Counter(use for each in named for use in set(each.uses))


async def store_script(
    visit: Visit, key: str, content: bytes, *, take_over: bool = False
) -> scripts.StoredScript:
    async def chunks() -> AsyncIterator[bytes]:
        yield content

    return await scripts.store_script(visit.session, key, chunks(), take_over=take_over)


def as_download(response: Response, filename: str) -> Response:
    response.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(filename, '')}"
    return response
