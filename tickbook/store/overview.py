"""An organization's schedules at a glance, with those that need attention first."""

from typing import Literal

from tickbook.store.database import Row, Sql
from tickbook.store.schedules import SELECT, Schedule

Group = Literal["all", "attention", "active", "paused", "archived"]

_KEPT = "status <> 'ARCHIVED'"
# Neither of these two is a hole yet, but each will leave one.
_STOPPED = "(status IN ('PAUSED', 'AUTO_DISABLED') AND strpos(state, '\"stopped_by\":null') = 0)"
_OVERDUE = "id = ANY($2)"
_GROUPS: dict[Group, str] = {
    "all": _KEPT,
    "attention": f"{_KEPT} AND (holes > 0 OR {_STOPPED} OR {_OVERDUE})",
    "active": "status = 'ACTIVE'",
    "paused": "status IN ('PAUSED', 'AUTO_DISABLED')",
    "archived": "status = 'ARCHIVED'",
}


async def totals(sql: Sql, org_id: str, overdue: list[str]) -> Row:
    """The size of each group, and what there is to attend to."""
    sizes = (f'count(*) FILTER (WHERE {rule}) AS "{group}"' for group, rule in _GROUPS.items())
    (row,) = await sql.fetch(
        f"""SELECT {", ".join(sizes)},
                coalesce(sum(holes) FILTER (WHERE {_KEPT}), 0)::bigint AS holes,
                count(*) FILTER (WHERE {_KEPT} AND holes > 0) AS with_holes,
                count(*) FILTER (WHERE {_STOPPED}) AS stopped,
                count(*) FILTER (WHERE {_OVERDUE}) AS overdue
            FROM schedules JOIN heads ON heads.schedule_id = id
            WHERE schedules.org_id = $1 AND NOT direct""",
        org_id,
        overdue,
    )
    return row


async def listed(
    sql: Sql, org_id: str, overdue: list[str], *, group: Group, search: str, offset: int, limit: int
) -> list[Schedule]:
    rows = await sql.fetch(
        f"""{SELECT} AND {_GROUPS[group]} AND strpos(lower(name), lower($3)) > 0
            ORDER BY ({_GROUPS["attention"]}) IS TRUE DESC, lower(name), n OFFSET $4 LIMIT $5""",
        org_id,
        overdue,
        search,
        offset,
        limit,
    )
    return [Schedule.of(row) for row in rows]
