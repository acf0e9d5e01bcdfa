"""Tells schedules that their runs have ended, no faster than they can sign the receipts.

A thousand calls at once would wait past Temporal's sticky timeout, and each would then cost a
replay of its history. Temporal also allows a workflow only ten updates at once. So a schedule has
one call under way, and the ends that come meanwhile share the next.
"""

import asyncio
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from tickbook.core.runs import Report
from tickbook.temporal.signals import Signals

_AT_ONCE = 32
_TRIES = 4


@dataclass
class _Queue:
    """One schedule's runs whose ends are still to be announced."""

    run_ids: set[str] = field(default_factory=set)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Announcer:
    def __init__(self, signals: Signals) -> None:
        self.pending: set[str] = set()
        """The runs whose ends are being announced, or wait to be."""
        self._signals = signals
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._queues: WeakValueDictionary[str, _Queue] = WeakValueDictionary()

    def is_behind(self) -> bool:
        return len(self.pending) > _AT_ONCE

    async def announce(self, schedule_id: str, run_id: str, report: Report) -> None:
        queue = self._queues.setdefault(schedule_id, _Queue())
        queue.run_ids.add(run_id)
        self.pending.add(run_id)
        try:
            async with queue.lock:
                if run_id in queue.run_ids:
                    await self._send(queue, schedule_id, run_id, report)
        finally:
            self.pending.discard(run_id)

    async def _send(self, queue: _Queue, schedule_id: str, run_id: str, report: Report) -> None:
        """If every try fails, the redelivery chore sends a signal later."""
        for tries in range(_TRIES):
            await asyncio.sleep(tries)
            async with self._turns:
                others = sorted(queue.run_ids - {run_id})
                if await self._signals.run_finished(schedule_id, run_id, report, others):
                    break
        queue.run_ids -= {run_id, *others}
