"""Credits, as an append-only ledger. An organization's row caches its sums.

Until an organization is granted credits it has no ledger, and cost is only recorded on its runs.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from pydantic import Field

from tickbook.core.errors import Invalid, NotFound
from tickbook.core.events import AttemptEnded, AttemptWithdrawn, Event
from tickbook.core.values import Value
from tickbook.store.database import Connection, Pool, Sql, transaction

MOST_MICROS = 10**18


class Credits(Value):
    metered: bool
    """False until the first grant. Until then runs are never refused, and cost is only recorded."""
    available_micros: int
    reserved_micros: int
    granted_micros: int
    spent_micros: int


class LedgerEntry(Value):
    """The three amounts are changes: over the whole ledger they sum to the balance."""

    n: int = Field(exclude=True)
    kind: Literal["grant", "reserve", "settle"]
    run_id: str | None
    actor: str | None
    available_micros: int
    reserved_micros: int
    spent_micros: int
    at: datetime


async def grant(connection: Connection, org_id: str, amount_micros: int, actor: str) -> None:
    held = await connection.fetchval(
        "SELECT available_micros + reserved_micros FROM organizations WHERE id = $1", org_id
    )
    if held is None:
        raise NotFound(f"no organization {org_id}")
    if held + amount_micros > MOST_MICROS:
        raise Invalid(f"a balance holds at most {MOST_MICROS} micros", field="amount_micros")
    await connection.execute(
        """WITH entry AS (
               INSERT INTO ledger (org_id, kind, actor, available_micros, reserved_micros,
                                   spent_micros)
               VALUES ($1, 'grant', $3, $2, 0, 0))
           UPDATE organizations SET available_micros = available_micros + $2, metered = true,
               catalog_version = catalog_version + (NOT metered)::int
           WHERE id = $1""",
        org_id,
        amount_micros,
        actor,
    )


async def reserve(pool: Pool, org_id: str, run_id: str, amount_micros: int) -> bool:
    """False only if the credits do not suffice. Asking again for the same run takes no more."""
    async with transaction(pool) as connection:
        # With the claim locked, the run cannot be settled before its reservation exists.
        is_open = await connection.fetchval(
            "SELECT true FROM claims WHERE run_id = $1 AND stage = 'held' FOR UPDATE", run_id
        )
        if not is_open or await connection.fetchval(
            "SELECT true FROM ledger WHERE run_id = $1", run_id
        ):
            return True
        reserved = await connection.fetchval(
            """WITH paid AS (
                   UPDATE organizations SET available_micros = available_micros - $3,
                       reserved_micros = reserved_micros + $3
                   WHERE id = $1 AND available_micros >= $3 RETURNING id)
               INSERT INTO ledger (org_id, kind, run_id, available_micros, reserved_micros,
                                   spent_micros)
               SELECT id, 'reserve', $2, -$3::bigint, $3, 0 FROM paid RETURNING true""",
            org_id,
            run_id,
            amount_micros,
        )
        return bool(reserved)


async def settle(connection: Connection, org_id: str, events: Sequence[Event]) -> None:
    """Charge each run that these events end, and release the rest of its reservation."""
    costs = {event.run_id: 0 for event in events if isinstance(event, AttemptWithdrawn)}
    costs |= {e.run.id: e.outcome.cost_micros for e in events if isinstance(e, AttemptEnded)}
    if not costs:
        return
    await connection.execute(
        """WITH settled AS (
               INSERT INTO ledger (org_id, kind, run_id, available_micros, reserved_micros,
                                   spent_micros)
               SELECT org_id, 'settle', run_id, reserved_micros - least(cost, reserved_micros),
                   -reserved_micros, least(cost, reserved_micros)
               FROM unnest($2::text[], $3::bigint[]) AS ended (run_id, cost)
               JOIN ledger USING (run_id) WHERE kind = 'reserve'
               RETURNING available_micros, reserved_micros)
           UPDATE organizations SET available_micros = available_micros + change.available,
               reserved_micros = reserved_micros + change.reserved
           FROM (SELECT sum(available_micros) AS available, sum(reserved_micros) AS reserved
                 FROM settled) AS change
           WHERE id = $1 AND change.reserved IS NOT NULL""",
        org_id,
        list(costs),
        list(costs.values()),
    )


async def balance(sql: Sql, org_id: str) -> Credits:
    (row,) = await sql.fetch(
        """SELECT metered, available_micros, reserved_micros,
               (SELECT coalesce(sum(available_micros), 0)::bigint FROM ledger
                WHERE org_id = $1 AND kind = 'grant') AS granted_micros
           FROM organizations WHERE id = $1""",
        org_id,
    )
    spent = row["granted_micros"] - row["available_micros"] - row["reserved_micros"]
    return Credits(**row, spent_micros=spent)


async def entries(sql: Sql, org_id: str, before: int | None, limit: int) -> list[LedgerEntry]:
    rows = await sql.fetch(
        """SELECT * FROM ledger WHERE org_id = $1 AND n < coalesce($2, 9e18::bigint)
           ORDER BY n DESC LIMIT $3""",
        org_id,
        before,
        limit,
    )
    return [LedgerEntry(**row) for row in rows]
