"""`/metrics`, for Prometheus. All is read from the database, so any API process answers alike."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from api.session import Backend
from tickbook.core.errors import Unauthenticated
from tickbook.core.overdue import EXPLANATIONS
from tickbook.store import health, identities, metrics, runners
from tickbook.store.database import Connection, Pool, Row, snapshot
from tickbook.store.timeouts import within

router = APIRouter()

_TIMEOUT_SECONDS = 5
_STATES = ("ACTIVE", "PAUSED", "AUTO_DISABLED")
_TOTALS = {
    "holes": ("holes", "Journal entries that need recovery."),
    "watermark_age": ("watermark_age_seconds", "Age of the oldest watermark."),
    "waiting": ("waiting_runs", "Runs that are due or asked for, and not yet launched."),
    "running": ("running_runs", "Runs that are launched."),
    "queued": ("queued_commands", "Commands that are accepted, and not yet in a journal."),
    "overdue": ("overdue_schedules", "Schedules whose ticks are not being served."),
    "late": ("late_schedules", "Schedules that are behind a deadline."),
    "workers": ("workers", "Workers that are alive."),
}
_BY_SCHEDULE = {
    "holes": ("holes", "Journal entries that need recovery."),
    "watermark_age": ("watermark_age_seconds", "Age of an incremental schedule's watermark."),
    "waiting": ("waiting_runs", "Runs that are due or asked for, and not yet launched."),
    "lag": ("start_lag_seconds", "From the latest started tick falling due to its launch."),
    "overdue": ("overdue", "1 if its ticks are not being served."),
    "late": ("late", "1 from a missed deadline until that tick or a later one is covered."),
    "last_success": ("last_success_timestamp_seconds", "When a run last covered an entry."),
    "active": ("active", "0 if the schedule is paused, held or disabled."),
}


@dataclass(frozen=True)
class _Scrape:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


@router.get("/metrics", include_in_schema=False)
async def get_metrics(
    request: Request,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> Response:
    """Totals that name nothing; with an API key, also each schedule of its organization."""
    backend: Backend = request.app.state.backend
    token = bearer.credentials if bearer else None
    scrape = await within(_TIMEOUT_SECONDS, _scrape(backend.service.pool, token))
    return Response(generate_latest(scrape), media_type=CONTENT_TYPE_PLAIN_0_0_4)


async def _scrape(pool: Pool, token: str | None) -> _Scrape:
    async with snapshot(pool) as connection:
        caller = token and await identities.caller_with_token(connection, token)
        if token and not caller:
            raise Unauthenticated("the API key is unknown or revoked")
        overdue = await health.overdue(connection)
        families = await _totals(connection, overdue)
        if caller:
            rows = await metrics.by_schedule(connection, caller.org_id)
            families += _by_schedule(rows, overdue)
    return _Scrape(families)


async def _totals(connection: Connection, overdue: dict[str, health.Overdue]) -> list[Metric]:
    values = dict(await metrics.totals(connection))
    values |= {"overdue": len(overdue), "workers": len(await runners.alive(connection))}
    counts, lags = (
        await metrics.count_by_status(connection),
        await metrics.lag_quantiles(connection),
    )
    causes = Counter(each.why for each in overdue.values())
    return [
        *(_gauge(name, text, [({}, values[key])]) for key, (name, text) in _TOTALS.items()),
        _gauge(
            "overdue_schedules_by_cause",
            "Schedules whose ticks are not being served, by cause.",
            [({"cause": why}, causes[why]) for why in EXPLANATIONS],
        ),
        _gauge(
            "schedules",
            "Schedules, by state.",
            [({"state": state}, counts.get(state, 0)) for state in _STATES],
        ),
        _gauge(
            "start_lag_seconds",
            "From a tick falling due to its launch, over the last five minutes.",
            [({"quantile": f"{quantile:g}"}, lag) for quantile, lag in lags.items()],
        ),
    ]


def _by_schedule(rows: list[Row], overdue: dict[str, health.Overdue]) -> Iterator[Metric]:
    schedules = [
        (
            {"schedule": row["name"], "schedule_id": row["id"]},
            dict(row, overdue=row["id"] in overdue, active=row["status"] == "ACTIVE"),
        )
        for row in rows
    ]
    for key, (name, text) in _BY_SCHEDULE.items():
        yield _gauge(f"schedule_{name}", text, [(labels, row[key]) for labels, row in schedules])


def _gauge(name: str, text: str, samples: list[tuple[dict[str, str], float | None]]) -> Metric:
    family = GaugeMetricFamily(f"tickbook_{name}", text)
    for labels, value in samples:
        if value is not None:
            family.add_sample(family.name, labels, value)
    return family
