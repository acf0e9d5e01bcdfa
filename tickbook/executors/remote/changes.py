"""Wakes those who wait for a remote run's row to change. One query serves them all."""

import asyncio
from contextlib import suppress

import structlog

from tickbook.store import remote_runs
from tickbook.store.database import UNAVAILABLE, Pool

_ASK_EVERY_SECONDS = 0.15

log = structlog.get_logger()


class Changes:
    def __init__(self, database: Pool) -> None:
        self._database = database
        self._waiting: dict[asyncio.Event, tuple[str, int]] = {}
        self._asking: asyncio.Task[None] | None = None

    async def wait(
        self, run_id: str, version: int, seconds: float | None, woken: asyncio.Event
    ) -> None:
        """Returns when the run has another version or has ended, or when `woken` is set."""
        self._waiting[woken] = run_id, version
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask_while_any_waits())
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await woken.wait()
        finally:
            del self._waiting[woken]

    async def _ask_while_any_waits(self) -> None:
        while self._waiting:
            await asyncio.sleep(_ASK_EVERY_SECONDS)
            asked = dict(self._waiting)
            try:
                found = await remote_runs.versions(self._database, [r for r, _ in asked.values()])
            except UNAVAILABLE:
                continue
            except Exception:
                log.exception("cannot read the remote runs")
                await asyncio.sleep(10)
                continue
            for woken, (run_id, version) in asked.items():
                if found.get(run_id) != version:
                    woken.set()
