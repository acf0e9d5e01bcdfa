"""Reads which schedules rely on which, as they were last saved."""

from tickbook.core.graph import Graph, Node
from tickbook.core.terms import Terms
from tickbook.store.database import Sql
from tickbook.store.schedules import UPSTREAM_IDS


async def read(sql: Sql, org_id: str) -> Graph:
    """An archived schedule is among the nodes only if one that is not archived names it."""
    rows = await sql.fetch(
        f"""SELECT id, name, archived, terms FROM schedules WHERE id IN (
                SELECT unnest(ARRAY[id, upstream_id]) FROM schedules, LATERAL ({UPSTREAM_IDS}) AS up
                WHERE org_id = $1 AND NOT archived)
            ORDER BY n""",
        org_id,
    )
    return Graph(
        Node(
            schedule_id, name, archived, [] if archived else Terms.model_validate_json(terms).after
        )
        for schedule_id, name, archived, terms in rows
    )
