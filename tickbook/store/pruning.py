"""Deletes old rows that are not part of the record, and would otherwise pile up for ever.

Claims need no pruning: the transaction that signs the end of a run deletes its claim.
"""

from tickbook.store.database import Sql


async def drop_answered_commands(sql: Sql) -> None:
    """They are kept far longer than the idempotent replies that name them, which last a day."""
    await sql.execute(
        "DELETE FROM commands WHERE answer IS NOT NULL AND at < now() - interval '30 days'"
    )


async def drop_unused_recipes(sql: Sql) -> None:
    """A schedule's terms, its open attempts and its queued commands can each name a recipe."""
    await sql.execute(
        """WITH documents AS (
               SELECT unnest(ARRAY[terms, state]) AS document
               FROM schedules LEFT JOIN heads ON schedule_id = id
               WHERE NOT direct OR finished IS NOT TRUE
               UNION ALL SELECT body FROM commands WHERE answer IS NULL),
           used AS MATERIALIZED (
               SELECT found[1] AS sha256
               FROM documents, regexp_matches(document, '"recipe_sha256": ?"(\\w+)"', 'g') AS found)
           DELETE FROM recipes WHERE stored_at < now() - interval '1 day'
               AND NOT EXISTS (SELECT FROM used WHERE used.sha256 = recipes.sha256)"""
    )


async def drop_gone_runners(sql: Sql) -> None:
    """One that still has a claim is kept, so that its runs can be written off."""
    await sql.execute(
        """DELETE FROM runners WHERE seen_at < now() - interval '1 day'
           AND NOT EXISTS (SELECT FROM claims WHERE runner_id = runners.id)"""
    )
