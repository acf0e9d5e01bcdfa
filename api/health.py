"""`/healthz`, for load balancers and for `tickbook up`."""

import asyncio
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel
from temporalio.service import RPCError

from api import metrics
from api.session import Backend
from tickbook.store import runners
from tickbook.store.database import UNAVAILABLE
from tickbook.store.timeouts import within
from tickbook.temporal.client import ping

router = APIRouter(tags=["health"])
router.include_router(metrics.router)

_TIMEOUT_SECONDS = 2


class Health(BaseModel):
    database: bool
    temporal: bool
    workers: int


@router.get("/healthz", responses={503: {"model": Health}})
async def get_health(request: Request, response: Response) -> Health:
    """503 unless both servers answer."""
    backend: Backend = request.app.state.backend
    workers, temporal = await asyncio.gather(_count_workers(backend), _temporal_answers(backend))
    if workers is None or not temporal:
        response.status_code = 503
    return Health(database=workers is not None, temporal=temporal, workers=workers or 0)


async def _count_workers(backend: Backend) -> int | None:
    with suppress(*UNAVAILABLE):  # A timeout is one of them.
        return len(await within(_TIMEOUT_SECONDS, runners.alive(backend.service.pool)))
    return None


async def _temporal_answers(backend: Backend) -> bool:
    with suppress(RPCError, RuntimeError, TimeoutError):
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            await ping(backend.temporal)
            return True
    return False
