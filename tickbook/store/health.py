"""Finds the overdue schedules: those whose ticks are not being served, whatever the cause.

`doctor`, the metrics, the heartbeat and the console all use this one definition. A run that
waits for its pool is being served, so it counts only if its region has no worker.
"""

from datetime import timedelta
from typing import NamedTuple

from tickbook.core.overdue import Why
from tickbook.store.database import Sql
from tickbook.store.runners import ALIVE

OVERDUE_AFTER = timedelta(minutes=1)
_CLUSTER_OVERDUE_AFTER = timedelta(minutes=10)
"""A healthy cluster may need minutes to add a node and pull an image."""


class Overdue(NamedTuple):
    name: str
    why: Why


async def overdue(sql: Sql, by: timedelta = OVERDUE_AFTER) -> dict[str, Overdue]:
    """By schedule id. Of a schedule's causes, the one with the lowest rank is given."""
    rows = await sql.fetch(
        f"""SELECT DISTINCT ON (id) id, name, why FROM (
                SELECT schedule_id, 1, 'late' FROM heads
                WHERE NOT finished AND due_at < now() - $1::interval
                    AND obstacle IS DISTINCT FROM 'backlog'
              UNION ALL
                SELECT schedule_id, 1, 'late' FROM claims
                WHERE ahead AND take_by < now() - $1::interval
              UNION ALL
                SELECT schedule_id, 1, 'late' FROM commands
                WHERE answer IS NULL AND at < now() - $2::interval
              UNION ALL
                SELECT claims.schedule_id, 2,
                    CASE WHEN region IN (SELECT region FROM runners WHERE {ALIVE})
                         THEN 'not_launched' ELSE 'no_worker' END
                FROM claims JOIN runs ON runs.id = run_id
                WHERE stage IN ('offered', 'held') AND trigger = 'scheduled'
                    AND due_at < now() - $1::interval
                    AND (start_by NOTNULL
                         OR region NOT IN (SELECT region FROM runners WHERE {ALIVE}))
              UNION ALL
                SELECT claims.schedule_id, 2, 'not_launched'
                FROM claims JOIN runs ON runs.id = run_id
                WHERE stage = 'submitted' AND trigger = 'scheduled'
                    AND (submission::json ->> 'at')::timestamptz < now() - $3::interval
              UNION ALL
                SELECT schedule_id, 3, 'clock' FROM heads
                WHERE NOT finished AND status = 'ACTIVE' AND signed_at > now() + $1::interval
              UNION ALL
                SELECT schedule_id, 4, obstacle FROM heads
                WHERE NOT finished AND obstacle IS NOT NULL
                    AND (obstacle <> 'backlog' OR due_at < now() - $1::interval
                         AND schedule_id NOT IN (SELECT schedule_id FROM claims WHERE in_line))
            ) AS found (id, rank, why) JOIN schedules USING (id)
            WHERE NOT direct ORDER BY id, rank""",
        by,
        OVERDUE_AFTER,
        _CLUSTER_OVERDUE_AFTER,
    )
    return {schedule_id: Overdue(name, why) for schedule_id, name, why in rows}
