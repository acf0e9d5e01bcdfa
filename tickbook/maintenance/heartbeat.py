"""Calls the heartbeat URL while ticks are being served. A monitor raises the alarm on silence."""

import structlog
from temporalio.client import Client

from tickbook.service import Service
from tickbook.store import health
from tickbook.temporal.client import ping

log = structlog.get_logger()


async def send(service: Service, client: Client) -> None:
    import httpx  # Most workers have no heartbeat URL, and need not load this.

    assert service.settings.heartbeat_url
    await ping(client)
    if overdue := await health.overdue(service.pool):
        causes = sorted({each.why for each in overdue.values()})
        log.warning("no heartbeat while schedules are overdue", count=len(overdue), causes=causes)
        return
    try:
        async with httpx.AsyncClient(timeout=10) as http:
            (await http.get(service.settings.heartbeat_url.get_secret_value())).raise_for_status()
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        log.warning("the heartbeat URL did not answer", error=type(error).__name__)
