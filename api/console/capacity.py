"""What runs draw on: pools, workers and credits."""

from fastapi import Response

from api.console.gate import Admin, Member, Posted, console_router
from api.console.library import PAGE_SIZE, uses
from api.console.settings import EVERYTHING
from api.console.visit import Done
from api.models.fields import PoolName
from api.paging import Cursor
from api.v1 import credits, pools

router = console_router()


class _NamedPool(pools.PoolSpec):
    name: PoolName


@router.get("/pools")
async def show_pools(visit: Member, cursor: Cursor = None) -> Response:
    listed = await pools.list_pools(visit.session, PAGE_SIZE, cursor)
    return visit.page("library/pools", listed=listed, cursor=cursor, used=await uses(visit))


@router.post("/pools")
async def set_pool(visit: Admin, form: Posted) -> Done:
    asked = _NamedPool(name=form["name"], size=form.number("size") or 0)
    pool = await pools.put_pool(visit.session, asked.name, asked)
    return Done(notice=f"The size of {pool.name} is now {pool.size}.")


@router.post("/pools/remove")
async def remove_pool(visit: Admin, form: Posted) -> Done:
    return Done(notice=f"Removed {(await pools.delete_pool(visit.session, form['name'])).name}.")


@router.get("/workers")
async def show_workers(visit: Member) -> Response:
    return visit.page(
        "library/workers",
        workers=(await credits.list_workers(visit.session, EVERYTHING)).items,
        runtimes=(await credits.list_runtimes(visit.session, EVERYTHING)).items,
    )


@router.get("/credits")
async def show_ledger(visit: Member, cursor: Cursor = None) -> Response:
    return visit.page(
        "library/credits",
        balance=await credits.get_credits(visit.session),
        listed=await credits.list_ledger(visit.session, PAGE_SIZE, cursor),
        cursor=cursor,
    )
