"""Tells schedules that their runs have ended, no faster than they can sign the receipts.

A thousand calls at once would wait past Temporal's sticky timeout, and each would then cost a
replay of its history.
"""

import asyncio

from tickbook.core.runs import Report
from tickbook.temporal.signals import Signals

_AT_ONCE = 96
_TRIES = 4


class Announcer:
    def __init__(self, signals: Signals) -> None:
        self.pending: set[str] = set()
        """The runs whose ends are being announced, or wait to be."""
        self._signals = signals
        self._turns = asyncio.Semaphore(_AT_ONCE)

    def is_behind(self) -> bool:
        return len(self.pending) > _AT_ONCE

    async def announce(self, schedule_id: str, run_id: str, report: Report) -> None:
        """If every try fails, the redelivery chore sends a signal later."""
        self.pending.add(run_id)
        try:
            for tries in range(_TRIES):
                await asyncio.sleep(tries)
                async with self._turns:
                    if await self._signals.run_finished(schedule_id, run_id, report):
                        return
        finally:
            self.pending.discard(run_id)
