"""Records that this worker is alive, and writes off the runs of workers that have fallen silent."""

import time

import structlog

from tickbook.runner.runner import Runner
from tickbook.store import runners
from tickbook.store.database import Pool

_SETTLING_SECONDS = 12

log = structlog.get_logger()


class Liveness:
    def __init__(self, pool: Pool, runner: Runner) -> None:
        self._pool = pool
        self._runner = runner
        self._last_contact = self._in_contact_since = time.monotonic()

    async def beat(self) -> None:
        """After an outage of the database or of this worker, the others get time to report in."""
        await self._runner.beat()
        now = time.monotonic()
        if now - self._last_contact > 3 * runners.HEARTBEAT_SECONDS:
            self._in_contact_since = now
        self._last_contact = now
        if now - self._in_contact_since > _SETTLING_SECONDS:
            for host in await runners.write_off_lost(self._pool):
                log.warning("wrote off the runs of a silent worker", host=host)
