"""The list of runs, and one run with its log and receipt."""

import json
from datetime import timedelta
from typing import Annotated, NamedTuple, get_args

from fastapi import Query, Response

from api import views
from api.console.gate import Admin, Member, console_router
from api.console.visit import Done
from api.paging import Cursor
from api.session import Session
from api.v1 import receipts, runs
from tickbook.core.limits import KIB
from tickbook.core.runs import RunState, Trigger
from tickbook.receipts.envelope import NotAuthentic, read_public_keys
from tickbook.receipts.payloads import RECEIPT_TYPE
from tickbook.store import identities, keyring, run_files
from tickbook.store.runs import Run

router = console_router()

_PAGE_SIZE = 50
_LOG_TAIL_BYTES = 256 * KIB


class SignatureCheck(NamedTuple):
    key_id: str
    fault: str | None
    text: str


@router.get("/runs")
async def show_runs(
    visit: Member,
    schedule: str | None = None,
    trigger: Trigger | None = None,
    state: RunState | None = None,
    cursor: Cursor = None,
) -> Response:
    session = visit.session
    return visit.page(
        "runs",
        runs=await runs.list_runs(session, schedule, trigger, state, _PAGE_SIZE, cursor),
        schedule=await session.schedule(schedule) if schedule else None,
        triggers=get_args(Trigger),
        states=get_args(RunState),
        trigger=trigger,
        state=state,
        from_newest=not cursor,
    )


@router.get("/runs/{run}")
async def show_run(visit: Member, run: str) -> Response:
    session, found = visit.session, await runs.find_run(visit.session, run)
    shown, log_length = views.run(found), await run_files.log_length(session.pool, run)
    days = session.settings.log_retention_days
    return visit.page(
        "run",
        run=shown,
        identity=await identities.find(session.pool, session.org_id, shown.run_as),
        signature=await _check_signature(session, found),
        has_log=log_length > 0,
        log_from=max(0, log_length - _LOG_TAIL_BYTES),
        kept_for=days and timedelta(days=days),
        has_output=await run_files.exists(session.pool, run, "output"),
        output_masked=(await runs.file_access(session, found, "output")).masked,
    )


@router.get("/runs/{run}/log")
async def get_log(
    visit: Member, run: str, offset: Annotated[int, Query(ge=0, le=2**40)] = 0
) -> Response:
    return await runs.get_logs(visit.session, run, offset)


@router.get("/runs/{run}/output")
async def get_output(visit: Member, run: str) -> Response:
    return await runs.get_output(visit.session, run)


@router.get("/runs/{run}/receipt")
async def get_receipt(visit: Member, run: str) -> receipts.DsseEnvelope:
    return await receipts.get_run_receipt(visit.session, run)


@router.post("/runs/{run}/cancel")
async def cancel(visit: Admin, run: str) -> Done:
    ended = (await runs.cancel_run(visit.session, run)).ended_at
    return Done(notice="The run has ended." if ended else "The run is stopping.")


async def _check_signature(session: Session, found: Run) -> SignatureCheck:
    """Verify the same bytes that the page was made from."""
    envelope = found.receipt
    keys = read_public_keys((await keyring.public_pem(session.pool)).encode())
    text = json.dumps(json.loads(envelope.payload), indent=2, ensure_ascii=False)
    try:
        envelope.verified_payload(RECEIPT_TYPE, keys)
    except NotAuthentic as fault:
        return SignatureCheck(envelope.key_id, str(fault), text)
    return SignatureCheck(envelope.key_id, None, text)
