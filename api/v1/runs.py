"""Runs, and what they leave behind."""

import asyncio
import time
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from api import views
from api.dispatch import TIMEOUT_SECONDS, Sent, announce, confirm, enqueue
from api.models import replies
from api.models.specs import DirectRun
from api.paging import DEFAULT_LIMIT, Cursor, Limit, Number, Page, page_of, place_in
from api.resolving import Resolver
from api.session import Authenticated, Session
from tickbook.core import commands as c
from tickbook.core.errors import Conflict, Invalid, NotFound
from tickbook.core.quoting import brief
from tickbook.core.runs import RunState, Trigger
from tickbook.core.terms import Terms
from tickbook.core.values import Window, floor_second
from tickbook.store import claims, identities, run_files, runs, schedules
from tickbook.store.database import Connection
from tickbook.store.ids import new_journal_id
from tickbook.store.vault import Vault

router = APIRouter(tags=["runs"])

_FOLLOW_SECONDS = 0.2


class ItemPage(Page[dict[str, Any]]):
    delivered: bool = Field(description="False if the run failed, so that its items come again.")
    masked: bool = Field(description="Whether secrets in this run's items are masked for you.")


class FileAccess(NamedTuple):
    """How the caller reads a run's output or items."""

    masked: bool
    vault: Vault | None
    """Given if the caller reads the exact copy of a file that holds secrets."""


def window_of(start: datetime | None, end: datetime | None) -> Window | None:
    if start is None and end is None:
        return None
    if start is None or end is None:
        missing = "window_start" if start is None else "window_end"
        raise Invalid("give both bounds or neither", field=missing)
    window = Window(start=floor_second(start), end=floor_second(end))
    if window.start >= window.end:
        raise Invalid("must be at least a second before window_end", field="window_start")
    return window


@router.post("/runs", status_code=201)
async def start_run(session: Authenticated, asked: DirectRun) -> replies.Run:
    """Run a saved workflow, or a definition, outside any schedule."""
    session.require("admin")
    window = window_of(asked.window_start, asked.window_end)

    async def start(connection: Connection) -> Sent:
        job = (await Resolver(session, connection).work(asked, None)).job
        if job.incremental:
            rule = "an incremental command needs a schedule's position; use run-now on one"
            raise Invalid(rule, field="definition.command")
        terms = Terms(name=asked.workflow or job.script, timing=None, job=job)
        journal_id, saved = new_journal_id(direct=True), schedules.Saved("{}", terms, [], None, [])
        await schedules.insert(connection, session.org_id, journal_id, saved, direct=True)
        orders = (c.Create(terms=terms), c.RunNow(window=window), c.Archive())
        _, run, _ = [await enqueue(session, connection, journal_id, order) for order in orders]
        return run

    status = await confirm(session, await session.write(Sent, start))
    return await get_run(session, status.run_id or "")


@router.get("/runs")
async def list_runs(
    session: Authenticated,
    schedule: str | None = None,
    trigger: Trigger | None = None,
    state: RunState | None = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[replies.Run]:
    listed = await runs.listed(
        session.pool,
        session.org_id,
        schedule_id=(await session.schedule(schedule)).id if schedule else None,
        trigger=trigger,
        state=state,
        before=place_in(cursor, runs.Place),
        limit=limit + 1,
    )
    return page_of(listed, limit, views.run, lambda run: run.place)


@router.get("/runs/{run}")
async def get_run(session: Authenticated, run: str) -> replies.Run:
    return views.run(await find_run(session, run))


@router.post("/runs/{run}/cancel")
async def cancel_run(session: Authenticated, run: str) -> replies.Run:
    """Returns once the run has ended, or after a few seconds if it is still stopping."""
    session.require("admin")
    found = await find_run(session, run)
    if found.state not in (None, "CANCELLED"):
        raise Conflict(f"the run has already ended as {found.state}", code="run_ended")
    deadline = time.monotonic() + TIMEOUT_SECONDS

    async def cancel(connection: Connection) -> Sent:
        sent = await enqueue(session, connection, found.schedule_id, c.CancelRun(run_id=run))
        await claims.cancel(connection, run, session.caller.name)
        return sent

    if found.state is None:
        await announce(session, [await session.write(Sent, cancel)])
    while (found := await find_run(session, run)).state is None and time.monotonic() < deadline:
        await asyncio.sleep(0.03)
    return views.run(found)


@router.get("/runs/{run}/logs", response_class=StreamingResponse)
async def get_logs(
    session: Authenticated,
    run: str,
    offset: Annotated[int, Query(ge=0, le=2**40)] = 0,
    follow: bool = False,
) -> StreamingResponse:
    """Standard output and error as text, from a byte offset. `follow` goes on to the run's end."""
    found = await find_run(session, run)

    async def chunks(position: int, ended: bool) -> AsyncIterator[bytes]:
        while True:
            async for chunk in run_files.read(session.pool, run, "log", position):
                position += len(chunk)
                yield chunk
            if ended or not follow:
                return
            await asyncio.sleep(_FOLLOW_SECONDS)
            ended = not await claims.still_open(session.pool, [run])

    return StreamingResponse(chunks(offset, found.state is not None), media_type="text/plain")


@router.get("/runs/{run}/output", response_class=StreamingResponse)
async def get_output(session: Authenticated, run: str) -> StreamingResponse:
    """What the run wrote to `TICKBOOK_OUTPUT_FILE`, also if it failed.

    The header `Tickbook-Masked` says whether secrets in it are masked for you.
    """
    found = await find_run(session, run)
    if not await run_files.exists(session.pool, run, "output"):
        raise NotFound(
            "the run has no output: it wrote none, or that has expired", code="no_output"
        )
    access = await file_access(session, found, "output")
    return StreamingResponse(
        run_files.read(session.pool, run, "output", vault=access.vault),
        media_type="application/json",
        headers={"Tickbook-Masked": "true" if access.masked else "false"},
    )


@router.get("/runs/{run}/items", response_model=ItemPage)
async def list_items(
    session: Authenticated, run: str, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Response:
    """The new items of an ended run, in the order that they were returned."""
    found, first = await find_run(session, run), place_in(cursor, Number) or 0
    access, lines = await file_access(session, found, "items"), []
    if found.state is not None:
        lines = await run_files.items(session.pool, run, first, limit + 1, vault=access.vault)
    page = page_of(lines, limit, lambda line: line, lambda _: first + limit)
    facts = ItemPage(
        items=[],
        next_cursor=page.next_cursor,
        delivered=found.state == "SUCCEEDED",
        masked=access.masked,
    )
    # The items go out as they were stored, since parsing them could change their numbers.
    rest = facts.model_dump_json(exclude={"items"}).encode().removeprefix(b"{")
    body = b'{"items":[%b],%b' % (b",".join(page.items), rest)
    return Response(body, media_type="application/json")


async def file_access(
    session: Session, found: runs.Run, kind: Literal["output", "items"]
) -> FileAccess:
    if not await run_files.holds_secrets(session.pool, found.id, kind):
        return FileAccess(masked=False, vault=None)
    if await _may_read_secrets(session, views.run(found)):
        return FileAccess(masked=False, vault=session.service.vault)
    return FileAccess(masked=True, vault=None)


async def find_run(session: Session, run_id: str) -> runs.Run:
    for found in await runs.find(session.pool, session.org_id, [run_id]):
        return found
    raise NotFound(f"no run {brief(run_id)}")


async def _may_read_secrets(session: Session, run: replies.Run) -> bool:
    """Whoever may run as an identity could print its secrets anyway."""
    identity = await identities.find(session.pool, session.org_id, run.run_as)
    assert identity
    if identity.role is None:
        return session.caller.ranks_as("admin")
    # The owner who reset a person's access saw the new key, and must not gain the old secrets.
    reset_at = identity.access_reset_at
    is_since_reset = reset_at is None or (run.started_at is not None and run.started_at > reset_at)
    return identity.id == session.caller.id and is_since_reset
