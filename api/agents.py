"""The routes that remote runs' agents call. They take no API key, and are no part of `/v1`.

A job's token can only claim its own run, once. The rest needs the key that the agent chose when it
did that. Neither works after the run has ended.
"""

import asyncio
import hashlib
import hmac
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from tickbook.core import limits
from tickbook.core.errors import NotFound, TooLarge, Unauthenticated
from tickbook.executors.remote.changes import Changes
from tickbook.executors.remote.jobs import agent_code
from tickbook.executors.remote.plan import Ending, Instructions, Plan, run_token
from tickbook.executors.remote.workload import ORDERS_WAIT
from tickbook.runner.failure import as_reason
from tickbook.service import Service
from tickbook.store import claims, projects, remote_files, remote_runs, run_files
from tickbook.store.database import Pool, transaction
from tickbook.store.remote_runs import Standing, Step

router = APIRouter(prefix="/agent", include_in_schema=False)

_LOG_BYTES = 2 * (2 * limits.LOG_END_BYTES + limits.KIB)
"""Both ends of both steps' logs, and the marks between them."""
_NO_SUCH_RUN = "the token is not that of an open run"

Place = Annotated[int, Query(ge=0)]


@dataclass(frozen=True)
class Call:
    service: Service
    run_id: str
    standing: Standing

    async def plan(self) -> Plan:
        plan = await Plan.load(self.service.pool, self.service.vault, self.run_id)
        if plan is None:
            raise Unauthenticated(_NO_SUCH_RUN)
        return plan


async def _open_run(service: Service, run_id: str) -> Call:
    standing = await remote_runs.standing(service.pool, run_id)
    if standing is None:
        raise Unauthenticated(_NO_SUCH_RUN)
    return Call(service, run_id, standing)


async def _with_token(
    request: Request, run_id: str, authorization: Annotated[str, Header()] = ""
) -> Call:
    service: Service = request.app.state.backend.service
    expected = f"Bearer {run_token(service.vault, run_id)}"
    if not hmac.compare_digest(authorization.encode(), expected.encode()):
        raise Unauthenticated(_NO_SUCH_RUN)
    return await _open_run(service, run_id)


async def _with_key(
    request: Request, run_id: str, authorization: Annotated[str, Header()] = ""
) -> Call:
    call = await _open_run(request.app.state.backend.service, run_id)
    if _digest(authorization.removeprefix("Bearer ")) != call.standing.agent_sha256:
        raise Unauthenticated(_NO_SUCH_RUN)
    return call


FromJob = Annotated[Call, Depends(_with_token)]
FromAgent = Annotated[Call, Depends(_with_key)]


class Claim(BaseModel):
    key: str = Field(pattern=r"^[0-9a-f]{64}$")


class Claimed(BaseModel):
    now: float
    instructions: Instructions | None = None
    rival_seen_at: datetime | None = None
    """Given instead if another agent has the run."""


class Started(BaseModel):
    now: float


class Orders(BaseModel):
    version: int
    stop: str | None
    deliver_seconds: float | None


class Waiting(BaseModel):
    what: str


@router.get("/code")
async def get_code() -> Response:
    return Response(agent_code(), media_type="application/zip")


@router.post("/runs/{run_id}/claim")
async def claim(call: FromJob, body: Claim) -> Claimed:
    now = call.standing.now.timestamp()
    if await remote_runs.claim(call.service.pool, call.run_id, _digest(body.key)):
        return Claimed(now=now, instructions=(await call.plan()).instructions)
    return Claimed(now=now, rival_seen_at=call.standing.seen_at)


@router.get("/runs/{run_id}/files/{name}")
async def get_file(
    call: FromAgent, name: Literal["materials", "project", "deliver-input"]
) -> StreamingResponse:
    database = call.service.pool
    if name != "project":
        return StreamingResponse(remote_files.read(database, call.service.vault, call.run_id, name))
    plan = await call.plan()
    if not (plan.project_name and plan.notes.project):
        raise NotFound("the run has no project")
    bundle = (plan.notes.org_id, plan.project_name, plan.notes.project.sha256)
    return StreamingResponse(projects.read_bundle(database, *bundle))


@router.put("/runs/{run_id}/waiting")
async def put_waiting(call: FromAgent, body: Waiting) -> None:
    await claims.say_waiting(call.service.pool, [(call.run_id, as_reason(body.what))])


@router.post("/runs/{run_id}/start")
async def start(call: FromAgent) -> Started:
    async with transaction(call.service.pool) as connection:
        now = await remote_runs.start(connection, call.run_id)
    if now is None:
        raise Unauthenticated(_NO_SUCH_RUN)
    return Started(now=now.timestamp())


@router.get("/runs/{run_id}/orders")
async def get_orders(call: FromAgent, version: int) -> Orders:
    """Waits until the run is past `version`. Each request also shows that the agent is alive."""
    service = call.service
    await remote_runs.note_seen(service.pool, call.run_id)
    if version == call.standing.version:
        seconds = ORDERS_WAIT.total_seconds()
        await _changes(service.pool).wait(call.run_id, version, seconds, asyncio.Event())
        call = await _open_run(service, call.run_id)
    found = call.standing
    return Orders(
        version=found.version, stop=found.stopped_for, deliver_seconds=found.deliver_seconds
    )


@router.put("/runs/{run_id}/log")
async def put_log(call: FromAgent, request: Request, place: Place) -> None:
    part = await _part(request, place, _LOG_BYTES)
    await run_files.append_logs(
        call.service.pool, [(call.standing.org_id, call.run_id, place, part)]
    )


@router.put("/runs/{run_id}/output")
async def put_output(call: FromAgent, request: Request, place: Place) -> None:
    part, service = await _part(request, place, limits.OUTPUT_BYTES), call.service
    await remote_files.put_part(service.pool, service.vault, call.run_id, "output", place, part)


@router.put("/runs/{run_id}/endings/{step}")
async def put_ending(call: FromAgent, step: Step, ending: Ending) -> None:
    await remote_runs.end_step(call.service.pool, call.run_id, step, ending.model_dump_json())


async def _part(request: Request, place: int, most_bytes: int) -> bytes:
    part = await request.body()
    if place + len(part) > most_bytes:
        raise TooLarge(f"the file is past the limit of {limits.size_in_words(most_bytes)}")
    return part


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


@cache
def _changes(database: Pool) -> Changes:
    return Changes(database)
