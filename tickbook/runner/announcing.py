"""Gives schedules their news, no faster than they can take their turns.

A thousand calls at once would wait past Temporal's sticky timeout, and each would then cost a
replay of its history. Temporal also allows a workflow only ten updates at once. So a schedule has
one call under way, and the news that comes meanwhile shares the next.

A call also brings the facts for the turn that it asks for. They are read for many schedules at
once, which costs far less than an activity for each.
"""

import asyncio
from datetime import UTC, datetime
from functools import partial
from weakref import WeakValueDictionary

import structlog

from tickbook.core.facts import Facts
from tickbook.core.runs import Report
from tickbook.store import facts
from tickbook.store.batcher import Batcher
from tickbook.store.database import Pool
from tickbook.temporal import messages
from tickbook.temporal.messages import Nudge, RunFinished
from tickbook.temporal.signals import Signals

_AT_ONCE = 40
"""With more, each step of a turn waits longer, and an overloaded turn comes near its timeout."""
_TRIES = 4

_News = RunFinished | Nudge

log = structlog.get_logger()


class Announcer:
    def __init__(self, signals: Signals, pool: Pool) -> None:
        self.pending: set[str] = set()
        """The runs whose ends are being announced, or wait to be."""
        self._signals = signals
        self._pool = pool
        self._read = Batcher(self._read_facts, _AT_ONCE, self.is_overloaded)
        self._reachable_since = datetime.now(UTC)
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._calls: WeakValueDictionary[str, Batcher[_News, bool]] = WeakValueDictionary()

    def is_overloaded(self) -> bool:
        """Whether schedules are queueing for their turns."""
        return self._turns.locked()

    def overloaded_since(self) -> datetime | None:
        """During an overload, when the last outage ended."""
        return self._reachable_since if self.is_overloaded() else None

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
        if (calls := self._calls.get(schedule_id)) is None:
            calls = self._calls[schedule_id] = Batcher(partial(self._send, schedule_id), most=1000)
        if not (told := await calls(news)):
            self._reachable_since = datetime.now(UTC)
        return told

    async def _send(self, schedule_id: str, news: list[_News]) -> bool:
        name, message = messages.NUDGE, news[0]
        if ended := [each for each in news if isinstance(each, RunFinished)]:
            name = messages.RUN_FINISHED
            message = ended[0].model_copy(update={"others": [each.run_id for each in ended[1:]]})
        async with self._turns:
            found = await self._read(schedule_id)
            return await self._signals.update(schedule_id, name, message, found.get(schedule_id))

    async def _read_facts(self, schedule_ids: list[str]) -> dict[str, Facts]:
        """A schedule that is given none reads its own, and so meets only its own errors.

        Commands are never sent ahead, because another turn could answer them meanwhile.
        """
        since = self.overloaded_since()
        try:
            return await facts.read(self._pool, schedule_ids, since, skip_commanded=True)
        except Exception as error:
            log.debug("facts not read ahead", error=repr(error))
            return {}
