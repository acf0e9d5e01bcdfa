"""The figures behind `/metrics`. Each reads open journals and claims, never all the runs."""

from datetime import timedelta

from tickbook.store.database import Row, Sql

LAG_QUANTILES = (0.5, 0.9, 0.99, 1.0)
LAG_SPAN = timedelta(minutes=5)

_OPEN = """(
    SELECT id, name, heads.org_id, status, holes, watermark, heads.state,
        make_interval(secs => (terms::json #>> '{policy,delay_seconds}')::int) AS delay
    FROM heads JOIN schedules ON id = schedule_id WHERE NOT finished AND NOT archived) AS open"""
_WAITING = "stage IN ('offered', 'held', 'submitted') AND NOT ahead"
# From the tick, not from when its run was opened, so that a late decision counts as lag too.
_LAG = """(
    SELECT extract(epoch FROM coalesce(started_at, (start::json ->> 'at')::timestamptz)
                              - window_end - delay)::float
    FROM runs LEFT JOIN claims ON run_id = runs.id
    WHERE runs.id = attempts[1] AND trigger = 'scheduled')"""


async def totals(sql: Sql) -> Row:
    (row,) = await sql.fetch(
        f"""SELECT * FROM
            (SELECT coalesce(sum(holes), 0)::bigint AS holes,
                 count(*) FILTER (WHERE state::json ->> 'last_late' IS NOT NULL) AS late,
                 extract(epoch FROM now() - min(watermark))::float AS watermark_age
             FROM heads WHERE NOT finished) AS journals,
            (SELECT count(*) FILTER (WHERE {_WAITING}) AS waiting,
                 count(*) FILTER (WHERE stage = 'launched') AS running
             FROM claims) AS runs,
            (SELECT count(*) AS queued FROM commands WHERE answer IS NULL) AS commands"""
    )
    return row


async def count_by_status(sql: Sql) -> dict[str, int]:
    rows = await sql.fetch(f"SELECT status, count(*) FROM {_OPEN} GROUP BY status")
    return {row["status"]: row["count"] for row in rows}


async def lag_quantiles(sql: Sql) -> dict[float, float]:
    """Over the ticks that fell due in the last `LAG_SPAN`. Empty if none was started."""
    seconds = await sql.fetchval(
        f"""SELECT percentile_disc($1::float[]) WITHIN GROUP (ORDER BY lag)
            FROM {_OPEN}, LATERAL (
                SELECT {_LAG} AS lag FROM entries
                WHERE schedule_id = open.id AND window_end > now() - $2::interval - delay
                OFFSET 0) AS recent  -- OFFSET keeps the plan on the index, schedule by schedule.
            """,
        LAG_QUANTILES,
        LAG_SPAN,
    )
    return dict(zip(LAG_QUANTILES, seconds or (), strict=False))


async def by_schedule(sql: Sql, org_id: str) -> list[Row]:
    return await sql.fetch(
        f"""SELECT id, name, status, holes,
                extract(epoch FROM now() - watermark)::float AS watermark_age,
                state::json ->> 'last_late' IS NOT NULL AS late,
                extract(epoch FROM (state::json ->> 'succeeded_at')::timestamptz)::float
                    AS last_success,
                (SELECT count(*) FROM claims WHERE schedule_id = open.id AND {_WAITING}) AS waiting,
                (SELECT lag FROM (SELECT window_end, {_LAG} AS lag FROM entries
                                  WHERE schedule_id = open.id
                                  ORDER BY window_end DESC LIMIT 5) AS latest
                 WHERE lag IS NOT NULL ORDER BY window_end DESC LIMIT 1) AS lag
            FROM {_OPEN} WHERE org_id = $1 ORDER BY name""",
        org_id,
    )
