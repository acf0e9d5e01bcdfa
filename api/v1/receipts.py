"""Receipts, checkpoints, and the keys that sign them."""

import json
from collections.abc import AsyncIterator

from fastapi import APIRouter
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from api.paging import DEFAULT_LIMIT, Cursor, Limit, Number, Page, page_of, place_in
from api.session import Authenticated
from api.v1.runs import find_run
from tickbook.core.errors import Conflict
from tickbook.receipts.envelope import Envelope
from tickbook.store import blocks, keyring, receipts
from tickbook.store.database import Connection

router = APIRouter(tags=["receipts"])

DsseEnvelope = dict[str, object]


class PublicKeys(BaseModel):
    key_id: str
    """The id of the key that signs new receipts."""
    pem: str
    """Every public key that has signed, newest first."""


@router.get("/schedules/{schedule}/receipts")
async def list_receipts(
    session: Authenticated, schedule: str, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[DsseEnvelope]:
    found = await session.schedule(schedule)
    newest = min(place_in(cursor, Number) or 2**62, found.state.seq if found.state else 0)
    count = min(limit + 1, newest)
    envelopes = await blocks.read(session.pool, found.id, newest - count, count)
    return page_of(envelopes[::-1], limit, Envelope.as_json, lambda _: newest - limit)


@router.get("/schedules/{schedule}/receipts/export", response_class=StreamingResponse)
async def export_receipts(
    session: Authenticated, schedule: str, upstream: bool = False
) -> StreamingResponse:
    """Every receipt, oldest first, one DSSE envelope a line: what `tickbook verify` reads.

    With `upstream`, the journals that it relies on follow, all as of one moment.
    """
    found = await session.schedule(schedule)
    heads = await receipts.heads(session.pool, found.id, with_upstream=upstream)

    async def lines() -> AsyncIterator[str]:
        for schedule_id, seq in heads:
            async for page in receipts.pages(session.pool, schedule_id, until=seq):
                yield "".join(f"{json.dumps(envelope.as_json())}\n" for envelope in page)

    return StreamingResponse(lines(), media_type="application/x-ndjson")


@router.get("/schedules/{schedule}/checkpoint")
async def get_checkpoint(session: Authenticated, schedule: str) -> DsseEnvelope:
    """Sign the journal's latest receipt. Keep the result to show that none is later removed."""
    found = await session.schedule(schedule)
    checkpoint = await receipts.checkpoint(session.pool, session.service.keyring, found.id)
    if checkpoint is None:
        raise Conflict("the schedule has no receipt yet", code="not_ready")
    return checkpoint.as_json()


@router.get("/runs/{run}/receipt")
async def get_run_receipt(session: Authenticated, run: str) -> DsseEnvelope:
    """The receipt of the run's end or, if it has not ended, of its opening."""
    return (await find_run(session, run)).receipt.as_json()


@router.get("/receipts/key")
async def get_public_keys(session: Authenticated) -> PublicKeys:
    signer = await session.service.keyring.signer(session.pool)
    return PublicKeys(key_id=signer.key_id, pem=await keyring.public_pem(session.pool))


@router.post("/receipts/key/rotate")
async def rotate_key(session: Authenticated) -> PublicKeys:
    """Sign with a new key from now on, and erase the old one's private half."""
    session.require_operator()

    async def rotate(connection: Connection) -> str:
        return (await session.service.keyring.rotate(connection)).key_id

    await session.write(str, rotate)
    return await get_public_keys(session)
