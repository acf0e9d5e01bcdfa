"""Serves the API and the console: `python -m api`."""

import socket

import structlog
import uvicorn

from api.app import create_app
from api.dispatch import TIMEOUT_SECONDS
from api.first_owner import ensure_first_owner
from api.session import Backend
from tickbook.core.errors import Conflict
from tickbook.home import Home
from tickbook.maintenance.garbage import collect_garbage_seldom
from tickbook.service import open_service, run_service
from tickbook.settings import Settings
from tickbook.store.database import persistently
from tickbook.temporal.client import connect
from tickbook.temporal.signals import Signals

DATABASE_CONNECTIONS = 12

log = structlog.get_logger()


async def serve(home: Home, settings: Settings) -> None:
    async with open_service(home, settings, DATABASE_CONNECTIONS) as service:
        await persistently(lambda: ensure_first_owner(service))
        # The client connects lazily, because commands must be accepted while Temporal is down.
        temporal = await connect(settings, service.vault, lazy=True)
        app = create_app(Backend(service, temporal, Signals(temporal)))
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=TIMEOUT_SECONDS + 1,
        )
        with _listen(settings) as listener:
            collect_garbage_seldom()
            log.info("API started", host=settings.host, port=listener.getsockname()[1])
            await uvicorn.Server(config).serve([listener])


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        where = f"{settings.host}, port {settings.port}"
        raise Conflict(f"cannot listen on {where}: {error.strerror}") from None


if __name__ == "__main__":
    run_service(serve)
