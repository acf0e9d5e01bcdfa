"""Saved workflows: named definitions with default inputs."""

import json
from datetime import datetime
from functools import partial
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from api.bounded import check_in_time
from api.dispatch import announce
from api.editing import Editor, Edits, patched
from api.models.replies import CatalogChange
from api.models.specs import NewWorkflow, PositionChoice, WorkflowEdit, WorkflowSpec
from api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, page_from_all
from api.session import Authenticated, Session, check_version
from api.v1.schedules import IfMatch
from tickbook.core.errors import Conflict, Invalid, NotFound
from tickbook.core.quoting import brief
from tickbook.core.schemas import check_schema
from tickbook.store import catalog
from tickbook.store.database import Connection, Sql

router = APIRouter(tags=["workflows"])


class Workflow(BaseModel):
    name: str
    definition: dict[str, Any]
    project: str | None = None
    args: list[str] = []
    input: dict[str, Any] = {}
    input_schema: dict[str, Any] | None = None
    runtime: str | None = None
    timeout_seconds: int | None = None
    dependencies: list[str] = []
    version: int
    updated_at: datetime


@router.post("/workflows", status_code=201)
async def create_workflow(
    session: Authenticated, new: NewWorkflow, take_over: bool = False
) -> Workflow:
    session.require("admin")

    async def create(connection: Connection) -> Edits:
        editor = await Editor.begin(session, connection)
        if await catalog.workflow(connection, session.org_id, new.name):
            raise Conflict("a saved workflow has this name", code="name_taken", field="name")
        return await _save(editor, new.name, new, take_over, new.position)

    await announce(session, (await session.write(Edits, create)).sent)
    return await get_workflow(session, new.name)


@router.get("/workflows")
async def list_workflows(
    session: Authenticated, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[Workflow]:
    rows = await catalog.workflows(session.pool, session.org_id)
    return page_from_all(rows, limit, cursor, _shown)


@router.get("/workflows/{name}")
async def get_workflow(session: Authenticated, name: str) -> Workflow:
    row = await _find(session, session.pool, name)
    session.tag(row.version)
    return _shown(row)


@router.patch("/workflows/{name}")
async def edit_workflow(
    session: Authenticated,
    name: str,
    patch: WorkflowEdit,
    take_over: bool = False,
    if_match: IfMatch = None,
) -> Workflow:
    """A change starts an epoch in each schedule that uses the workflow."""
    session.require("admin")

    async def edit(connection: Connection) -> Edits:
        editor = await Editor.begin(session, connection)
        row = await _find(session, connection, name)
        check_version(if_match, row.version)
        spec = patched(WorkflowSpec.model_validate_json(row.spec), patch)
        return await _save(editor, name, spec, take_over, patch.position)

    await announce(session, (await session.write(Edits, edit)).sent)
    return await get_workflow(session, name)


@router.delete("/workflows/{name}")
async def delete_workflow(session: Authenticated, name: str) -> Workflow:
    """Schedules that still use it fail to start, until they are edited or it is saved again."""
    session.require("admin")
    row = await _find(session, session.pool, name)
    await catalog.delete_workflow(session.pool, session.org_id, name)
    return _shown(row)


async def _save(
    editor: Editor, name: str, spec: WorkflowSpec, take_over: bool, choice: PositionChoice | None
) -> Edits:
    changed = await put_workflow(editor, name, spec)
    await editor.follow_change_of(changed, take_over=take_over, choice=choice)
    return editor.done


async def put_workflow(editor: Editor, name: str, spec: WorkflowSpec) -> list[str]:
    """Returns the workflow as schedules use it, if this has changed it."""
    before = await catalog.workflow(editor.sql, editor.session.org_id, name)
    if before and before.spec == _stored(spec):
        return []
    if spec.definition is None:
        raise Invalid("is required", field="definition")
    if spec.input_schema is not None:
        await check_in_time(
            partial(check_schema, spec.input_schema, "input_schema"), "input_schema"
        )
    await editor.resolver.check(spec)
    await catalog.put_workflow(editor.sql, editor.session.org_id, name, _stored(spec))
    editor.done.catalog.append(CatalogChange.of("workflow", name, existed=bool(before)))
    return [f"workflow:{name}"]


def project_of(row: catalog.WorkflowRow) -> str | None:
    return WorkflowSpec.model_validate_json(row.spec).project


def _stored(spec: WorkflowSpec) -> str:
    """Serialize equal specs identically, because the digest decides whether an epoch starts."""
    given = spec.model_dump(include=set(WorkflowSpec.model_fields), exclude_defaults=True)
    return json.dumps({name: value for name, value in given.items() if value}, sort_keys=True)


async def _find(session: Session, sql: Sql, name: str) -> catalog.WorkflowRow:
    if row := await catalog.workflow(sql, session.org_id, name):
        return row
    raise NotFound(f"no saved workflow {brief(name)}")


def _shown(row: catalog.WorkflowRow) -> Workflow:
    return Workflow(**json.loads(row.spec), **row._asdict())
