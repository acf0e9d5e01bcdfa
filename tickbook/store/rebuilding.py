"""Derives a journal's read tables again from its receipts."""

from tickbook.store import dependants, heads, projection, receipts
from tickbook.store.database import Pool, transaction


async def rebuild(pool: Pool, schedule_id: str, *, if_outdated: bool = False) -> int:
    """Returns how many receipts that took."""
    async with transaction(pool) as connection:
        unmark = "DELETE FROM outdated_journals WHERE schedule_id = $1 RETURNING true"
        if not await connection.fetchval(unmark, schedule_id) and if_outdated:
            return 0
        org_id = await connection.fetchval(
            """INSERT INTO heads (schedule_id, org_id) SELECT id, org_id FROM schedules
               WHERE id = $1 ON CONFLICT (schedule_id) DO UPDATE SET holes = 0 RETURNING org_id""",
            schedule_id,
        )
        await dependants.mark_if_relied_on(connection, schedule_id)
        await projection.erase(connection, schedule_id)
        head = heads.LockedHead(org_id, schedule_id)
        async for page in receipts.pages(connection, schedule_id):
            for envelope in page:
                head.advance(receipts.event_of(envelope.payload), envelope.payload)
            await heads.project(connection, [head])
        await heads.save(connection, [head])
        return head.seq


async def rebuild_outdated(pool: Pool) -> None:
    """Rebuild the journals that a migration has marked."""
    while schedule_id := await pool.fetchval("SELECT schedule_id FROM outdated_journals LIMIT 1"):
        await rebuild(pool, schedule_id, if_outdated=True)
