"""Pools: limits on how many runs are alive at once, across schedules."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from api.models.fields import Body, PoolName, PoolSize
from api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, page_from_all
from api.session import Authenticated, Session
from tickbook.core.errors import Conflict, NotFound
from tickbook.core.quoting import brief
from tickbook.store import pools, schedules
from tickbook.store.database import Sql, transaction

router = APIRouter(tags=["pools"])


class PoolSpec(Body):
    size: PoolSize


class PoolRun(BaseModel):
    id: str
    schedule_name: str


class Pool(BaseModel):
    name: str
    size: int
    running: list[PoolRun] = Field(description="The runs that hold its places.")
    waiting: list[PoolRun] = Field(description="In the order in which they will start.")


@router.put("/pools/{name}")
async def put_pool(session: Authenticated, name: PoolName, spec: PoolSpec) -> Pool:
    """Create a pool or change its size. A smaller size stops no run that has started."""
    session.require("admin")
    async with transaction(session.pool) as connection:
        await session.lock_settings(connection)
        await pools.put(connection, session.org_id, name, spec.size)
        return await _find(session, connection, name)


@router.get("/pools")
async def list_pools(
    session: Authenticated, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[Pool]:
    return page_from_all(await _all(session, session.pool), limit, cursor, lambda pool: pool)


@router.get("/pools/{name}")
async def get_pool(session: Authenticated, name: str) -> Pool:
    return await _find(session, session.pool, name)


@router.delete("/pools/{name}")
async def delete_pool(session: Authenticated, name: str) -> Pool:
    """Refused while a schedule names the pool."""
    session.require("admin")
    async with transaction(session.pool) as connection:
        await session.lock_settings(connection)
        pool = await _find(session, connection, name)
        if users := await schedules.using(connection, session.org_id, [f"pool:{name}"]):
            names = ", ".join(schedule.name for schedule in users)
            raise Conflict(f"these schedules use the pool: {names}", code="in_use")
        await pools.delete(connection, session.org_id, name)
    return pool


async def _all(session: Session, sql: Sql) -> list[Pool]:
    found = {
        name: Pool(name=name, size=size, running=[], waiting=[])
        for name, size in (await pools.sizes(sql, session.org_id)).items()
    }
    for member in await pools.members(sql, session.org_id):
        if pool := found.get(member.pool):
            runs = pool.running if member.running else pool.waiting
            runs.append(PoolRun(id=member.run_id, schedule_name=member.schedule_name))
    return list(found.values())


async def _find(session: Session, sql: Sql, name: str) -> Pool:
    for pool in await _all(session, sql):
        if pool.name == name:
            return pool
    raise NotFound(f"no pool {brief(name)}")
