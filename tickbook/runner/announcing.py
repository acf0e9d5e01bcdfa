"""Gives schedules their news, no faster than they can take their turns.

A thousand calls at once would wait past Temporal's sticky timeout, and each would then cost a
replay of its history. Temporal also allows a workflow only ten updates at once. So a schedule has
one call under way, and the news that comes meanwhile shares the next.
"""

import asyncio
from datetime import UTC, datetime
from functools import partial
from weakref import WeakValueDictionary

from tickbook.core.runs import Report
from tickbook.runner.batcher import Batcher
from tickbook.temporal import messages
from tickbook.temporal.messages import Nudge, RunFinished
from tickbook.temporal.signals import Signals

_AT_ONCE = 32
_TRIES = 4

_News = RunFinished | Nudge


class Announcer:
    def __init__(self, signals: Signals) -> None:
        self.pending: set[str] = set()
        """The runs whose ends are being announced, or wait to be."""
        self._signals = signals
        self._reachable_since = datetime.now(UTC)
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._calls: WeakValueDictionary[str, Batcher[_News, bool]] = WeakValueDictionary()

    def overloaded_since(self) -> datetime | None:
        """If schedules are queueing for their turns, when the last outage ended."""
        return self._reachable_since if self._turns.locked() else None

    async def run_finished(self, schedule_id: str, run_id: str, report: Report) -> None:
        """If every try fails, the redelivery chore sends a signal later."""
        self.pending.add(run_id)
        try:
            for tries in range(1, _TRIES + 1):
                if await self._tell(schedule_id, RunFinished(run_id=run_id, report=report)):
                    break
                await asyncio.sleep(tries)
        finally:
            self.pending.discard(run_id)

    async def nudge(self, schedule_id: str, why: str) -> bool:
        return await self._tell(schedule_id, Nudge(why=why))

    async def _tell(self, schedule_id: str, news: _News) -> bool:
        new = Batcher(partial(self._send, schedule_id), most=1000)
        if not (told := await self._calls.setdefault(schedule_id, new)(news)):
            self._reachable_since = datetime.now(UTC)
        return told

    async def _send(self, schedule_id: str, news: list[_News]) -> bool:
        ended = [each for each in news if isinstance(each, RunFinished)]
        async with self._turns:
            if not ended:
                return await self._signals.update(schedule_id, messages.NUDGE, news[0])
            all_ended = ended[0].model_copy(update={"others": [each.run_id for each in ended[1:]]})
            return await self._signals.update(schedule_id, messages.RUN_FINISHED, all_ended)
