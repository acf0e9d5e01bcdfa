"""Credits, and the runtimes and regions that they are spent on."""

from fastapi import APIRouter
from pydantic import BaseModel

from api.models.fields import Body, Micros, Name
from api.paging import DEFAULT_LIMIT, Cursor, Limit, Number, Page, page_from_all, page_of, place_in
from api.session import Authenticated
from tickbook.core.runs import ExecutorName
from tickbook.store import credits, runners
from tickbook.store.credits import Credits, LedgerEntry
from tickbook.store.database import Connection

router = APIRouter(tags=["credits"])


class Grant(Body):
    amount_micros: Micros
    organization: Name | None = None
    """The organization's id. The default is the operator's own."""


class Runtime(BaseModel):
    name: str
    executor: ExecutorName
    launcher: list[str]
    memory_mib: int | None
    price_micros_per_second: int


@router.get("/credits")
async def get_credits(session: Authenticated) -> Credits:
    return await credits.balance(session.pool, session.org_id)


@router.post("/credits/grants", status_code=201)
async def grant_credits(session: Authenticated, grant: Grant) -> Credits:
    session.require_operator()
    org_id = grant.organization or session.org_id

    async def add(connection: Connection) -> Credits:
        await credits.grant(connection, org_id, grant.amount_micros, session.caller.name)
        return await credits.balance(connection, org_id)

    return await session.write(Credits, add)


@router.get("/credits/ledger")
async def list_ledger(
    session: Authenticated, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[LedgerEntry]:
    rows = await credits.entries(session.pool, session.org_id, place_in(cursor, Number), limit + 1)
    return page_of(rows, limit, lambda entry: entry, lambda entry: entry.n)


@router.get("/runtimes")
async def list_runtimes(
    session: Authenticated, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[Runtime]:
    runtimes = list(session.settings.runtimes.items())
    return page_from_all(runtimes, limit, cursor, lambda r: Runtime(name=r[0], **dict(r[1])))


@router.get("/workers")
async def list_workers(
    session: Authenticated, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[runners.Worker]:
    return page_from_all(await runners.alive(session.pool), limit, cursor, lambda w: w)
