"""Tells schedules that their runs have ended, no faster than they can seal them.

A thousand signals at once would wait past Temporal's sticky timeout, and each would then cost a
replay of its history.
"""

import asyncio
import time
from functools import partial

from tickbook.core.runs import Report
from tickbook.runner.batcher import Batcher
from tickbook.store import claims
from tickbook.store.database import Pool
from tickbook.temporal.signals import Signals

_UNSEALED_AT_ONCE = 64
_PATIENCE_SECONDS = 2
_TRIES = 4


class Announcer:
    def __init__(self, pool: Pool, signals: Signals) -> None:
        self._signals = signals
        self._turns = asyncio.Semaphore(_UNSEALED_AT_ONCE)
        self._still_open: Batcher[str, set[str]] = Batcher(
            partial(claims.still_open, pool), most=_UNSEALED_AT_ONCE
        )

    async def announce(self, schedule_id: str, run_id: str, report: Report) -> None:
        """If every try fails, housekeeping sends the signal later."""
        for tries in range(_TRIES):
            await asyncio.sleep(tries)
            async with self._turns:
                if await self._signals.run_finished(schedule_id, run_id, report):
                    await self._keep_turn_until_sealed(run_id)
                    return

    async def _keep_turn_until_sealed(self, run_id: str) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._turns.locked() and time.monotonic() < deadline:
            await asyncio.sleep(0.2 - time.monotonic() % 0.2)  # In step, to share one query.
            if run_id not in await self._still_open(run_id):
                return
