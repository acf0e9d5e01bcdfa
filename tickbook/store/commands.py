"""The queue of commands. A command is accepted once its row is committed."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from tickbook.core.commands import Answer, Command, Order
from tickbook.core.errors import NotFound
from tickbook.core.events import SCHEDULER
from tickbook.core.facts import COMMANDS_PER_TURN
from tickbook.store.database import Connection, Row, Sql
from tickbook.store.ids import new_id

_ORDER: TypeAdapter[Order] = TypeAdapter(Order)


@dataclass(frozen=True)
class StoredCommand:
    n: int
    schedule_id: str
    command: Command
    answer: Answer | None


async def enqueue(connection: Connection, schedule_id: str, actor: str, order: Order) -> Command:
    # The lock makes commands commit in the order of their numbers and times.
    await connection.execute("SELECT FROM schedules WHERE id = $1 FOR NO KEY UPDATE", schedule_id)
    (row,) = await connection.fetch(
        """INSERT INTO commands (id, org_id, schedule_id, actor, body)
           SELECT $1, org_id, id, $3, $4 FROM schedules WHERE id = $2 RETURNING *""",
        new_id("cmd"),
        schedule_id,
        actor,
        order.model_dump_json(),
    )
    return _command(row)


async def enqueue_from_upstream(
    connection: Connection, orders: Sequence[tuple[str, Order]]
) -> None:
    """These take no lock, since their order among people's commands does not matter."""
    if orders:
        await connection.executemany(
            """INSERT INTO commands (id, org_id, schedule_id, actor, body)
               SELECT $1, org_id, id, $3, $4 FROM schedules WHERE id = $2""",
            [(new_id("cmd"), to, SCHEDULER, order.model_dump_json()) for to, order in orders],
        )


async def unanswered(sql: Sql, schedule_id: str) -> list[Command]:
    rows = await sql.fetch(
        "SELECT * FROM commands WHERE schedule_id = $1 AND answer IS NULL ORDER BY n LIMIT $2",
        schedule_id,
        COMMANDS_PER_TURN,
    )
    return [_command(row) for row in rows]


async def answer(connection: Connection, answers: Sequence[Answer]) -> None:
    if answers:
        await connection.executemany(
            "UPDATE commands SET answer = $2 WHERE id = $1 AND answer IS NULL",
            [(answer.command_id, answer.model_dump_json()) for answer in answers],
        )


async def any_unanswered(sql: Sql, command_ids: Sequence[str]) -> bool:
    query = "SELECT EXISTS (SELECT FROM commands WHERE id = ANY($1) AND answer IS NULL)"
    return bool(await sql.fetchval(query, command_ids))


async def any_queued_for(sql: Sql, schedule_ids: Sequence[str]) -> bool:
    query = "SELECT EXISTS (SELECT FROM commands WHERE schedule_id = ANY($1) AND answer IS NULL)"
    return bool(await sql.fetchval(query, schedule_ids))


async def awaiting(sql: Sql) -> set[str]:
    """The schedules that have a command to answer."""
    rows = await sql.fetch("SELECT DISTINCT schedule_id FROM commands WHERE answer IS NULL")
    return {row[0] for row in rows}


async def look_up(sql: Sql, org_id: str, command_id: str) -> StoredCommand:
    row = await sql.fetchrow(
        "SELECT * FROM commands WHERE org_id = $1 AND id = $2", org_id, command_id
    )
    if row is None:
        raise NotFound(f"no command {command_id}")
    return _stored(row)


async def queued(sql: Sql, org_id: str, *, before: int | None, limit: int) -> list[StoredCommand]:
    """An organization's unanswered commands, newest first."""
    rows = await sql.fetch(
        """SELECT * FROM commands
           WHERE answer IS NULL AND org_id = $1 AND ($2::bigint IS NULL OR n < $2)
           ORDER BY n DESC LIMIT $3""",
        org_id,
        before,
        limit,
    )
    return [_stored(row) for row in rows]


async def due_for_nudge(sql: Sql) -> list[tuple[str, Command]]:
    """Commands whose signal may never have arrived. They fall due again, ever more slowly."""
    rows = await sql.fetch(
        """UPDATE commands
           SET nudge_at = now() + least(interval '2 seconds' + (now() - at) / 4, '30 seconds')
           WHERE id IN (SELECT id FROM commands WHERE answer IS NULL AND nudge_at <= now()
                        FOR UPDATE SKIP LOCKED)
           RETURNING *"""
    )
    return [(row["schedule_id"], _command(row)) for row in rows]


def _stored(row: Row) -> StoredCommand:
    answer = Answer.model_validate_json(row["answer"]) if row["answer"] else None
    return StoredCommand(row["n"], row["schedule_id"], _command(row), answer)


def _command(row: Row) -> Command:
    order = _ORDER.validate_json(row["body"])
    return Command(id=row["id"], actor=row["actor"], at=row["at"], order=order)
