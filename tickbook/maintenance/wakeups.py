"""Wakes the schedules that rely on one whose journal has news for them."""

import asyncio
from contextlib import suppress

from tickbook.runner.announcing import Announcer
from tickbook.store import dependants
from tickbook.store.database import UNAVAILABLE, Pool
from tickbook.store.dependants import Wakeup


class Wakeups:
    def __init__(self, pool: Pool, announcer: Announcer) -> None:
        self._pool = pool
        self._announcer = announcer
        self._sending: set[asyncio.Task[None]] = set()

    def send_soon(self, wakeup: Wakeup) -> None:
        """The upstream's own turn does not wait for it. Its row stays until all were told."""
        task = asyncio.create_task(self._send(wakeup))
        self._sending.add(task)
        task.add_done_callback(self._sending.discard)

    async def redeliver(self) -> None:
        for wakeup in await dependants.due_for_nudge(self._pool):
            await self._send(wakeup)

    async def _send(self, wakeup: Wakeup) -> None:
        with suppress(*UNAVAILABLE):
            why = f"the upstream {wakeup.upstream_id} has news"
            waiting = await dependants.to_wake(self._pool, wakeup)
            if all(await asyncio.gather(*(self._announcer.nudge(each, why) for each in waiting))):
                await dependants.note_woken(self._pool, wakeup)
