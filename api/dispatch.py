"""Sends commands to schedules, and waits a few seconds for their answers."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from pydantic import BaseModel

from api.models.replies import CommandStatus
from api.session import Session
from tickbook.core.commands import Answer, Command, Order
from tickbook.core.errors import Conflict
from tickbook.core.state import State
from tickbook.store import commands, schedules
from tickbook.store.database import UNAVAILABLE, Connection
from tickbook.store.ids import is_direct
from tickbook.temporal.signals import send_all

TIMEOUT_SECONDS = 4


class Sent(BaseModel):
    """A command that is stored, and so can no longer be lost."""

    schedule_id: str
    command: Command


class Queued(Exception):
    """No worker answered in time. It becomes a 202, with the command to poll."""

    def __init__(self, status: CommandStatus) -> None:
        self.status = status


async def enqueue(session: Session, connection: Connection, schedule_id: str, order: Order) -> Sent:
    command = await commands.enqueue(connection, schedule_id, session.caller.name, order)
    return Sent(schedule_id=schedule_id, command=command)


def refuse_archived(schedule: schedules.Schedule) -> None:
    if schedule.archived:
        raise Conflict("the schedule is archived", code="archived")


def journaled(found: schedules.Schedule) -> State:
    if found.state is None:
        raise Conflict("no worker has taken up this schedule yet", code="not_ready")
    return found.state


async def carry_out(session: Session, schedule: schedules.Schedule, order: Order) -> CommandStatus:
    sent = await session.write(Sent, lambda sql: enqueue(session, sql, schedule.id, order))
    return await confirm(session, sent)


async def confirm(session: Session, *sent: Sent, warnings: Sequence[str] = ()) -> CommandStatus:
    """Wait for the commands' answers and return the last one, or raise Queued or Conflict."""
    answered = await announce(session, sent)
    if not answered:
        queued = _status(sent[-1].schedule_id, sent[-1].command, None)
        raise Queued(queued.model_copy(update={"warnings": list(warnings)}))
    status = await status_of(session, sent[-1].command.id)
    if status.refusal:
        raise Conflict(status.refusal.message, code=status.refusal.code)
    return status


async def announce(session: Session, sent: Sequence[Sent]) -> bool:
    """Signal the commands, and say whether all were answered in time."""
    deadline, pause = time.monotonic() + TIMEOUT_SECONDS, 0.004
    signals = session.backend.signals
    with suppress(TimeoutError):  # The workers send the signals that are left when time runs out.
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await send_all(signals.command(each.schedule_id, each.command) for each in sent)
    ids = [each.command.id for each in sent]
    try:
        while await commands.any_unanswered(session.pool, ids):
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(pause)
            pause = min(pause * 1.15, 0.2)
    except UNAVAILABLE:
        return False  # The commands are stored, and an error would invite sending them again.
    return True


async def status_of(session: Session, command_id: str) -> CommandStatus:
    return shown(await commands.look_up(session.pool, session.org_id, command_id))


def shown(stored: commands.StoredCommand) -> CommandStatus:
    return _status(stored.schedule_id, stored.command, stored.answer)


def _status(schedule_id: str, command: Command, answer: Answer | None) -> CommandStatus:
    return CommandStatus(
        id=command.id,
        kind=command.order.kind,
        schedule_id=None if is_direct(schedule_id) else schedule_id,
        state="QUEUED" if answer is None else "REFUSED" if answer.refusal else "DONE",
        run_id=answer.run_id if answer else None,
        refusal=answer.refusal if answer else None,
        accepted_at=command.at,
        url=f"/v1/commands/{command.id}",
    )
